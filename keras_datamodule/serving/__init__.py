"""From raw rows to predictions: in this process, or as an exported graph."""
