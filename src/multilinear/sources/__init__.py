"""Where data lives, and how it is read in blocks."""
