"""`compress` and `decompress`: the archive, and a package for each codec."""
