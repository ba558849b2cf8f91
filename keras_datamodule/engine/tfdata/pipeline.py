"""The `Feed` behind `make_batches`: a user's examples, shuffled, padded, bucketed and sharded."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from keras_datamodule.engine.plan.buckets import MOST_WIDTHS
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.randomness import key_of
from keras_datamodule.engine.plan.steps import Batching
from keras_datamodule.engine.tfdata.feed import pack, unpack
from keras_datamodule.engine.tfdata.sharding import slice_batch
from keras_datamodule.errors import DataError

Dataset: TypeAlias = tf.data.Dataset

_BUFFER_BYTES = 256 << 20
_BUFFER_EXAMPLES = 100_000
_MEASURED_EXAMPLES = 20_000
_BOUNDS = np.unique(np.geomspace(4, 1 << 30, 88).astype(np.int64))  # Bucket edges, 25% apart.


@dataclass(frozen=True)
class Padding:
    """The options of `make_batches` for examples of unequal length."""

    values: Any = None
    length_fn: Callable[..., tf.Tensor] | None = None
    batch_tokens: int | None = None

    @property
    def buckets(self) -> bool:
        """Whether examples are batched with others of about their length."""
        return self.length_fn is not None or self.batch_tokens is not None


class PipelineFeed:
    """Every shard builds the same global batches and keeps its slice, so all take equal steps."""

    prefetch: int | None = None

    def __init__(
        self, examples: Dataset, batching: Batching, sampling: Sampling, padding: Padding
    ) -> None:
        self._examples, self._batching = examples, batching
        self._sampling, self._padding = sampling, padding
        total = int(examples.cardinality())
        if sampling.keep_rate or batching.shift:
            if padding.buckets or total == tf.data.INFINITE_CARDINALITY:
                raise ValueError(
                    "`keep_rate` and `batch_shift` need a finite dataset, and can't keep the "
                    "step count constant with `length_fn` or `batch_tokens`. Override `read`."
                )
            if total < 0:
                total = int(examples.reduce(np.int64(0), lambda count, _: count + 1))
        if total == 0:
            raise DataError("The dataset given to `make_batches` has no examples.")
        self._total = total
        self._kept = max(1, int(total * (sampling.keep_rate or 1) + 0.5))
        self.steps: int | None = None
        self._last_size: int | None = None
        if total > 0 and not padding.buckets:
            self.steps, sizes = batching.cut(self._kept)
            if not self.steps:
                raise DataError(
                    f"The dataset has {self._kept} examples, too few for one whole batch. "
                    "Lower the batch size, or pass drop_remainder=False."
                )
            self._last_size = sizes[-1]
        self._shapes = self._measure_buckets() if padding.buckets else []

    def epoch(self, epoch: tf.Tensor, start: tf.Tensor) -> Dataset:
        """The batches of an epoch, from step `start` on."""
        examples, sampling, shard = self._examples, self._sampling, self._batching.shard
        seed = epoch + (key_of(sampling.seed, "pipeline") >> 34)
        if sampling.keep_rate:
            examples = examples.enumerate().filter(lambda place, _: self._is_kept(place, seed))
            examples = examples.map(lambda _, example: example)
        if sampling.shuffle:
            examples = examples.shuffle(self._buffer_size(), seed, reshuffle_each_iteration=False)
        batches = self._batch(examples).skip(start)
        divides = (self._last_size or 1) % shard.replicas == 0 or (
            self._batching.drop_remainder and not self._padding.buckets
        )
        if shard.count == 1 and divides:
            return batches
        options = (shard, not divides, self._batching.training)
        return batches.map(lambda *parts: pack(slice_batch(unpack(parts), *options)))

    def _is_kept(self, place: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        key = tf.stack([seed, seed * 0])
        return tf.random.experimental.index_shuffle(place, key, self._total - 1) < self._kept

    def _buffer_size(self) -> int:
        specs = [spec for spec in tf.nest.flatten(self._examples.element_spec) if spec is not None]
        values = sum(math.prod(size or 64 for size in spec.shape or [None]) for spec in specs)
        return int(np.clip(_BUFFER_BYTES // (4 * values), self._batching.size, _BUFFER_EXAMPLES))

    def _batch(self, examples: Dataset) -> Dataset:
        size, shift = self._batching.size, self._batching.shift
        whole = self._batching.drop_remainder or self._last_size == size
        if shift:
            windows = examples.window(size, shift).take(self.steps)
            is_tuple = isinstance(examples.element_spec, tuple)
            return windows.flat_map(
                lambda *parts: self._pad(Dataset.zip(parts if is_tuple else parts[0]), size, whole)
            )
        if not self._padding.buckets:
            return self._pad(examples, size, whole)
        budget = self._padding.batch_tokens
        sizes = np.full_like(_BOUNDS, size)
        if budget is not None:
            sizes = np.maximum(1, self._batching.rows_within(budget, _BOUNDS))

        def batches_of(bucket: tf.Tensor, members: Dataset) -> Dataset:
            shapes = [tf.gather(by_bucket, bucket) for by_bucket in self._shapes]
            return self._pad(members, tf.gather(sizes, bucket), whole, shapes)

        return examples.group_by_window(
            key_func=self._bucket,
            reduce_func=batches_of,
            window_size_func=lambda bucket: tf.gather(sizes, bucket),
        )

    def _measure_buckets(self) -> list[np.ndarray]:
        """For each leaf, [buckets, axes] the shape to pad to: the largest among the first examples.

        Under XLA or JAX each new shape costs seconds of compilation. A bucket's upper edge won't do
        as its width, since it may lie beyond the longest input that the model takes.
        """

        def measure(*example: Any) -> Any:
            leaves = [_to_dense(leaf) for leaf in tf.nest.flatten(example) if leaf is not None]
            return self._bucket(*example), *(tf.shape(leaf) for leaf in leaves)

        with tf.init_scope():
            first = self._examples.take(_MEASURED_EXAMPLES).map(measure).batch(_MEASURED_EXAMPLES)
            measured = list(first.as_numpy_iterator())
        if not measured:
            return []
        [(buckets, *shapes)] = measured
        if self._padding.batch_tokens is None and len(used := np.unique(buckets)) > MOST_WIDTHS:
            narrowest = used[-MOST_WIDTHS]  # The buckets below it take its width.
            buckets = np.where(buckets <= narrowest, 0, buckets)
        tables = [np.zeros((len(_BOUNDS), shape.shape[1]), np.int32) for shape in shapes]
        for table, shape in zip(tables, shapes, strict=True):
            np.maximum.at(table, buckets, shape)
        return [np.maximum.accumulate(table) for table in tables]

    def _bucket(self, *example: Any) -> tf.Tensor:
        if self._padding.length_fn is not None:
            length = self._padding.length_fn(*example)
        else:
            leaves = [leaf for leaf in tf.nest.flatten(example) if leaf.shape[:1] == [None]]
            length = tf.reduce_max([1, *(tf.shape(leaf)[0] for leaf in leaves)])
        length = tf.cast(length, tf.int64)
        budget = self._padding.batch_tokens  # AutoGraph can't read `:=`.
        if budget is not None:
            message = f"An example alone is longer than batch_tokens={budget}. Raise it."
            tf.debugging.assert_less_equal(length, np.int64(budget), message)
        return tf.searchsorted(_BOUNDS, length[None], out_type=tf.int64)[0]

    def _pad(
        self, examples: Dataset, size: Any, whole: bool, shapes: Sequence[tf.Tensor] = ()
    ) -> Dataset:
        spec = examples.element_spec
        specs = tf.nest.flatten(spec)
        if all(leaf is None or leaf.shape.is_fully_defined() for leaf in specs):
            return examples.batch(size, whole)
        # `padded_batch` rejects sparse tensors, so they pass through it serialised.
        flat = examples.map(lambda *example: tuple(map(_to_dense, tf.nest.flatten(example))))
        fills = tuple(map(_fill, tf.nest.flatten(_spread(self._padding.values, spec)), specs))
        batches = flat.padded_batch(size, padding_values=fills, drop_remainder=whole)
        if shapes:
            batches = batches.map(lambda *leaves: tuple(map(_widen, leaves, shapes, fills)))
        return batches.map(
            lambda *leaves: tf.nest.pack_sequence_as(spec, list(map(_restore, leaves, specs)))
        )


def _spread(values: Any, spec: Any) -> Any:
    """Gives padding values the structure of an example. One value covers a whole subtree."""
    if isinstance(spec, Mapping):
        by_name = values if isinstance(values, Mapping) else dict.fromkeys(spec, values)
        return {name: _spread(by_name.get(name), leaf) for name, leaf in spec.items()}
    if isinstance(spec, tuple):
        listed = [*values, None, None] if isinstance(values, tuple | list) else [values] * len(spec)
        return tuple(map(_spread, listed, spec))
    return values


def _fill(value: Any, spec: tf.TypeSpec) -> tf.Tensor:
    if isinstance(spec, tf.SparseTensorSpec) or spec.dtype == tf.string:
        return tf.constant(value if isinstance(value, str | bytes) else "")
    return tf.cast(0 if value is None else value, spec.dtype)


def _widen(batch: tf.Tensor, shape: tf.Tensor, fill: tf.Tensor) -> tf.Tensor:
    """Pads a batch's rows to at least `shape`."""
    if batch.shape[1:].is_fully_defined():
        return batch
    missing = tf.concat([[0], tf.maximum(0, shape - tf.shape(batch)[1:])], axis=0)
    wider = tf.pad(batch, tf.stack([missing * 0, missing], axis=1), constant_values=fill)
    return tf.ensure_shape(wider, batch.shape)


def _to_dense(leaf: Any) -> tf.Tensor:
    if isinstance(leaf, tf.SparseTensor):
        return tf.ensure_shape(tf.io.serialize_sparse(leaf), [3])
    return leaf.to_tensor() if isinstance(leaf, tf.RaggedTensor) else leaf


def _restore(leaf: tf.Tensor, spec: tf.TypeSpec) -> Any:
    if not isinstance(spec, tf.SparseTensorSpec):
        return leaf
    sparse = tf.io.deserialize_many_sparse(leaf, spec.dtype, spec.shape.rank + 1)
    sparse.set_shape([None, *spec.shape])
    return sparse
