"""Recommendation: a log of which user touched which item."""
