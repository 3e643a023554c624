"""What is read and written: datasets, model files and exports."""
