"""Times, from one column or several: what their format is, and the instants that they name."""

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.dates import detection, spellings
from keras_datamodule.readers.dates.columns import as_text, has_packed_clock, join_columns
from keras_datamodule.readers.dates.spellings import DAY, SECOND, Order
from keras_datamodule.readers.reading import TableOptions
from keras_datamodule.readers.spool import Spool

_EXCEL_1970 = 25_569  # A spreadsheet's serial number for 1970-01-01.
_EARLIEST, _LATEST = -354_285 * DAY, 2_932_897 * DAY  # The years 1000 to 9999.
_HOW_TO_MEND = 'Fix it, or say how times are written, as in time_format="%d.%m.%Y %H:%M".'


@dataclass(frozen=True)
class Times:
    """The times of some rows.

    Attributes:
        instants: Microseconds since 1970: in UTC if there are `offsets`, and as written if not.
            Plain numbers are multiplied by `10 ** decimals`.
        offsets: Seconds by which the local clock is ahead of UTC, where a zone is known.
        repeats: 0, except for a local time that occurs twice as daylight saving ends. `instants`
            then has its first occurrence, and this has the seconds to the second, usually 3600.
    """

    instants: np.ndarray
    offsets: np.ndarray | None = None
    repeats: np.ndarray | None = None

    @property
    def wall(self) -> np.ndarray:
        """What the local clock showed, in microseconds since 1970."""
        if self.offsets is None:
            return self.instants
        return self.instants + self.offsets * np.int64(SECOND)

    def before(self, moment: "Times") -> np.ndarray:
        """Which times precede `moment`. If it has no offset, local times are compared."""
        if moment.offsets is None or self.offsets is None:
            return self.wall < moment.wall[0]
        return self.instants < moment.instants[0]

    def take(self, rows: np.ndarray | slice) -> "Times":
        """The given rows."""
        arrays = (self.offsets, self.repeats)
        return Times(self.instants[rows], *(None if one is None else one[rows] for one in arrays))


@dataclass(frozen=True)
class TimeFormat:
    """How a source writes its times. Saved modules hold these fields, to read later files alike.

    Attributes:
        pattern: A `strftime` pattern for text, or None to recognise the usual layouts.
        order: The order of the fields in dates such as "01/02/2020".
        numbers: What a number stands for: one of `NUMBER_FORMATS`, or a pattern such as "%Y%m%d".
        packed_clock: Whether a column of clock numbers holds hours and minutes, as 930 does.
        decimals: The decimal places that are kept of plain numbers.
        zone: The name of the time zone, if one is known.
        aware: Whether times have a known offset from UTC, written or from `zone`.
        unit: What times are given back as: "date", or the unit of a `Datetime`.
    """

    pattern: str | None = None
    order: Order | None = None
    numbers: str | None = None
    packed_clock: bool = False
    decimals: int = 0
    zone: str | None = None
    aware: bool = False
    unit: str = "date"

    @classmethod
    def detect(
        cls, chunks: Spool, columns: Sequence[str], options: TableOptions, known: Self | None = None
    ) -> Self:
        """Finds the format from the whole column. Refuses one that can be read in two ways.

        `known` is the training data's format, whose decisions are kept for this source.
        """
        base, given = known or cls(), options.time_format
        # Of a pattern like "%d/%m/%Y" only the order is kept, so clocks and ISO dates still parse.
        order = spellings.order_of(given or "")
        pattern = given if given and "%" in given and not order else None
        zone = options.timezone or base.zone
        found = replace(base, pattern=pattern, order=order or base.order, zone=zone)
        if len(columns) > 1 and any(has_packed_clock(c.frame) for c in chunks.select(columns)):
            found = replace(found, packed_clock=True)

        def columns_of_cells() -> Iterable[tuple[Chunk, pl.Series]]:
            return ((chunk, found._cells(chunk, columns)) for chunk in chunks.select(columns))  # noqa: SLF001

        first, cells = next(iter(columns_of_cells()))
        if isinstance(cells.dtype, pl.Datetime):
            zone = found.zone or cells.dtype.time_zone
            found = replace(found, unit=cells.dtype.time_unit, zone=zone)
        elif cells.dtype.is_numeric() and not base.numbers:
            numbers, decimals = detection.number_format(columns_of_cells(), given)
            found = replace(found, numbers=numbers, decimals=decimals)
            if numbers == "number" and not given:
                detection.refuse_year_last(columns_of_cells(), columns[0])
        elif cells.dtype == pl.String and not pattern and not found.order:
            found = replace(found, order=detection.settle_order(columns_of_cells(), columns[0]))
        if known and known.is_dated and not found.is_dated:
            raise first.error(
                0,
                columns[0],
                f"{quote(cells[0])} is a plain number, but the training data has dates. Write "
                "times as the training data does.",
            )
        return found._with_clock(cells)  # noqa: SLF001

    def _with_clock(self, cells: pl.Series) -> Self:
        """Sets `aware` and `unit`, by whether the first cells have offsets and times of day."""
        if not self.is_dated:
            return self
        parsed = self._parse(cells.head(2000)).drop_nulls("wall")
        clocked = parsed["clocked"].any()
        # A date alone is the same in every zone, even in one that skips midnight.
        aware = parsed["offset"].count() > 0 or (clocked and self.zone is not None)
        unit = "us" if clocked and self.unit == "date" else self.unit
        return replace(self, aware=aware, unit=unit)

    @property
    def is_dated(self) -> bool:
        """Whether times lie on the calendar, as opposed to being plain numbers."""
        return self.numbers != "number"

    def read(
        self, chunk: Chunk, columns: Sequence[str], ledger: Ledger
    ) -> tuple[np.ndarray, Times]:
        """Returns which rows have a time (all, unless `ledger` skips faults), and their times."""
        cells = self._cells(chunk, columns).alias("")  # Polars takes "^t$" for a pattern.
        parsed = self._parse(cells)
        good = np.ones(len(chunk), bool)

        def reject(bad: pl.Series, problem: str) -> None:
            if (rows := np.flatnonzero(bad.fill_null(False).to_numpy() & good)).size:
                problem = problem.replace("{value}", quote(cells[int(rows[0])]))
                named = columns[0] if len(columns) == 1 else ", ".join(columns)
                ledger.fault(chunk.error(rows[0], named, problem), len(rows))
                good[rows] = False

        reject(cells.is_null(), 'the time is missing. Fill it in, or pass on_error="skip".')
        reject(parsed["wall"].is_null(), f"{{value}} is not {self._expected()}. {_HOW_TO_MEND}")
        wall, offset, repeats = parsed["wall"], parsed["offset"], None
        if self.aware and self.zone:
            offset, repeats = _offsets_in_zone(wall, offset, self.zone)
            reject(
                offset.is_null(),
                f"{{value}} doesn't exist in {self.zone}, where daylight saving skips that time. "
                "Check `timezone`, and leave it out for a clock that never changes.",
            )
        else:
            reject(
                offset.is_null() == self.aware,
                f"{{value}} has {'no' if self.aware else 'an'} offset from UTC, unlike other "
                "times. Pass `timezone` to say where the times without one belong.",
            )
        instants = (wall - offset.fill_null(0) * SECOND).filter(good).to_numpy()
        if not self.aware:
            return good, Times(instants)
        if repeats is None:
            return good, Times(instants, offset.filter(good).to_numpy().astype(np.int32))
        repeated = repeats.filter(good).to_numpy().astype(np.int32)
        return good, replace(self.at(instants), repeats=repeated)

    def at(self, instants: np.ndarray) -> Times:
        """The given instants, with their offsets in `zone`."""
        local = pl.Series(instants).cast(pl.Datetime("us", "UTC"))
        local = local.dt.convert_time_zone(self.zone or "UTC").dt.replace_time_zone(None)
        offsets = (local.cast(pl.Int64).to_numpy() - instants) // SECOND
        return Times(instants, offsets.astype(np.int32))

    def moment(self, name: str, value: Any) -> Times:
        """Reads the argument called `name`. Only a time with its own offset gets `offsets`."""
        if isinstance(value, datetime.date | np.datetime64):
            value = value.isoformat() if isinstance(value, datetime.date) else str(value)
        cells = detection.as_numbers(pl.Series([value]))
        attempts = [  # First as the source writes its times, and then in any usual layout.
            (self, pl.Series([str(value)]) if self.pattern else cells),
            (TimeFormat(order=self.order), as_text(cells)),
        ]
        if self.numbers in detection.EPOCH_UNITS and len(str(value)) == 4:
            attempts.reverse()  # 2020 means the year, not 2,020 seconds into 1970.
        for reader, cell in attempts if self.is_dated else attempts[:1]:
            wall, offset, _ = reader._parse(cell).row(0)  # noqa: SLF001
            if wall is not None:
                offsets = None if offset is None else np.array([offset], np.int32)
                return Times(np.array([wall - (offset or 0) * SECOND]), offsets)
        what = 'a time such as "2024-01-31"' if self.is_dated else self._expected()
        raise DataError(checks.expected(name, what, value))

    def column(self, name: str, instants: np.ndarray) -> pl.Series:
        """Instants as a column that joins to the source's: dates, times, years or numbers."""
        if not self.is_dated:
            return pl.Series(name, instants / 10**self.decimals if self.decimals else instants)
        moments = pl.Series(name, instants).cast(pl.Datetime("us", "UTC" if self.aware else None))
        if self.numbers == "year":
            return moments.dt.year().cast(pl.Int64)
        if self.unit == "date" and not (instants % DAY).any():
            return moments.cast(pl.Date)
        if self.aware and self.zone:
            moments = moments.dt.convert_time_zone(self.zone)
        if self.unit in ("date", "us"):  # Even a cast that changes nothing costs a query.
            return moments
        return moments.dt.cast_time_unit(self.unit)  # type: ignore[arg-type]

    def show(self, instant: int) -> str:
        """One instant, for a message."""
        return str(self.column("", np.array([instant], np.int64))[0])

    def summary(self) -> str:
        """What was detected, for `describe()`."""
        written = (
            self.pattern
            or self.numbers
            or (detection.ORDERS[self.order] if self.order else "dates")
        )
        return f"{written}, {self.zone or 'with offsets from UTC'}" if self.aware else written

    def _expected(self) -> str:
        if not self.is_dated:
            return "a number" if self.decimals else "a whole number"
        return f"a time like {quote(self.pattern)}" if self.pattern else "a date or time"

    def _cells(self, chunk: Chunk, columns: Sequence[str]) -> pl.Series:
        """The time of each row as one cell: text, a number or a typed time."""
        frame = chunk.frame[list(columns)]
        for name, dtype in frame.schema.items():
            if dtype.is_nested() or dtype in (pl.Binary, pl.Boolean, pl.Object):
                raise chunk.error(0, name, f"{dtype} can't be a time. Name another in `time`.")
        cells = frame.to_series()
        if len(columns) == 1 and cells.dtype in (pl.Date, pl.Datetime):
            return cells
        if self.pattern:
            return pl.select(pl.concat_str(map(as_text, frame), separator=" ")).to_series()
        if len(columns) > 1:
            return join_columns(frame, self.packed_clock)
        if cells.dtype == pl.Duration:
            return cells.dt.total_microseconds() / SECOND
        return detection.as_numbers(cells)

    def _parse(self, cells: pl.Series) -> pl.DataFrame:
        """Returns the `wall`, `offset` and `clocked` of `spellings.parse`, for any cells."""
        if not self.is_dated or cells.dtype.is_numeric():
            parsed = self._parse_numbers(cells)
        elif cells.dtype.is_temporal():
            parsed = _parse_typed(cells)
        elif self.pattern:
            parsed = spellings.parse_pattern(cells, self.pattern)
        elif self.numbers and (digits := cells.str.contains("^[0-9]+$")).any():
            # Train had numbers. Here a cell that is no number has made the column text.
            parsed = self._parse_numbers(cells.set(~digits.fill_null(False), None))
        else:
            parsed = spellings.parse(cells, self.order)
        if not self.is_dated:
            return parsed
        wall = pl.col("wall")
        return parsed.with_columns(pl.when(wall.is_between(_EARLIEST, _LATEST)).then(wall))

    def _parse_numbers(self, cells: pl.Series) -> pl.DataFrame:
        """As `_parse`, for numbers that stand for what `self.numbers` says."""
        no_offset = pl.lit(None, pl.Int64)
        if cells.dtype.is_temporal():  # Dates where plain numbers are expected. None is valid.
            cells = cells.clear(len(cells)).cast(pl.Int64)
        elif not cells.dtype.is_numeric():
            cells = cells.cast(pl.Float64, strict=False)
        if self.numbers not in detection.NUMBER_FORMATS or self.numbers == "year":
            pattern = self.numbers if self.numbers and "%" in self.numbers else "%Y"
            return spellings.parse_pattern(as_text(cells), pattern)
        if self.numbers == "excel":
            seconds = ((cells.cast(pl.Float64) - _EXCEL_1970) * 86_400).round()
            wall = _scaled(seconds, SECOND)
            return pl.select(wall=wall, offset=no_offset, clocked=wall % DAY != 0)
        if self.numbers == "number":
            wall = _scaled(cells, 10**self.decimals)
            if not self.decimals:
                wall = wall.set((cells != cells.floor()).fill_null(False), None)
            return pl.select(wall=wall, offset=no_offset, clocked=False)
        per_second = detection.EPOCH_UNITS[self.numbers]
        if per_second > SECOND:  # Nanoseconds.
            cells, per_second = cells // 1000, SECOND
        offset = pl.lit(0, pl.Int64) if self.zone else no_offset
        return pl.select(wall=_scaled(cells, SECOND // per_second), offset=offset, clocked=True)


def check_options(options: TableOptions) -> None:
    """Refuses a `time_format` that no data could fit."""
    pattern = options.time_format
    try:
        if pattern is not None and pattern not in detection.NUMBER_FORMATS:
            if "%" not in pattern:
                raise ValueError(pattern)
            spellings.parse_pattern(pl.Series([""]), pattern)
    except (ValueError, pl.exceptions.PolarsError) as error:
        names = ", ".join(map(repr, detection.NUMBER_FORMATS))
        what = f'a pattern such as "%d/%m/%Y", or one of {names}'
        raise ValueError(checks.expected("time_format", what, pattern)) from error


def _scaled(numbers: pl.Series, factor: int) -> pl.Series:
    """`numbers * factor` as whole numbers; null where that would overflow."""
    approximate = numbers.cast(pl.Float64) * factor
    exact = (
        numbers.cast(pl.Int64, strict=False) * factor
        if numbers.dtype.is_integer()
        else approximate.round()
    )
    fits = (approximate.abs() < 2.0**62).fill_null(False)
    return exact.set(~fits, None).cast(pl.Int64)


def _parse_typed(cells: pl.Series) -> pl.DataFrame:
    clocked, offset = cells.dtype != pl.Date, pl.lit(None, pl.Int64)
    moments = cells.dt.cast_time_unit("us") if clocked else cells.cast(pl.Datetime("us"))
    wall = moments.dt.replace_time_zone(None).cast(pl.Int64)
    if getattr(cells.dtype, "time_zone", None):
        offset = pl.lit((wall - moments.cast(pl.Int64)) // SECOND)
    return pl.select(wall=wall, offset=offset, clocked=clocked)


def _offsets_in_zone(wall: pl.Series, written: pl.Series, zone: str) -> tuple[pl.Series, pl.Series]:
    """Returns each time's offset from UTC (as written, or else by `zone`), and `Times.repeats`."""
    local = wall.set(written.is_not_null(), None).cast(pl.Datetime("us"))
    first = local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    second = local.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
    offset = written.fill_null((wall - first.cast(pl.Int64)) // SECOND)
    return offset, (second - first).dt.total_seconds().fill_null(0)
