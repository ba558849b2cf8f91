"""The name under which benchmarks/harness.py imports `fast_iterating`."""

from keras_datamodule.compat.datasets import fast_iterating as FastIterating  # noqa: F401
