"""From the batches of an epoch to the datasets that users get. Every feed ends here."""

import functools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import tensorflow as tf

from keras_datamodule.compat.datasets import fast_iterating, flat_map, unstackable
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.randomness import key_of

_FOREVER = 1 << 30  # Epochs.


class Feed(Protocol):
    """One split's batches for one shard: from a store, from a stream or from a user's dataset."""

    steps: int | None  # In every epoch, if known.
    prefetch: int | None  # Batches to keep ready. None if it leaves settings to `tf.data.AUTOTUNE`.

    def epoch(self, epoch: tf.Tensor, start: tf.Tensor) -> tf.data.Dataset:
        """An epoch's `pack`ed batches from step `start` on. Both are int64 scalars, in a graph."""


def pack(batch: Batch) -> Any:
    """The layout that Keras takes: `x`, `(x, y)` or `(x, y, sample_weight)`."""
    if batch.sample_weight is not None:
        return tuple(batch)
    return batch.x if batch.y is None else (batch.x, batch.y)


def unpack(element: Any) -> Batch:
    """The inverse of `pack`."""
    return Batch(*element) if isinstance(element, tuple) else Batch(element)


class Counter:
    """A number that a dataset reads as a pass begins, such as the epoch.

    It is a bare resource, so that it serialises with a graph. A `tf.Variable` made inside a
    distribution strategy's scope would be mirrored onto its devices.
    """

    @functools.cached_property
    def _handle(self) -> tf.Tensor:
        # Made on first use: a multi-worker strategy must be built before any op runs.
        with tf.init_scope(), tf.device("CPU"):
            handle = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=uuid.uuid4().hex)
            tf.raw_ops.AssignVariableOp(resource=handle, value=tf.constant(0, tf.int64))
        return handle

    def set(self, value: int) -> None:
        """Sets what the next pass reads."""
        tf.raw_ops.AssignVariableOp(resource=self._handle, value=tf.constant(value, tf.int64))

    def read(self, then_add: int = 0) -> tf.Tensor:
        """In a graph, the value as it is when the graph runs."""
        value = tf.raw_ops.ReadVariableOp(resource=self._handle, dtype=tf.int64)
        value.set_shape([])
        if then_add:
            tf.raw_ops.AssignVariableOp(resource=self._handle, value=value + then_add)
        return value


@dataclass(frozen=True)
class Tail:
    """What happens to every batch after it is made: transforms, augmentation and prefetching."""

    transforms: Sequence[Callable[[Batch], Batch]] = ()
    augment: Sequence[Callable[[Batch, tf.Tensor], Batch]] = ()
    seed: int = 0
    prefetch: int | None = None
    num_parallel_calls: int | None = None
    shard_index: int = 0

    def once(self, feed: Feed) -> tf.data.Dataset:
        """The same batches on every pass."""
        batches = self._epochs(feed, tf.data.Dataset.range(1))
        return self._finish(feed, self._process(feed, batches), feed.steps)

    def passes(self, feed: Feed, counter: Counter) -> tf.data.Dataset:
        """Each iteration yields one epoch. The next epoch begins once the last batch is taken.

        Keras never tells a dataset its epoch, opens iterators that it doesn't use, peeks at a
        batch, and stops at the last batch without asking for more. So the counter moves when the
        consumer, past the prefetch, asks for the last batch. If an epoch has one batch, or an
        unknown number, it moves when the first is asked for.
        """
        at_once = int(feed.steps in (None, 1))
        batches = _lazily(lambda: self._epoch(feed, counter.read(then_add=at_once)))
        batches = self._process(feed, batches)
        if feed.steps is None or at_once:
            return self._finish(feed, batches, feed.steps)
        nothing = batches.take(0)

        def move_on() -> tf.data.Dataset:
            counter.read(then_add=1)
            return nothing

        # 0, ..., 0, 1, 0: the 1 runs `move_on`, just before the last batch.
        turns = tf.data.Dataset.range(1).repeat(feed.steps - 1)
        turns = turns.concatenate(tf.data.Dataset.range(1, -1, -1))
        batches = tf.data.Dataset.choose_from_datasets(
            [batches, _lazily(move_on)], turns, stop_on_empty_dataset=False
        )
        return self._finish(feed, batches, feed.steps)

    def endless(self, feed: Feed, epoch: int, start: int) -> tf.data.Dataset:
        """Epoch after epoch, from step `start` of `epoch` on."""
        batches = self._epochs(feed, tf.data.Dataset.range(epoch, _FOREVER), epoch, start)
        return self._finish(feed, self._process(feed, batches), tf.data.INFINITE_CARDINALITY)

    def addressed(
        self, feed: Feed, epoch: Counter, start: Counter, count: Counter
    ) -> tf.data.Dataset:
        """Each pass has `count` batches from step `start` of `epoch`; with -1, to its end."""

        def stretch() -> tf.data.Dataset:
            first, limit = epoch.read(), count.read()
            epochs = tf.data.Dataset.range(first, tf.where(limit < 0, first + 1, _FOREVER))
            return self._epochs(feed, epochs, first, start.read()).take(limit)

        return self._finish(feed, self._process(feed, _lazily(stretch)), None)

    def apply(self, element: Any, step: tf.Tensor | None = None) -> Any:
        """Transforms one packed batch and, given its step, augments it."""
        batch = unpack(element)
        for transform in self.transforms:
            batch = _checked(transform(batch), transform)
        # Each shard has noise of its own. The first one's is that of a run without shards.
        shard = (self.shard_index,) if self.shard_index else ()
        for index, augment in enumerate(self.augment if step is not None else ()):
            key = tf.constant(key_of(self.seed, "augment", index, *shard) >> 1, tf.int64)
            batch = _checked(augment(batch, tf.stack([key, step])), augment)
        return pack(batch)

    def _epochs(
        self, feed: Feed, epochs: tf.data.Dataset, first_epoch: Any = 0, first_step: Any = 0
    ) -> tf.data.Dataset:
        def batches_of(epoch: tf.Tensor) -> tf.data.Dataset:
            start = tf.cast(tf.equal(epoch, first_epoch), tf.int64) * first_step
            return self._epoch(feed, epoch, start)

        return flat_map(epochs, batches_of)

    def _epoch(self, feed: Feed, epoch: tf.Tensor, start: Any = 0) -> tf.data.Dataset:
        # Seeded ops mix in the global seed, which may differ between workers and between runs.
        tf.compat.v1.get_default_graph().seed = 1
        batches = feed.epoch(epoch, tf.cast(start, tf.int64))
        # Epochs may be of unknown length, so each gets its own range of 2**32 step numbers.
        return batches.enumerate(epoch * (1 << 32) + start) if self.augment else batches

    def _process(self, feed: Feed, batches: tf.data.Dataset) -> tf.data.Dataset:
        calls = self.num_parallel_calls or tf.data.AUTOTUNE
        if self.augment:
            batches = batches.map(lambda step, batch: self.apply(batch, step), calls, True)
        elif self.transforms:
            batches = batches.map(lambda *parts: self.apply(parts), calls, True)
        if self.prefetch == 0:
            return batches
        usual = tf.data.AUTOTUNE if self._needs_tuner(feed) else feed.prefetch
        return batches.prefetch(self.prefetch or usual)

    def _needs_tuner(self, feed: Feed) -> bool:
        return feed.prefetch is None or bool(self.transforms or self.augment)

    def _finish(self, feed: Feed, batches: tf.data.Dataset, steps: int | None) -> tf.data.Dataset:
        if steps is not None:
            batches = batches.apply(tf.data.experimental.assert_cardinality(steps))
        options = tf.data.Options()
        # Both would read ahead of the consumer, and move the epoch counter for a mere peek.
        options.experimental_optimization.inject_prefetch = False
        options.experimental_warm_start = False
        # What tf.distribute would do by itself is to look for files to shard, and warn at length.
        by_data = tf.data.experimental.AutoShardPolicy.DATA
        options.experimental_distribute.auto_shard_policy = by_data
        if not self._needs_tuner(feed):  # Its bookkeeping slows every batch.
            options.autotune.enabled = False
        return fast_iterating(unstackable(batches).with_options(options))


def _lazily(make: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    """The dataset of `make`, whose ops run on each pass, when its first element is asked for."""
    return flat_map(tf.data.Dataset.range(1), lambda _: make())


def _checked(result: Any, function: Callable[..., Any]) -> Batch:
    if not isinstance(result, Batch):
        raise TypeError(
            f"Expected {getattr(function, '__name__', function)} to return a kdm.Batch, such as "
            f"batch._replace(x=...). Received: {type(result).__name__}"
        )
    return result
