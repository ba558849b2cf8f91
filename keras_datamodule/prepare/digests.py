"""Digests of values by content: the same in any process, and different if any part differs.

Checkpoints hold these, so changing a result here strands them.
"""

import datetime
import decimal
import io
import itertools
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import xxhash

from keras_datamodule.readers.files.sources import is_dataset, is_hugging_face
from keras_datamodule.readers.memory.frames import to_frame
from keras_datamodule.readers.memory.reader import arrow_batches

PLAIN = {type(None), bool, int, float, complex, str, bytes}
PLAIN |= {datetime.date, datetime.datetime, datetime.timedelta, decimal.Decimal}

_BLOCK_BYTES = 8 << 20
_BLOCK_ROWS = 1 << 16


def digest_of_plain(value: Any) -> str:
    """Digests numbers, strings and lists of those."""
    pickler = pickle.Pickler(content := io.BytesIO(), protocol=3)
    pickler.fast = True  # Otherwise one string used twice would differ from two equal strings.
    pickler.dump(value)
    return xxhash.xxh3_128_hexdigest(content.getbuffer())


def parts_of_data(data: Any) -> Iterator[Any] | None:
    """The simpler values that make up an array, a frame or a dataset; None for anything else.

    Their pickles would differ with the layout in memory and with the library's version.
    """
    pandas = sys.modules.get("pandas")
    if isinstance(data, np.ma.MaskedArray):
        return iter(["masked", np.ma.getmaskarray(data), data.filled()])
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return iter(data.lazy().collect().get_columns())
    if isinstance(data, pl.Series):
        return _polars_parts(data)
    if pandas and isinstance(data, pandas.DataFrame):
        return iter([data.index, *(column for _, column in data.items())])
    if pandas and isinstance(data, pandas.Series | pandas.Index):
        return _pandas_parts(data, pandas)
    if pandas and isinstance(data, pandas.api.extensions.ExtensionArray):
        return _pandas_parts(pandas.Series(data), pandas)
    if is_hugging_face(data):  # Its own fingerprint is random wherever a function can't be hashed.
        frames = (to_frame(batch, "Dataset") for batch in arrow_batches(data, "Dataset"))
        return itertools.chain([data.features.to_dict()], frames)
    kind = type(data)  # Asked instead of the object, which may make up any attribute.
    if kind.__module__.startswith("pyarrow") and hasattr(kind, "__array__"):
        return iter([pl.from_arrow(data)])
    if is_dataset(kind):
        return iter(data)
    if hasattr(kind, "dense_shape"):
        return iter(["sparse", data.indices, data.values, data.dense_shape])
    if hasattr(kind, "row_splits"):
        return iter(["ragged", data.row_splits, data.values])
    return _array_parts(np.asarray(data)) if hasattr(kind, "__array__") else None


def _array_parts(array: np.ndarray) -> Iterator[Any]:
    yield f"{array.dtype.descr if array.dtype.names else array.dtype}{array.shape}"
    array = np.atleast_1d(array)
    rows = max(1, _BLOCK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        block = array[start : start + rows]
        if array.dtype.hasobject:
            yield block.tolist()
        else:
            yield xxhash.xxh3_128_hexdigest(np.ascontiguousarray(block).reshape(-1).view("u1").data)


def _polars_parts(series: pl.Series) -> Iterator[Any]:
    dtype = series.dtype
    yield [series.name, str(dtype), series.is_null().to_numpy()]
    series = series.drop_nulls()  # With a null among them, integers would become floats.
    if isinstance(dtype, pl.List | pl.Array):
        series = series.arr.to_list() if isinstance(dtype, pl.Array) else series
        lengths = series.list.len()
        yield [lengths.to_numpy(), series.filter(lengths > 0).explode()]
    elif isinstance(dtype, pl.Struct):
        yield series.struct.unnest()
    elif dtype in (pl.String, pl.Categorical, pl.Enum, pl.Decimal, pl.Int128, pl.UInt128):
        for start in range(0, len(series), _BLOCK_ROWS):
            texts = series.slice(start, _BLOCK_ROWS).cast(pl.String)
            yield [texts.str.len_bytes().to_numpy(), texts.str.join("").item().encode()]
    else:
        yield series.to_physical().to_numpy()


def _pandas_parts(column: Any, pandas: Any) -> Iterator[Any]:
    if isinstance(column, pandas.MultiIndex):
        yield from map(column.get_level_values, range(column.nlevels))
        return
    yield [column.name, str(column.dtype), getattr(column.dtype, "categories", None)]
    if not isinstance(column.dtype, np.dtype):  # Such integers too would become floats.
        yield np.asarray(column.isna())
        column = column.dropna()
    yield np.asarray(column.values)
    if isinstance(column, pandas.Series) and not isinstance(column.index, pandas.RangeIndex):
        yield column.index
