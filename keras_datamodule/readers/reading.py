"""What a reader is told: the user's options, the limits, and where to report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from keras_datamodule import checks
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.marks import Marks


@dataclass(frozen=True)
class TableOptions:
    """How to read tables and line files. What is None is detected.

    Attributes:
        separator: What stands between cells, such as "," or "::". r"\\s+" is any run of blanks.
        decimal: "." or ",". The other one, a space or an apostrophe may group digits.
        encoding: Any text encoding that Python knows.
        header: Whether a row names the columns, or the number of lines above that row. For a header
            of several lines, such as names above units, their positions from 0: `[0, 1]`.
        na_values: More spellings of a missing value. With an empty list, words such as "NA" are
            values in a column of strings.
        time_format: A `strftime` pattern.
        timezone: The zone of times that carry no offset.
        skip_footer: The number of lines to leave out at the end of each file, blank ones aside.
            With None, a last line that looks like a footer is refused; with 0 it is data.
        sheet: The name of a workbook's sheet, or its position from 0.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | int | Sequence[int] | None = None
    na_values: Sequence[str | float] | None = None
    time_format: str | None = None
    timezone: str | None = None
    skip_footer: int | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        if self.separator == "\\t":  # A backslash and a t, as a command line gives it.
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not _is_separator(self.separator):
            what = "one or more characters, without a quote or a line end"
            raise ValueError(checks.expected("separator", what, self.separator))
        checks.choice("decimal", self.decimal, (None, ".", ","))
        if self.encoding is not None and not _is_encoding(self.encoding):
            raise ValueError(checks.expected("encoding", "a text encoding", self.encoding))
        if isinstance(self.header, list | tuple | range):
            object.__setattr__(self, "header", _header_lines(self.header))
        elif not isinstance(self.header, bool):
            checks.optional_integer("header", self.header, minimum=0)
        if self.na_values is not None:
            object.__setattr__(self, "na_values", _spellings(self.na_values))
        for name in ("time_format", "timezone"):
            if not isinstance(value := getattr(self, name), str | None):
                raise TypeError(checks.expected(name, "a string", value))
        if self.timezone is not None and not _is_timezone(self.timezone):
            what = 'a zone such as "Europe/Berlin" or "UTC"'
            raise ValueError(checks.expected("timezone", what, self.timezone))
        checks.optional_integer("skip_footer", self.skip_footer, minimum=0)
        if not isinstance(self.sheet, str):
            checks.optional_integer("sheet", self.sheet, minimum=0)

    @property
    def lines_above(self) -> int:
        """How many lines `header` says there are above the header."""
        if isinstance(self.header, Sequence):
            return self.header[0]
        return 0 if isinstance(self.header, bool) else self.header or 0


def _is_separator(value: object) -> bool:
    return isinstance(value, str) and bool(value) and set(value).isdisjoint('"\r\n')


def _header_lines(value: Sequence[int]) -> tuple[int, ...]:
    lines = tuple(checks.integer("header", line, 0) for line in value)
    if not lines or lines != tuple(range(lines[0], lines[0] + len(lines))):
        raise ValueError(checks.expected("header", "consecutive lines, such as [0, 1]", value))
    return lines


def _is_encoding(value: Any) -> bool:
    try:
        "a".encode(value)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _is_timezone(name: str) -> bool:
    try:
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(name)
    except pl.exceptions.PolarsError:
        return False
    return True


def _spellings(value: Any) -> tuple[str | float, ...]:
    listed = value if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(item, str) or checks.is_number(item) for item in listed):
        raise TypeError(checks.expected("na_values", "a list of strings or numbers", value))
    return tuple(sorted(listed, key=str))


def declare_codes(column: str) -> str:
    """The remedy for a column of codes, in a module that takes feature specs."""
    return "If the column holds codes, declare it with kdm.Categorical() or leave it out."


@dataclass(frozen=True)
class Reading:
    """What every reader of one source is given: options, limits, and the ledger to report to.

    Attributes:
        scratch: A folder for spooled chunks, removed when preparation ends.
        marks: The decimal marks of train, for a source whose own cells are all like "1,234".
        remedy_for_codes: What the user can do about a column that was wrongly taken for numbers.
    """

    scratch: Path
    options: TableOptions = field(default_factory=TableOptions)
    limits: Limits = field(default_factory=Limits)
    ledger: Ledger = field(default_factory=Ledger)
    marks: Marks = field(default_factory=Marks)
    remedy_for_codes: Callable[[str], str] = declare_codes

    def detect(self, what: str, value: str) -> None:
        """Notes what was worked out about a file. Files that differ give "comma and tab"."""
        found = self.ledger.detected.get(what)
        listed = found.split(" and ") if found else []
        if value not in listed and len(listed) < 4:
            self.ledger.detected[what] = " and ".join([*listed, value])
