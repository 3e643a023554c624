"""Images to try things on: generated, or shipped with scikit-learn."""
