"""The rows of a request, as a caller sends them: checked against the limits, and put in columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.limits import Limits

ROWS = "rows"  # What errors call a request.

_CELL_BYTES = 8
_SCALARS = {int, float, bool, type(None)}


def columns_of(rows: Any, limits: Limits) -> Any:
    """A dict of columns, or the frame or array that `rows` is. No string is taken for a path.

    [{"a": 1}, {"a": 2, "b": 3}] -> {"a": [1, 2], "b": [None, 3]}, and {"a": 1} -> {"a": [1]}.
    """
    if isinstance(rows, Mapping) and not any(map(_is_column, rows.values())):
        rows = [rows] if rows else []
    if isinstance(rows, list | tuple):
        rows = _transposed(rows, limits)
    elif isinstance(rows, Mapping):
        if single := [name for name, values in rows.items() if not _is_column(values)]:
            raise DataError(
                f"{ROWS}, column {quote(single[0])}: it has one value where others have a list. "
                "Give each column a list, or pass a single row as a list of one dict."
            )
        rows = dict(rows)
    elif not hasattr(rows, "__array__"):
        raise TypeError(
            "Expected `rows` to be a list of dicts, a dict of lists or a frame. To read files, "
            f"take kdm.predict. Received: rows={quote(repr(rows))}"
        )
    if not all(map(len, rows.values() if isinstance(rows, dict) and rows else [rows])):
        raise DataError(f"{ROWS}: there are none, or a column is empty. Send at least one row.")
    _check_size(rows, limits)
    return rows


def cell(index: int, column: Any) -> str:
    """Names a cell, as a chunk of a request does: `rows, index 2, column "price"`."""
    return f"{ROWS}, index {index}, column {quote(column)}"


def _is_column(values: Any) -> bool:
    if isinstance(values, Mapping):
        return any(map(_is_column, values.values()))
    is_one = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    return hasattr(values, "__len__") and not is_one


def _transposed(rows: Any, limits: Limits) -> dict[Any, list[Any]]:
    names: dict[Any, Any] = {}
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise DataError(
                f"{ROWS}, index {index}: {quote(repr(row))} is not a dict. Give each row as "
                '{"column": value}.'
            )
        names.update(row)
    # Rows that share no names would make a table far larger than the request.
    _check_shape(len(names), len(rows) * len(names) * _CELL_BYTES, limits)
    return {name: [row.get(name) for row in rows] for name in names}


def _check_size(columns: Any, limits: Limits) -> None:
    if isinstance(columns, pl.DataFrame):
        columns = columns.to_dict()
    elif hasattr(columns, "columns"):
        columns = {name: values.to_numpy() for name, values in columns.items()}
    elif not isinstance(columns, dict):
        columns = {ROWS: columns}
    size = 0
    for name, values in columns.items():
        size += (own := _bytes_of(values, limits.nesting + 1, name, limits))
        if own > limits.line_bytes and not isinstance(values, Mapping):
            for index, value in enumerate(values):
                if _bytes_of(value, limits.nesting, name, limits) > limits.line_bytes:
                    raise _beyond(limits, "line_bytes", f"{cell(index, name)}: has too many bytes")
    _check_shape(len(columns), size, limits)


def _bytes_of(value: Any, depth: int, column: Any, limits: Limits) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, pl.Series):
        return int(value.estimated_size())
    if isinstance(value, np.ndarray):
        if not (value.dtype.hasobject and value.ndim):
            return value.nbytes
    elif not isinstance(value, list | tuple | dict):
        return getattr(value, "nbytes", _CELL_BYTES)
    if not depth:
        raise _beyond(limits, "nesting", f"{ROWS}, column {quote(column)}: is nested too deeply")
    items = value.values() if isinstance(value, dict) else value
    if (kinds := set(map(type, items))) == {str}:
        return sum(map(len, items))
    if kinds <= _SCALARS:
        return len(items) * _CELL_BYTES
    return sum(_bytes_of(item, depth - 1, column, limits) for item in items)


def _check_shape(columns: int, size: int, limits: Limits) -> None:
    if columns > limits.columns:
        raise _beyond(limits, "columns", f"{ROWS}: there are {columns:,} columns")
    if size > limits.record_bytes:
        raise _beyond(limits, "record_bytes", f"{ROWS}: the request has {size:,} bytes")


def _beyond(limits: Limits, name: str, what: str) -> DataError:
    return DataError(
        f"{what}, beyond the limit of {getattr(limits, name):,}. Send less, or give the module "
        f"limits=kdm.Limits({name}=...)."
    )
