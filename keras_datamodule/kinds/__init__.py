"""The built-in kinds of data. None imports another."""
