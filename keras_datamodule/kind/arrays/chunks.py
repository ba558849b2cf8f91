"""The chunks that a user's `read` yields: where they come from, and what they must look like."""

import contextlib
import enum
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import progress
from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError, quote, suggest
from keras_datamodule.kind.job import Job
from keras_datamodule.readers.files import numpy_files
from keras_datamodule.readers.files.access import file_size, is_file
from keras_datamodule.readers.files.sources import Source, is_dataset, is_rows

BATCH_KEYS = ("x", "y", "weight")

_KEYS = (*BATCH_KEYS, "id", "group")
_DATASET_ROWS = 1024
_MEMORY_BYTES = 48 << 20  # Chunks beyond this wait on disk.


@dataclass(frozen=True)
class UserChunk:
    """A chunk as the user made it, with the place that errors give for it."""

    content: Any
    where: str

    def fields(self, labelled: bool) -> dict[str, Any]:
        """Flattens it to `x`, `y/name`, `id` and so on, all with equally many rows."""
        if not isinstance(self.content, Mapping) or self.content.get("x") is None:
            is_dict = isinstance(self.content, Mapping)
            got = list(self.content) if is_dict else type(self.content).__name__
            raise self.error(f'a chunk must be a dict with the key "x". Received: {got}')
        fields: dict[str, Any] = {}
        for key, value in self.content.items():
            if key not in _KEYS:
                keys, hint = ", ".join(map(quote, _KEYS)), suggest(str(key), _KEYS)
                raise self.error(f"a chunk may hold only {keys}, and this has {quote(key)}.{hint}")
            if value is not None and (labelled or key in ("x", "id")):
                is_dict = key in BATCH_KEYS and isinstance(value, Mapping)
                fields |= {f"{key}/{n}": v for n, v in value.items()} if is_dict else {key: value}
        for name, rows in fields.items():
            is_one = isinstance(rows, str | bytes | Mapping) or getattr(rows, "ndim", 1) == 0
            if is_one or not hasattr(rows, "__len__"):
                problem = f"expected a row for each example. Received: one {type(rows).__name__}."
                raise self.error(f"{problem} For a single example, put it in a list.", name)
        lengths = {name: len(rows) for name, rows in fields.items()}
        if len(set(lengths.values())) != 1:
            raise self.error(f"a chunk's arrays must have equally many rows. They have {lengths}")
        return fields

    def error(self, problem: str, field: str | None = None) -> DataError:
        """The error for this chunk, or for one of its fields."""
        return DataError(f"{self.where}{f', {quote(field)}' if field else ''}: {problem}")

    def keys(self, name: str, rows: Any) -> pl.Series:
        """A field of ids, groups or class names as a column of its own: `read` may reuse arrays."""
        try:
            column = pl.Series(name, _plain_keys(_with_gaps(rows) if name == "id" else rows))
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            problem = "some values are missing, or they aren't all strings or all numbers."
            raise self.error(f"{problem} Mend them; for raw bytes, take `.hex()`.", name) from error
        if column.dtype.is_nested() or column.dtype == pl.Object:
            raise self.error("expected one string or number for each example.", name)
        if column.has_nulls() and name != "id":
            raise self.error("a value is missing. Fill it in, or leave the example out.", name)
        return column


def count_rows(fields: Mapping[str, Any]) -> int:
    """The number of rows in what `UserChunk.fields` gave."""
    return len(next(iter(fields.values())))


def _with_gaps(ids: Any) -> Any:
    """Lists a column that has missing values, whose integers NumPy would round to floats."""
    if isinstance(ids, pl.Series) and ids.has_nulls():
        return ids.to_list()
    is_nullable = hasattr(ids, "isna") and not isinstance(getattr(ids, "dtype", None), np.dtype)
    return ids.to_numpy(object, na_value=None) if is_nullable and np.any(ids.isna()) else ids


def _plain_keys(rows: Any) -> Any:
    """A copy of an array in this machine's byte order, or else a list of Python values."""
    if hasattr(rows, "dtype") and (array := np.asarray(rows)).dtype.kind not in "OS":
        return array.copy() if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    values = (value.value if isinstance(value, enum.Enum) else value for value in rows)
    return [os.fsdecode(v) if isinstance(v, bytes | os.PathLike) else v for v in values]


def first_value(rows: Any) -> Any:
    """A field's first row, which tells strings and bytes from numbers."""
    return next(iter(np.asarray(rows[:1]) if header_of(rows) else rows), None)


def header_of(rows: Any) -> list[str]:
    """The names of the columns of a Polars or pandas frame. Anything else has none."""
    is_frame = isinstance(rows, pl.DataFrame) or hasattr(rows, "iloc")
    return list(map(str, getattr(rows, "columns", ()))) if is_frame else []


def is_class_label(name: str, rows: Any) -> bool:
    """Whether a field is a label of class names."""
    return name.partition("/")[0] == "y" and isinstance(first_value(rows), str | bytes)


def chunks_by_file(source: Source, job: Job) -> Iterator[tuple[str, Iterable[Any]]]:
    """Yields the name and the chunks of each file, or of the data in memory."""
    data = source.data
    if isinstance(data, dict) and "x" in data:
        yield source.name, [numpy_files.with_arrays(data, job.reading)]
    elif is_rows(data) and (job.read is None or "x" in data[0]):
        yield source.name, [_as_chunk(data, source.name)]
    elif is_dataset(data):
        yield source.name, _dataset_chunks(data, source.name)
    elif isinstance(data, np.ndarray) and (job.read is None or job.split == "predict"):
        yield source.name, [{"x": data}]
    elif job.read is None and source.files and all(map(numpy_files.is_numpy, source.files)):
        yield from ((path, _numpy_chunks(path, job)) for path in source.files)
        return
    elif job.read is None:
        raise DataError(
            f"{source}: DataModule doesn't know how to read this. Subclass it and override "
            '`read`, take a built-in module, or pass arrays as {"x": ..., "y": ...}.'
        )
    elif data is not None:
        yield source.name, job.call_read(data, source.name)
    for path in source.files:
        yield path, job.call_read(path, path)
        progress.advance(file_size(path) if is_file(path) else 0)


def _numpy_chunks(path: str, job: Job) -> Iterator[Mapping[str, Any]]:
    """An `.npy` file is `x`, and an `.npz` file names its arrays as a chunk does."""
    loaded = numpy_files.load(path, job.reading)
    yield loaded if isinstance(loaded, dict) else {"x": loaded}


def _as_chunk(rows: Sequence[Any], name: str) -> dict[str, Any]:
    """[{"x": 1, "y": 0}, {"x": 2, "y": 1}] -> {"x": [1, 2], "y": [0, 1]}."""
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping) or row.keys() != rows[0].keys():
            found = list(row) if isinstance(row, Mapping) else type(row).__name__
            raise DataError(
                f"{name}, row {number}: expected the keys {list(rows[0])}, as in row 1. "
                f"Received: {found}"
            )
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return {
        key: _as_chunk(values, name) if isinstance(values[0], Mapping) else values
        for key, values in columns.items()
    }


def _dataset_chunks(dataset: tf.data.Dataset, name: str) -> Iterator[Mapping[str, Any]]:
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise DataError(f"`{name}` is an endless dataset. Pass it without `.repeat()`.")
    for batch in dataset.batch(_DATASET_ROWS).as_numpy_iterator():
        if isinstance(batch, dict) and "x" in batch:
            yield batch
        else:
            parts = batch if isinstance(batch, tuple) else [batch]
            yield dict(zip(BATCH_KEYS, parts, strict=False))


class ChunkSpool:
    """Keeps chunks for the user's hooks. Each pass gets copies, which a hook may change."""

    def __init__(self, scratch: Path) -> None:
        self._file: Any = None
        if pooling.current() is None:
            self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, dir=str(scratch))  # noqa: SIM115
        self._path = scratch / "chunks"  # A piece's chunks go here, for any worker to read.
        self._places: list[tuple[int, int]] = []  # Each chunk's first byte, and its rows.

    def add(self, chunk: UserChunk, rows: int) -> None:
        """Keeps one more chunk."""
        with self._opened("ab") as file:
            self._places.append((file.seek(0, os.SEEK_END), rows))
            pickle.dump(UserChunk(dict(chunk.content), chunk.where), file)

    def __iter__(self) -> Iterator[tuple[UserChunk, int]]:
        for start, rows in self._places:
            with self._opened("rb") as file:
                file.seek(start)
                chunk = pickle.load(file)
            yield chunk, rows

    def _opened(self, mode: str) -> Any:
        return open(self._path, mode) if self._file is None else contextlib.nullcontext(self._file)


@dataclass(frozen=True)
class TrainingChunks:
    """What `learn_from_train` is given. It can be read more than once.

    Attributes:
        pieces: For each piece of train, its chunks and which of its rows are for training.
    """

    pieces: Sequence[tuple[ChunkSpool, np.ndarray | None]]

    def __iter__(self) -> Iterator[Any]:
        for spool, is_train in self.pieces:
            stop = 0
            for chunk, rows in spool:
                start, stop = stop, stop + rows
                if is_train is None or is_train[start:stop].all():
                    yield chunk.content
                elif len(kept := np.flatnonzero(is_train[start:stop])):
                    yield _take(chunk.content, kept)


def _take(value: Any, rows: np.ndarray) -> Any:
    if isinstance(value, Mapping):
        return {key: _take(item, rows) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [value[row] for row in rows]
    if isinstance(value, Ragged):
        return value.take(rows)
    return None if value is None else np.asanyarray(value)[rows]
