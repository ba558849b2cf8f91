"""From batches to the `tf.data` datasets that users get."""
