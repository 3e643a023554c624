"""Decompositions of one tensor: SVD, HOSVD, Tucker and completion."""
