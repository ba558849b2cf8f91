"""Columns of ids: read as written, and given back in the type that joins to the source."""

import re
from collections.abc import Sequence

import polars as pl

from keras_datamodule.readers.files.access import read_head
from keras_datamodule.readers.files.numpy_files import is_numpy
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.types.inference import ColumnType

# How Parquet, JSON and Arrow files start.
_TYPED = re.compile(rb"PAR1|\{|\s*\[\s*\{|ARROW1\0|\xff{4}")


def id_types(names: Sequence[str], sources: Sequence[Source]) -> dict[str, ColumnType]:
    """Ids in text files are kept as written. Other sources have types of their own."""
    first = sources[0].paths[:1]
    if not first or _TYPED.match(head := read_head(first[0], 4096)) or is_numpy(first[0], head):
        return {}
    return dict.fromkeys(names, "id")


def as_integers(ids: pl.Series) -> pl.Series:
    """Turns text ids into integers, unless that would change one, such as "007"."""
    numbers = ids.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).equals(ids) else ids
