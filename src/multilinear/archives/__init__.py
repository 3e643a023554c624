"""`compress` and `decompress`: sources to archives of chunks, and back."""
