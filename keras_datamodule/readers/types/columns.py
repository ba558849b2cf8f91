"""Columns of a chunk as NumPy arrays, checked against the type that they are to have."""

import numpy as np
import numpy.typing as npt
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.types.conversion import ColumnFormat, convert


def numbers(chunk: Chunk, column: str, dtype: npt.DTypeLike = "float32") -> np.ndarray:
    """Returns a column as `[rows]`, or a column of vectors as `[rows, ...]`.

    Missing values are NaN. What `dtype` can't hold is a `DataError` with its place: a word, an
    infinity, an overflow and, for an integer type, a fraction or a missing value.
    """
    dtype = np.dtype(dtype)
    values, shape = _flatten(chunk, column)
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        cells = chunk.take(np.arange(len(values)) // np.prod(shape, dtype=int))
        target = ColumnFormat(column, "int", pl.Int64())
        if dtype.kind == "f":
            target = ColumnFormat(column, "float64", pl.Float64())
        values = convert(cells.with_frame(values.to_frame()), [target], Ledger()).frame[column]

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            at = int(bad.argmax())
            problem = problem.format(value=quote(values[at]))
            raise chunk.error(at // int(np.prod(shape)), column, problem)

    if values.dtype == pl.Boolean:
        values = values.cast(pl.UInt8)
    if dtype.kind != "f" and values.has_nulls():
        refuse(
            values.is_null().to_numpy(), f"the value is missing, and {dtype} has no NaN. Fill it."
        )
    source = values.to_numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        result = source.astype(dtype, copy=False)
    if dtype.kind == "f":
        if np.isinf(result).any():
            refuse(np.isinf(source), "{value} is infinite. Fix it.")
            refuse(np.isinf(result), f"{{value}} is beyond the range of {dtype}. Fix it.")
    elif source.dtype != dtype:
        if source.dtype.kind == "f":
            refuse(source != np.floor(source), "{value} is not an integer. Fix it, or read floats.")
        low, high = (
            (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
        )
        beyond = (source < low) | (source >= high + 1)
        refuse(beyond, f"{{value}} is beyond the range of {dtype}. Fix it, or use a wider type.")
    return result.reshape(len(chunk), *shape)


def as_lists(values: pl.Series, lengths: np.ndarray) -> pl.Series:
    """Values [1, 2, 3] and lengths [2, 0, 1] -> [[1, 2], null, [3]]."""
    present = lengths > 0
    if not len(values):
        return pl.Series(values.name, [], pl.List(values.dtype)).clear(len(lengths))
    if len(values) == present.sum() * (width := int(lengths.max())):  # This way needs no copy.
        lists = values.reshape((-1, width)).arr.to_list()
    else:
        rows = np.repeat(np.arange(len(lengths), dtype=np.uint32), lengths)
        frame = pl.DataFrame([pl.Series("row", rows).set_sorted(), values.alias("values")])
        lists = frame.group_by("row", maintain_order=True).all()["values"].alias(values.name)
    return lists if present.all() else _spread(lists, present)


def _spread(values: pl.Series, present: np.ndarray) -> pl.Series:
    """Puts the values where `present` is true, and nulls between them."""
    return values.gather(pl.Series(present.cumsum() - 1).set(pl.Series(~present), None))


def _flatten(chunk: Chunk, column: str) -> tuple[pl.Series, tuple[int, ...]]:
    """Returns a column's values in one run, and the shape of each row."""
    values = chunk.frame[column]
    shape: tuple[int, ...] = ()
    while values.dtype.is_nested():
        if isinstance(values.dtype, pl.List):
            lengths = values.list.len()
            size = next(iter(lengths.drop_nulls()), 0)
            if len(odd := (lengths != size).arg_true()):
                problem = f"has {lengths[odd[0]]} values, where the rows above have {size}. Fix it."
                raise chunk.error(odd[0] // int(np.prod(shape)), column, problem)
            values = values.list.to_array(size)
        assert isinstance(values.dtype, pl.Array)
        size, inner = values.dtype.size, values.dtype.inner
        shape += (size,)
        flat = values.drop_nulls().explode(empty_as_null=False)
        if values.has_nulls():  # A missing vector is as many missing values.
            flat = _spread(flat, np.repeat(values.is_not_null().to_numpy(), size))
        values = flat.cast(inner)
    return values, shape
