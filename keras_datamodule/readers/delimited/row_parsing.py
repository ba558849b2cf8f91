"""Parses delimited rows to columns.

Polars parses them, a few megabytes at a time. Only a batch that it refuses is looked at closely, so
clean files pay little for the faults that others may have.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.readers.delimited.dialect import split_row
from keras_datamodule.readers.delimited.rows import TextRows, batches
from keras_datamodule.readers.overlap import parse_ahead
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.sheets.layout import TableLayout

Dtypes = dict[int, pl.DataType]  # By position, the columns to read straight to numbers.

_FIRST_BYTES = 128 << 10
_BATCH_BYTES = 4 << 20
_BATCHES_AHEAD = 2  # One alone leaves cores idle as its parse begins and ends.
_CACHED_BYTES = 256 << 10  # Several passes over this much cost little more than one.


def parse_rows(
    all_rows: Iterator[TextRows],
    separator: str,
    layout: TableLayout,
    dtypes: Callable[[], Dtypes],
    reading: Reading,
) -> Iterator[tuple[pl.DataFrame, list[TextRows]]]:
    """Yields every column of the rows that are sound, and those rows, batch by batch.

    `dtypes` may change its answer after each batch, and the next is parsed as it then says.
    """

    def parse(batch: list[TextRows], wanted: Dtypes) -> pl.DataFrame | None:
        try:
            return _parse(batch, separator, len(layout.names), wanted, truncate=False)
        except pl.exceptions.PolarsError:
            return None

    def sound(
        frame: pl.DataFrame | None, batch: list[TextRows]
    ) -> tuple[pl.DataFrame, list[TextRows]]:
        return (
            _parse_closely(batch, separator, layout, reading) if frame is None else (frame, batch)
        )

    if not dtypes():  # The first rows go alone: until they are seen, every column is text.
        first, *rest = next(all_rows).cut(_FIRST_BYTES)
        yield sound(parse([first], {}), [first])
        all_rows = itertools.chain(rest, all_rows)
    jobs = ((batch, dtypes()) for batch in batches(all_rows, _BATCH_BYTES))
    for (batch, guess), parsed in parse_ahead(lambda job: parse(*job), jobs, _BATCHES_AHEAD):
        yield sound(parsed.result() if guess == dtypes() else parse(batch, dtypes()), batch)


def _parse_closely(
    batch: list[TextRows], separator: str, layout: TableLayout, reading: Reading
) -> tuple[pl.DataFrame, list[TextRows]]:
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
    return frame.rechunk()  # Or every later pass would join each column's pieces anew.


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
