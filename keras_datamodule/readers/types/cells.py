"""What the text of a cell means: a missing value, a truth value, or a number in some notation."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from keras_datamodule.readers.chunk import Chunk

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "<NA>", "NaT", "\\N")
# These are missing among numbers, in any case, but among words they may be a category.
NO_NUMBER = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "#na", "nan", "null", "none", "nil", "?", ".", "..", "-", "--"}
    | {"\N{EN DASH}", "\N{EM DASH}"}
)
TRUTHS = {"true": True, "false": False}

_SPACES = " '\u2019\u00a0\u202f\u2009"  # These group digits, as in "1 234" and "1'234".

_NUMBER = re.compile(r"[-+\u2212]?[.,]?[0-9][0-9.,'\s]*([eE][-+]?[0-9]+)?")
_TIME = re.compile(r"[0-9]+[-/:][0-9][-+0-9/:.\sTZ]*")
_ITEM = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_VECTOR = re.compile(
    rf"\[[\[\s]*{_ITEM}(?:[\[\],;\s]+{_ITEM})+[\]\s]*\]"
    rf"|[({{]\s*{_ITEM}(?:,\s*{_ITEM})+\s*[)}}]"
    rf"|(?=.*\.[0-9].*\.[0-9]){_ITEM}(?:(?:,\s+|[;|]\s*|\s+){_ITEM}){{2,}}"
)
WRITTEN_VECTOR = (
    "is a list of numbers written as text, and a cell holds one value. Give each number a column "
    "of its own, or save the table as Parquet or JSON Lines, which keep lists."
)


@dataclass(frozen=True)
class RawChunk:
    """A chunk as a reader yields it, before the types of its source are settled.

    Attributes:
        cells: The columns that were written as text, so their type must be inferred.
        separator: The file's separator. It hints at the decimal mark: ";" often goes with ",".
        localized: Whether numbers may follow a country's custom, so that "1.234" could be 1234.
            In a workbook, in JSON or in memory it is always a fraction.
        classes: For each column of class ids that has names, those names in order of id.
    """

    chunk: Chunk
    cells: Collection[str] = ()
    separator: str | None = None
    localized: bool = False
    classes: Mapping[str, list[str]] = field(default_factory=dict)


def kind_of(cell: str) -> str | None:
    """Whether a cell looks like a "number" or a "time". None for words."""
    return "number" if _NUMBER.fullmatch(cell) else "time" if _TIME.fullmatch(cell) else None


def tidy(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Strips the spaces around cells, and makes the empty and the `missing` ones null."""
    frame, text = cells.to_frame(), pl.first()
    # Stripping copies every cell. Seeing that none needs it takes a fraction of the time.
    # A space is a byte up to 32 or, as a no-break space is, several bytes above 127.
    ends = [text.cast(pl.Binary).bin.get(i, null_on_oob=True) for i in (0, -1)]
    if frame.select(
        pl.any_horizontal((end.min() <= 32) | (end.max() > 127) for end in ends)
    ).item():
        cells = cells.str.strip_chars()
    longest = max((len(word.encode()) for word in missing), default=0)
    if (cells.str.len_bytes() > longest).all():  # Too long to mean missing: skip the lookup.
        return cells
    is_missing = cells.is_in(["", *missing])
    return cells.set(is_missing.fill_null(False), None) if is_missing.any() else cells


def plain(text: pl.Expr, decimal: str) -> pl.Expr:
    """Rewrites numbers as a cast reads them: with `decimal=","`, "1.234,5" -> "1234.5"."""
    other = "," if decimal == "." else "."
    group = f"[{other}{_SPACES}]"
    # India groups digits as in "12,34,567".
    lakhs = r"[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}|" if decimal == "." else ""
    grouped = rf"^[+-]?({lakhs}[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)([{decimal}][0-9]*)?$"
    text = text.str.replace("\N{MINUS SIGN}", "-", literal=True)
    return (
        pl.when(text.str.contains(grouped))
        .then(text.str.replace_all(group, ""))
        .when(~text.str.contains(other, literal=True))
        .then(text)
        .str.replace(",", ".", literal=True)
    )


def to_numbers(cells: pl.Series, decimal: str = ".") -> pl.Series:
    """Parses cells to Int64 if all the numbers are written whole, else to Float64.

    What is no number becomes null.
    """
    floats = cells.cast(pl.Float64, strict=False)
    if decimal != "." or floats.null_count() > cells.null_count():
        cells = cells.to_frame().select(plain(pl.first(), decimal)).to_series()
        floats = cells.cast(pl.Float64, strict=False)
    floats = without_nan(floats)
    integers = cells.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == floats.null_count() else floats


def without_nan(values: pl.Series) -> pl.Series:
    """Makes NaN null. A sum is NaN if any value is, and is far faster than `fill_nan`."""
    total = values.sum()
    return values if total == total else values.fill_nan(None)


def is_no_number(text: pl.Expr) -> pl.Expr:
    """Whether each cell is a way of saying that a number is missing."""
    return text.str.to_lowercase().is_in(sorted(NO_NUMBER | {"-nan"}))


def is_written_vector(cell: object) -> bool:
    """Whether a cell is like "[1.5, 2]", which is what a list becomes in a CSV."""
    return isinstance(cell, str) and bool(_VECTOR.fullmatch(cell.strip()))


def holds_decimals(values: pl.Series) -> bool:
    """Whether a column that is typed as strings is mostly like "1.5", and so may be numbers.

    JSON from many web services is, and so is a frame that pandas read from a file with one typo.
    """
    if values.dtype != pl.String:
        return False
    sample = values.head(100).alias("").drop_nulls()
    numbers = sample.filter(sample.cast(pl.Float64, strict=False).is_finite())
    return 2 * len(numbers) > len(sample) and any("." in number for number in numbers)
