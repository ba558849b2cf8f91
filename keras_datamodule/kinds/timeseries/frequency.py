"""The step of a series: inferred or given, and the arithmetic of counting in it."""

import datetime
import re
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from keras_datamodule import checks
from keras_datamodule.errors import DataError, quote
from keras_datamodule.readers.dates.times import DAY, SECOND, TimeFormat, Times

ROWS = "rows"  # The `freq` that says that rows are consecutive steps, whatever their times.

_HOUR = 3600 * SECOND

Unit = Literal["fixed", "business day", "month"]

_UNITS: dict[str, tuple[Unit, int, str]] = {  # By name: unit, size, and pandas' and Polars' names.
    "year": ("month", 12, "y a ys ye as annual"),
    "quarter": ("month", 3, "q qs qe"),
    "month": ("month", 1, "M MS me mo bm bme bms"),
    "business day": ("business day", 1, "b bd business weekday"),
    "week": ("fixed", 7 * DAY, "w"),
    "day": ("fixed", DAY, "d daily"),
    "hour": ("fixed", _HOUR, "h hr"),
    "minute": ("fixed", 60 * SECOND, "m min t"),
    "second": ("fixed", SECOND, "s sec"),
    "millisecond": ("fixed", 1000, "ms"),
    "microsecond": ("fixed", 1, "us"),
}
_ALIASES = {
    alias: (unit, size)
    for name, (unit, size, aliases) in _UNITS.items()
    for alias in (name, f"{name}s", f"{name}ly", *aliases.split())
}
JITTER = 0.05  # A time may miss its step by this share of a step: clocks drift, decimals round.
# After a gap of more steps than this, times may shift: hourly at :00, and then hourly at :20.
NEAR_STEPS = 8
_MONDAY = 4 * DAY  # 1970 began on a Thursday.
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@dataclass(frozen=True)
class Frequency:
    """The step between consecutive rows. Saved modules hold these fields.

    Attributes:
        size: How many units a step has. For dates, a "fixed" unit is a microsecond.
        local: Whether steps are even on the local clock, as days are, or in UTC, as hours are.
        day: For months, the day that every row falls on; 31 is the month's end.
        roll: For months, which way that day moves when it falls on a weekend.
        rule: "inferred" refuses a row between steps, "given" puts it in the step that it falls
            in, and "rows" takes each row for a step. Times after the last row always follow `size`.
    """

    unit: Unit = "fixed"
    size: int = 1
    local: bool = False
    day: int | None = None
    roll: Literal["forward", "backward"] | None = None
    rule: Literal["inferred", "given", "rows"] = "inferred"

    @classmethod
    def find(cls, freq: Any, before: Times, after: Times, format: TimeFormat) -> Self:
        """The step that `freq` names, or else the one between these pairs of consecutive times."""
        if freq is None or freq == ROWS:
            unit, size = _infer(before, after, format)
        else:
            unit, size = _given(freq, format)
        rule: Any = "inferred" if freq is None else ROWS if freq == ROWS else "given"
        if unit == "month":
            day, roll = _month_anchor(np.concatenate([before.wall, after.wall]))
            return cls(unit, size, True, day, roll, rule)
        # Take the clock on which more distances are whole steps. On a tie, whole days are local.
        utc_misses = _misses(after.instants - before.instants, size)
        local_misses = _misses(after.wall - before.wall, size)
        local = local_misses < utc_misses or (local_misses == utc_misses and size % DAY == 0)
        return cls(unit, size, unit != "fixed" or bool(local), rule=rule)

    def jumps(self, times: Times) -> tuple[np.ndarray, np.ndarray]:
        """The steps from each time to the next, and whether that next time lies between steps."""
        distinct = np.diff(times.instants) != 0
        if self.rule == ROWS:
            return distinct.astype(np.int64), np.zeros(len(distinct), bool)
        distance = np.diff(self._ticks(times))
        jumps = (distance + self.size // 2) // self.size
        error = np.abs(distance - jumps * self.size)
        if self.unit == "fixed":
            between = (error > JITTER * self.size) & (jumps <= NEAR_STEPS)
        else:
            between = error > 0
        return jumps, between | (distinct & (jumps <= 0))

    def periods(self, times: Times, freq: Any) -> np.ndarray:
        """The number of the step that each time falls in, counted from a round date.

        `freq` is the argument, whose anchor may say where weeks, quarters and years begin.
        """
        return (self._local_ticks(times) - self._origin(freq)) // self.size

    def evened(self, times: Times, freq: Any, format: TimeFormat) -> Times:
        """Gives resampled rows evenly spaced times, all equally far into their step.

        If more than half of the rows lie equally far into their step, all are moved there. In
        weekly steps, Friday, Friday and Thursday become three Fridays. Otherwise all are moved to
        the start of their step: Tuesday, Friday and Thursday become three Mondays.
        """
        starts = self.periods(times, freq) * self.size + self._origin(freq)
        if self.unit == "fixed":
            into = self._local_ticks(times) - starts
        elif self.unit == "month":
            into = times.wall - starts.astype("M8[M]").astype("M8[us]").astype(np.int64)
        else:
            days = np.busday_offset(np.datetime64(0, "D"), starts).astype(np.int64)
            into = times.wall - days * DAY
        usual = np.quantile(into, 0.5, method="lower")
        has_room = self.unit != "month" or usual < 28 * DAY  # Not every month has a 29th.
        is_shared = has_room and 2 * np.count_nonzero(into == usual) > len(into)
        return self._move(times, usual * is_shared - into, format)

    def off_days(self, times: Times) -> np.ndarray:
        """Which times fall on a day that has no steps."""
        if self.unit != "business day" or self.rule == ROWS:
            return np.zeros(len(times.instants), bool)
        return ~np.is_busday(_dates(times.wall))

    def advance(self, times: Times, steps: np.ndarray, format: TimeFormat) -> Times:
        """The times that lie `steps` after `times`."""
        wall = times.wall
        if self.unit == "fixed":
            moved = steps * self.size
        else:
            moved = (self._advance_dates(_dates(wall), steps) - _dates(wall)).astype(np.int64) * DAY
            moved[steps == 0] = 0
        return self._move(times, moved, format)

    def duration(self) -> float:
        """A step's usual length, in the unit of `Times.instants`."""
        return self.size * {"fixed": 1, "business day": DAY, "month": 30.44 * DAY}[self.unit]

    def name(self, format: TimeFormat) -> str:
        """A phrase such as "15 minutes"."""
        if self.rule == ROWS:
            return "1 row"
        if not format.is_dated:
            return f"{self.size / 10**format.decimals:.12g}"
        name, count = next(
            (name, self.size // size)
            for name, (unit, size, _) in _UNITS.items()
            if unit == self.unit and self.size % size == 0
        )
        return f"{count} {name}{'s' * (count > 1)}"

    def _move(self, times: Times, moved: np.ndarray, format: TimeFormat) -> Times:
        """Adds `moved` to the instants, and finds their new offsets if the zone is known."""
        later = Times(times.instants + moved, times.offsets)
        if not (format.aware and format.zone):
            return later
        later = format.at(later.instants)
        if self.local:  # Keeps the time of day across a change of daylight saving.
            later = format.at(later.instants + (times.wall + moved - later.wall))
        return later

    def _origin(self, freq: Any) -> int:
        """Where some step begins, in the unit of `_ticks`.

        As in pandas, "W-FRI" ends on Friday and "Q-MAR" in March, but "QS-MAR" starts in March.
        """
        name, _, anchor = str(freq).strip().lower().partition("-")
        if self.unit == "month" and anchor in _MONTHS:
            ends = name.lstrip("0123456789 ") not in ("qs", "ys", "as")
            return (_MONTHS.index(anchor) + ends) % 12
        if self.unit == "fixed" and self.size % (7 * DAY) == 0:
            last_day = _WEEKDAYS.index(anchor if anchor in _WEEKDAYS else "sun")
            return _MONDAY + (last_day + 1) % 7 * DAY
        return 0

    def _ticks(self, times: Times) -> np.ndarray:
        """The times as counts of `unit` since 1970: months, business days, or as they are."""
        clock = times.wall if self.local else times.instants
        if self.unit == "month":
            return _months(clock)
        if self.unit == "business day":
            return np.busday_count(np.datetime64(0, "D"), _dates(clock))
        return clock

    def _local_ticks(self, times: Times) -> np.ndarray:
        """Like `_ticks`, but steps begin on the local clock: at 09:00+05:30, not at 09:30."""
        if self.unit != "fixed" or self.local:
            return self._ticks(times)
        if self.size > _HOUR:
            return times.wall
        # Not the wall clock itself, which would merge the hour that daylight saving repeats.
        return times.instants + (times.wall - times.instants) % _HOUR

    def _advance_dates(self, dates: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if self.unit == "business day":
            return np.busday_offset(dates, steps * self.size, roll="backward")
        months = dates.astype("M8[M]") + (steps * self.size).astype("m8[M]")
        return _on_day(months, self.day or _day_of_month(dates), self.roll)


def check_freq(freq: Any) -> str | int | float | None:
    """Checks the `freq` argument, and returns it as JSON."""
    if isinstance(freq, np.timedelta64):
        freq = freq.astype("m8[us]").item()
    if isinstance(freq, datetime.timedelta):
        freq = f"{freq // datetime.timedelta(microseconds=1)}us"
    if checks.is_number(freq) and freq > 0:
        return int(freq) if freq == int(freq) else float(freq)
    if isinstance(freq, str) and freq.casefold() in (ROWS, "row", "consecutive"):
        return ROWS
    if freq is None or (isinstance(freq, str) and _parse(freq)):
        return freq
    what = f'a step such as "15min", "h", "D", "B", "W", "M", "Q" or "Y", a number, or "{ROWS}"'
    raise ValueError(checks.expected("freq", what, freq))


def _parse(freq: str) -> tuple[Unit, int] | None:
    # What follows a dash, as in "W-MON", is an anchor. It matters only in resampling.
    if match := re.fullmatch(r"\s*([1-9][0-9]*)?\s*([a-zA-Z ]+?)(?:-[a-zA-Z]{3})?\s*", freq):
        count, name = match.groups()
        if found := _ALIASES.get(name) or _ALIASES.get(name.lower()):
            return found[0], found[1] * int(count or 1)
    return None


def _given(freq: Any, format: TimeFormat) -> tuple[Unit, int]:
    if format.is_dated and isinstance(freq, str) and (parsed := _parse(freq)):
        _check_anchor(freq, *parsed)
        return parsed
    if format.is_dated:
        what = 'a step such as "h" or "D", as times are dates'
        raise DataError(checks.expected("freq", what, freq))
    if isinstance(freq, str) or round(freq * 10**format.decimals) < 1:
        raise DataError(
            checks.expected("freq", "a number, as the times are plain numbers", freq)
            + '. If they stand for dates, pass time_format="epoch_s", "excel" or "year".'
        )
    return "fixed", round(freq * 10**format.decimals)


def _check_anchor(freq: str, unit: Unit, size: int) -> None:
    is_weeks = unit == "fixed" and size % (7 * DAY) == 0
    known = _MONTHS if unit == "month" else _WEEKDAYS if is_weeks else ()
    if (anchor := freq.strip().partition("-")[2]) and anchor.lower() not in known:
        mend = f"Use one of {', '.join(known).upper()}" if known else "This step takes none"
        raise DataError(f"freq={quote(freq)} has the unknown anchor {quote(anchor)}. {mend}.")


def _infer(before: Times, after: Times, format: TimeFormat) -> tuple[Unit, int]:
    """The unit and size of the step, from pairs of consecutive times."""
    if not len(before.instants):
        return "fixed", DAY if format.is_dated else 10**format.decimals
    distances = after.instants - before.instants
    size = _usual_step(distances)
    if not format.is_dated:
        return "fixed", size
    # Daylight saving makes some days 23 or 25 hours long, so the local clock may fit better.
    if _misses(distances, size) and (local := after.wall - before.wall).min() > 0:
        local_size = _usual_step(local)
        if _misses(local, local_size) < _misses(distances, size):
            distances, size = local, local_size
    wall = np.concatenate([before.wall, after.wall])
    if size >= 27 * DAY:
        months = _months(after.wall) - _months(before.wall)
        same_day = (_day_of_month(_dates(before.wall)) == _day_of_month(_dates(after.wall))).all()
        # Every 4 weeks or 30 days is close to monthly, but drifts through the month.
        if months.any() and (_misses(distances, size) or same_day or _month_anchor(wall)[0]):
            return "month", _usual_step(months[months > 0])
    # Daily rows that skip every weekend are business days.
    if np.is_busday(_dates(wall)).all() and abs(size - DAY) <= JITTER * DAY:
        weeks = [(times.wall - _MONDAY) // (7 * DAY) for times in (before, after)]
        weekends = distances[weeks[1] - weeks[0] == 1]
        if len(weekends) > 1 or (weekends < 3.5 * DAY).any():  # A lone long gap may be chance.
            return "business day", 1
    return "fixed", _rounded(size) if _misses(distances, size) else size


def _usual_step(distances: np.ndarray) -> int:
    """The commonest distance, or a common shorter one that divides all: [2, 2, 3, 1] -> 1."""
    values, counts = np.unique(distances, return_counts=True)
    commonest = int(values[counts.argmax()])
    if not _misses(values, commonest):
        return commonest
    if not _misses(values, values[0]) and 2 * counts[0] >= counts.max():
        return int(values[0])
    if 2 * counts.max() > len(distances):
        return commonest
    # No distance dominates, as with a jittery clock, so those near the middle are averaged.
    middle = np.quantile(distances, 0.4, method="lower")
    return round(distances[np.abs(distances - middle) <= 2 * JITTER * middle].mean())


def _rounded(size: int) -> int:
    """59.98 seconds, the mean of a jittery clock, is a minute."""
    for unit in (DAY, _HOUR, 60 * SECOND, SECOND, 1000):
        if abs((nearest := round(size / unit) * unit) - size) <= min(size, unit) / 50:
            return nearest
    return size


def _misses(distances: np.ndarray, size: int) -> int:
    """How many of the distances are no whole number of steps."""
    return int(np.count_nonzero(distances % size))


def _month_anchor(wall: np.ndarray) -> tuple[int | None, Any]:
    """The `day` and `roll` that give all these dates, if any do.

    Month ends give `(31, None)`, and the first business day of each month `(1, "forward")`.
    """
    dates = np.unique(_dates(wall))
    months, latest = dates.astype("M8[M]"), int(_day_of_month(dates).max(initial=1))
    for day, roll in ((31, None), (latest, None), (31, "backward"), (1, "forward")):
        if len(dates) and (_on_day(months, day, roll) == dates).all():
            return day, roll
    return None, None


def _on_day(months: np.ndarray, day: np.ndarray | int, roll: Any) -> np.ndarray:
    """That day of each month, or its last if it is shorter, rolled off a weekend if asked."""
    first, one_day = months.astype("M8[D]"), np.timedelta64(1, "D")
    last = (months + np.timedelta64(1, "M")).astype("M8[D]") - one_day
    dates = np.minimum(first + (day - 1) * one_day, last)
    return np.busday_offset(dates, 0, roll=roll) if roll else dates


def _dates(wall: np.ndarray) -> np.ndarray:
    return (wall // DAY).astype("M8[D]")


def _months(wall: np.ndarray) -> np.ndarray:
    return _dates(wall).astype("M8[M]").astype(np.int64)


def _day_of_month(dates: np.ndarray) -> np.ndarray:
    return (dates - dates.astype("M8[M]")).astype(np.int64) + 1
