from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from keras_datamodule.kinds.timeseries.calendar import (
    calendar_features,
    channel_names,
    check_calendar,
)
from keras_datamodule.kinds.timeseries.frequency import Frequency, check_freq
from keras_datamodule.readers.dates.times import TimeFormat, Times


def as_times(index):
    instants = index.as_unit("us").asi8
    if index.tz is None:
        return TimeFormat(), Times(instants)
    format = TimeFormat(zone=str(index.tz), aware=True)
    return format, format.at(instants)


def find(times, format, freq=None):
    return Frequency.find(freq, times.take(slice(-1)), times.take(slice(1, None)), format)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize(
    ("freq", "name"),
    [
        ("250ms", "250 milliseconds"),
        ("15min", "15 minutes"),
        ("h", "1 hour"),
        ("D", "1 day"),
        ("B", "1 business day"),
        ("W-WED", "1 week"),
        ("28D", "4 weeks"),
        ("30D", "30 days"),
        ("MS", "1 month"),
        ("ME", "1 month"),
        ("BME", "1 month"),
        ("BMS", "1 month"),
        ("QS", "1 quarter"),
        ("QE", "1 quarter"),
        ("6MS", "2 quarters"),
        ("YS", "1 year"),
        ("YE", "1 year"),
    ],
)
def test_a_step_is_inferred_counted_and_continued_as_pandas_makes_it(freq, name, zone):
    index = pd.date_range("2001-03-24", periods=60, freq=freq, tz=zone)
    format, times = as_times(index)
    kept = np.delete(np.arange(40), [5, 6, 20])

    frequency = find(times.take(kept), format)
    jumps, between = frequency.jumps(times.take(kept))
    later = frequency.advance(times.take(np.full(20, 39)), np.arange(1, 21), format)

    assert frequency.name(format) == name
    assert jumps.tolist() == np.diff(kept).tolist()
    assert not between.any()
    assert later.instants.tolist() == times.instants[40:].tolist()


def test_six_hours_by_the_local_clock_stay_even_across_daylight_saving():
    format, times = as_times(pd.date_range("2021-03-26", periods=20, freq="6h").tz_localize("CET"))
    jumps, between = find(times, format).jumps(times)
    assert set(jumps) == {1} and not between.any()


def test_the_30th_returns_after_february():
    format, times = as_times(pd.to_datetime(["2020-12-30", "2021-01-30", "2021-02-28"]))
    later = find(times, format).advance(times.take([2]), np.array([1]), format)
    assert later.instants.astype("M8[us]").tolist() == [datetime(2021, 3, 30)]


def test_a_jittery_clock_has_a_round_step_and_no_gaps():
    jitter = np.random.default_rng(0).integers(-900_000, 900_000, 500)
    times = Times(np.arange(500) * 60_000_000 + jitter)
    frequency = find(times, TimeFormat())
    jumps, between = frequency.jumps(times)
    assert frequency.name(TimeFormat()) == "1 minute"
    assert set(jumps) == {1} and not between.any()


def test_one_stray_time_does_not_halve_the_step():
    times = Times(np.array([0, 10, 20, 25, 30, 40, 50, 60, 70, 80]))
    frequency = find(times, TimeFormat(numbers="number"))
    assert frequency.size == 10
    assert frequency.jumps(times)[1].nonzero()[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("freq", "name"),
    [
        ("H", "1 hour"),
        ("5m", "5 minutes"),
        ("M", "1 month"),
        ("MS", "1 month"),
        ("ms", "1 millisecond"),
        ("3mo", "1 quarter"),
        ("W-MON", "1 week"),
        ("daily", "1 day"),
        ("2 weeks", "2 weeks"),
        ("consecutive", "1 row"),
        (timedelta(minutes=90), "90 minutes"),
    ],
)
def test_freq_has_the_usual_spellings(freq, name):
    assert find(Times(np.arange(3)), TimeFormat(), check_freq(freq)).name(TimeFormat()) == name


@pytest.mark.parametrize("freq", ["fortnight", "0h", -1, True])
def test_an_unknown_freq_is_named(freq):
    with pytest.raises(ValueError, match="`freq`"):
        check_freq(freq)


def test_calendar_features_are_points_on_circles():
    fields = check_calendar(["hour", "weekday", "month", "is_weekend"])
    saturday = np.array(["2024-04-06T06"], "M8[us]").astype(np.int64)
    features = dict(zip(channel_names(fields), calendar_features(saturday, fields)[0], strict=True))
    angle = 2 * np.pi * 5 / 7
    expected = {"hour_sin": 1, "hour_cos": 0, "month_sin": 1, "month_cos": 0, "is_weekend": 1}
    expected |= {"day_of_week_sin": np.sin(angle), "day_of_week_cos": np.cos(angle)}
    assert features == pytest.approx(expected, abs=1e-6)


def test_an_unknown_calendar_feature_suggests_the_nearest():
    with pytest.raises(ValueError, match='Did you mean "hour"'):
        check_calendar(["huor"])
