"""Checksums of the content of files and of data in memory. They hold across releases."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.readers.files.access import open_raw
from keras_datamodule.readers.files.sources import LineFiles, is_dataset

_PIECE_BYTES = 8 << 20


def file_checksum(path: str) -> str:
    """The CRC-32 of a whole file."""
    checksum = 0
    with open_raw(path) as file:
        while block := file.read(_PIECE_BYTES):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def data_checksum(data: Any) -> str:
    """A digest of arrays, frames and datasets, nested in any way. Files in it are left out."""
    digest = hashlib.sha256()
    for piece in _pieces(data):
        digest.update(piece.encode("utf-8", "surrogatepass") if isinstance(piece, str) else piece)
    return digest.hexdigest()[:16]


def _pieces(data: Any) -> Iterator[Any]:
    if isinstance(data, LineFiles):
        return
    if isinstance(data, Mapping):
        for name in sorted(data, key=str):
            yield repr(name)
            yield from _pieces(data[name])
    elif isinstance(data, pl.DataFrame | pl.LazyFrame):
        yield from _pieces(data.lazy().collect().get_columns())
    elif isinstance(data, pl.Series):
        yield from _series_pieces(data)
    elif hasattr(data, "columns") and hasattr(data, "index"):  # A pandas frame.
        yield repr([list(data.columns), list(data.index.names), list(map(str, data.dtypes))])
        yield from _pieces([np.asarray(data.index), *(column for _, column in data.items())])
    elif is_dataset(data):
        for element in data:
            yield from _pieces(element)
    elif hasattr(data, "dense_shape"):
        yield from _pieces([data.indices, data.values, data.dense_shape])
    elif hasattr(data, "row_splits"):
        yield from _pieces([data.row_splits, data.values])
    elif hasattr(data, "__array__"):
        yield from _array_pieces(np.atleast_1d(np.asarray(data)))
    elif isinstance(data, list | tuple) and not set(map(type, data)) <= {str, bytes, int, float}:
        yield f"[{len(data)}"
        for item in data:
            yield from _pieces(item)
    else:
        yield repr(data)


def _array_pieces(array: np.ndarray) -> Iterator[Any]:
    yield f"{array.dtype.descr if array.dtype.names else array.dtype}{array.shape}"
    rows = max(1, _PIECE_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        piece = array[start : start + rows]
        if array.dtype.hasobject:
            yield from _pieces(piece.tolist())
        else:
            yield np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data


def _series_pieces(series: pl.Series) -> Iterator[Any]:
    yield repr([series.name, str(series.dtype.base_type()), getattr(series.dtype, "time_zone", "")])
    yield from _array_pieces(series.is_null().to_numpy())
    if isinstance(series.dtype, pl.List):
        yield from _array_pieces(series.list.len().to_numpy())
        yield from _series_pieces(series.explode())
    else:
        for start in range(0, len(series), 1 << 16):
            yield from _array_pieces(series.slice(start, 1 << 16).to_numpy())
