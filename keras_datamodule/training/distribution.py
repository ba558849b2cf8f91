"""Finds this process's place from the strategy or distribution, and feeds the model accordingly.

Training batches are filled until they divide among the replicas. Eval batches never are, since
Keras's `metrics=` would count the fillers: a batch that doesn't divide is split unevenly on
TensorFlow, and computed whole by every device on JAX.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_datamodule.compat import patches, versions
from keras_datamodule.engine.plan.steps import Shard
from keras_datamodule.engine.tfdata.bridge import StoredFeed
from keras_datamodule.engine.tfdata.feed import pack, unpack
from keras_datamodule.engine.tfdata.sharding import refuse_second_sharding, rows_of, slice_batch
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.core import Core


class Placement:
    """Where this process stands. This base class serves without a strategy or a distribution.

    Attributes:
        shard: This process's part of every training batch.
        is_chief: Whether this process is the one that writes.
    """

    def __init__(self, shard: Shard, is_chief: bool | None = None) -> None:
        self.shard = shard
        self.is_chief = shard.index == 0 if is_chief is None else is_chief

    @contextlib.contextmanager
    def scope(self, model: keras.Model) -> Iterator[None]:
        """Surrounds a call of `fit` or `evaluate`."""
        with versions.ending_epochs_cleanly(model), self._patches(model):
            yield

    def _patches(self, model: keras.Model) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def for_training(self, batches: tf.data.Dataset) -> Any:
        """What to hand `fit`, given this shard's batches."""
        return batches

    def for_evaluation(self, core: Core, split: str) -> tf.data.Dataset:
        """What to hand `evaluate`: the whole split, since fillers would distort the figures."""
        return (core.sharded(Shard()) if core.held.shard.count > 1 else core).dataset(split)


def find_placement(model: keras.Model, data: DataModule) -> Placement:
    """Looks at the model's `tf.distribute` strategy and at `keras.distribution`."""
    strategy = getattr(model, "distribute_strategy", None)
    distribution = keras.distribution.distribution()
    if strategy is not None and strategy.num_replicas_in_sync > 1:
        placement: Placement = _StrategyPlacement(strategy, data)
    elif distribution is not None:
        placement = _MeshPlacement(distribution, data)
    else:
        return Placement(Core(data).held.shard)
    replicas = placement.shard.replicas
    Core(data).check_divisible(replicas, f"the {replicas} devices that share each batch")
    return placement


class _StrategyPlacement(Placement):
    def __init__(self, strategy: tf.distribute.Strategy, data: DataModule) -> None:
        if data.num_shards > 1:
            raise ValueError(
                f"The data would be sharded twice: by num_shards={data.num_shards}, and by "
                f"{type(strategy).__name__}. Leave out `num_shards` and `shard_index`."
            )
        self._strategy = strategy
        is_tpu = isinstance(
            strategy, tf.distribute.TPUStrategy | tf.distribute.experimental.TPUStrategy
        )
        if is_tpu and not all("/job:localhost/" in d for d in strategy.extended.worker_devices):
            raise self._remote_hosts()
        places = strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(context.replica_id_in_sync_group)
        )
        local = [int(place) for place in strategy.experimental_local_results(places)]
        workers = strategy.num_replicas_in_sync // len(local)
        super().__init__(Shard(workers, local[0] // len(local), len(local)))

    def _patches(self, model: keras.Model) -> contextlib.AbstractContextManager[None]:
        if self.shard.count == 1:
            return super()._patches(model)
        return patches.lenient_reduce(self._strategy)

    def for_training(self, batches: tf.data.Dataset) -> Any:
        devices = self.shard.devices

        def by_device(*parts: Any) -> tf.data.Dataset:
            return tf.data.Dataset.range(devices).map(
                lambda index: pack(slice_batch(unpack(parts), Shard(devices, index), False))
            )

        split = batches.flat_map(by_device) if devices > 1 else batches

        def for_host(context: tf.distribute.InputContext) -> tf.data.Dataset:
            if context.num_input_pipelines != self.shard.count:  # All would get the same rows.
                raise self._remote_hosts()
            return split

        return self._strategy.distribute_datasets_from_function(for_host)

    def _remote_hosts(self) -> ValueError:
        return ValueError(
            f"This {type(self._strategy).__name__} reads its input on other hosts, and the batches "
            "are made in this process. Run one process on each host: with "
            "MultiWorkerMirroredStrategy or, for TPUs, on JAX with keras.distribution.DataParallel."
        )


class _MeshPlacement(Placement):
    def __init__(self, distribution: Any, data: DataModule) -> None:
        import jax

        self._distribution = distribution
        count = versions.count_data_shards(distribution)
        shard = Shard(count, distribution.data_shard_id, distribution.num_model_replicas // count)
        if data.num_shards > 1:
            refuse_second_sharding(data.num_shards)
            if (data.num_shards, data.shard_index) != (shard.count, shard.index):
                raise ValueError(
                    f"The module is shard {data.shard_index} of {data.num_shards}, but this "
                    f"process is {shard.index} of {shard.count}. Leave out `num_shards`."
                )
        super().__init__(shard, jax.process_index() == 0)
        self._sliced_rows: int | None = None

    @contextlib.contextmanager
    def _patches(self, model: keras.Model) -> Iterator[None]:
        def is_split(rows: int) -> bool:
            divides = self.shard.count == 1 and rows % self.shard.devices == 0
            return divides or rows == self._sliced_rows

        with (
            patches.own_sharding(self._distribution, model, is_split),
            versions.laying_out_each_batch(),
        ):
            yield

    def for_evaluation(self, core: Core, split: str) -> tf.data.Dataset:
        core = core.sharded(Shard())
        whole = core.dataset(split)
        size, count = core.batching(split).size, self.shard.count
        feed = None if count == 1 or split in core.hooks() else core.feed(split)
        # `is_split` can tell a slice from a whole batch only by its number of rows. So if a whole
        # batch has as many rows as a slice, nothing is sliced.
        if not isinstance(feed, StoredFeed) or size // count in feed.plan.sizes:
            return whole
        self._sliced_rows = size // count

        def slice_if_full(*parts: Any) -> Any:
            batch = unpack(parts)
            is_full = tf.cast(tf.equal(rows_of(batch), size), tf.int64)
            shard: Any = Shard(1 + is_full * (count - 1), is_full * self.shard.index)
            return pack(slice_batch(batch, shard, with_weights=False))

        return whole.map(slice_if_full)
