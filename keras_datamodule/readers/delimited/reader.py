"""Reads CSV and its relatives: each file's dialect, and the rows between header and footer."""

import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, NoSuchColumnError, quote
from keras_datamodule.readers.delimited import separators
from keras_datamodule.readers.delimited.dialect import Dialect, detect_dialect, split_row
from keras_datamodule.readers.delimited.row_parsing import Dtypes, parse_rows
from keras_datamodule.readers.delimited.rows import TextRows, cut_rows, place
from keras_datamodule.readers.files.decoding import read_text
from keras_datamodule.readers.matching import ColumnChoice
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.sheets.blanks import rows_of_data
from keras_datamodule.readers.sheets.footers import footer_size, may_be_footer, tail_size
from keras_datamodule.readers.sheets.layout import HEAD_ROWS, TableLayout
from keras_datamodule.readers.types.cells import RawChunk

# For a separator, the columns that have held only plain numbers so far, and their types.
Hints = Callable[[str | None], dict[str, pl.DataType]]

_LOGGER = logging.getLogger("keras_datamodule")
_HEAD_BYTES = 4 << 20
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")


def read_delimited(
    paths: Iterable[str], source: int, reading: Reading, selection: ColumnChoice, hints: Hints
) -> Iterator[RawChunk]:
    """Yields the selected columns as text, or as numbers where `hints` allows it."""
    pairs = _rows_of_files(paths, reading, selection)
    for (written, layout), group in itertools.groupby(pairs, lambda pair: pair[0]):
        separator = separators.parsed_as(written)
        kept = layout.keep(selection, "")  # Matched already, when the header was found.
        dtypes = functools.partial(_dtypes, hints, separator, kept)
        for frame, batch in parse_rows((r for _, r in group), separator, layout, dtypes, reading):
            if separator != written and separator == separators.STAND_IN:
                # The "::" in a quoted cell such as "a::b" was replaced too, and is put back.
                texts = pl.col(pl.String)
                frame = frame.with_columns(texts.str.replace_all(separator, written, literal=True))
            chunk = rows_of_data(place(frame, batch, source), layout, reading)
            columns = [chunk.frame.to_series(i).alias(name) for i, name in kept.items()]
            chunk = chunk.with_frame(pl.DataFrame(columns))
            yield RawChunk(chunk, set(kept.values()), separator, localized=True)


def _dtypes(hints: Hints, separator: str, kept: Mapping[int, str]) -> Dtypes:
    known = hints(separator)
    return {i: known[name] for i, name in kept.items() if name in known}


def _rows_of_files(
    paths: Iterable[str], reading: Reading, selection: ColumnChoice
) -> Iterator[tuple[tuple[str, TableLayout], TextRows]]:
    """Yields the rows of data, a run at a time, each with its file's separator and layout."""
    dialect: Dialect | None = None
    for path in paths:
        faults = dict(reading.ledger.counts)
        texts = read_text(path, reading)
        head = _head(texts)
        if not head and faults != reading.ledger.counts:
            continue  # Cut short before its first line, and skipped.
        if not (dialect and dialect.fits(head)):
            dialect = _detect(head, path, reading, selection)
        separator, layout = dialect.separator, dialect.layout
        body: Iterable[bytes] = itertools.chain([head[len(dialect.preamble) :]], texts)
        body = _simplified(body, dialect, path)
        line = dialect.preamble.count(b"\n") + 1
        all_rows = cut_rows(body, path, reading.limits, separator, len(layout.names), line)
        for rows in _without_footer(all_rows, dialect, reading):
            yield (dialect.written, layout), rows


def _head(texts: Iterator[bytes]) -> bytes:
    """Takes enough lines from `texts` to detect the dialect."""
    head = b""
    for text in texts:
        head += text
        if len(head) > _HEAD_BYTES or head.count(b"\n", 0, 1 << 16) > HEAD_ROWS:
            break
    return head


def _detect(head: bytes, path: str, reading: Reading, selection: ColumnChoice) -> Dialect:
    """Detects and reports a file's dialect. Refuses one that is no text or lacks a column."""
    limits = reading.limits
    first_line = head[: head.find(b"\n")]
    if len(first_line) > limits.line_bytes + len(b"\r"):
        raise limits.exceeded("line_bytes", f"{path}, line 1", "the line has too many bytes")
    if max(first_line.count(separator.encode()) for separator in "\t;|,") > 2 * limits.columns:
        raise limits.exceeded("columns", f"{path}, line 1", "the line has too many columns")
    dialect = detect_dialect(head, path, reading.options, selection)
    where = f"{path}, line {dialect.top_line}"
    is_binary = len(_CONTROL.findall(head, 0, 1000)) > 3 + min(len(head), 1000) // 20
    if is_binary or any(re.search("[\0\ufffd]", name) for name in dialect.layout.header or ()):
        raise DataError(
            f"{where}: this is not text. Check that the file is a table, or name its "
            "encoding with encoding=."
        )
    try:
        dialect.layout.keep(selection, where)
    except NoSuchColumnError as error:
        names = dialect.layout.header or ()
        if len(names) > 1 and "".join(names).isascii():
            raise
        hint = "If these names are misread, pass separator= or encoding=."
        raise NoSuchColumnError(f"{error} {hint}") from error
    dialect.layout.report(dialect.top_line, reading, f"{path}, line")
    if not reading.options.separator:
        if dialect.written == "\t" and "tab" not in reading.ledger.detected.get("separator", ""):
            _warn_of_spaced_numbers(head, dialect, where)
        reading.detect("separator", separators.name_of(dialect.written))
    return dialect


def _warn_of_spaced_numbers(head: bytes, dialect: Dialect, where: str) -> None:
    """Tabs won, perhaps because the names in "18.0  8<tab>ford torino" are not quoted."""
    lines = head[len(dialect.preamble) :][: 64 << 10].decode(errors="replace").splitlines()
    if not dialect.layout.header and separators.has_spaced_numbers(lines):
        _LOGGER.warning(
            f"{where}: the file was split at its tabs, which leaves several numbers in one cell. "
            'To split at spaces too, quote the texts and pass separator=r"\\s+". If the cell is '
            'right, pass separator="\\t".'
        )


def _simplified(texts: Iterable[bytes], dialect: Dialect, path: str) -> Iterator[bytes]:
    """Rewrites a separator such as "::" as the one character that the parsers split at."""
    has_stand_in = dialect.separator == separators.STAND_IN != dialect.written
    for text in texts:
        if has_stand_in and separators.STAND_IN.encode() in text:
            raise DataError(
                f"{path}: the control character 0x1E can't be read in a file with the separator "
                f"{quote(dialect.written)}. Remove it."
            )
        yield separators.simplify(text, dialect.written)


def _without_footer(
    all_rows: Iterator[TextRows], dialect: Dialect, reading: Reading
) -> Iterator[TextRows]:
    """Holds back a file's last rows until its end shows which of them are a footer."""
    count, separator = reading.options.skip_footer, dialect.separator
    size = tail_size(reading)
    held: list[TextRows] = []  # The footer may begin in any of these.
    for rows in all_rows:
        held.append(rows)
        while sum(map(len, held[1:])) >= size:
            yield held.pop(0)
    if not held:
        return
    last = sum(held[1:], held[0])
    final_line = last.text[-(1 << 12) :].rstrip().rpartition(b"\n")[2]
    if count or (count is None and may_be_footer(split_row(final_line, separator), dialect.layout)):
        tail = [split_row(text, separator) for text in last.split(last=size)]
        cut = footer_size(tail, dialect.layout, reading, last.error)
        last = last.without(np.arange(len(last)) >= len(last) - cut)
    if len(last):
        yield last
