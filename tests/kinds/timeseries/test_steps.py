"""Steps that merge several rows or have none, and the split borders that fall in them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_datamodule import TimeSeriesDataModule as Series
from keras_datamodule.kind.request import Extras
from keras_datamodule.kinds.timeseries.forecast import forecast_frame
from keras_datamodule.kinds.timeseries.panel import Panel
from keras_datamodule.module.core import Core


def counting(start, periods, **options):
    times = pd.date_range(start, periods=periods, **options)
    return pd.DataFrame({"t": times, "v": np.arange(periods, dtype=float)})


def forecast_times(data):
    panel = Panel(Core(data).stored().parts["train"], Core(data).state(), data.make_kind().form)
    return forecast_frame(panel, np.zeros((1, data.horizon, 1)), Extras())["t"].to_list()


@pytest.mark.parametrize("duplicates", ["mean", "last"])
@pytest.mark.parametrize("split", ["eval", "test"])
def test_a_step_with_rows_on_both_sides_of_a_border_is_held_out(gathered, duplicates, split):
    days = counting("2021-01-04", 70)
    days["v"] = np.where(days.t >= "2021-03-02", 1000.0, 1.0)  # From a Tuesday on.
    options = {"duplicates": duplicates, f"{split}_start": "2021-03-02", "scale": "standard"}
    data = Series(days, time="t", window=2, freq="W", **options)
    assert data.inverse_transform([0]) == [1]
    assert gathered(data).y.ravel().tolist() == [0] * 6
    assert data.num_examples(split) == 2


@pytest.mark.parametrize(
    "freq", ["W", "W-SUN", "W-WED", "W-SAT", "MS", "QE", "QE-NOV", "QS-FEB", "YE-JUN", "YS-JUL"]
)
def test_resampling_agrees_with_pandas(gathered, freq):
    days = counting("2019-01-10", 1200)
    expected = days.resample(freq, on="t").mean()["v"].to_numpy()
    data = Series(days, time="t", window=1, freq=freq, duplicates="mean")
    np.testing.assert_allclose(gathered(data).y.ravel(), expected[1:])


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize(
    ("count", "rows", "freq", "expected"),
    [
        (21, "25min", "h", ["2021-03-23 09:00", "2021-03-23 10:00"]),
        (9, "17h", "D", ["2021-03-29", "2021-03-30"]),  # The last row follows a change of clocks.
        (6, "17h", "B", ["2021-03-29", "2021-03-30"]),
        (8, "3D", "W-WED", ["2021-04-15", "2021-04-22"]),
        (8, "11D", "M", ["2021-07-01", "2021-08-01"]),
    ],
)
def test_a_resampled_forecast_has_the_times_at_which_steps_start(count, rows, freq, expected, zone):
    frame = counting("2021-03-23 00:10", count, freq=rows, tz=zone)
    data = Series(frame, time="t", window=1, horizon=2, freq=freq, duplicates="mean")
    assert forecast_times(data) == list(pd.DatetimeIndex(expected, tz=zone))


@settings(max_examples=25)
@given(st.sets(st.integers(1, 18)), st.integers(5, 16), st.sampled_from(["h", "B", "MS"]))
def test_a_border_in_a_gap_cuts_where_the_same_count_of_steps_does(absent, border, freq):
    frame = counting("2021-03-01", 20, freq=freq)
    options = {"time": "t", "window": 2, "horizon": 3, "freq": freq, "missing": "fill"}
    data = Series(frame.drop(list(absent)), eval_start=frame.t[border], **options)
    assert (data.num_examples(), data.num_examples("eval")) == (border - 4, 18 - border)


def test_weekly_rows_stay_on_their_weekday_though_a_holiday_moves_the_last():
    frame = counting("2021-03-05", 5, freq="W-FRI")
    frame.loc[4, "t"] = pd.Timestamp("2021-04-01")
    data = Series(frame, time="t", window=1, horizon=2, freq="W")
    assert forecast_times(data) == list(pd.DatetimeIndex(["2021-04-09", "2021-04-16"]))


def test_each_series_has_its_own_gap_at_the_border():
    days = counting("2021-01-01", 20)
    spans = {"a": days.drop([11, 12, 13]), "b": days, "c": days[:9], "d": days[14:]}
    frame = pd.concat(rows.assign(id=key) for key, rows in spans.items())
    data = Series(frame, time="t", series="id", window=2, missing="fill", eval_start="2021-01-13")
    assert (data.num_examples(), data.num_examples("eval")) == (10 + 10 + 7, 8 + 8 + 4)
