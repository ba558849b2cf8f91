"""How long the model waits for data."""

import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_datamodule import paths
from keras_datamodule.compat.patches import wrap_next_step
from keras_datamodule.engine.tfdata import blocks
from keras_datamodule.engine.tfdata.bridge import StoredFeed
from keras_datamodule.errors import import_extra
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.core import Core
from keras_datamodule.writing import replacing

_FIGURES = ("examples_per_second", "batch_latency_ms", "step_ms", "data_wait_share")


class DataProfiler(keras.callbacks.Callback):
    """Adds the input pipeline's figures to each epoch's logs, and so to the history.

    They are `examples_per_second`; `batch_latency_ms`, the median wait for a batch; `step_ms`, the
    median step with that wait; and `data_wait_share`, the share of all step time spent waiting.
    An epoch's first step is left out, since it compiles the model and starts the pipeline.

    Args:
        log_dir: Also writes them there for TensorBoard. Or list this callback before
            `keras.callbacks.TensorBoard`, which writes whatever is in the logs.

    Example:
        >>> history = kdm.fit(model, data, epochs=1, callbacks=[kdm.DataProfiler()], verbose=0)
        >>> "data_wait_share" in history.history
        True
    """

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        if log_dir is not None:
            import_extra("tensorboard", "plot")
        self.log_dir = None if log_dir is None else paths.checked(log_dir)
        self._steps: list[tuple[float, float, int]] = []  # Seconds waited, seconds in all, rows.
        self._waited, self._rows, self._last_end = 0.0, 0, 0.0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Keras fetches a batch inside its train function, out of a callback's sight.
        wrap_next_step(self, self._timed)

    def _timed(self, step: Any, *arguments: Any) -> Any:
        *state, batches = arguments
        if isinstance(batches, list):  # PyTorch's trainer has fetched them already.
            self._waited += time.perf_counter() - self._last_end
            self._rows += sum(map(_rows, batches))
            return step(*arguments)
        timed_batches = self._timing(batches)
        return step(*state, itertools.chain([next(timed_batches)], timed_batches))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps, self._waited, self._rows, self._last_end = [], 0.0, 0, time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.perf_counter()
        self._steps.append((self._waited, now - self._last_end, self._rows))
        self._waited, self._rows, self._last_end = 0.0, 0, now

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self._steps:
            return
        waits, steps, rows = np.array(self._steps[1:] or self._steps).T
        figures = {
            "examples_per_second": float(rows.sum() / steps.sum()),
            "batch_latency_ms": float(np.median(waits) * 1000),
            "step_ms": float(np.median(steps) * 1000),
            "data_wait_share": float(waits.sum() / steps.sum()),
        }
        if logs is not None:
            logs.update(figures)
        if self.log_dir is not None:
            _write_summaries(self.log_dir, figures, epoch)

    def _timing(self, batches: Iterator[Any]) -> Iterator[Any]:
        while True:
            began = time.perf_counter()
            batch = next(batches, None)
            self._waited += time.perf_counter() - began
            if batch is None:
                return
            self._rows += _rows(batch)
            yield batch


def _write_summaries(log_dir: str, figures: dict[str, float], epoch: int) -> None:
    """Writes an event file locally and then moves it, as TensorFlow can't reach every path."""
    with tempfile.TemporaryDirectory() as local:
        writer = tf.summary.create_file_writer(local)
        with writer.as_default(step=epoch):
            for name, value in figures.items():
                tf.summary.scalar(f"data/{name}", value)
        writer.close()
        for events in Path(local).iterdir():
            with replacing(os.path.join(log_dir, events.name)) as file:
                file.write(events.read_bytes())


def profile_pipeline(data: DataModule, steps: int) -> dict[str, dict[str, float]]:
    """Times preparation, and then `steps` batches with no model taking them."""
    began = time.perf_counter()
    data.prepare()
    prepared = time.perf_counter()
    batches = iter(_endless(data))
    next(batches)
    times, rows = [time.perf_counter()], 0
    for batch in itertools.islice(batches, steps):
        rows += _rows(batch)
        times.append(time.perf_counter())
    del batches  # Its prefetching would compete with what is timed next.
    latency = np.diff(times) * 1000
    return {
        "pipeline": {
            "examples_per_second": rows / (times[-1] - times[0]),
            "batch_latency_ms": float(np.median(latency)),
            "batch_latency_p99_ms": float(np.percentile(latency, 99)),
        },
        "stages": {
            "prepare_seconds": prepared - began,
            "first_batch_seconds": times[0] - prepared,
            **_numpy_stages(data, steps),
            "whole_pipeline_ms_per_batch": float(latency.mean()),
        },
    }


def _numpy_stages(data: DataModule, steps: int) -> dict[str, float]:
    core = Core(data)
    if core.overrides("train_dataset") or not isinstance(feed := core.feed("train"), StoredFeed):
        return {}
    steps = min(steps, feed.plan.steps)
    began = time.perf_counter()
    feed.plan.take(0, 0, steps)
    planned = time.perf_counter()
    for _ in blocks.gather_alike(feed.plan, 0, 0, steps, join=False):
        pass
    return {
        "plan_ms_per_batch": (planned - began) * 1000 / steps,
        "gather_ms_per_batch": (time.perf_counter() - planned) * 1000 / steps,
    }


def profile_model(model: keras.Model, data: DataModule, steps: int) -> dict[str, float]:
    """`DataProfiler`'s figures for `steps` steps, after as many to compile the model."""
    options = {"epochs": 2, "steps_per_epoch": steps, "shuffle": False, "verbose": 0}
    history = model.fit(_endless(data), callbacks=[DataProfiler()], **options).history
    return {name: history[name][-1] for name in _FIGURES}


def _endless(data: DataModule) -> tf.data.Dataset:
    is_hooked = Core(data).overrides("train_dataset")
    return data.train_dataset().repeat() if is_hooked else data.train_dataset_from(0)


def _rows(batch: Any) -> int:
    leaf = next(leaf for leaf in keras.tree.flatten(batch) if leaf is not None)
    parts = leaf.values if isinstance(leaf, tf.distribute.DistributedValues) else [leaf]
    return sum(int(part.shape[0]) for part in parts)
