"""A `Job` for a request: its rows, and the columns that they are encoded to, stay in memory."""

import bisect
import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import concatenated
from keras_datamodule.engine.store.columns import Column, Part, PartWriter, storable
from keras_datamodule.errors import DataError, quote
from keras_datamodule.kind.job import Job, WantedColumns
from keras_datamodule.kind.raw_rows import ROWS, cell
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.matching import ColumnChoice
from keras_datamodule.readers.memory.frames import to_frame_with_cells
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import ColumnType, Table

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_LIKE_A_DECIMAL = re.compile(r"[-+\d]*\.[-+\deE]*$")
_DTYPES: dict[frozenset[type], Any] = {
    frozenset({float}): pl.Float64,
    frozenset({float, int}): pl.Float64,
    frozenset({int}): pl.Int64,
    frozenset({str}): pl.String,
    frozenset({datetime.date}): pl.Date,
}


class MemoryPart(Part):
    """A part whose frames were never written."""

    def frame(self, name: str) -> pl.DataFrame:
        return self[name]


class MemoryPartWriter(PartWriter):
    """Keeps what is appended, for `part`."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[Any]] = {}
        self.info = {}

    def append(self, columns: Mapping[str, Column]) -> None:
        for name, column in columns.items():
            self._pieces.setdefault(name, []).append(storable(name, column))

    def append_frame(self, name: str, frame: pl.DataFrame) -> None:
        self._pieces.setdefault(name, []).append(frame)

    def part(self) -> MemoryPart:
        """The columns, as a store would give them back."""
        return MemoryPart({name: _joined(own) for name, own in self._pieces.items()}, self.info)


def _joined(pieces: list[Any]) -> Any:
    if isinstance(first := pieces[0], pl.DataFrame):
        return first if len(pieces) == 1 else pl.concat(pieces, how="vertical_relaxed")
    if len(pieces) == 1 and isinstance(first, np.ndarray):
        return np.ascontiguousarray(first)
    return concatenated(pieces)


class _OneChunk(Spool):
    """A spool of a single chunk, which never spills to disk."""

    def __init__(self, chunk: Chunk) -> None:
        self._chunk, self.schema, self.rows = chunk, chunk.frame.schema, len(chunk)
        self._columns = {column.name: column for column in chunk.frame.get_columns()}

    def select(self, columns: Sequence[str] | None = None, keep: np.ndarray | None = None) -> Any:
        chunk = self._chunk
        if columns is not None:
            chunk = chunk.with_frame(pl.DataFrame([self._columns[name] for name in columns]))
        if keep is not None and not keep.all():
            chunk = chunk.filter(keep)
        return iter([chunk] if len(chunk) else [])

    def column(self, name: str) -> pl.Series:
        return self._columns[name]

    def sources(self) -> np.ndarray:
        return np.zeros(self.rows, np.int32)


@dataclass(frozen=True)
class MemoryJob(Job):
    """The job of a request. Its errors count rows from 0, as the caller's list does."""

    def read_table(self, **options: Any) -> Table:
        data, reading, wanted = self.sources[0].data, self.reading, WantedColumns(**options)
        choice = ColumnChoice(*wanted, reading.limits)
        if table := _table_as_it_is(data, choice, wanted.types, reading):
            return table
        try:
            table = super().read_table(**options)
        except DataError as error:
            raise _with_index(error, data, choice) from None
        return Table(_OneChunk(Chunk.concat(list(table.chunks))), table.types, table.marks)


def _with_index(error: DataError, data: Any, choice: ColumnChoice) -> DataError:
    """The reader's error names only the column of an odd value. This one names its index too."""
    for name, values in data.items() if isinstance(data, dict) else ():
        if not (isinstance(values, list | tuple) and choice.wants(str(name))):
            continue
        if not _is_readable(values):
            index = _first_unreadable(values)
            return DataError(
                f"{cell(index, name)}: {quote(values[index])} can't be read. Give the column one "
                "number, string, time or list for each row, all of one kind."
            )
    return error


def _first_unreadable(values: Sequence[Any]) -> int:
    """The index of the value that can't join those before it: [1, 2, {}, 3] -> 2."""
    return bisect.bisect(range(len(values)), False, key=lambda i: not _is_readable(values[: i + 1]))


def _is_readable(values: Any) -> bool:
    try:
        to_frame_with_cells({"values": values}, ROWS)
    except DataError:
        return False
    return True


def _table_as_it_is(
    data: Any, choice: ColumnChoice, types: Mapping[str, ColumnType], reading: Reading
) -> Table | None:
    """The quick way, for columns that need no parsing and hold no fault. None for any others."""
    if isinstance(data, pl.DataFrame):
        data = data.to_dict()
    if not isinstance(data, dict) or reading.options.na_values:
        return None
    if not all(isinstance(name, str) and name[:1] != "^" for name in data):
        return None
    if not all(name in data for name in choice.columns):  # It may be in a struct, as "a.b".
        return None
    columns, found = [], {}
    for given, name in choice.match(list(data), ROWS).items():
        series = _series(name, data[given], types.get(name))
        if series is None or not (typed := _typed(series, types.get(name))):
            return None
        columns.append(typed[0])
        found[name] = typed[1]
    if len(set(map(len, columns))) != 1:
        return None
    return Table(_OneChunk(Chunk.at(pl.DataFrame(columns), ROWS, "index", 0)), found)


def _series(name: str, values: Any, kind: ColumnType | None) -> pl.Series | None:
    if isinstance(values, pl.Series):
        return values if values.name == name else values.alias(name)
    if not isinstance(values, list):
        return None
    dtype = _DTYPES.get(kinds := frozenset(map(type, values)) - {type(None)})
    if not kinds and kind:
        dtype = pl.String if kind in ("string", "id") else pl.Float64
    try:
        return None if dtype is None else pl.Series(name, values, dtype)
    except (TypeError, ValueError, OverflowError):  # An integer beyond 64 bits, say.
        return None


def _typed(values: pl.Series, kind: ColumnType | None) -> tuple[pl.Series, ColumnType] | None:
    """The column and its type, as the table reader would settle them."""
    dtype = values.dtype
    if kind is None and values.null_count() == len(values):
        return None
    if dtype == pl.Int64 and kind in (None, "number", "int") and values.null_count() < len(values):
        return values, kind or "number"
    if dtype in (pl.Float64, pl.Int64) and kind in (None, "number", "float", "float64"):
        values = values if dtype == pl.Float64 else values.cast(pl.Float64)
        fitting = np.count_nonzero(np.abs(values.to_numpy()) <= _FLOAT32_MAX)
        return (values, kind or "float") if fitting + values.null_count() == len(values) else None
    if dtype == pl.String and kind == "text":
        return None if values.has_nulls() else (values, kind)
    if dtype == pl.String and kind in (None, "string", "id"):
        may_be_numbers = any(
            map(_LIKE_A_DECIMAL.match, filter(None, values.slice(0, 100).to_list()))
        )
        return None if may_be_numbers else (values, kind or "string")
    if dtype in (pl.Date, pl.Datetime) and kind in (None, "time"):
        return values, "time"
    return None
