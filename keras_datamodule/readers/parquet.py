"""Reads Parquet files, as pandas, Spark and others write them."""

from collections.abc import Callable, Iterator

import polars as pl

from keras_datamodule.readers import columnar
from keras_datamodule.readers.files.seeking import local_file
from keras_datamodule.readers.matching import UNNAMED_INDEX, ColumnChoice
from keras_datamodule.readers.memory.reader import lazy_frames, read_frames
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types.cells import RawChunk

_LAST_NANOSECOND = 2**63 - 1


def read_parquet(
    path: str, source: int, reading: Reading, selection: ColumnChoice
) -> Iterator[RawChunk]:
    """Yields the selected columns of one file."""
    with local_file(path, reading) as local:
        try:
            lazy = scan(local)
            if schema := lazy.collect_schema():  # An empty part from Spark may have no columns.
                columnar.check_size(lazy, path, selection, reading.limits)
                if coarser := far_times(lazy, selection.wants):
                    lazy = scan(local, {**schema, **coarser})
                lazy = _with_index_named(lazy, reading, selection)
                frames = columnar.bounded(lazy_frames(lazy, path, selection), path, reading.limits)
                yield from read_frames(frames, path, "row", source)
        except columnar.FAILURES as error:
            raise columnar.damaged(path, "Parquet", error) from error


def scan(path: str, schema: dict[str, pl.DataType] | None = None) -> pl.LazyFrame:
    """Scans one local file. Polars would take "x[1].parquet" for a glob, and add its folders."""
    return pl.scan_parquet(path, glob=False, hive_partitioning=False, schema=schema)


def far_times(lazy: pl.LazyFrame, wants: Callable[[str], bool]) -> dict[str, pl.DataType]:
    """The wanted columns whose times must be read in microseconds, with that type.

    Polars reads Spark's INT96 times in nanoseconds, which span the years 1677 to 2262 only. It
    gives any other time, such as the customary 9999-12-31, the last value of that span.
    """
    coarser: dict[str, pl.DataType] = {}
    for i, (name, dtype) in enumerate(lazy.collect_schema().items()):
        if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns" and wants(name):
            ticks = pl.nth(i).to_physical()
            at_end = (ticks.max() == _LAST_NANOSECOND) | (ticks.min() <= -_LAST_NANOSECOND)
            if lazy.select(at_end).collect(engine="streaming").item():
                coarser[name] = pl.Datetime("us", dtype.time_zone)
    return coarser


def _with_index_named(
    lazy: pl.LazyFrame, reading: Reading, selection: ColumnChoice
) -> pl.LazyFrame:
    """Treats an unnamed pandas index as in a frame: times are the column "index", others unread."""
    for name, dtype in lazy.collect_schema().items():
        if not UNNAMED_INDEX.fullmatch(name) or name in selection.spellings:
            continue
        if dtype.is_temporal() and "index" not in lazy.collect_schema():
            lazy = lazy.rename({name: "index"})
        else:
            reading.detect("pandas index, left out", name)
    return lazy
