"""Reads the `.tsf` files of the Monash forecasting archive, as a row for each series and step.

    @attribute series_name string
    @attribute start_timestamp date
    @frequency daily
    @data
    T1:2020-01-01 00-00-00:1.5,?,3.5

The columns are the attributes, `time` if there is a start and a frequency, and `value`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import spans
from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.chunk import Chunk, batches
from keras_datamodule.readers.files.access import read_head
from keras_datamodule.readers.files.decoding import read_text
from keras_datamodule.readers.reading import Reading

TIME, VALUE = "time", "value"

_BATCH_BYTES = 1 << 20
_START = re.compile(rb"(\xef\xbb\xbf)?(#[^\n]*\n|[ \t\r]*\n)*@(relation|attribute)[ \t]")
_STEPS = {  # By `@frequency`: a count of one of Polars' units.
    "yearly": (1, "y"),
    "quarterly": (3, "mo"),
    "monthly": (1, "mo"),
    "weekly": (1, "w"),
    "daily": (1, "d"),
    "hourly": (1, "h"),
    "half_hourly": (30, "m"),
    "minutely": (1, "m"),
}


@dataclass
class TsfHeader:
    """The type of each attribute, and the step, as a count and a unit."""

    attributes: dict[str, str] = field(default_factory=dict)
    step: tuple[int, str] | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The attributes that name a series."""
        named = tuple(name for name, kind in self.attributes.items() if kind == "string")
        return named or tuple(self.attributes)

    @property
    def start(self) -> str | None:
        """The attribute that has each series' first time, if times follow from it."""
        dates = (name for name, kind in self.attributes.items() if kind == "date")
        return next(dates, None) if self.step else None


def is_tsf(path: str) -> bool:
    """Whether a file begins as the format does, whatever its name."""
    return bool(_START.match(read_head(path, 1 << 14)))


def read_header(path: str, reading: Reading) -> TsfHeader:
    """What the lines above `@data` declare."""
    return _header(_lines(path, reading), path)


def read_tsf(path: str, reading: Reading, source: int = 0) -> Iterator[Chunk]:
    """Yields the steps of a few series at a time. A value of "?" is missing."""
    reading.detect("format", "tsf")
    lines = _lines(path, reading)
    header = _header(lines, path)
    rows = _series_rows(lines, header, path, reading)
    for batch in batches(rows, _BATCH_BYTES, lambda row: sum(map(len, row[1]))):
        yield _steps(batch, header, path, reading, source)


def _series_rows(
    lines: Iterator[tuple[int, str]], header: TsfHeader, path: str, reading: Reading
) -> Iterator[tuple[int, list[str]]]:
    """Yields each series' line number and cells: its attributes, and then all its values."""
    for number, line in lines:
        cells = line.split(":")
        if "\ufffd" in line:  # What `_lines` puts for bytes that aren't text. Names could merge.
            problem = f"{path}, line {number}: it isn't valid text. Fix it, or pass `encoding`."
            reading.ledger.fault(DataError(problem))
        elif len(cells) == len(header.attributes) + 1:
            yield number, cells
        else:
            problem = (
                f"{path}, line {number}: expected {len(header.attributes)} attribute(s) and the "
                f'values, with ":" between them, and found {len(cells)} part(s). Fix the line.'
            )
            reading.ledger.fault(DataError(problem))


def _lines(path: str, reading: Reading) -> Iterator[tuple[int, str]]:
    blocks = (text.decode(errors="replace").split("\n")[:-1] for text in read_text(path, reading))
    for number, line in enumerate((line for block in blocks for line in block), start=1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


def _header(lines: Iterator[tuple[int, str]], path: str) -> TsfHeader:
    header = TsfHeader()
    for number, line in lines:
        match line.split():
            case ["@data"] if header.attributes:
                return header
            case ["@attribute", name, "string" | "numeric" | "date" as kind] if name not in (
                TIME,
                VALUE,
            ):
                header.attributes[name] = kind
            case ["@frequency", name] if name in _STEPS:
                header.step = _STEPS[name]
            case ["@frequency", name] if found := re.fullmatch(
                r"([1-9]\d*)_(sec|min|hour)\w*", name
            ):
                header.step = int(found[1]), found[2][0]
            case ["@relation" | "@horizon" | "@missing" | "@equallength", *_]:
                pass
            case _:
                raise DataError(
                    f"{path}, line {number}: {quote(line)} can't be read as a line of a .tsf "
                    "file's header. Fix or remove it."
                )
    raise DataError(f"{path}: this .tsf file has no line `@data`. Check that it is complete.")


def _steps(
    rows: list[tuple[int, list[str]]], header: TsfHeader, path: str, reading: Reading, source: int
) -> Chunk:
    """Turns a row for each series into a row for each of its steps."""
    numbers, cells = zip(*rows, strict=True)
    frame = pl.DataFrame(list(cells), [*header.attributes, VALUE], orient="row")
    values = frame[VALUE].str.split(",")
    lengths = values.list.len().to_numpy().astype(np.int64)
    owners = np.repeat(np.arange(len(rows)), lengths)
    chunk = Chunk.at(frame.drop(VALUE), path, "line", np.array(numbers), source).take(owners)
    texts = values.explode(empty_as_null=False).str.strip_chars().replace("?", None)
    frame = chunk.frame.with_columns(texts)
    parsed = {
        name: frame[name].cast(pl.Float64, strict=False)
        for name in (VALUE, *(n for n, kind in header.attributes.items() if kind == "numeric"))
    }
    if header.start:
        starts = frame[header.start].str.to_datetime("%Y-%m-%d %H-%M-%S", strict=False)
        parsed[header.start] = starts
    chunk, good = chunk.with_frame(frame), np.ones(len(owners), bool)
    for name, column in parsed.items():
        bad = (column.is_null() & frame[name].is_not_null()).to_numpy()
        what = 'a time like "2020-01-31 18-30-00"' if name == header.start else 'a number or "?"'
        chunk.reject(bad, name, f"{{value}} is not {what}. Fix it.", reading.ledger)
        good &= ~bad | (name == VALUE)  # A skipped value keeps its step, or later ones would shift.
    frame = frame.with_columns(**parsed)
    if header.start and header.step:
        count, unit = header.step
        steps = spans(np.zeros_like(lengths), lengths)  # Lengths [2, 3] -> [0, 1, 0, 1, 2].
        offsets = pl.Series(steps * count).cast(pl.String) + unit
        frame = frame.with_columns(starts.dt.offset_by(offsets).alias(TIME)).drop(header.start)
    return chunk.with_frame(frame).filter(good)
