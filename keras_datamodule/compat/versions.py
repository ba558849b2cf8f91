"""What differs between the versions of Keras that the package supports."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import keras

from keras_datamodule.compat.patches import replaced

_IS_BEFORE_3_16 = tuple(map(int, keras.version().split(".")[:2])) < (3, 16)


def count_data_shards(distribution: Any) -> int:
    """`distribution.num_data_shards`, which is new in Keras 3.16."""
    return min(distribution.num_model_replicas, distribution.num_processes)


def laying_out_each_batch() -> contextlib.AbstractContextManager[Any]:
    """On JAX, Keras 3.15 spreads every batch over the devices as it did the first.

    A short eval batch, which each process holds whole, would then count once for each process.
    """
    if not _IS_BEFORE_3_16:
        return contextlib.nullcontext()
    from keras.src.backend.jax import trainer

    def batches(iterator: Any, distribution: Any) -> Iterator[Any]:
        return map(trainer._distribute_data, iterator.data_adapter.get_jax_iterator())

    return mock.patch.object(trainer.JAXEpochIterator, "_get_distributed_iterator", batches)


@contextlib.contextmanager
def ending_epochs_cleanly(model: keras.Model) -> Iterator[None]:
    """Lets an epoch run out of batches before Keras expects it, as a resumed one does.

    Keras 3.15 warns of that. On TensorFlow it also fetches the batch inside the step's graph, so
    that the optimizer counts a step, and Dropout draws a seed, for a batch that never comes.
    """
    with contextlib.ExitStack() as stack:
        if _IS_BEFORE_3_16:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Your input ran out of data")
            if keras.backend.backend() == "tensorflow" and _takes_single_steps(model):
                model.make_train_function()
                step = model.train_function
                fetch_first = lambda batches: step([next(batches)])  # noqa: E731
                stack.enter_context(replaced(model, "train_function", fetch_first))
        yield


def _takes_single_steps(model: keras.Model) -> bool:
    return getattr(model, "compiled", False) and model.steps_per_execution == 1
