"""Tables with a row for each series and a column for each step, turned into a row for each cell."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.kind import Job
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.dates import spellings
from keras_datamodule.readers.dates.detection import ORDERS
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.types.columns import numbers

VALUE, TIME, SERIES = "value", "time", "series"
STEP = "step"  # In place of `TIME`, where the columns are only counted.

_BLOCK_CELLS = 1 << 18
_DATE_IN_DIGITS = re.compile(r"(19|20)\d\d([01]\d([0-3]\d)?)?")


@dataclass(frozen=True, kw_only=True)
class UnpivotedTable(Table):
    """A table that was wide. `header` has a row for each of its columns of steps, empty or not."""

    header: Table


def unpivot(table: Table, roles: SeriesRoles, job: Job) -> tuple[Table, SeriesRoles]:
    """The long table, and its roles. An empty cell gets no row, so it is an absent step.

    If any columns are named after dates or numbers, those are the steps, and the names are their
    times. Otherwise every column without a role is a step, counted from 0.
    """
    source = ", ".join(map(str, job.sources))
    free = [name for name in table.types if name not in roles.named]
    times = set(_dates_among(free, job.reading.options.time_format))
    times |= {name for name in free if name.isdecimal()}
    steps = [name for name in free if name in times] or free
    time = TIME if times else STEP
    for name in (VALUE, time) if roles.series else (VALUE, time, SERIES):
        if name in roles.named:
            raise DataError(f'{source}: layout="wide" makes a column {quote(name)}. Rename yours.')
    if unused := [name for name in free if times and name not in times]:
        job.reading.ledger.detected["columns with no role"] = unused
    labels = pl.Series(time, steps if times else np.arange(len(steps)))
    chunks = Spool(_cells(table, roles, steps, labels, job), job.reading.scratch)
    if not chunks.rows:
        raise DataError(f"{source}: no column holds a value of a step. Check the source.")
    types = {name: table.types[name] for name in roles.named}
    types |= {time: "string" if times else "int", VALUE: "float64"}
    types |= {} if roles.series else {SERIES: "int"}
    roles = replace(roles, time=(time,), targets=(VALUE,), series=roles.series or (SERIES,))
    names = Spool([Chunk.at(labels.to_frame(), source, "step column", 1)], job.reading.scratch)
    header = Table(names, {time: types[time]})
    return UnpivotedTable(chunks, types, table.marks, header=header), roles


def warn_if_wide(table: Table, job: Job, remedy: str = 'pass layout="wide"') -> None:
    """Warns of a table that will be windowed down its rows, though dates name its columns."""
    names = list(table.types)
    dates = _dates_among(names, None) or list(filter(_DATE_IN_DIGITS.fullmatch, names))
    # Columns 0, 1, ..., 2047 are counted, although some of them look like years.
    if len(dates) > 1 and not {"0", "1"} & set(names):
        # The count is kept with the store, so a run from the cache is told too.
        job.reading.ledger.count(
            f"columns named after times (to window along them, {remedy})", len(dates)
        )
        warnings.warn(
            f"{job.sources[0]}: columns such as {quote(dates[0])} and {quote(dates[1])} are named "
            f"after times, but windows run down the rows. If each row is a series, {remedy}.",
            stacklevel=2,
        )


def _dates_among(names: Sequence[str], pattern: str | None) -> list[str]:
    """The names that read as dates. Digits alone, such as "2020", don't count."""
    cells = pl.Series([name for name in names if re.search(r"\d", name)], dtype=pl.String)
    if not len(cells := cells.filter(~cells.str.contains(r"^\d+$"))):
        return []
    readings = [spellings.parse(cells, order) for order in ORDERS]
    if pattern and "%" in pattern:
        readings.append(spellings.parse_pattern(cells, pattern))
    is_date = np.any([parsed["wall"].is_not_null().to_numpy() for parsed in readings], axis=0)
    return cells.filter(is_date).to_list()


def _cells(
    table: Table, roles: SeriesRoles, steps: Sequence[str], labels: pl.Series, job: Job
) -> Iterator[Chunk]:
    """Yields a row for each cell that has a value. `labels` are the times of the `steps`."""
    before = 0
    for chunk in table.chunks if steps else ():
        values = np.stack([_numbers(chunk, name, labels.name) for name in steps], axis=1)
        job.reading.ledger.count("rows without a value", np.isnan(values).all(axis=1).sum())
        columns = [chunk.frame[name] for name in roles.named]
        if len(roles.series) > 1:  # Part of a key may be empty, as a country's province may be.
            columns = [
                c.fill_null("") if c.name in roles.series and c.dtype == pl.String else c
                for c in columns
            ]
        if not roles.series:
            columns.append(pl.Series(SERIES, before + np.arange(len(chunk))))
        keys, before = chunk.with_frame(pl.DataFrame(columns)), before + len(chunk)
        size = _BLOCK_CELLS // len(steps) + 1
        for start in range(0, len(chunk), size):
            block = values[start : start + size]
            rows, places = np.nonzero(~np.isnan(block))
            long = keys.take(start + rows)
            cells = labels.gather(places), pl.Series(VALUE, block[rows, places])
            if len(rows):
                yield long.with_frame(long.frame.with_columns(cells))


def _numbers(chunk: Chunk, name: str, time: str) -> np.ndarray:
    try:
        return numbers(chunk, name, "float64").reshape(len(chunk))
    except DataError as error:
        if time == STEP:
            raise DataError(
                f"{error} If the column is no step, name it in `series` or `static`."
            ) from None
        raise
