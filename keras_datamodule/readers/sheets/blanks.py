"""Leaves out and counts what is no data: empty rows, repeated headers and unnamed cells."""

import numpy as np
import polars as pl

from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.matching import positional
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.sheets.layout import TableLayout


def rows_of_data(chunk: Chunk, layout: TableLayout, reading: Reading) -> Chunk:
    """Drops and counts the rows that hold no data. Also counts cells that have no column."""
    chunk = _drop_empty_rows(chunk, layout, reading)
    for i, name in enumerate(layout.names):
        if i and name is None:  # A column with no name, which was empty in the first rows.
            filled = chunk.frame.to_series(i).cast(pl.String).str.strip_chars() != ""
            reading.ledger.count(f"cells ignored in the unnamed {positional(i)}", int(filled.sum()))
    return chunk


def _drop_empty_rows(chunk: Chunk, layout: TableLayout, reading: Reading) -> Chunk:
    """Drops rows like ",,", and copies of the header, as `cat a.csv b.csv` leaves them."""
    frame, header = chunk.frame, layout.header or ()
    first, name = frame.to_series(0), "".join(header[:1])
    # Each of the files that were joined may bring its byte order mark, before any quote.
    names = [name, f"\ufeff{name}", f'\ufeff"{name}"']
    # The usual case, told from the first column alone. Text below "!" is empty or starts blank.
    if not first.has_nulls() and (
        first.dtype != pl.String or not ((first < "!") | first.is_in(names)).any()
    ):
        return chunk
    cells = [pl.nth(i).cast(pl.String).str.strip_chars().fill_null("") for i in range(frame.width)]
    tests = {"empty rows ignored": [cell == "" for cell in cells]}
    if frame.width == 1:  # Here a quoted "" is how a missing value is told from a blank line.
        tests["empty rows ignored"].append(pl.first().cast(pl.String).ne_missing(""))
    elif header:
        tests["repeated headers ignored"] = [
            cells[0].is_in(names),
            *map(pl.Expr.eq, cells[1:], header[1:]),
        ]
    drop = np.zeros(len(chunk), bool)
    for what, (test, *others) in tests.items():
        rows = frame.select(test.arg_true()).to_series().to_numpy()
        rows = rows[frame[rows].select(pl.all_horizontal(test, *others)).to_series().to_numpy()]
        reading.ledger.count(what, len(rows))
        drop[rows] = True
    return chunk.filter(~drop)
