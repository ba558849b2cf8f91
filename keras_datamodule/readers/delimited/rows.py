"""Cuts text into rows and numbers them by physical line, which Polars' parsers can't do.

Rows come out in strict CSV: a quote only ever opens a cell, closes it, or is doubled inside it.
After that, a position is inside quotes exactly if an odd number of them precede it.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.marks import NO_SEPARATOR

_QUOTE, _LF, _CR = b'"\n\r'
# Put into a cell whose quotes are broken. It isn't UTF-8, so the row fails to parse and is found.
_BROKEN = b"\xff\xc0"
_WITH_QUOTE = re.compile(rb'(?<![^\t\n])[^\t\n"]*+"[^\t\n]*(?<!\r)')  # A cell between tabs.
_GAPS = (b"", b"NA")  # Missing values, which programs that quote all texts leave unquoted.
_WELL_QUOTED = re.compile(rb'"(?:[^"]|"")*+"')


@dataclass(frozen=True)
class TextRows:
    """Whole rows of one file.

    Attributes:
        text: Every row ends in LF.
        lines: The line on which each row starts, from 1.
        quoted: Whether quotes can hide a line end, as in CSV.
        unit: What `lines` counts. The rows of a JSON array on a single line are "item"s.
    """

    path: str
    text: bytes
    lines: np.ndarray
    quoted: bool = True
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def __add__(self, other: "TextRows") -> "TextRows":
        return replace(self, text=self.text + other.text, lines=np.append(self.lines, other.lines))

    def size(self) -> int:
        """The length of the text, in bytes."""
        return len(self.text)

    def find(self, character: str) -> np.ndarray:
        """The positions of `character`, outside quotes."""
        data = np.frombuffer(self.text, np.uint8)
        found = np.flatnonzero(data == ord(character))
        if self.quoted and _QUOTE in self.text:
            return found[np.searchsorted(np.flatnonzero(data == _QUOTE), found) % 2 == 0]
        return found

    def split(self, last: int | None = None) -> list[bytes]:
        """The text of every row, or of the `last` few, without its end."""
        ends = [-1, *self.find("\n").tolist()][-last - 1 if last else 0 :]
        return [self.text[start + 1 : end] for start, end in itertools.pairwise(ends)]

    def cut(self, size: int) -> list["TextRows"]:
        """The rows within the first `size` bytes, and the rest. Neither is listed if empty."""
        ends = replace(self, text=self.text[:size]).find("\n")
        count, end = len(ends), ends[-1] + 1 if len(ends) else 0
        head = replace(self, text=self.text[:end], lines=self.lines[:count])
        rest = replace(self, text=self.text[end:], lines=self.lines[count:])
        return [rows for rows in (head, rest) if len(rows)]

    def without(self, drop: np.ndarray) -> "TextRows":
        """Leaves out the rows where `drop` is true."""
        if not drop.any():
            return self
        keep = np.repeat(~drop, np.diff(self.find("\n"), prepend=-1))
        text = np.frombuffer(self.text, np.uint8)[keep].tobytes()
        return replace(self, text=text, lines=self.lines[~drop])

    def where(self, row: int) -> str:
        """Names a row: `sales.csv, line 812`."""
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def error(self, row: int, problem: str) -> DataError:
        """The error for a row. `problem` says what is wrong and how to mend it."""
        return DataError(f"{self.where(row)}: {problem}")

    def decodable(self, ledger: Ledger) -> "TextRows":
        """Rejects the rows that have broken quotes or are not UTF-8."""
        if not _fault_in(self.text):
            return self
        faults = [_fault_in(text) for text in self.split()]
        bad = np.array([fault is not None for fault in faults])
        ledger.fault(self.error(int(bad.argmax()), next(filter(None, faults))), int(bad.sum()))
        return self.without(bad)


def _fault_in(text: bytes) -> str | None:
    """What is wrong with text that isn't UTF-8: a quote marked `_BROKEN`, or its encoding."""
    try:
        text.decode()
    except UnicodeDecodeError as error:
        before, rest = text[: error.start].decode()[-30:], text[error.start :]
        if rest.startswith(_BROKEN):
            cell = rest[len(_BROKEN) :].replace(b'""', b"\xff").partition(b'"')[0]
            shown = cell.replace(b"\xff", b'"').decode(errors="replace")
            return (
                f"the quote that opens the cell {quote(shown)} is not closed at the cell's end. "
                'Close it, and write a quote inside quotes as "".'
            )
        return (
            f"the bytes after {quote(before)} are not valid in the file's encoding. Fix them, or "
            'name the encoding, such as encoding="cp1252".'
        )
    return None


def cut_rows(
    texts: Iterable[bytes],
    path: str,
    limits: Limits,
    separator: str | None = None,
    width: int = 0,
    line: int = 1,
) -> Iterator[TextRows]:
    """Cuts text into rows, numbered from `line`. Without a `separator`, every line is a row."""
    waiting = b""  # A row whose quoted cell goes on in the next run.
    never_quotes: bool | None = None  # Settled by the first run that holds a quote.
    texts = filter(None, texts)
    following = next(texts, None)
    while following is not None:
        text, following = waiting + following, next(texts, None)
        if separator == "\t" and never_quotes is not False and _QUOTE in text:
            never_quotes = never_quotes or _never_quotes(text, width)
            if never_quotes and not waiting and _quoted_lines_are_full(text, width):
                text = _WITH_QUOTE.sub(lambda cell: b'"%b"' % cell[0].replace(b'"', b'""'), text)
        if separator is None or _QUOTE not in text:
            count = int(np.count_nonzero(np.frombuffer(text, np.uint8) == _LF))
            starts, waiting = np.arange(count + 1), b""
        else:
            text, starts, waiting = _cut_quoted(text, separator, width, is_last=following is None)
        rows = TextRows(path, text, line + starts[:-1], quoted=separator is not None)
        line += int(starts[-1])
        if len(text) > limits.line_bytes:
            long = np.diff(rows.find("\n"), prepend=-1) > limits.line_bytes + len(b"\r\n") - 1
            if long.any():
                where = f"{path}, line {rows.lines[long.argmax()]}"
                raise limits.exceeded("line_bytes", where, "the row has too many bytes")
        if len(waiting) > limits.line_bytes:
            what = "a quote opens in this row, and too many bytes follow without its closing"
            raise limits.exceeded("line_bytes", f"{path}, line {line}", what)
        if len(rows):
            yield rows


def _never_quotes(text: bytes, width: int) -> bool:
    """Whether a tab-separated file's quotes are all data, even those around a whole cell.

    Many programs write tabs and never quote. A cell such as `5" nail` gives them away, since a
    program that quotes would have written `"5"" nail"`.
    """
    data, quotes, _, is_end = _scan(text)
    if is_end.all() and _is_strict(data, quotes, "\t"):
        return False
    cells = [cell.strip() for cell in _WITH_QUOTE.findall(text)]
    proper = [cell for cell in cells if _WELL_QUOTED.fullmatch(cell)]
    doubled = sum(b'""' in cell[1:-1] for cell in proper)
    if len(cells) - len(proper) <= doubled or not _quoted_lines_are_full(text, width):
        return False
    # Some programs put quotes around every text, and don't double the ones inside it.
    rows = [line.split(b"\t") for line in text.split(b"\n", 100)[:-1] if line.strip()]
    columns = itertools.zip_longest(*rows, fillvalue=b"")
    values = ([cell.strip() for cell in cells if cell.strip() not in _GAPS] for cells in columns)
    return not any(own and all(cell[0] == cell[-1] == _QUOTE for cell in own) for own in values)


def _quoted_lines_are_full(text: bytes, width: int) -> bool:
    """Whether every line with a quote has all its cells, so that no quote hides a tab or an LF."""
    data, quotes, feeds, _ = _scan(text)
    return bool((_count_cells(data, feeds)[np.searchsorted(feeds, quotes)] == width).all())


def _count_cells(data: np.ndarray, feeds: np.ndarray) -> np.ndarray:
    """How many cells each line has, if every tab is a separator."""
    return 1 + np.diff(np.searchsorted(np.flatnonzero(data == ord("\t")), feeds), prepend=0)


def _cut_quoted(
    text: bytes, separator: str, width: int, is_last: bool
) -> tuple[bytes, np.ndarray, bytes]:
    """Splits text that has quotes into its complete rows and an unfinished last one.

    Returns:
        The complete rows, in strict CSV; the line, from 0, on which each row starts, the unfinished
        one too; and the unfinished row.
    """
    data, quotes, feeds, is_end = _scan(text)
    # Many programs write TSV without quoting. If each line has all its cells, quotes are data.
    is_unquoted = separator == "\t" and not is_end.all() and _are_full(data, feeds, is_end, width)
    if is_unquoted or not _is_strict(data, quotes, separator) or (is_last and len(quotes) % 2):
        text = _requote(text, separator, may_go_on=not is_last, may_span=not is_unquoted)
        data, quotes, feeds, is_end = _scan(text)
    ends = np.flatnonzero(is_end)
    size = feeds[ends[-1]] + 1 if len(ends) else 0
    return text[:size], np.append(0, ends + 1), text[size:]


def _scan(text: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the bytes, where the quotes and the LFs are, and which LFs end a row."""
    data = np.frombuffer(text, np.uint8)
    quotes, feeds = np.flatnonzero(data == _QUOTE), np.flatnonzero(data == _LF)
    return data, quotes, feeds, np.searchsorted(quotes, feeds) % 2 == 0


def _are_full(data: np.ndarray, feeds: np.ndarray, is_end: np.ndarray, width: int) -> bool:
    """Whether all the lines that quotes would join, blank ones aside, have `width` cells."""
    joined = (~is_end | np.append(False, ~is_end[:-1])) & (np.diff(feeds, prepend=-1) > 2)
    return bool(joined.sum() > 1 and (_count_cells(data, feeds)[joined] == width).all())


def _is_strict(data: np.ndarray, quotes: np.ndarray, separator: str) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled, so that none needs mending."""
    is_border = np.zeros(256, bool)
    is_border[[ord(separator), _LF, _QUOTE]] = True
    opening, closing = quotes[::2], quotes[1::2]
    after = closing + 1 + (data[closing + 1] == _CR)
    ends_well = np.where(after > closing + 1, data[after] == _LF, is_border[data[after]])
    return bool(is_border[data[opening - 1]].all() and ends_well.all())  # data[-1] is LF.


def _requote(text: bytes, separator: str, may_go_on: bool, may_span: bool) -> bytes:
    """Rewrites the cells that hold a quote: `5" nail` is taken literally, ` "a" ` is `a`.

    Args:
        may_go_on: Whether more text follows, in which a quote that is still open may close.
        may_span: Whether a quoted cell may hold a tab or a line end.
    """
    border = re.escape(separator)
    pad = "" if separator == " " else " *"
    body = r'(?:[^"]++|"")*+' if may_span else r'(?:[^"\t\n]++|"")*+'
    unfinished = rf'(?P<open>"{body}\Z)' if may_go_on else "(?P<open>(?!))"
    cell = (
        rf'(?<![^{border}\n])(?:{pad}(?P<closed>"{body}"){pad}(?:\r*(?=\n)|(?={border}))'
        rf'|{pad}{unfinished}|[^{border}\n"]*+"[^{border}\n]*)'
    )

    def strict(match: re.Match[bytes]) -> bytes:
        if proper := match["closed"] or match["open"]:
            return proper
        literal = match[0].rstrip(b"\r")
        bare = literal.strip()
        is_broken = (
            separator not in ("\t", NO_SEPARATOR)
            and bare.startswith(b'"')
            and (bare.endswith(b'"') or bare.count(b'"') % 2 == 1)
        )
        return b'"' + _BROKEN * is_broken + literal.replace(b'"', b'""') + b'"'

    return re.sub(cell.encode(), strict, text)


def place(frame: pl.DataFrame, batch: Sequence[TextRows], source: int) -> Chunk:
    """Gives the rows that were parsed from `batch` their files and lines."""
    return Chunk.across(frame, [(rows.path, rows.lines) for rows in batch], batch[0].unit, source)
