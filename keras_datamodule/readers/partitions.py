"""Columns that are kept in the names of folders, as Spark and Hive write them: `store=a/`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote

import polars as pl

from keras_datamodule.readers.matching import ColumnChoice, fold
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types.cells import RawChunk

_FOLDER = re.compile(r"(?:^|(?<=[/\\]))([^/\\=]+)=([^/\\=]*)(?=[/\\])")
_MISSING = "__HIVE_DEFAULT_PARTITION__"


def folder_columns(path: str, selection: ColumnChoice, reading: Reading) -> dict[str, str | None]:
    """The values that a file's folders give to columns that were asked for. Notes the others."""
    found: dict[str, str | None] = {}
    for key, value in _FOLDER.findall(path):
        names = [name for name in selection.spellings if fold(name) == fold(unquote(key))]
        if names:
            found[names[0]] = None if value == _MISSING else unquote(value)
        else:
            reading.detect("in folder names, and read only if named", unquote(key))
    return found


def with_columns(raw: RawChunk, values: Mapping[str, str | None]) -> RawChunk:
    """Adds the folders' columns as text to be typed. A column of the file itself comes first."""
    frame, rows = raw.chunk.frame, len(raw.chunk)
    added = {
        name: pl.Series(name, [value], pl.String).new_from_index(0, rows)
        for name, value in values.items()
        if name not in frame.columns
    }
    if not added:
        return raw
    chunk = raw.chunk.with_frame(pl.DataFrame([*frame, *added.values()]))
    return replace(raw, chunk=chunk, cells={*raw.cells, *added})
