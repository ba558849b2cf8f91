"""What the Parquet and Arrow readers share: the limit on expansion, and the error for damage."""

from collections.abc import Iterable, Iterator

import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.readers.files.access import file_size
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.matching import ColumnChoice

FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

# A number counts as the least that it takes in a CSV: a digit and a separator. If it counted as
# its eight bytes in memory, a valid table that is mostly zeros would be refused.
_CELL_BYTES = 2


def damaged(path: str, format_name: str, cause: BaseException) -> DataError:
    """The error for a file whose reading raised one of `FAILURES`."""
    reason = str(cause).partition("\n")[0]
    return DataError(
        f"{path}: the {format_name} file is damaged ({reason}). Copy or write it again."
    )


def check_size(lazy: pl.LazyFrame, path: str, selection: ColumnChoice, limits: Limits) -> None:
    """Refuses a file by its number of rows, which is known before any is unpacked."""
    columns = max(1, sum(map(selection.wants, lazy.collect_schema())))
    rows = lazy.select(pl.len()).collect().item()
    limits.check_expansion(path, file_size(path), _CELL_BYTES * columns * rows)


def bounded(frames: Iterable[pl.DataFrame], path: str, limits: Limits) -> Iterator[pl.DataFrame]:
    """Yields the frames while they are within the limit, counting strings and lists in full."""
    packed, unpacked = file_size(path), 0
    for frame in frames:
        unpacked += sum(map(_size, frame))
        limits.check_expansion(path, packed, unpacked)
        yield frame


def _size(values: pl.Series) -> int:
    if values.dtype in (pl.String, pl.Binary):
        return len(values) + int(values.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    if isinstance(values.dtype, pl.List | pl.Array):
        return _size(values.explode(empty_as_null=True))
    if isinstance(values.dtype, pl.Struct):
        return sum(map(_size, values.struct.unnest()))
    return _CELL_BYTES * len(values)
