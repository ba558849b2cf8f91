"""Detects how a delimited file is written: its separator, and the lines above its data."""

import contextlib
import csv
import re
from dataclasses import dataclass

from keras_datamodule.errors import DataError
from keras_datamodule.readers.delimited import separators
from keras_datamodule.readers.delimited.preamble import with_row_names, without_comments
from keras_datamodule.readers.marks import NO_SEPARATOR
from keras_datamodule.readers.matching import ColumnChoice
from keras_datamodule.readers.reading import TableOptions
from keras_datamodule.readers.sheets.layout import HEAD_ROWS, Row, TableLayout, as_row, find_layout

_SAMPLE_BYTES = 64 << 10
_CONSISTENT = 0.8  # In a table, at least this share of the rows has several cells.
_MAY_BE_RULE = re.compile(rb"[^\w\n-]*-[^\w\n]*\n")  # A line such as "----+----".


@dataclass(frozen=True)
class Dialect:
    """How to read a file.

    Attributes:
        written: The separator as the file has it, such as "::".
        preamble: The lines above the first row of data.
        top_line: The line of the header, or else of the first row.
    """

    written: str
    layout: TableLayout
    preamble: bytes
    top_line: int

    @property
    def separator(self) -> str:
        """The one character that the parsers see between cells."""
        return separators.parsed_as(self.written)

    def fits(self, head: bytes) -> bool:
        """Whether another file begins in the same way, so that it needs no detecting."""
        if self.layout.unit or not (self.layout.header and head.startswith(self.preamble)):
            return False
        return not _MAY_BE_RULE.match(head, len(self.preamble))


def split_row(text: bytes, separator: str) -> Row:
    """The cells of one row."""
    return next(iter(_split([text.decode(errors="replace")], separator)[0]), [])


def _split(lines: list[str], separator: str) -> tuple[list[Row], list[int]]:
    """Returns the rows, and the line (from 0) on which each starts, followed by the end's."""
    if separator == " ":
        lines = [line.removeprefix("# ") for line in lines]  # The header of `np.savetxt`.
    cleaned = (line.removeprefix("\ufeff").replace("\r", " ").rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(cleaned, delimiter=separator, skipinitialspace=True)
    rows, starts = [], [0]
    usual_limit = csv.field_size_limit(max(sum(map(len, lines)), csv.field_size_limit()))
    try:
        with contextlib.suppress(csv.Error):  # The rows above a malformed one are sample enough.
            for cells in reader:
                rows.append(as_row(cells))
                starts.append(reader.line_num)
    finally:
        csv.field_size_limit(usual_limit)
    return rows, starts


def detect_dialect(
    head: bytes, path: str, options: TableOptions, selection: ColumnChoice
) -> Dialect:
    """Tries each likely separator on a file's first lines, in UTF-8, and takes the best."""
    skipped = options.lines_above
    raw = head.split(b"\n", skipped + HEAD_ROWS)[:-1]
    lines = _sample(raw[skipped:])
    if not any(map(str.strip, lines)):
        below = f" below its first {skipped} lines" if skipped else ""
        raise DataError(f"{path}: the file is empty{below}. Remove it, or check what wrote it.")
    ranked = []
    for written in (
        [options.separator] if options.separator else separators.candidates(lines, options)
    ):
        rows, starts = _rows_by(written, lines, options, selection)
        if any(rows):
            layout = find_layout(rows, options, selection)
            start = starts[min(layout.start, len(rows))]
            preamble = b"".join(line + b"\n" for line in raw[: skipped + start])
            dialect = Dialect(written, layout, preamble, skipped + starts[layout.top] + 1)
            ranked.append((_merit(dialect, rows, lines), dialect))
    if not ranked:
        raise DataError(f"{path}: the file has no header and no rows. Check what wrote it.")
    return max(ranked, key=lambda pair: pair[0])[1]


def _sample(raw: list[bytes]) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in raw:
        size += len(line)
        if size > _SAMPLE_BYTES and len(lines) >= 8:
            break
        lines.append(line.decode(errors="replace"))
    return lines


def _rows_by(
    written: str, lines: list[str], options: TableOptions, selection: ColumnChoice
) -> tuple[list[Row], list[int]]:
    """Like `_split`, for any separator. What stands above the table comes as empty rows."""
    separator = separators.parsed_as(written)
    finds_header = options.header is None or isinstance(options.header, bool)
    if written == separators.BLANKS and finds_header and (top := separators.spaced_top(lines)):
        title = {i for i in range(top) if not separators.COMMENT.match(lines[i])}
        lines = ["" if i in title else line for i, line in enumerate(lines)]
    if separator != written:
        lines = [separators.simplify(line.encode(), written).decode() for line in lines]
    rows, starts = _split(lines, separator)
    if separator == NO_SEPARATOR or not any(rows):
        return rows, starts
    if separator == separators.STAND_IN:
        rows = [[cell.replace(separator, written) for cell in row] for row in rows]
    firsts = [lines[start] for start in starts[:-1]]
    if finds_header:
        rows = without_comments(rows, firsts, separator, selection)
    return rows if options.header is False else with_row_names(rows, firsts, separator), starts


def _merit(dialect: Dialect, rows: list[Row], lines: list[str]) -> tuple[int, int]:
    """Scores a separator: the wanted columns that it finds (-1 rules it out), and rows that fit."""
    layout = dialect.layout
    if dialect.separator == NO_SEPARATOR:
        return layout.matches, 0
    width = len(layout.names)
    table = [row for row in rows[layout.top :] if row]
    fitting = sum(1 < len(row) <= width for row in table)
    if width == 1:  # A table only if the header has a separator too: "a," above "1,".
        padded = layout.top < len(lines) and dialect.written in lines[layout.top]
        return (layout.matches, 1) if padded else (-1, 0)
    # One column of sentences, some with commas, would pass for a title above a ragged table.
    has_title = any(rows[: layout.top])
    is_ragged = sum(len(row) > 1 for row in table) < _CONSISTENT * len(table)
    if has_title and not layout.matches and (is_ragged or len(table) == 1):
        return -1, 0
    return layout.matches, fitting
