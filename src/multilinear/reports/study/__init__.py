"""The CSA experiment on any collection: the measurements, their figures and one page."""
