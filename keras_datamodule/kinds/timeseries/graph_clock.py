"""The times of a request in TensorFlow ops: reading them, counting steps, and moving on by some."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_datamodule.kind.graph import refuse_rows
from keras_datamodule.kinds.timeseries import graph_dates as dates
from keras_datamodule.kinds.timeseries.frequency import JITTER, NEAR_STEPS, ROWS, Frequency
from keras_datamodule.readers.dates.detection import EPOCH_UNITS
from keras_datamodule.readers.dates.times import DAY, SECOND, TimeFormat

_MINUTE = 60 * SECOND
_ZONE_DAYS = np.arange(np.datetime64("1900-01-01"), np.datetime64("2101-01-01")).astype(np.int64)


class GraphTimes(NamedTuple):
    """`Times` as tensors. `offsets` are in microseconds, and 0 where no zone is known."""

    instants: tf.Tensor
    offsets: tf.Tensor

    @property
    def wall(self) -> tf.Tensor:
        """What the local clock showed."""
        return self.instants + self.offsets

    def take(self, rows: tf.Tensor) -> "GraphTimes":
        """The given rows."""
        return GraphTimes(tf.gather(self.instants, rows), tf.gather(self.offsets, rows))


class Clock:
    """The times of one column.

    Attributes:
        takes_numbers: Whether a request has numbers, as train had: steps, years or epoch times.
            Otherwise it has ISO 8601 text, however train spelled its dates.
    """

    def __init__(self, name: str, format: TimeFormat, frequency: Frequency) -> None:
        self.name, self.format, self.frequency = name, format, frequency
        self.takes_numbers = format.numbers in ("number", "year", *EPOCH_UNITS)
        self._changes = _changes_of(format) if format.aware and format.zone else None

    def read(self, cells: tf.Tensor, series: tf.Tensor) -> GraphTimes:
        """The times of a request's rows, given the number of each one's series."""
        if self.takes_numbers:
            refuse_rows(~tf.math.is_finite(cells), self.name, "the time is missing.")
            return self._at(self._from_numbers(cells), tf.zeros_like(cells, tf.int64))
        is_time, wall, has_offset, offsets = dates.parse(cells)
        like = "2024-03-01" if self.format.unit == "date" else "2024-03-01T09:30:00"
        like += "+01:00" * self.format.aware
        if self.format.unit == "date":
            is_time &= wall % DAY == 0
        if self._changes is None:
            is_time &= has_offset == self.format.aware
        refuse_rows(~is_time, self.name, f"expected a time like {like}.")
        if self._changes is not None:
            offsets = tf.where(has_offset, offsets, self._local_offsets(wall, ~has_offset, series))
        return self._at(wall - offsets, offsets)

    def _from_numbers(self, cells: tf.Tensor) -> tf.Tensor:
        numbers, whole = self.format.numbers, tf.cast(cells, tf.int64)
        if numbers not in EPOCH_UNITS and not self.format.decimals:
            refuse_rows(cells != tf.floor(cells), self.name, "expected a whole number.")
        if numbers == "year":
            is_far = (whole < dates.FIRST_YEAR) | (whole > dates.LAST_YEAR)
            refuse_rows(is_far, self.name, f"expected a year from {dates.FIRST_YEAR} on.")
            return dates.first_day((whole - 1970) * 12) * DAY
        factor = (
            SECOND / EPOCH_UNITS[numbers] if numbers in EPOCH_UNITS else 10**self.format.decimals
        )
        return tf.cast(tf.round(cells * factor), tf.int64)

    def _local_offsets(self, wall: tf.Tensor, is_local: tf.Tensor, series: tf.Tensor) -> tf.Tensor:
        """The offsets from UTC of local times: those of the day before, or of the day after."""
        before, after = self._offsets_at(wall - DAY), self._offsets_at(wall + DAY)
        fits_before, fits_after = (self._offsets_at(wall - own) == own for own in (before, after))
        problem = f"there is no such time in {self.format.zone}, as daylight saving skips it."
        refuse_rows(is_local & ~fits_before & ~fits_after, self.name, problem)

        # An hour that comes twice is told apart by the rows' order: 02:00, 02:30, then 02:00 again.
        order = tf.argsort(series, stable=True)
        twice = tf.gather(is_local & fits_before & fits_after & (before != after), order)
        walls, owners, early, late = (tf.gather(x, order) for x in (wall, series, before, after))
        follows = (owners == tf.roll(owners, 1, 0)) & (tf.range(tf.size(order)) > 0)
        step = walls - tf.roll(walls, 1, 0)
        goes_on = follows & twice & tf.roll(twice, 1, 0) & (tf.abs(step) < DAY)
        # A night is a run of such rows. Those after its clock has stepped back are the later ones.
        turns = tf.cumsum(tf.cast(goes_on & (step <= 0), tf.int64))
        nights = tf.cumsum(tf.cast(~goes_on, tf.int64)) - 1
        is_later = twice & (turns > tf.gather(tf.math.segment_min(turns, nights), nights))
        instants = walls - tf.where(is_later | ~tf.gather(fits_before, order), late, early)
        is_near = twice | tf.roll(twice, 1, 0)
        problem = "daylight saving repeats this hour. Send its rows in order, or with offsets."
        refuse_rows(
            follows & is_near & (instants < tf.roll(instants, 1, 0)), self.name, problem, order
        )
        return tf.gather(walls - instants, tf.math.invert_permutation(order))

    def _offsets_at(self, instants: tf.Tensor) -> tf.Tensor:
        assert self._changes is not None
        starts, offsets = self._changes
        return tf.gather(offsets, dates.span_of(starts, instants))

    def _at(self, instants: tf.Tensor, offsets: tf.Tensor) -> GraphTimes:
        """The instants with their offsets in the zone. Without a zone, `offsets` are kept."""
        return GraphTimes(
            instants, offsets if self._changes is None else self._offsets_at(instants)
        )

    def jumps(self, times: GraphTimes) -> tuple[tf.Tensor, tf.Tensor]:
        """`Frequency.jumps`, from the row before to each row. A weekend is between steps."""
        frequency, size = self.frequency, self.frequency.size
        distinct = times.instants != tf.roll(times.instants, 1, 0)
        if frequency.rule == ROWS:
            return tf.cast(distinct, tf.int64), tf.zeros_like(distinct)
        ticks = times.wall if frequency.local else times.instants
        if frequency.unit != "fixed":
            is_monthly = frequency.unit == "month"
            ticks = (dates.month_of if is_monthly else dates.business_days)(ticks // DAY)
        distance = ticks - tf.roll(ticks, 1, 0)
        jumps = (distance + size // 2) // size
        error = tf.abs(distance - jumps * size)
        between = error > 0
        if frequency.unit == "fixed":
            between = (error > int(JITTER * size)) & (jumps <= NEAR_STEPS)
        elif frequency.unit == "business day":
            between |= dates.weekday(times.wall // DAY) > 4
        return jumps, between | (distinct & (jumps <= 0))

    def advance(self, times: GraphTimes, steps: tf.Tensor) -> GraphTimes:
        """`Frequency.advance`."""
        frequency, moved = self.frequency, steps * self.frequency.size
        if frequency.unit != "fixed":
            days = times.wall // DAY
            moved = (self._advance_days(days, moved) - days) * DAY * tf.sign(tf.abs(steps))
        later = self._at(times.instants + moved, times.offsets)
        if frequency.local:  # Keeps the time of day across a change of daylight saving.
            later = self._at(later.instants + (times.wall + moved - later.wall), later.offsets)
        return later

    def _advance_days(self, days: tf.Tensor, units: tf.Tensor) -> tf.Tensor:
        frequency = self.frequency
        if frequency.unit == "business day":
            return dates.business_day(dates.business_days(days) + units)
        months = dates.month_of(days)
        day = frequency.day or days - dates.first_day(months) + 1
        days = dates.first_day(months + units) + tf.minimum(dates.days_in(months + units), day) - 1
        if not frequency.roll:
            return days
        goes_forward = (dates.weekday(days) > 4) & (frequency.roll == "forward")
        return dates.business_day(dates.business_days(days) + tf.cast(goes_forward, tf.int64))

    def spell(self, times: GraphTimes) -> tf.Tensor:
        """`TimeFormat.column`, with ISO 8601 text for dates."""
        format = self.format
        if not format.is_dated:
            return times.instants / 10**format.decimals if format.decimals else times.instants
        if format.numbers == "year":
            return dates.month_of(times.wall // DAY) // 12 + 1970
        splits_days = self.frequency.unit == "fixed" and self.frequency.size % DAY != 0
        has_clock = format.unit != "date" or splits_days
        return dates.spell(times.wall, has_clock, times.offsets if format.aware else None)


def _changes_of(format: TimeFormat) -> tuple[np.ndarray, np.ndarray]:
    """The instants at which a zone's offset changes, and the offset from each on."""

    def offsets(instants: np.ndarray) -> np.ndarray:
        return (format.at(instants.ravel()).wall - instants.ravel()).reshape(instants.shape)

    daily = offsets(_ZONE_DAYS * DAY)
    changing = np.flatnonzero(np.diff(daily))
    minutes = _ZONE_DAYS[changing, None] * DAY + np.arange(0, DAY + 1, _MINUTE)
    first = (offsets(minutes) != daily[changing, None]).argmax(1)
    starts = minutes[np.arange(len(changing)), first]
    return np.append(np.iinfo(np.int64).min, starts), np.append(daily[0], daily[changing + 1])
