"""What records and text share: rows with features, labels, weights and ids."""
