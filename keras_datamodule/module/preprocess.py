"""From the rows of a request to `x`, through the kind's own steps and without a disk."""

import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.engine.arrays import Ragged, SparseArray
from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.steps import Plan
from keras_datamodule.engine.tfdata import blocks
from keras_datamodule.engine.tfdata.feed import unpack
from keras_datamodule.errors import DataError
from keras_datamodule.kind import Examples, HoldOut, Part, Selection
from keras_datamodule.kind.arrays.columns import ragged_fields
from keras_datamodule.kind.arrays.kind import ArrayKind
from keras_datamodule.kind.memory_job import MemoryJob, MemoryPartWriter
from keras_datamodule.kind.raw_rows import ROWS, cell, columns_of
from keras_datamodule.module.core import Core
from keras_datamodule.readers.files.sources import Source

# Readers put what outgrows their share of memory in a scratch folder. This one can't hold a file.
_NO_SCRATCH = Path(os.devnull)


class Preprocessor:
    """Encodes requests with what a module has learnt. A call changes nothing in it.

    Attributes:
        state: The kind's state.
    """

    def __init__(self, core: Core) -> None:
        name = type(core.module).__name__
        if core.overrides("predict_dataset"):
            raise ValueError(
                f"{name} overrides `predict_dataset`, which rows in memory can't pass through. "
                "Move its changes to `transforms` or `encode_chunk`, or take kdm.predict."
            )
        self.kind, self._recipe = core.kind, core.recipe()
        self._learnt = core.learnt() or core.ready("train").learnt
        self.state = self._learnt.state
        self._tail, self._batching = core.tail("predict"), core.batching("predict")
        if core.overrides("read") and not isinstance(self.kind, ArrayKind):
            message = f"Requests don't pass through {name}.read. Send rows as it yields them."
            warnings.warn(message, stacklevel=3)

    def encode(self, rows: Any) -> tuple[Part, Examples]:
        """The encoded columns of some rows, and the examples that they make."""
        data = columns_of(rows, self._recipe.limits)
        if isinstance(self.kind, ArrayKind):
            data = _as_chunk(data, ragged_fields(self.state["layout"]))
        reading = self._recipe.reading("predict", _NO_SCRATCH, self._learnt)
        writer = MemoryPartWriter()
        source = Source(ROWS, data=data, is_request=True)
        job = MemoryJob("predict", [source], reading, writer, HoldOut(), None)
        try:
            loaded = self.kind.load(job, self.state)
            if not (units := sum(writer.info["units"])):
                raise DataError(
                    f"{ROWS}: {type(self.kind).__name__}.load made no examples of them. It must "
                    "read `job.read_table()` or `job.sources[0].data`, as a request has no files."
                )
            self.kind.encode(loaded, self.state, job)
        except NotADirectoryError as error:
            if not str(error.filename).startswith(os.devnull):
                raise
            raise DataError(
                f"{ROWS}: they are too many to encode in memory. Send fewer at a time, or take "
                "kdm.predict."
            ) from None
        part = writer.part()
        examples = self.kind.examples(part, self.state, "predict", range(units))
        if not len(examples):
            causes = "".join(f" {what}: {n}." for what, n in examples.notes.items() if n)
            raise DataError(f"{ROWS}: they make no example.{causes}")
        return part, examples

    def x(self, examples: Examples) -> Any:
        """All the examples as one batch."""
        return self._finish(examples.gather(Selection(as_array(examples.ids), examples.widths)).x)

    def batches(self, examples: Examples) -> Iterator[Any]:
        """The examples in the batches that `kdm.predict` would give a model."""
        if len(examples) == 1 and not (examples.buckets or examples.row_widths):
            yield self.x(examples)
            return
        plan = Plan(examples, self._batching, Sampling())
        for step in range(plan.steps):
            for batch, _ in blocks.gather_alike(plan, 0, step, step + 1, False):
                yield self._finish(batch.x)

    def _finish(self, x: Any) -> Any:
        if self._tail.transforms:
            x = unpack(self._tail.apply((tf.nest.map_structure(_as_tensor, x),))).x
        return _for_model(x)


def _as_tensor(leaf: Any) -> Any:
    if isinstance(leaf, SparseArray):
        return tf.SparseTensor(leaf.indices, leaf.values, leaf.shape)
    return tf.constant(leaf)


def _for_model(x: Any) -> Any:
    """NumPy arrays for dense leaves, and a `tf.SparseTensor` for each sparse one."""
    if isinstance(x, np.ndarray):  # These two cases spare a small request the cost of `tf.nest`.
        return x
    if isinstance(x, dict):
        return {name: _for_model(leaf) for name, leaf in x.items()}
    if tf.nest.is_nested(x):
        return tf.nest.map_structure(_for_model, x)
    if isinstance(x, SparseArray):
        return _as_tensor(x)
    return x.numpy() if isinstance(x, tf.Tensor) else x


def _as_chunk(data: Any, ragged: Any) -> Any:
    """The chunk that a user's `read` would yield for these rows. Loose columns become `x`."""
    if hasattr(data, "columns"):
        data = {str(name): data[name].to_list() for name in data.columns}
    if not isinstance(data, dict):
        return {"x": np.asarray(data)}
    if "x" not in data:
        ids = {"id": data["id"]} if "id" in data else {}
        data = {"x": {name: own for name, own in data.items() if name != "id"}, **ids}
    return {name: _as_field(name, values, ragged) for name, values in data.items()}


def _as_field(name: str, values: Any, ragged: Any) -> Any:
    is_listed = isinstance(values, list | tuple)
    if is_listed and all(isinstance(row, Mapping) for row in values):
        values = {key: [row.get(key) for row in values] for key in values[0]}
    if isinstance(values, Mapping):
        return {key: _as_field(f"{name}/{key}", own, ragged) for key, own in values.items()}
    if not is_listed or name.partition("/")[0] != "x" or isinstance(values[0], str | bytes):
        return values
    rows = []
    for index, row in enumerate(values):
        try:
            rows.append(np.asarray(row))
        except ValueError:  # Lists of unequal length.
            rows.append(np.asarray(None))
        if rows[-1].dtype.kind not in "biuf" or rows[-1].shape[1:] != rows[0].shape[1:]:
            problem = "expected numbers, in the same shape for every row. Fix it."
            raise DataError(f"{cell(index, name)}: {problem}")
    # What `encode_chunk` takes isn't recorded, so rows of one length are ragged only if `x` is.
    is_ragged = name in ragged or len({row.shape for row in rows}) > 1
    return Ragged.from_rows(rows) if is_ragged and rows[0].ndim else np.stack(rows)
