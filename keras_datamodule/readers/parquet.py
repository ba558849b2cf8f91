"""Reads Parquet files, as pandas, Spark and others write them."""

from collections.abc import Iterator

import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.readers import columnar
from keras_datamodule.readers.files.seeking import local_file
from keras_datamodule.readers.matching import UNNAMED_INDEX, ColumnChoice
from keras_datamodule.readers.memory.reader import lazy_frames, read_frames
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types.cells import Piece

_LAST_NANOSECOND = 2**63 - 1


def read_parquet(
    path: str, source: int, reading: Reading, selection: ColumnChoice
) -> Iterator[Piece]:
    """Yields the selected columns of one file."""
    with local_file(path, reading) as local:
        try:
            plain = pl.scan_parquet(local, glob=False, hive_partitioning=False)
            if plain.collect_schema():  # Spark gives an empty part no columns, if it knows none.
                columnar.check_size(plain, path, selection, reading.limits)
                frames = lazy_frames(_scan(local, reading, selection), path, selection)
                frames = columnar.bounded(frames, path, reading.limits)
                yield from read_frames(frames, path, "row", source)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            reason = str(error).splitlines()[0]
            raise DataError(
                f"{path}: the Parquet file is damaged ({reason}). Copy or write it again."
            ) from error


def _scan(path: str, reading: Reading, selection: ColumnChoice) -> pl.LazyFrame:
    lazy = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    schema = lazy.collect_schema()
    if coarser := _beyond_nanoseconds(lazy, selection):
        wider = {**schema, **coarser}
        lazy = pl.scan_parquet(path, glob=False, hive_partitioning=False, schema=wider)
    for name in filter(UNNAMED_INDEX.fullmatch, schema):
        if name in selection.spellings:
            continue
        if schema[name].is_temporal() and "index" not in lazy.collect_schema():
            lazy = lazy.rename({name: "index"})  # As for the frame that was saved.
        else:
            reading.detect("pandas index, left out", name)
    return lazy


def _beyond_nanoseconds(lazy: pl.LazyFrame, selection: ColumnChoice) -> dict[str, pl.DataType]:
    """The columns of times that must be read in microseconds, with that type.

    Polars reads Spark's INT96 times in nanoseconds, which span the years 1677 to 2262 only. It
    gives any other time, such as the customary 9999-12-31, the last value of that span.
    """
    coarser: dict[str, pl.DataType] = {}
    for i, (name, dtype) in enumerate(lazy.collect_schema().items()):
        if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns" and selection.wants(name):
            ticks = pl.nth(i).to_physical()
            at_end = (ticks.max() == _LAST_NANOSECOND) | (ticks.min() <= -_LAST_NANOSECOND)
            if lazy.select(at_end).collect(engine="streaming").item():
                coarser[name] = pl.Datetime("us", dtype.time_zone)
    return coarser
