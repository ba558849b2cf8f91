"""Data that is already in memory, as Polars frames: arrays, dicts, and other libraries' frames."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.files.sources import is_rows
from keras_datamodule.readers.matching import ColumnChoice, positional
from keras_datamodule.readers.types.cells import holds_decimals

_FAILURES = (TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError)


def to_frame(data: Any, name: str) -> pl.DataFrame:
    """Converts an array, a dict of columns, a list of dicts or a frame. Errors call it `name`.

    The columns of a plain array are `column_0`, `column_1` and so on. A dict or a struct inside
    `data` gives columns named `outer.inner`.
    """
    return to_frame_with_cells(data, name)[0]


def to_frame_with_cells(
    data: Any, name: str, selection: ColumnChoice | None = None
) -> tuple[pl.DataFrame, set[str]]:
    """Like `to_frame`. Also names the columns whose text may be numbers, such as [1, "2"]."""
    named = list(_columns(data, name))
    kept = selection.match([key for key, _ in named], name) if selection else None
    columns = []
    cells = set()
    for key, values in named:
        if kept is not None and key not in kept:
            continue
        try:
            series, is_mixed = _to_series(values)
        except _FAILURES as error:
            raise DataError(
                f"{name}, column {quote(key)}: can't be read ({str(error).splitlines()[0]}). "
                "Give it one number, string, time or list for each row, all of one kind."
            ) from error
        columns.append(series.alias(kept[key] if kept else key))
        if is_mixed or holds_decimals(series):
            cells.add(columns[-1].name)
    for series in columns:
        if len(series) != len(first := columns[0]):
            raise DataError(
                f"{name}: column {quote(first.name)} has {len(first)} values, but column "
                f"{quote(series.name)} has {len(series)}. Give every column one value for each row."
            )
    return _simple_frame(columns, name), cells


def normalize(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Gives each field of a struct a column, and replaces rare dtypes: Enum becomes String."""
    if all(_simple(dtype) == dtype and dtype != pl.Struct for dtype in frame.dtypes):
        return frame
    return _simple_frame(frame.get_columns(), name)


def _simple_frame(given: list[pl.Series], name: str) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for leaf in itertools.chain.from_iterable(map(_leaves, given)):
        if leaf.name in columns:
            raise DataError(
                f"{name}: two columns have the duplicate name {quote(leaf.name)}. Rename one."
            )
        columns[leaf.name] = leaf
    return pl.DataFrame(columns)


def _leaves(values: pl.Series) -> Iterator[pl.Series]:
    """The column in a usual dtype or, for a struct, a column `outer.inner` for each field."""
    if isinstance(values.dtype, pl.BaseExtension):  # Such as Hugging Face's Array2D.
        yield from _leaves(values.ext.storage())
    elif values.dtype == pl.Struct:
        for inner in values.struct.unnest():
            yield from _leaves(inner.alias(f"{values.name}.{inner.name}"))
    else:
        dtype = pl.Int128 if _are_whole_decimals(values) else _simple(values.dtype)
        try:
            simple = values if dtype == values.dtype else values.cast(dtype)
        except pl.exceptions.InvalidOperationError:  # Lists of decimals beyond 64 bits.
            simple = values.cast(_simple(values.dtype, whole=pl.String))
        yield simple


def _are_whole_decimals(values: pl.Series) -> bool:
    """Whether to read decimals as integers. Databases keep ids so, which a float would merge.

    A type with places after the point counts only if it holds whole numbers too long for a float.
    """
    if not isinstance(values.dtype, pl.Decimal):
        return False
    if not values.dtype.scale:
        return True
    values = values.alias("")
    return (values.cast(pl.Float64).abs() >= 2**53).any() and (values == values.floor()).all()


def _simple(dtype: Any, whole: Any = pl.Int64) -> Any:
    """The usual type for a rare one. Decimals with no places after the point become `whole`."""
    if isinstance(dtype, pl.BaseExtension):
        return dtype.ext_storage()
    if isinstance(dtype, pl.List):
        return pl.List(_simple(dtype.inner, whole))
    if isinstance(dtype, pl.Array):
        return pl.Array(_simple(dtype.inner, whole), dtype.size)
    if dtype in (pl.Categorical, pl.Enum):
        return pl.String
    if isinstance(dtype, pl.Decimal):
        return pl.Float64 if dtype.scale else whole
    return pl.Float32 if dtype == pl.Float16 else dtype


def _columns(data: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    elif type(data).__module__.startswith("pyarrow") and hasattr(data, "column_names"):
        data = from_arrow(data, name)
    elif is_rows(data):
        data = _transposed(data)
    if isinstance(data, pl.DataFrame):
        yield from normalize(data, name).to_dict().items()
    elif isinstance(data, pl.Series):
        yield data.name or positional(0), data
    elif isinstance(data, Mapping):
        for key, values in data.items():
            if isinstance(values, Mapping):
                yield from ((f"{key}.{inner}", leaf) for inner, leaf in _columns(values, name))
            else:
                yield str(key), values
    elif hasattr(data, "iloc"):
        yield from _pandas_columns(data if data.ndim == 2 else data.to_frame())
    else:
        array = np.asanyarray(data)
        if array.dtype.names:
            yield from ((key, array[key]) for key in array.dtype.names)
        elif array.ndim == 2:
            yield from ((positional(i), values) for i, values in enumerate(array.T))
        else:
            yield positional(0), array


def from_arrow(table: Any, name: str) -> pl.DataFrame:
    """Converts a pyarrow table or batch. Errors call it `name`."""
    try:
        return pl.DataFrame(table)
    except (*_FAILURES, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"{name}: can't be read ({reason}). Cast or drop that column.") from error


def _transposed(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """[{"a": 1}, {"m": {"k": 2}}] -> {"a": [1, None], "m": {"k": [None, 2]}}."""
    columns: dict[str, Any] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        is_nested = kinds and all(issubclass(kind, Mapping) for kind in kinds)
        columns[key] = _transposed([value or {} for value in values]) if is_nested else values
    return columns


def _pandas_columns(frame: Any) -> Iterator[tuple[str, Any]]:
    """An index is data if it has a name or holds times. Otherwise it only numbers the rows."""
    for level, key in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        holds_times = values.dtype.kind == "M" or str(values.dtype).startswith("period")
        if key is not None or holds_times:
            key = "index" if key is None else key
            if key not in frame.columns:
                yield str(key), values.to_series()
    for key, values in frame.items():
        yield positional(key) if isinstance(key, int) else str(key), values


def _to_series(values: Any) -> tuple[pl.Series, bool]:
    """One column, and whether it mixed strings with other values: [1, "2"] -> ["1", "2"], True."""
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return values, False
    if hasattr(values, "iloc") and values.ndim == 1:
        return _from_pandas(values)
    if isinstance(values, list | tuple | range | pl.Series):
        return _from_objects(list(values))
    if isinstance(values, np.ma.MaskedArray):
        if values.ndim == 1 and values.dtype.kind in "mM":  # `tolist` makes nanoseconds integers.
            return _to_series(values.filled(values.dtype.type("NaT")))
        return _from_objects(values.tolist())
    if hasattr(values, "to_list") and not hasattr(values, "dtype"):
        return _from_objects(values.to_list())
    array = np.asarray(values.numpy() if hasattr(values, "numpy") else values)
    if not array.ndim:
        raise TypeError(f"it is a single {type(values).__name__}")
    if array.dtype.kind in "OST" or (array.dtype.kind == "U" and array.ndim > 1):
        return _from_objects(array.tolist())
    if array.dtype.kind not in "biufmMU":
        raise TypeError(f"its type is {array.dtype}")
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] not in ("ms", "us", "ns"):
        is_date = array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] in "YMWD"
        array = array.astype(f"{array.dtype.kind}8[{'D' if is_date else 'us'}]")
    return pl.Series(np.ascontiguousarray(array, array.dtype.newbyteorder("="))), False


def _from_pandas(values: Any) -> tuple[pl.Series, bool]:
    """Goes through NumPy, as Polars' own conversion needs pyarrow."""
    if str(values.dtype).startswith("period"):
        values = values.dt.to_timestamp()
    if zone := getattr(values.dtype, "tz", None):
        instants, _ = _to_series(values.dt.tz_convert(None).to_numpy())
        in_utc = instants.dt.replace_time_zone("UTC")
        return in_utc.dt.convert_time_zone(getattr(zone, "key", None) or "UTC"), False
    if isinstance(values.dtype, np.dtype) and values.dtype != object:
        return _to_series(values.to_numpy())
    return _from_objects(values.astype(object).where(values.notna(), None).tolist())


def _from_objects(items: list[Any]) -> tuple[pl.Series, bool]:
    kinds = set(map(type, items)) - {type(None)}
    if type(np.ma.masked) in kinds:
        return _from_objects([None if item is np.ma.masked else item for item in items])
    if np.ma.MaskedArray in kinds:
        return _from_objects([x.tolist() if np.ma.isMaskedArray(x) else x for x in items])
    if any(issubclass(kind, np.generic) for kind in kinds):
        if len(kinds) == 1 and None not in items and np.datetime64 in kinds:
            return _to_series(np.array(items))
        return _from_objects([x.item() if isinstance(x, np.generic) else x for x in items])
    if kinds & {list, tuple, np.ndarray}:
        return _from_lists(items), False
    if float in kinds and not kinds <= {int, float, bool}:  # NaN is how pandas spells missing.
        items = [None if item != item else item for item in items]
        kinds = set(map(type, items)) - {type(None)}
    if str in kinds and len(kinds) > 1:
        return pl.Series([None if item is None else str(item) for item in items]), True
    if kinds == {dict}:
        fields = pl.from_dicts([item or {} for item in items], infer_schema_length=None)
        return fields.to_struct(), False
    values = pl.Series(items, dtype=pl.Float64 if float in kinds else None)
    if values.dtype == pl.Object:
        raise TypeError(f"it holds a {kinds.pop().__name__}")
    return values, False


def _from_lists(rows: list[Any]) -> pl.Series:
    """Builds a column of lists. Typed row by row, [[1], [2.5]] would become integers."""
    present = [
        row for row in rows if row is not None and not (isinstance(row, float) and row != row)
    ]
    if not all(isinstance(row, list | tuple | np.ndarray) for row in present):
        raise TypeError("some rows hold a list and others a single value")
    if all(isinstance(row, np.ndarray) for row in present):
        flat, is_mixed = _to_series(np.concatenate([row for row in present if len(row)] or [[]]))
    else:
        flat, is_mixed = _from_objects([value for row in present for value in row])
    if is_mixed:
        raise TypeError("its lists hold both numbers and strings")
    lengths = pl.Series([len(row) if hasattr(row, "__len__") else None for row in rows])
    if len(present) == len(rows) and lengths.n_unique() == 1 and len(flat):
        shape = (len(rows), lengths[0], *getattr(flat.dtype, "shape", ()))
        if not isinstance(flat.dtype, pl.List | pl.Struct):
            return flat.reshape(shape)
    owners = np.repeat(np.arange(len(rows)), lengths.fill_null(0).to_numpy())
    grouped = pl.DataFrame({"row": owners, "values": flat}).group_by("row").agg("values")
    joined = pl.DataFrame({"row": np.arange(len(rows)), "length": lengths}).join(
        grouped, on="row", how="left", maintain_order="left"
    )
    empty = pl.lit([], pl.List(flat.dtype))
    return joined.select(pl.when(pl.col("length") == 0).then(empty).otherwise("values")).to_series()
