"""Which examples make up each batch. Plain NumPy."""
