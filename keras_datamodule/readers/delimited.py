"""Reads CSV and its relatives.

Polars parses the rows, a few megabytes at a time. Only a batch that it refuses is looked at
closely, so clean files pay little for the faults that others may have.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.cells import Part
from keras_datamodule.readers.decoding import read_text
from keras_datamodule.readers.dialect import SEPARATORS, Dialect, detect_dialect, split_row
from keras_datamodule.readers.footers import footer_size, may_be_footer, tail_size
from keras_datamodule.readers.layout import HEAD_ROWS, Layout, drop_empty_rows
from keras_datamodule.readers.matching import Selection
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.rows import Rows, batches, cut_rows, place

Hints = Callable[[str | None], dict[str, pl.DataType]]

_BATCH_BYTES = 4 << 20
_HEAD_BYTES = 4 << 20
_CACHED_BYTES = 256 << 10  # Several passes over this much cost little more than one.
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")


def read_delimited(
    paths: Iterable[str], source: int, reading: Reading, selection: Selection, hints: Hints
) -> Iterator[Part]:
    """Yields the selected columns as text, or as numbers where `hints` allows it."""
    pairs = _rows_of_files(paths, reading, selection)
    for (separator, layout), group in itertools.groupby(pairs, lambda pair: pair[0]):
        kept = layout.keep(selection, "")  # Matched already, when the header was found.
        all_rows = (rows for _, rows in group)
        # The first rows go alone: until they are seen, every column must be read as text.
        first = [[next(all_rows)]] if not hints(separator) else []
        for batch in itertools.chain(first, batches(all_rows, _BATCH_BYTES)):
            known = hints(separator)
            dtypes = {i: known[name] for i, name in kept.items() if name in known}
            frame, batch = _parse_batch(batch, separator, layout, dtypes, reading)
            chunk = drop_empty_rows(place(frame, batch, source), layout, reading)
            columns = [chunk.frame.to_series(i).alias(name) for i, name in kept.items()]
            chunk = chunk.with_frame(pl.DataFrame(columns))
            yield Part(chunk, set(kept.values()), separator, localized=True)


def _rows_of_files(
    paths: Iterable[str], reading: Reading, selection: Selection
) -> Iterator[tuple[tuple[str, Layout], Rows]]:
    dialect: Dialect | None = None
    for path in paths:
        faults = dict(reading.ledger.counts)
        texts = read_text(path, reading)
        head = _head(texts)
        if not head and faults != reading.ledger.counts:
            continue  # Cut short before its first line, and skipped.
        if not (dialect and dialect.layout.header and head.startswith(dialect.preamble)):
            dialect = _detect(head, path, reading, selection)
        separator, layout = dialect.separator, dialect.layout
        body: Iterable[bytes] = itertools.chain([head[len(dialect.preamble) :]], texts)
        if separator == " ":
            body = map(_single_spaces, body)
        line = dialect.preamble.count(b"\n") + 1
        all_rows = cut_rows(body, path, reading.limits, separator, len(layout.names), line)
        for rows in _without_footer(all_rows, dialect, reading):
            yield (separator, layout), rows


def _head(texts: Iterator[bytes]) -> bytes:
    head = b""
    for text in texts:
        head += text
        if len(head) > _HEAD_BYTES or head.count(b"\n", 0, 1 << 16) > HEAD_ROWS:
            break
    return head


def _detect(head: bytes, path: str, reading: Reading, selection: Selection) -> Dialect:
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
    dialect.layout.keep(selection, where)
    dialect.layout.report(dialect.top_line, reading)
    if not reading.options.separator:
        reading.detect("separator", SEPARATORS.get(dialect.separator, "none"))
    return dialect


def _single_spaces(text: bytes) -> bytes:
    """Columns that are lined up with spaces have one separator between them, however many."""
    return re.sub(rb'("[^"]*")|(?m:^) +| +(?= )', rb"\1", text)


def _without_footer(all_rows: Iterator[Rows], dialect: Dialect, reading: Reading) -> Iterator[Rows]:
    count, separator = reading.options.skip_footer, dialect.separator
    size = tail_size(reading)
    held: list[Rows] = []  # The footer may begin in any of these.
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


def _parse_batch(
    batch: list[Rows],
    separator: str,
    layout: Layout,
    dtypes: dict[int, pl.DataType],
    reading: Reading,
) -> tuple[pl.DataFrame, list[Rows]]:
    """Returns every column of the rows that are sound, and those rows."""
    width = len(layout.names)
    with contextlib.suppress(pl.exceptions.PolarsError):
        return _parse(batch, separator, width, dtypes, truncate=False), batch
    batch = [rows.decodable(reading.ledger) for rows in batch]
    batch = [_not_too_wide(rows, separator, layout, reading) for rows in batch]
    try:
        return _parse(batch, separator, width, {}, truncate=True), batch
    except pl.exceptions.PolarsError as error:
        problem = f"the rows from here on can't be parsed ({error}). Check their quotes."
        raise next(filter(len, batch)).error(0, problem) from error


def _parse(
    batch: list[Rows], separator: str, width: int, dtypes: dict[int, pl.DataType], truncate: bool
) -> pl.DataFrame:
    """Reads all columns, since Polars passes a row with too many cells if some are left out."""
    header = separator.join(f'"{i}"' for i in range(width)) + "\n"
    text = b"".join([header.encode(), *(rows.text for rows in batch)])
    if pl.Int64() in dtypes.values() and _has_padding(text, separator):
        dtypes = {i: dtype for i, dtype in dtypes.items() if dtype != pl.Int64}
    schema = {str(i): dtypes.get(i, pl.String()) for i in range(width)}
    frame = pl.read_csv(text, separator=separator, schema=schema, truncate_ragged_lines=truncate)
    if frame.height != sum(map(len, batch)):
        raise pl.exceptions.ComputeError("their number is in doubt")
    return frame


def _has_padding(text: bytes, separator: str) -> bool:
    """Whether any cell may be like "007", which Polars would read as 7."""
    for start in range(0, len(text), _CACHED_BYTES):
        data = np.frombuffer(text, np.uint8)[start : start + _CACHED_BYTES + 3]
        before, first, second, third = data[:-3], data[1:-2], data[2:-1], data[3:]
        padded = (first == ord("0")) & (second >= ord("0"))
        if separator <= "," and not (padded & (before <= ord(","))).any():
            continue  # Half the work of the exact test, and it clears most text.
        padded &= (before <= ord('"')) | (before == ord(separator))  # A line end, space or quote.
        padded &= second <= ord("9")
        if padded.any() and (third[padded] != ord(":")).any():  # "2020-01-01 08:00" is harmless.
            return True
    return False


def _not_too_wide(rows: Rows, separator: str, layout: Layout, reading: Reading) -> Rows:
    """Rejects the rows that hold anything beyond the last column."""
    width = len(layout.names)
    ends, separators = rows.find("\n"), rows.find(separator)
    before = np.searchsorted(separators, ends)  # [rows], the separators up to each row's end
    counts = np.diff(before, prepend=0)
    wide = np.flatnonzero(counts >= width)
    if not len(wide):
        return rows
    is_content = np.ones(256, bool)
    is_content[list(f'{separator} \t\r\n"'.encode())] = False
    content = np.cumsum(is_content[np.frombuffer(rows.text, np.uint8)], dtype=np.uint32)
    extras = separators[before[wide] - counts[wide] + width - 1]
    bad = np.zeros(len(rows), bool)
    bad[wide] = content[ends[wide]] > content[extras]
    if bad.any():
        row = int(bad.argmax())
        cells = split_row(rows.text[ends[row - 1] + 1 if row else 0 : ends[row]], separator)
        extra = next(filter(None, cells[width:]), "")
        problem = (
            f"the row has too many cells: {max(len(cells), width + 1)}, where "
            f"{'the header has' if layout.header else 'the others have'} {width}. The first "
            f"extra one is {quote(extra)}. Put quotes around a cell that holds the separator, or "
            "pass separator=, header= or skip_footer= if the file was misjudged."
        )
        reading.ledger.fault(rows.error(row, problem), int(bad.sum()))
    return rows.without(bad)
