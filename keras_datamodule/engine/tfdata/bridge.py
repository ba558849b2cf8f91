"""The one bridge from NumPy to tf.data.

The gather runs in `tf.numpy_function`, because TensorFlow copies any tensor that a dataset captures
into private memory, and a memory map costs nothing. A call takes hundreds of microseconds, so each
one gathers a block of batches.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.compat.datasets import as_written, flat_map
from keras_datamodule.engine.arrays import SparseArray, bytes_of
from keras_datamodule.engine.plan.examples import Examples, Selection, at
from keras_datamodule.engine.plan.steps import Plan
from keras_datamodule.engine.tfdata import blocks
from keras_datamodule.engine.tfdata.exit_guard import GuardedFunction
from keras_datamodule.engine.tfdata.feed import pack

_BLOCK_BATCHES = 64  # A batch waits for its whole block.
_BLOCK_BYTES = 24 << 20  # From 32 MB on, glibc would map fresh pages for every block.
_BLOCK_ARRAYS = 256  # Each is an output of the op, and a large op is slow to set up.
_LONG_COPY_BYTES = 5 << 20  # Larger copies release the GIL long enough for a second thread to help.
# From a large store on a cold disk, a block of scattered rows takes seconds. So an epoch of more
# blocks than this, where one more call hardly counts, gathers its first batch alone.
_MANY_CALLS = 16


class StoredFeed:
    """The `Feed` of a plan over a store.

    Attributes:
        element_spec: The batches' structure, as static as the plan allows.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.steps: int | None = plan.steps
        sizes = {"rows": plan.sizes, **plan.widths}
        self.element_spec = probe_spec(plan.examples, sizes, plan.has_fillers)
        self._specs = tf.nest.flatten(self.element_spec)
        self._is_dense = all(isinstance(spec, tf.TensorSpec) for spec in self._specs)
        [self._first] = self._batches(0, 0, 1)
        size = max(1, sum(map(bytes_of, self._first)))
        most = max(1, min(_BLOCK_BATCHES, _BLOCK_BYTES // size, _BLOCK_ARRAYS // len(self._first)))
        calls = math.ceil(plan.steps / most)
        self._block = math.ceil(plan.steps / calls)  # Evens the blocks out.
        self._first_block = 1 if calls > _MANY_CALLS else self._block
        self._threads = 2 if self._block * size > _LONG_COPY_BYTES else 1
        # Left to size itself, a prefetch keeps doubling, however large the batches are.
        self.prefetch: int | None = max(2, self._block)

    def epoch(self, epoch: tf.Tensor, start: tf.Tensor) -> tf.data.Dataset:
        """The batches of an epoch, from step `start` on."""
        limit = tf.cast(start < self.plan.steps, tf.int64) * (self.plan.steps + self._block)
        stops = tf.data.Dataset.range(start + self._first_block, limit, self._block)

        def load(stop: tf.Tensor) -> tf.data.Dataset:
            return self._load(epoch, tf.maximum(start, stop - self._block), stop)

        batches = flat_map(stops, load, self._threads)
        return batches if self._is_dense else batches.map(as_written(self._assemble))

    def _load(self, epoch: tf.Tensor, first: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
        """A block's batches. `ListDataset` hands them on without running an op or copying them."""
        dtypes = [_dtype(array) for array in self._first]
        gather = GuardedFunction(self._gather)
        count, *tensors = gather([epoch, first, stop], [tf.int64, *dtypes * self._block])
        loose = tuple(tf.TensorSpec([None] * a.ndim, _dtype(a)) for a in self._first)
        spec = self.element_spec if self._is_dense else loose
        shapes = [leaf.shape for leaf in tf.nest.flatten(spec)]
        listed = tf.raw_ops.ListDataset(tensors=tensors, output_types=dtypes, output_shapes=shapes)
        return tf.data.experimental.from_variant(listed, spec).take(count)

    def _gather(self, epoch: np.int64, first: np.int64, stop: np.int64) -> list[Any]:
        """How many batches the block has, and their arrays. Empty ones fill up a short block."""
        batches = self._batches(int(epoch), int(first), int(stop))
        spare = [array[:0] for array in batches[0]] * (self._block - len(batches))
        return [np.int64(len(batches)), *itertools.chain(*batches), *spare]

    def _batches(self, epoch: int, first: int, stop: int) -> list[list[np.ndarray]]:
        """The arrays of each batch. Sparse ones can't be cut by rows, so they aren't joined."""
        by_step, join = {}, self._is_dense
        for joined, cuts in blocks.gather_alike(self.plan, epoch, first, stop, join):
            arrays = _components(pack(joined))
            for step, rows in cuts.items():
                by_step[step] = [array[rows] for array in arrays] if join else arrays
        return [by_step[step] for step in range(len(by_step))]

    def _assemble(self, *components: tf.Tensor) -> Any:
        remaining = iter(components)
        leaves = []
        for spec in self._specs:
            if isinstance(spec, tf.SparseTensorSpec):
                indices, values, shape = next(remaining), next(remaining), next(remaining)
                indices.set_shape([None, spec.shape.rank])
                sizes = [shape[axis] if n is None else n for axis, n in enumerate(spec.shape)]
                leaf = tf.SparseTensor(indices, values, tf.cast(tf.stack(sizes), tf.int64))
                leaf.set_shape(spec.shape)
            elif (leaf := spec) is not None:
                leaf = next(remaining)
                leaf.set_shape(spec.shape)
            leaves.append(leaf)
        return tf.nest.pack_sequence_as(self.element_spec, leaves)


def probe_spec(examples: Examples, sizes: Mapping[str, set[int]], fillers: bool = False) -> Any:
    """Works out the batches' spec from the values that "rows" and each free axis may take.

    It gathers two tiny batches that differ in whatever may vary, and sees which axes moved.
    """

    def probe(rows: int, widths: dict[str, int]) -> Any:
        ids = at(examples.ids, np.zeros(rows, np.int64))
        scale = np.ones(rows, np.float32) if fillers else None
        return pack(blocks.gather(examples, Selection(ids, widths), scale))

    def spec_of(one: Any, other: Any) -> tf.TypeSpec | None:
        if one is None:
            return None
        shape = [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)]
        shape[0] = max(sizes["rows"]) if len(sizes["rows"]) == 1 else None
        if isinstance(one, SparseArray):
            return tf.SparseTensorSpec(shape, _dtype(one.values))
        return tf.TensorSpec(shape, _dtype(one))

    widest = {axis: max(values) for axis, values in sizes.items() if axis != "rows"}
    wider = {axis: width + (len(sizes[axis]) > 1) for axis, width in widest.items()}
    return tf.nest.map_structure(spec_of, probe(1, widest), probe(1, wider))


def _dtype(array: np.ndarray) -> tf.DType:
    return tf.string if array.dtype.kind in "OSU" else tf.as_dtype(array.dtype)


def _components(batch: Any) -> list[np.ndarray]:
    arrays = []
    for leaf in tf.nest.flatten(batch):
        if isinstance(leaf, SparseArray):
            arrays += [leaf.indices, leaf.values, np.array(leaf.shape, np.int64)]
        elif leaf is not None:
            arrays.append(leaf)
    return arrays
