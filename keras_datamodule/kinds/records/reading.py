"""Recognises TFRecord files, and parses their Examples as the features' specs require."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.features.cells import fixed_axes, is_ragged
from keras_datamodule.features.labels import Classes
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.sparse import Sparse
from keras_datamodule.features.spec import Spec
from keras_datamodule.features.text import Text
from keras_datamodule.kind.rows.kind import Wanted
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.dates.times import TimeFormat
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tfrecord.examples import ExampleTable, Field, ValueType, examples_from
from keras_datamodule.readers.tfrecord.framing import holds_records

_FILES_TRIED = 4
_CELLS_TRIED = 100
_RECORD_NAME = re.compile(r"\.tfrecords?(-\d+-of-\d+)?(\.gz)?$")


def are_records(sources: Sequence[Source]) -> bool:
    """Whether these are TFRecord files, going by the first few files of each source."""
    found = {any(map(_is_record_file, source.files[:_FILES_TRIED])) for source in sources}
    if len(found) > 1:
        raise DataError("The mixture has both TFRecord files and tables. Give it one kind.")
    return found.pop()


def _is_record_file(path: str) -> bool:
    # The name counts too, so that a file whose start is damaged isn't blamed as a bad table.
    return holds_records(path) or bool(_RECORD_NAME.search(path))


def holds_dates(chunks: Spool, name: str) -> bool:
    """Whether nearly all of a column's first values are dates written as text."""
    if chunks.schema[name] != pl.String:
        return False
    chunk = next(chunks.select([name]))
    sample = chunk.take(np.flatnonzero(chunk.frame[name].is_not_null())[:_CELLS_TRIED])
    # Parsing is slow, so plain words and codes are ruled out first.
    if not sample.frame[name].str.contains(r"\w[-/. ]\w.*\d\d|\d{4}-\d\d").any():
        return False
    formats = TimeFormat(order="dmy"), TimeFormat(order="mdy")
    return any(
        one.read(sample, [name], Ledger(skip_faults=True))[0].mean() > 0.9 for one in formats
    )


def record_fields(specs: Wanted) -> dict[str, Field]:
    """How many values each feature of an Example must have. What is left open is inferred."""
    fields: dict[str, Field] = {}
    for name, spec in specs.items():
        shape = getattr(spec, "shape", None)
        if isinstance(spec, Sparse | Text):
            names = (*spec.fields(name), *spec.candidates(name))
            fields |= dict.fromkeys(names, Field(length="ragged"))
        elif isinstance(spec, Classes):
            fields[name] = Field(length="ragged" if spec.several else 1)
        elif shape is not None:
            length = "ragged" if is_ragged(shape) else math.prod(fixed_axes(shape))
            fields[name] = Field(length=length)  # type: ignore[arg-type]
    return fields


def parse(
    records: Iterable[Chunk],
    reading: Reading,
    specs: Wanted,
    fields: Mapping[str, Field],
    columns: Sequence[str],
    optional: Sequence[str],
    others: bool,
) -> ExampleTable:
    """Parses serialised Examples. A feature that has a default may be absent from all of them."""
    defaulted = [name for name in columns if getattr(specs.get(name), "default", None) is not None]
    needed = [name for name in columns if name not in defaulted]
    table = examples_from(
        records,
        reading,
        columns=needed,
        optional=[*optional, *defaulted],
        others=others,
        types=fields,
    )
    if not (absent := [name for name in defaulted if name not in table.types]):
        return table
    chunks = (
        chunk.with_frame(chunk.frame.hstack([_nulls(name, len(chunk)) for name in absent]))
        for chunk in table.chunks
    )
    guessed = {name: Field(_usual_kind(specs[name])) for name in absent}
    return ExampleTable(Spool(chunks, reading.scratch), table.types | guessed)


def _nulls(name: str, rows: int) -> pl.Series:
    return pl.Series(name, dtype=pl.Float32).clear(rows)


def _usual_kind(spec: Spec | None) -> ValueType:
    if isinstance(spec, Numeric):
        return "float" if spec.is_float else "int"
    return "bytes"


def required(specs: Wanted) -> list[str]:
    """The features that every Example must have: those of a fixed length with no default."""
    return [
        name
        for name, field in record_fields(specs).items()
        if field.length != "ragged" and getattr(specs[name], "default", None) is None
    ]


def screen_absent(names: Sequence[str], chunk: Chunk, ledger: Ledger) -> Chunk:
    """Rejects the Examples that lack one of these features."""
    problem = (
        "the record lacks this feature. Fix the record, give the feature a spec with a `default`, "
        'or pass on_error="skip".'
    )
    for name in names:
        chunk = chunk.reject(chunk.frame[name].is_null(), name, problem, ledger)
    return chunk
