"""A hash of each example's content, for finding repeats within a split and between splits."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.engine.arrays import SparseArray
from keras_datamodule.engine.plan.randomness import key_of, random_bits
from keras_datamodule.module.description import named_leaves


def signatures(batch: Any) -> np.ndarray:
    """A uint64 hash for each row. It ignores sample weights, and padding with zeros."""
    total: Any = np.uint64(0)
    for name, leaf in named_leaves(batch):
        if not name.startswith("sample_weight"):
            total = total + _leaf_signatures(key_of(name), leaf)
    return total


def _leaf_signatures(key: int, leaf: Any) -> np.ndarray:
    """Sums, over each row's entries, a hash of the entry's place and value."""
    if isinstance(leaf, tf.SparseTensor):
        leaf = SparseArray(leaf.indices.numpy(), leaf.values.numpy(), tuple(leaf.dense_shape))
    if isinstance(leaf, SparseArray):
        rows, places, values = int(leaf.shape[0]), tuple(leaf.indices.T), leaf.values
    else:
        array = np.asarray(leaf.to_tensor() if isinstance(leaf, tf.RaggedTensor) else leaf)
        rows, places = len(array), np.nonzero(array)
        values = array[places]
    if values.dtype.kind in "OSU":
        values = tf.strings.to_hash_bucket_fast(values, 1 << 52).numpy()
    bits = random_bits(key, values.astype(np.float64).view(np.uint64))
    for place in places[1:]:
        bits = random_bits(key, bits + place.astype(np.uint64))
    sums = np.zeros(rows, np.uint64)
    np.add.at(sums, places[0], bits)
    return sums


def are_flat(inputs: Any) -> np.ndarray | None:
    """[rows] Whether most steps of a window repeat the step before, as days without sales do.

    None if the inputs have no windows: floats of [rows, steps, channels] that no mask goes with.
    """
    leaves = dict(named_leaves(inputs))
    dense = [np.asarray(a) for a in leaves.values() if isinstance(a, np.ndarray | tf.Tensor)]
    windows = [array for array in dense if array.ndim == 3 and array.dtype.kind == "f"]
    if not windows or any(name.endswith("mask]") for name in leaves):
        return None
    changes = [(window[:, 1:] != window[:, :-1]).any(axis=2) for window in windows]
    return np.all([2 * moved.sum(axis=1) < moved.shape[1] for moved in changes], axis=0)
