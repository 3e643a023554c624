"""Array files: NumPy, MATLAB, HDF5 and Zarr. Nothing is ever unpickled."""
