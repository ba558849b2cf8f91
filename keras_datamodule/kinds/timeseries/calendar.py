"""Calendar features: where a time lies in the day, the week or the year."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.errors import suggest
from keras_datamodule.readers.dates.times import DAY, SECOND

_time = pl.col("time").dt
# The share of its cycle that each field has run through. A cycle becomes a sine and a cosine, so
# that 23:00 lies beside 00:00.
_CYCLES: dict[str, pl.Expr] = {
    "second": _time.second() / 60,
    "minute": _time.minute() / 60,
    "hour": _time.hour() / 24,
    "day_of_week": (_time.weekday() - 1) / 7,
    "day_of_month": (_time.day() - 1) / _time.days_in_month(),
    "day_of_year": (_time.ordinal_day() - 1) / (_time.is_leap_year().cast(pl.Int16) + 365),
    "week_of_year": (_time.week() - 1) / 53,
    "month": (_time.month() - 1) / 12,
    "quarter": (_time.quarter() - 1) / 4,
}
_FLAGS: dict[str, pl.Expr] = {"is_weekend": _time.weekday() > 5}
_ALIASES = {
    **{name.replace("_", ""): name for name in (*_CYCLES, *_FLAGS)},
    "weekday": "day_of_week",
    "day": "day_of_month",
    "week": "week_of_year",
    "hourofday": "hour",
    "monthofyear": "month",
    "weekend": "is_weekend",
}
_SUITABLE = (  # What `calendar=True` gives for a step shorter than each duration.
    (60 * SECOND, ("second", "minute", "hour")),
    (3600 * SECOND, ("minute", "hour", "day_of_week")),
    (DAY, ("hour", "day_of_week", "day_of_year")),
    (7 * DAY, ("day_of_week", "day_of_month", "day_of_year")),
    (28 * DAY, ("day_of_year",)),
    (np.inf, ("month",)),
)


def check_calendar(calendar: Any) -> bool | tuple[str, ...]:
    """Checks the `calendar` argument: True, or the features by their proper names."""
    if isinstance(calendar, bool):
        return calendar or ()
    fields = []
    for name in checks.names("calendar", calendar):
        if not (field := _ALIASES.get(name.casefold().replace("_", ""))):
            known = [*_CYCLES, *_FLAGS]
            hint = suggest(name, known)
            what = "True, or some of " + ", ".join(map(repr, known))
            raise ValueError(f"{checks.expected('calendar', what, calendar)}.{hint}")
        fields.append(field)
    return tuple(dict.fromkeys(fields))


def suitable_fields(step: float) -> tuple[str, ...]:
    """What `calendar=True` stands for, at a step of so many microseconds."""
    return next(fields for limit, fields in _SUITABLE if step < limit)


def channel_names(fields: Sequence[str]) -> list[str]:
    """The name of each column of `calendar_features`."""
    return list(_channels(fields))


def calendar_features(wall: np.ndarray, fields: Sequence[str]) -> np.ndarray:
    """`[times, channels]` of float32, from times on the local clock."""
    times = pl.DataFrame({"time": pl.Series(wall).cast(pl.Datetime("us"))})
    return times.select(**_channels(fields)).cast(pl.Float32).to_numpy(order="c")


def _channels(fields: Sequence[str]) -> dict[str, pl.Expr]:
    channels = {}
    for field in fields:
        if field in _FLAGS:
            channels[field] = _FLAGS[field]
        else:
            angle = _CYCLES[field] * (2 * np.pi)
            channels |= {f"{field}_sin": angle.sin(), f"{field}_cos": angle.cos()}
    return channels
