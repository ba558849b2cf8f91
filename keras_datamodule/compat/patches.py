"""The private names of Keras and `tf.distribute` that training needs, and every patch to them.

Each patch is a context manager, and lasts only for the call that needs it.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf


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


def with_length(dataset: Any, steps: int | None) -> contextlib.AbstractContextManager[None]:
    """Tells Keras the length of an epoch, without asserting it: a resumed one is shorter.

    Left unknown, the length would be taken from that first, short epoch, and cap all later ones.
    """
    if steps is None:
        return contextlib.nullcontext()
    if isinstance(dataset, tf.data.Dataset):
        return replaced(dataset, "cardinality", lambda: tf.constant(steps, tf.int64))
    return replaced(dataset, "_cardinality", steps)  # A distributed dataset has no public way.


def lenient_reduce(strategy: tf.distribute.Strategy) -> contextlib.AbstractContextManager[None]:
    """Keras asks a multi-worker strategy for two reductions that it can't do. This answers them.

    It reduces a whole batch only to learn its shapes, and scalar logs along an axis they lack.
    """
    reduce = strategy.reduce

    def lenient(operation: Any, value: Any, axis: int | None = None) -> Any:
        first = strategy.experimental_local_results(value)[0]
        if tf.nest.is_nested(value):
            return first
        return reduce(operation, value, None if tf.convert_to_tensor(first).shape == [] else axis)

    return replaced(strategy, "reduce", lenient)


@contextlib.contextmanager
def own_sharding(
    distribution: Any, model: keras.Model, is_split: Callable[[int], bool]
) -> Iterator[None]:
    """Stops Keras from sharding the data again.

    In `evaluate`, a batch is split among the devices only if `is_split(rows)`. Every device
    computes the whole of any other, which Keras would refuse.
    """
    evaluate, split_layout = model.evaluate, distribution.get_data_layout

    def layout(shape: tuple[int, ...]) -> Any:
        if is_split(shape[0]):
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


def wrap_next_step(callback: keras.callbacks.Callback, wrap: Callable[..., Any]) -> None:
    """Makes the model's next training step a call of `wrap(step, *arguments)`.

    A callback can't use a `with` block, so the wrapper takes itself off when it is called.
    """
    model = _model_of(callback)
    step = model.train_function

    def once(*arguments: Any) -> Any:
        object.__setattr__(model, "train_function", step)
        return wrap(step, *arguments)

    object.__setattr__(model, "train_function", once)


def is_stopping(callback: keras.callbacks.Callback) -> bool:
    """`callback.model.stop_training`."""
    return _model_of(callback).stop_training


def _model_of(callback: keras.callbacks.Callback) -> keras.Model:
    """On JAX, the public `callback.model` first copies all of the state back into the model."""
    return getattr(callback, "_model", None) or callback.model


def set_direction(metric: keras.metrics.Metric, direction: str) -> None:
    """Tells callbacks with mode="auto" whether "up" or "down" is better."""
    metric._direction = direction


def make_way_for_inputs(inputs: Any, outputs: Any) -> None:
    """Renames each layer between them that has an input's name: "dense" becomes "dense_".

    A model's names must differ, and Keras names layers without a look at the inputs.
    """
    seen = {id(op := tensor._keras_history.operation): op for tensor in keras.tree.flatten(inputs)}
    taken = {operation.name for operation in seen.values()}
    waiting = keras.tree.flatten(outputs)
    while waiting:
        if id(operation := waiting.pop()._keras_history.operation) not in seen:
            seen[id(operation)] = operation
            while operation.name in taken:
                operation.name += "_"
            taken.add(operation.name)
            waiting += [
                tensor for node in operation._inbound_nodes for tensor in node.input_tensors
            ]
