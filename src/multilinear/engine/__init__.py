"""Block kernels, the eigen-solver and the alternating loop. No method is in here."""
