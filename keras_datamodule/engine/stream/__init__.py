"""Batches from files that are read anew in every epoch, in TensorFlow ops only."""
