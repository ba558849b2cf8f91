"""Checksums of files and of data in memory. They are saved, so their values must not change."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.readers.files.access import open_raw
from keras_datamodule.readers.files.sources import LineFiles, is_dataset

_BLOCK_BYTES = 8 << 20


def file_checksum(path: str) -> str:
    """The CRC-32 of a whole file."""
    checksum = 0
    with open_raw(path) as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def data_checksum(data: Any) -> str:
    """The digest that checkpoints of format 1 hold. It misses masks and the order of columns."""
    digest = hashlib.sha256()
    for block in _contents(data):
        digest.update(block.encode("utf-8", "surrogatepass") if isinstance(block, str) else block)
    return digest.hexdigest()[:16]


def _contents(data: Any) -> Iterator[Any]:
    if isinstance(data, LineFiles):
        return
    if isinstance(data, Mapping):
        for name in sorted(data, key=str):
            yield repr(name)
            yield from _contents(data[name])
    elif isinstance(data, pl.DataFrame | pl.LazyFrame):
        yield from _contents(data.lazy().collect().get_columns())
    elif isinstance(data, pl.Series):
        yield from _series_contents(data)
    elif hasattr(data, "columns") and hasattr(data, "index"):  # A pandas frame.
        yield repr([list(data.columns), list(data.index.names), list(map(str, data.dtypes))])
        yield from _contents([np.asarray(data.index), *(column for _, column in data.items())])
    elif is_dataset(data):
        for element in data:
            yield from _contents(element)
    elif hasattr(data, "dense_shape"):
        yield from _contents([data.indices, data.values, data.dense_shape])
    elif hasattr(data, "row_splits"):
        yield from _contents([data.row_splits, data.values])
    elif hasattr(data, "__array__"):
        yield from _array_contents(np.atleast_1d(np.asarray(data)))
    elif isinstance(data, list | tuple) and not set(map(type, data)) <= {str, bytes, int, float}:
        yield f"[{len(data)}"
        for item in data:
            yield from _contents(item)
    else:
        yield repr(data)


def _array_contents(array: np.ndarray) -> Iterator[Any]:
    yield f"{array.dtype.descr if array.dtype.names else array.dtype}{array.shape}"
    rows = max(1, _BLOCK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        block = array[start : start + rows]
        if array.dtype.hasobject:
            yield from _contents(block.tolist())
        else:
            yield np.ascontiguousarray(block).reshape(-1).view(np.uint8).data


def _series_contents(series: pl.Series) -> Iterator[Any]:
    yield repr([series.name, str(series.dtype.base_type()), getattr(series.dtype, "time_zone", "")])
    yield from _array_contents(series.is_null().to_numpy())
    if isinstance(series.dtype, pl.List):
        yield from _array_contents(series.list.len().to_numpy())
        yield from _series_contents(series.explode())
    else:
        for start in range(0, len(series), 1 << 16):
            yield from _array_contents(series.slice(start, 1 << 16).to_numpy())
