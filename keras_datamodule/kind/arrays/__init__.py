"""The kind that `DataModule` itself has: rows of arrays, from `read`."""
