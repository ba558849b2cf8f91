"""Reads any table source into chunks that all have the same columns and types."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.class_names import with_names
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.formats import read_raw
from keras_datamodule.readers.marks import Marks
from keras_datamodule.readers.matching import ColumnChoice, select
from keras_datamodule.readers.memory.frames import normalize
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.types.cells import RawChunk
from keras_datamodule.readers.types.conversion import ColumnFormat, convert, dtype_of, is_in_range
from keras_datamodule.readers.types.inference import NUMERIC, ColumnType
from keras_datamodule.readers.types.survey import Survey

__all__ = ["ColumnType", "Table", "read_table", "table_from"]


@dataclass(frozen=True)
class Table:
    """A source, read.

    Attributes:
        chunks: The rows, in order. All chunks have `chunks.schema`, and missing values are null.
        types: Each column's type, as JSON. Pass it as `types` to read another source the same way.
        marks: The decimal marks that its cells showed, for the `Reading` of another source.
    """

    chunks: Spool
    types: dict[str, ColumnType]
    marks: Marks = field(default_factory=Marks)


def read_table(
    sources: Sequence[Source],
    reading: Reading,
    *,
    columns: Sequence[str] = (),
    optional: Sequence[str] = (),
    others: bool = True,
    types: Mapping[str, ColumnType] = {},
) -> Table:
    """Reads files of any table format, or data in memory.

    Args:
        sources: Read in order, into one table.
        reading: The options and limits, and the ledger that learns what was detected.
        columns: Names that must exist. They are matched despite case and spacing, and come back
            as spelled here.
        optional: Names that may exist.
        others: Whether to keep the remaining columns. One that isn't kept can hold anything.
        types: The type of any column. The rest are inferred from all the rows of all the sources.
    """
    class_names: dict[str, list[str]] = {}

    def raw_chunks(survey: Survey) -> Iterator[RawChunk]:
        selection = ColumnChoice(columns, optional, others, types, reading.limits)
        for source in sources:
            for raw in read_raw(source, reading, selection, survey.hints):
                yield with_names(raw, types, class_names)
        if selection.unused:
            reading.ledger.detected["unused columns"] = list(selection.unused)

    table = _settle(raw_chunks, reading, Survey(types, reading))
    if not table.chunks.rows:
        why = reading.ledger.first_fault
        raise DataError(
            f"{', '.join(map(str, sources))}: there are no rows of data. "
            + (f"All were skipped as bad, the first at {why}" if why else "Check the source.")
        )
    table.chunks.class_names = class_names
    return table


def table_from(
    chunks: Iterable[Chunk],
    reading: Reading,
    *,
    columns: Sequence[str] = (),
    optional: Sequence[str] = (),
    others: bool = True,
    types: Mapping[str, ColumnType] = {},
) -> Table:
    """Matches and types chunks that came from elsewhere, as `read_table` does. Reads them once."""
    selection = ColumnChoice(columns, optional, others, types, reading.limits)

    def raw_chunks(_: Survey) -> Iterator[RawChunk]:
        for chunk in filter(len, chunks):
            where = chunk.where(0)
            frame = normalize(chunk.frame, where)
            yield RawChunk(chunk.with_frame(select(frame, selection.match(frame.columns, where))))

    # The chunks can't be read again, so no text is parsed before its decimal mark is certain.
    return _settle(raw_chunks, reading, Survey(types, reading, contested=set(types)))


def _settle(
    raw_chunks: Callable[[Survey], Iterator[RawChunk]], reading: Reading, survey: Survey
) -> Table:
    """Reads the raw chunks and gives each column one type. A clean source takes a single pass."""
    ledger = reading.ledger
    counts = dict(ledger.counts)
    schemas: set[tuple[tuple[str, pl.DataType], ...]] = set()
    in_range = True

    def surveyed() -> Iterator[Chunk]:
        nonlocal in_range
        for chunk in filter(len, map(survey.add, raw_chunks(survey))):
            schemas.add(tuple(chunk.frame.schema.items()))
            in_range = in_range and all(map(is_in_range, chunk.frame))
            yield chunk

    chunks = Spool(surveyed(), reading.scratch)
    if second_survey := survey.finish():
        del chunks
        ledger.counts = counts  # Or every skipped row would be counted twice.
        return _settle(raw_chunks, reading, second_survey)

    types = survey.inferred_types()
    sentinels = _numbers_among(reading.options.na_values or ())
    targets = [_target(name, kind, survey, sentinels, reading) for name, kind in types.items()]
    _report(survey, targets, reading)
    as_wanted = schemas == {tuple((target.name, target.dtype) for target in targets)}
    has_gaps = any(survey.columns[name].has_gaps for name in types if types[name] == "text")
    # Most columns were parsed to their final type as they came, and need no second pass.
    if not (as_wanted and in_range) or sentinels or has_gaps:
        converted = (convert(chunk, targets, ledger) for chunk in chunks)
        chunks = Spool(converted, reading.scratch)
    marks = {name: survey.columns[name].marks for name, kind in types.items() if kind in NUMERIC}
    return Table(chunks, types, Marks.of(marks))


def _target(
    name: str, kind: ColumnType, survey: Survey, sentinels: tuple[float, ...], reading: Reading
) -> ColumnFormat:
    """What a column is to be converted to, with advice for the error about a word in it."""
    seen = survey.columns[name]
    advice = ""
    if name not in survey.types and (remedy := reading.remedy_for_codes(name)):
        advice += f" {remedy}"
    decimal = survey.decimal(name)
    if decimal == "," and seen.has_point_votes:
        advice += ' If a point is the decimal mark, pass decimal=".".'
    elif seen.doubtful or any("," in word for word in seen.some_words):
        advice += ' If a comma is the decimal mark, pass decimal=",".'
    dtype, from_file = dtype_of(kind, seen), bool(seen.waiting - {None})
    return ColumnFormat(name, kind, dtype, decimal, sentinels, advice, from_file)


def _numbers_among(spellings: Iterable[str | float]) -> tuple[float, ...]:
    """The numbers in `na_values`. -999 also matches "-999.0", and -999 in a Parquet column."""
    numbers = []
    for spelling in spellings:
        with contextlib.suppress(ValueError):
            numbers.append(float(spelling))
    return tuple(numbers)


def _report(survey: Survey, targets: list[ColumnFormat], reading: Reading) -> None:
    """Notes the decimal marks and the column types, for `describe()`."""
    detected = reading.ledger.detected
    numeric = [target for target in targets if target.type in NUMERIC]
    marks = {
        mark for t in numeric for marks in survey.columns[t.name].marks.values() for mark in marks
    }
    marks |= {t.decimal for t in numeric if t.decimal and survey.columns[t.name].doubtful}
    if marks and not reading.options.decimal:
        detected["decimal"] = " and ".join(sorted(marks))
    detected["column types"] = {
        target.name: "int" if target.dtype == pl.Int64 else target.type for target in targets
    }
