"""Runs a kind of data: read, split, learn, encode and cache."""
