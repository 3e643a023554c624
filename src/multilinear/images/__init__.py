"""Image folders: listing, decoding and grouping. The only reader of image files."""
