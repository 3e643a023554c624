"""Fitted models: plain arrays, and how to apply them. Estimators and commands wrap these."""
