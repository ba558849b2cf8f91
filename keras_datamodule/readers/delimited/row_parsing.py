"""Parses delimited rows to columns.

Polars parses them, a few megabytes at a time. Only a batch that it refuses is looked at closely, so
clean files pay little for the faults that others may have.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.readers.chunk import batches
from keras_datamodule.readers.delimited.dialect import split_row
from keras_datamodule.readers.delimited.rows import TextRows
from keras_datamodule.readers.overlap import parse_ahead
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.sheets.layout import TableLayout

Dtypes = dict[int, pl.DataType]  # By position, the columns to read straight to numbers.
Parsed = tuple[pl.DataFrame, list[TextRows]]  # All the columns, and the text that they came from.

_FIRST_BYTES = 128 << 10
_BATCH_BYTES = 4 << 20
_BATCHES_AHEAD = 2  # With only one, cores would idle while a parse begins and ends.
_CACHED_BYTES = 256 << 10  # This fits the CPU's cache, so several passes over it are cheap.


def parse_rows(
    all_rows: Iterator[TextRows],
    separator: str,
    layout: TableLayout,
    dtypes: Callable[[], Dtypes],
    reading: Reading,
) -> Iterator[Parsed]:
    """Yields all columns of the good rows, and those rows' text, batch by batch.

    `dtypes` may change its answer after each batch, and the next is parsed as it then says.
    """

    def parse(batch: list[TextRows], wanted: Dtypes) -> Parsed | None:
        try:
            return _parse(batch, separator, len(layout.names), wanted, truncate=False), batch
        except pl.exceptions.PolarsError:
            return None

    if not dtypes():  # Parse a few rows as text first, to learn which columns hold numbers.
        first, *rest = next(all_rows).cut(_FIRST_BYTES)
        yield parse([first], {}) or _parse_closely([first], separator, layout, reading)
        all_rows = itertools.chain(rest, all_rows)
    jobs = ((batch, dtypes()) for batch in batches(all_rows, _BATCH_BYTES, TextRows.size))
    for (batch, guess), parsed in parse_ahead(lambda job: parse(*job), jobs, _BATCHES_AHEAD):
        result = parsed.result() if guess == dtypes() else parse(batch, dtypes())
        yield result or _parse_closely(batch, separator, layout, reading)


def _parse_closely(
    batch: list[TextRows], separator: str, layout: TableLayout, reading: Reading
) -> Parsed:
    """For a batch that Polars refused: rejects the bad rows, and parses the rest as text."""
    batch = [rows.decodable(reading.ledger) for rows in batch]
    batch = [_not_too_wide(rows, separator, layout, reading) for rows in batch]
    try:
        return _parse(batch, separator, len(layout.names), {}, truncate=True), batch
    except pl.exceptions.PolarsError as error:
        problem = f"the rows from here on can't be parsed ({error}). Check their quotes."
        raise next(filter(len, batch)).error(0, problem) from error


def _parse(
    batch: list[TextRows], separator: str, width: int, dtypes: Dtypes, truncate: bool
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
    return frame.rechunk()  # Or every later pass would copy each column into one block again.


def _has_padding(text: bytes, separator: str) -> bool:
    """Whether any cell may be like "007", which Polars would read as 7."""
    for start in range(0, len(text), _CACHED_BYTES):
        data = np.frombuffer(text, np.uint8)[start : start + _CACHED_BYTES + 3]
        before, first, second, third = data[:-3], data[1:-2], data[2:-1], data[3:]
        padded = (first == ord("0")) & (second >= ord("0"))
        if separator <= "," and not (padded & (before <= ord(","))).any():
            continue  # A rough test that rules out most text, at half the cost of the exact one.
        padded &= (before <= ord('"')) | (before == ord(separator))  # A line end, space or quote.
        padded &= second <= ord("9")
        if padded.any() and (third[padded] != ord(":")).any():  # "2020-01-01 08:00" is harmless.
            return True
    return False


def _not_too_wide(
    rows: TextRows, separator: str, layout: TableLayout, reading: Reading
) -> TextRows:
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
    # `content` counts the bytes so far that are not blank. `extras` is where the extra cells start.
    extras = separators[before[wide] - counts[wide] + width - 1]
    bad = np.zeros(len(rows), bool)
    bad[wide] = content[ends[wide]] > content[extras]
    if bad.any():
        row = int(bad.argmax())
        cells = split_row(rows.text[ends[row - 1] + 1 if row else 0 : ends[row]], separator)
        extra = next(filter(None, cells[width:]), "")
        remedy = (
            "Put quotes around a cell that holds the separator, or pass separator=, header= or "
            "skip_footer= if the file was misjudged."
        )
        if layout.header and len(rows) > 1 and bad.all() and (counts == width).all():
            remedy += " If each row starts with its name, as R writes, give that column a name too."
        problem = (
            f"the row has too many cells: {max(len(cells), width + 1)}, where "
            f"{'the header has' if layout.header else 'the others have'} {width}. The first "
            f"extra one is {quote(extra)}. {remedy}"
        )
        reading.ledger.fault(rows.error(row, problem), int(bad.sum()))
    return rows.without(bad)
