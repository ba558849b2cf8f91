"""The part of `DataModule` that turns its arguments into the engine's options for each split."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import tensorflow as tf

from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.steps import Batching, Shard
from keras_datamodule.engine.tfdata.class_weights import ClassWeights
from keras_datamodule.engine.tfdata.feed import Counter, Feed, Tail
from keras_datamodule.engine.tfdata.sharding import refuse_second_sharding
from keras_datamodule.module.preparer import Preparer
from keras_datamodule.module.stored import Prepared
from keras_datamodule.readers.files.sources import Mixture


class Feeder(Preparer):
    """Says how each prepared split is drawn, cut into batches, sharded and transformed."""

    # From the constructor.
    batch_size: int
    eval_batch_size: int | None
    drop_remainder: bool
    batch_shift: int | None
    shuffle: bool
    shuffle_block: int | None
    seed: int
    keep_rate: float | None
    num_shards: int
    shard_index: int
    transforms: Sequence[Callable[..., Any]]
    augment: Sequence[Callable[..., Any]]
    class_weight: Any
    prefetch: int | None
    num_parallel_calls: int | None
    _shard: Shard
    _epochs: Counter

    _class_weights: ClassWeights | None = None

    def _predict_batches(self, prepared: Prepared) -> tf.data.Dataset:
        feed = prepared.feed("predict", self._batching("predict"), Sampling())
        return self._tail("predict").once(feed)

    def _obstacle_to_seeking(self) -> str | None:
        """Why a run can't resume within an epoch, if it can't."""
        if self._overrides("train_dataset"):
            return f"{type(self).__name__} overrides `train_dataset` rather than `read`"
        return None

    def _dataset(self, split: str) -> tf.data.Dataset:
        return getattr(self, f"{split}_dataset")()

    def _sharded(self, shard: Shard) -> Self:
        """A twin for another shard, with its own epoch count, that shares the prepared data."""
        self.prepare()
        twin = copy.copy(self)
        twin._shard, twin._epochs = shard, Counter()
        twin.num_shards, twin.shard_index = shard.count, shard.index
        return twin

    def _batching(self, split: str) -> Batching:
        if self.num_shards > 1:
            refuse_second_sharding(self.num_shards)
        if split == "train":
            return Batching(
                self.batch_size, True, self.drop_remainder, self.batch_shift, self._shard
            )
        # Predictions have no weights to mark filler rows with, so every process gets them all.
        shard = Shard() if split == "predict" else self._shard
        return Batching(self.eval_batch_size or self.batch_size, shard=shard)

    def _sampling(self, split: str) -> Sampling:
        if split != "train":
            return Sampling()
        sampling = Sampling(self.shuffle, self.seed, self.keep_rate, self.shuffle_block)
        if isinstance(mixture := self._sources["train"], Mixture):
            return dataclasses.replace(
                sampling, weights=mixture.weights, epoch_size=mixture.epoch_size
            )
        return sampling

    def _feed(self, split: str) -> Feed:
        return self._ready(split).feed(split, self._batching(split), self._sampling(split))

    def _tail(self, split: str, feed: Callable[[Batching, Sampling], Feed] | None = None) -> Tail:
        transforms = self.transforms
        if self.class_weight is not None and split != "predict":
            weights = self._weigh_classes(feed) if split == "train" else ClassWeights({})
            transforms = (weights, *transforms)
        augment = self.augment if split == "train" else ()
        return Tail(transforms, augment, self.seed, self.prefetch, self.num_parallel_calls)

    def _weigh_classes(self, feed: Callable[[Batching, Sampling], Feed] | None) -> ClassWeights:
        if self._class_weights is None:
            feed = feed or functools.partial(self._ready("train").feed, "train")
            # Every example once, as a mixture weighs them, whatever the shard.
            whole = feed(
                Batching(self.batch_size), Sampling(weights=self._sampling("train").weights)
            )
            batches, names = Tail().once(whole), self._class_names()
            self._class_weights = ClassWeights.of(self.class_weight, batches, names)
        return self._class_weights
