"""Prepared columns on disk, and the cache that keeps them."""
