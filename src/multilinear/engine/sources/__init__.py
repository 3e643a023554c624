"""Where data lives, and where the kernels run on its blocks."""
