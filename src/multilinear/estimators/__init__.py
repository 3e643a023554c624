"""Thin scikit-learn classes over the models. The only importer of scikit-learn."""
