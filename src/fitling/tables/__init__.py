"""Regression and classification of raw tables."""
