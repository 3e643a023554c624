"""The algorithms. Each is written once, against sources, and returns a frozen dataclass."""
