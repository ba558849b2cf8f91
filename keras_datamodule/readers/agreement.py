"""Makes the pieces of a source agree on the types that each would infer for itself.

A piece is the part of a source that one worker prepares (see prepare/spread/).
Usually they all find the same, and each is read once. If not, each is read again with the types
that the whole source has.
"""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.marks import Marks
from keras_datamodule.readers.matching import check_same_columns
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.tfrecord.examples import ExampleTable, Field
from keras_datamodule.readers.types.cells import RawChunk
from keras_datamodule.readers.types.inference import NUMERIC, ColumnType, Evidence, infer
from keras_datamodule.readers.types.survey import Survey

Types = Mapping[str, ColumnType]


class EmptyPieceError(DataError):
    """A piece has no rows, which is a fault only if no other piece of its source has any."""


def agreed_table(
    read: Callable[[Reading, Types], Table],
    cells: Callable[[Reading, Survey], Iterable[RawChunk]],
    reading: Reading,
    types: Types,
    name: str,
) -> Table:
    """Reads one piece of a table.

    Args:
        read: Reads it, with these types given.
        cells: Yields its cells as they are written.
        name: What errors call it.
    """
    before = copy.deepcopy(reading.ledger)

    @functools.cache
    def evidence() -> tuple[dict[str, Evidence], int]:
        """What each column holds, and the number of rows. Leaves the piece's ledger alone."""
        quiet = dataclasses.replace(reading, ledger=copy.deepcopy(before))
        survey = Survey(types, quiet)
        rows = sum(len(survey.add(raw)) for raw in cells(quiet, survey))
        survey.finish()
        return dict(survey.columns), rows

    table, found = None, None
    try:
        table = read(reading, types)
        shapes = {n: dtype for n, dtype in table.chunks.schema.items() if dtype.is_nested()}
        found = list(table.types.items()), shapes, table.marks, table.chunks.class_names
    except DataError as error:
        # It may be no fault in the whole source: a word among numbers, where others have words.
        if not evidence()[1]:
            raise EmptyPieceError(str(error)) from error
    if pooling.pooled(lambda: found, _are_alike) and table:
        return table
    own_names = table.chunks.class_names if table else {}
    settled, marks, class_names = pooling.pooled(
        lambda: (name, evidence()[0], own_names), functools.partial(_settle, types)
    )
    vars(reading.ledger).update(vars(before))
    known = Marks({**reading.marks.state, **marks.state})
    table = read(dataclasses.replace(reading, marks=known), settled)
    ordered = (chunk.with_frame(chunk.frame[list(settled)]) for chunk in table.chunks)
    chunks = type(table.chunks)(ordered, reading.scratch)
    chunks.class_names = class_names
    return Table(chunks, settled, marks)


def _are_alike(found: Iterator[Any]) -> bool:
    first = next(found)
    return first is not None and all(other == first for other in found)


def _settle(given: Types, pieces: Iterator[Any]) -> tuple[dict[str, ColumnType], Marks, Any]:
    """The whole source's types, marks and class names, from each (name, evidence, class names)."""
    first, columns, class_names = next(pieces)
    for name, own, own_names in pieces:
        check_same_columns(first, columns.keys(), name, own.keys())
        for column, seen in own.items():
            _add(columns[column], seen)
        for column, names in own_names.items():
            class_names[column] = list(dict.fromkeys([*class_names.get(column, ()), *names]))
    types = {column: infer(seen, given.get(column)) for column, seen in columns.items()}
    marks = {column: columns[column].marks for column in types if types[column] in NUMERIC}
    for column, own in marks.items():
        if any(len(found) > 1 for found in own.values()):
            raise DataError(
                f"{first} and others, column {quote(column)}: some pieces seem to have a decimal "
                'point, and some a comma. Say which it is, with decimal="." or decimal=",".'
            )
    return types, Marks.of(marks), class_names


def _add(total: Evidence, other: Evidence) -> None:
    """Adds up what decides a column's type and its decimal mark."""
    for field in dataclasses.fields(total):
        own, more = getattr(total, field.name), getattr(other, field.name)
        if isinstance(own, bool | set):
            setattr(total, field.name, own | more)
        elif isinstance(own, int):
            setattr(total, field.name, own + more)
    for separator, marks in other.marks.items():
        total.marks[separator] |= marks


def agreed_examples(
    read: Callable[[Mapping[str, Field], list[str]], ExampleTable],
    fields: Mapping[str, Field],
    ledger: Ledger,
) -> ExampleTable:
    """Reads TFRecord files, be they a whole source or a piece of one.

    Args:
        read: Reads them, given fields, and the features that get a column even if they are absent.
    """
    if pooling.current() is None:
        return read(fields, [])
    before, table = copy.deepcopy(ledger), None
    with contextlib.suppress(DataError):  # If it is a real fault, the second read raises it.
        table = read(fields, [])
    if table and not table.chunks.rows:
        raise EmptyPieceError(f"There are no records. {ledger.first_fault or 'Check the source.'}")
    settled = pooling.pooled(lambda: table and table.types, _settle_fields)
    if settled is None and table:
        return table
    vars(ledger).update(vars(before))
    return read({**fields, **(settled or {})}, sorted(settled or ()))


def _settle_fields(pieces: Iterator[Any]) -> dict[str, Field] | None:
    """The fields for all pieces, or None if they agree already. Differing lengths give "ragged"."""
    found = list(pieces)
    if _are_alike(iter(found)):
        return None
    fields: dict[str, Field] = {}
    for name, field in (item for own in found if own for item in own.items()):
        if fields.setdefault(name, field).length != field.length:
            fields[name] = fields[name]._replace(length="ragged")
    return fields
