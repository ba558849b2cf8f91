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

from keras_datamodule.engine.plan.steps import Shard
from keras_datamodule.engine.tfdata.bridge import StoredFeed
from keras_datamodule.engine.tfdata.feed import pack, unpack
from keras_datamodule.engine.tfdata.sharding import refuse_second_sharding, rows_of, slice_batch
from keras_datamodule.module.base import DataModule


class Placement:
    """One process and one device; or a module that its user sharded, with no engine that we know.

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
        yield

    def for_training(self, batches: tf.data.Dataset) -> Any:
        """What to hand `fit`, given this shard's batches."""
        return batches

    def for_evaluation(self, data: DataModule, split: str) -> tf.data.Dataset:
        """What to hand `evaluate`."""
        return data._dataset(split)


def find_placement(model: keras.Model, data: DataModule) -> Placement:
    """Looks at the model's `tf.distribute` strategy and at `keras.distribution`."""
    strategy = getattr(model, "distribute_strategy", None)
    distribution = keras.distribution.distribution()
    if strategy is not None and strategy.num_replicas_in_sync > 1:
        placement: Placement = _StrategyPlacement(strategy, data)
    elif distribution is not None:
        placement = _MeshPlacement(distribution, data)
    else:
        return Placement(data._shard)
    replicas = placement.shard.replicas
    data._check_divisible(replicas, f"the {replicas} devices that share each batch")
    return placement


class _StrategyPlacement(Placement):
    def __init__(self, strategy: tf.distribute.Strategy, data: DataModule) -> None:
        if data.num_shards > 1:
            raise ValueError(
                f"The data would be sharded twice: by num_shards={data.num_shards}, and by "
                f"{type(strategy).__name__}. Leave out `num_shards` and `shard_index`."
            )
        self._strategy = strategy
        places = strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(context.replica_id_in_sync_group)
        )
        local = [int(place) for place in strategy.experimental_local_results(places)]
        workers = strategy.num_replicas_in_sync // len(local)
        super().__init__(Shard(workers, local[0] // len(local), len(local)))
        if workers > 1:
            _mend_reduce(strategy)

    def for_training(self, batches: tf.data.Dataset) -> Any:
        devices = self.shard.devices

        def by_device(*parts: Any) -> tf.data.Dataset:
            return tf.data.Dataset.range(devices).map(
                lambda index: pack(slice_batch(unpack(parts), Shard(devices, index), False))
            )

        split = batches.flat_map(by_device) if devices > 1 else batches
        return self._strategy.distribute_datasets_from_function(lambda _: split)


def _mend_reduce(strategy: tf.distribute.Strategy) -> None:
    """Keras asks a multi-worker strategy for two reductions that it can't do. This answers them.

    It reduces a whole batch only to learn its shapes, and scalar logs along an axis they lack.
    """
    if "reduce" in vars(strategy):
        return
    reduce = strategy.reduce

    def lenient(operation: Any, value: Any, axis: int | None = None) -> Any:
        first = strategy.experimental_local_results(value)[0]
        if tf.nest.is_nested(value):
            return first
        return reduce(operation, value, None if tf.convert_to_tensor(first).shape == [] else axis)

    strategy.reduce = lenient


class _MeshPlacement(Placement):
    def __init__(self, distribution: Any, data: DataModule) -> None:
        import jax

        self._distribution = distribution
        count = distribution.num_data_shards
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
    def scope(self, model: keras.Model) -> Iterator[None]:
        distribution, evaluate = self._distribution, model.evaluate
        split_layout = distribution.get_data_layout

        def layout(shape: tuple[int, ...]) -> Any:
            divides = self.shard.count == 1 and shape[0] % self.shard.devices == 0
            if divides or shape[0] == self._sliced_rows:
                return split_layout(shape)
            return keras.distribution.TensorLayout([None] * len(shape), distribution.device_mesh)

        def evaluate_exactly(*arguments: Any, **options: Any) -> Any:
            with replaced(distribution, "get_data_layout", layout):
                return evaluate(*arguments, **options)

        with (
            replaced(distribution, "auto_shard_dataset", False),
            replaced(model, "evaluate", evaluate_exactly),
        ):
            yield

    def for_evaluation(self, data: DataModule, split: str) -> tf.data.Dataset:
        data = data._sharded(Shard())
        whole = data._dataset(split)
        size, count = data.eval_batch_size or data.batch_size, self.shard.count
        feed = None if count == 1 or split in data._hooks() else data._feed(split)
        # The layout sees only a shape, so slices are used only if no whole batch looks like one.
        if not isinstance(feed, StoredFeed) or size // count in feed.plan.sizes:
            return whole
        self._sliced_rows = size // count

        def slice_if_full(*parts: Any) -> Any:
            batch = unpack(parts)
            is_full = tf.cast(tf.equal(rows_of(batch), size), tf.int64)
            shard: Any = Shard(1 + is_full * (count - 1), is_full * self.shard.index)
            return pack(slice_batch(batch, shard, with_weights=False))

        return whole.map(slice_if_full)


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Sets an attribute for a while."""
    before = getattr(owner, name)
    is_method = name not in vars(owner) and callable(before)
    object.__setattr__(owner, name, value)
    try:
        yield
    finally:
        if is_method:
            object.__delattr__(owner, name)
        else:
            object.__setattr__(owner, name, before)
