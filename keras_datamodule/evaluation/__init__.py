"""Predictions, and scores on held-out data."""
