"""Figures, and the demo that draws them."""
