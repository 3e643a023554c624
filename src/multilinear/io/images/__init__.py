"""Image folders: listing, decoding and grouping."""
