"""Dates in TensorFlow ops: ISO 8601 text, months, business days and calendar features.

A day is counted from 1970, a month from January 1970, and a wall time in microseconds; all int64.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.readers.dates.times import DAY, SECOND

FIRST_YEAR, LAST_YEAR = 1600, 2399

# Looking months up is plainer than the arithmetic of leap years. A year to spare follows the last.
_MONTHS = np.arange(np.datetime64(f"{FIRST_YEAR}-01"), np.datetime64(f"{LAST_YEAR + 2}-02"))
_MONTH_STARTS = _MONTHS.astype("M8[D]").astype(np.int64)
_FIRST_MONTH = (FIRST_YEAR - 1970) * 12
_ISO = (
    r"^(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,6})\d*)?)?"
    r"(?:Z|([+-]\d\d):?(\d\d))?)?$"
)
_THURSDAY = 3  # 1970 began on one.


def parse(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """Reads ISO 8601 text. Returns `is_time`, the wall times, `has_offset` and the offsets."""
    is_time = tf.strings.regex_full_match(texts, _ISO)
    texts = tf.where(is_time, texts, "1970-01-01")
    # The zeros make a number of a part that is absent: "2024-03-01" -> "2024 03 01 0 0 0 0.0 0".
    parts = tf.strings.regex_replace(texts, _ISO, r"\1 \2 \3 0\4 0\5 0\6 0.\70 \8\90")
    numbers = tf.strings.to_number(tf.strings.split(parts, " ").values, tf.float64)
    numbers = tf.round(tf.reshape(numbers, [-1, 8]) * np.array([1, 1, 1, 1, 1, 1, SECOND, 0.1]))
    year, month, day, hour, minute, second, micro, zone = tf.unstack(
        tf.cast(numbers, tf.int64), axis=1
    )
    months = (year - 1970) * 12 + month - 1
    is_time &= (year >= FIRST_YEAR) & (year <= LAST_YEAR) & (month >= 1) & (month <= 12)
    is_time &= (day >= 1) & (day <= days_in(months)) & (hour < 24) & (minute < 60) & (second < 60)
    wall = (first_day(months) + day - 1) * DAY + ((hour * 60 + minute) * 60 + second) * SECOND
    offset = tf.sign(zone) * (tf.abs(zone) // 100 * 60 + tf.abs(zone) % 100) * 60 * SECOND
    has_offset = tf.strings.regex_full_match(texts, r".{16,}(Z|[+-]\d\d:?\d\d)")
    return is_time, wall + micro, has_offset, offset


def spell(wall: tf.Tensor, has_clock: bool, offsets: tf.Tensor | None) -> tf.Tensor:
    """ISO 8601: "2024-03-01", "2024-03-01T09:30:00" or "2024-03-01T09:30:00+01:00"."""

    def digits(numbers: tf.Tensor, width: int = 2) -> tf.Tensor:
        return tf.as_string(numbers, width=width, fill="0")

    days, seconds, micro = wall // DAY, wall % DAY // SECOND, wall % SECOND
    months = month_of(days)
    parts: list[Any] = [digits(months // 12 + 1970, 4), "-", digits(months % 12 + 1), "-"]
    parts.append(digits(days - first_day(months) + 1))
    if has_clock:
        parts += ["T", digits(seconds // 3600), ":", digits(seconds // 60 % 60), ":"]
        parts += [digits(seconds % 60), tf.where(micro > 0, "." + digits(micro, 6), "")]
    if offsets is not None:
        minutes = tf.abs(offsets) // (60 * SECOND)
        parts += [tf.where(offsets < 0, "-", "+"), digits(minutes // 60), ":", digits(minutes % 60)]
    return tf.strings.join(parts)


def span_of(bounds: np.ndarray | tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The last bound at or before each value: bounds [0, 5] and values [4, 5] -> [0, 1]."""
    found = tf.searchsorted(bounds, tf.reshape(values, [-1]), "right", tf.int64) - 1
    return tf.ensure_shape(tf.reshape(found, tf.shape(values)), values.shape)


def month_of(days: tf.Tensor) -> tf.Tensor:
    """The month that each day lies in."""
    return span_of(_MONTH_STARTS, days) + _FIRST_MONTH


def first_day(months: tf.Tensor) -> tf.Tensor:
    """The day on which each month begins."""
    return tf.gather(_MONTH_STARTS, tf.clip_by_value(months - _FIRST_MONTH, 0, len(_MONTHS) - 1))


def days_in(months: tf.Tensor) -> tf.Tensor:
    """The length of each month."""
    return first_day(months + 1) - first_day(months)


def weekday(days: tf.Tensor) -> tf.Tensor:
    """0 is Monday."""
    return (days + _THURSDAY) % 7


def business_days(days: tf.Tensor) -> tf.Tensor:
    """Numbers the days from Monday to Friday. A weekend has its Friday's number."""
    return (days + _THURSDAY) // 7 * 5 + tf.minimum(weekday(days), 4)


def business_day(numbers: tf.Tensor) -> tf.Tensor:
    """Undoes `business_days`."""
    return numbers // 5 * 7 + numbers % 5 - _THURSDAY


def calendar_channels(wall: tf.Tensor, fields: Sequence[str]) -> tf.Tensor:
    """`calendar_features`, as `[..., channels]`."""
    days = wall // DAY
    months = month_of(days)
    january, thursday = months // 12 * 12, days - weekday(days) + _THURSDAY
    new_year = first_day(january)
    cycles = {
        "second": (wall // SECOND % 60, 60),
        "minute": (wall // (60 * SECOND) % 60, 60),
        "hour": (wall // (3600 * SECOND) % 24, 24),
        "day_of_week": (weekday(days), 7),
        "day_of_month": (days - first_day(months), days_in(months)),
        "day_of_year": (days - new_year, first_day(january + 12) - new_year),
        # An ISO week belongs to the year of its Thursday.
        "week_of_year": ((thursday - first_day(month_of(thursday) // 12 * 12)) // 7, 53),
        "month": (months % 12, 12),
        "quarter": (months % 12 // 3, 4),
    }
    channels = []
    for field in fields:
        if field == "is_weekend":
            channels.append(tf.cast(weekday(days) > 4, tf.float64))
        else:
            place, length = (tf.cast(part, tf.float64) for part in cycles[field])
            angle = place / length * (2 * np.pi)
            channels += [tf.sin(angle), tf.cos(angle)]
    return tf.cast(tf.stack(channels, axis=-1), tf.float32)
