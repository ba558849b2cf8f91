import dataclasses

import polars as pl
import pytest

from keras_datamodule.ledger import Ledger
from keras_datamodule.readers import json_lines
from keras_datamodule.readers.delimited import reader as delimited
from keras_datamodule.readers.delimited import row_parsing
from keras_datamodule.readers.files import access as files
from keras_datamodule.readers.files.sources import resolve
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.reading import Reading, TableOptions
from keras_datamodule.readers.tables import read_table

OPTIONS = {field.name for field in dataclasses.fields(TableOptions)}


class Result:
    """A table, whole, in the forms that assertions want."""

    def __init__(self, table, ledger):
        chunks = list(table.chunks)
        assert all(chunk.frame.schema == table.chunks.schema for chunk in chunks)
        self.frame = pl.concat([chunk.frame for chunk in chunks])
        self.places = pl.concat([chunk.places for chunk in chunks])
        self.columns = self.frame.to_dict(as_series=False)
        self.lines = self.places["number"].to_list()
        self.types, self.marks = table.types, table.marks
        self.ledger = ledger


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Reads a source. Bytes or a string stand for a file with that content, and a list for many."""
    folder = tmp_path_factory.mktemp("tables")

    def write(content, number):
        if not isinstance(content, str | bytes):
            return content
        path = folder / f"file{number}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(source, *, skip=False, limits=None, marks=None, **arguments):
        if isinstance(source, list):
            source = [write(content, number) for number, content in enumerate(source, 1)]
        options = TableOptions(**{key: arguments.pop(key) for key in OPTIONS & set(arguments)})
        reading = Reading(folder, options, limits or Limits(), Ledger(skip_faults=skip))
        reading = dataclasses.replace(reading, marks=marks) if marks else reading
        sources = resolve("train", write(source, 1))
        return Result(read_table(sources, reading, **arguments), reading.ledger)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few kilobytes take many blocks and batches, as a large one does."""
    monkeypatch.setattr(files, "_BLOCK", 1500)
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 1000)
    monkeypatch.setattr(row_parsing, "_BATCH_BYTES", 1000)
    monkeypatch.setattr(row_parsing, "_FIRST_BYTES", 700)
    monkeypatch.setattr(json_lines, "_BATCH_BYTES", 1000)
