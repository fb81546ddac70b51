"""Whole jobs, from raw inputs to a saved model."""
