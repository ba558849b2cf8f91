import logging
from datetime import date, datetime
from zoneinfo import ZoneInfo

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest

import keras_datamodule as kdm
from keras_datamodule import TimeSeriesDataModule as Series
from keras_datamodule.baselines import timeseries, timeseries_demo
from keras_datamodule.kinds.timeseries.forecast import as_forecasts
from keras_datamodule.module.core import Core
from keras_datamodule.module.description import report


def repeat_last(data):
    inputs = data.keras_inputs()
    past = inputs["past"] if isinstance(inputs, dict) else inputs
    last = past[:, -1:, : len(data.channels["y"])]
    return keras.Model(inputs, keras.ops.repeat(last, data.horizon or 1, axis=1))


def month_ends(key, values):
    times = pd.date_range("2023-10-31", periods=len(values), freq="ME").date
    return pl.DataFrame({"shop": key, "month": list(times), "sales": np.array(values, float)})


def test_forecasts_have_keys_future_times_and_original_units():
    frame = pl.concat([month_ends(9, [10, 20, 40]), month_ends(3, [1, 2, 3, 5])])
    data = Series(
        frame, window=1, horizon=1, lead=1, time="month", series="shop", scale_per_series=True
    )
    found = kdm.predict(repeat_last(data), data)
    assert found.drop("sales").rows() == [(9, date(2024, 2, 29)), (3, date(2024, 3, 31))]
    assert found["sales"].to_list() == pytest.approx([40, 5])
    assert len(found.join(frame, "shop")) == len(frame)


def test_a_new_series_is_scaled_by_its_own_history(joined, caplog):
    options = {"time": "month", "series": "shop", "scale": "minmax", "scale_per_series": True}
    data = Series(month_ends("old", [0, 5, 10]), window=2, **options)
    later = pl.concat([month_ends("new", [100, 300, 200]), month_ends("old", [0, 20, 30])])
    with caplog.at_level(logging.WARNING):
        assert joined(data.predict_dataset(later))[..., 0].tolist() == [[1, 0.5], [2, 3]]
    assert "scaled by their own history: 1" in caplog.text


def test_gaps_and_short_series_are_filled_for_prediction_and_reported(joined, caplog):
    data = Series({"id": ["a"] * 6, "t": range(6), "v": range(6)}, window=4, time="t", series="id")
    later = {"id": [*"aaab"], "t": [1, 3, 4, 9], "v": [1, 3, None, 7]}
    with caplog.at_level(logging.WARNING):
        assert joined(data.predict_dataset(later))[..., 0].tolist() == [[1, 1, 3, 3], [7] * 4]
    assert "filled from the past: 2" in caplog.text and "their first row: 1" in caplog.text


def test_rows_after_the_last_target_give_the_known_future(joined):
    columns = {"v": [1, 2, 3, 4, 5, 6, None, None], "price": list(range(10, 18))}
    data = Series(columns, window=2, horizon=2, future="price", eval_size=2, missing="error")
    assert (data.num_examples(), data.num_examples("eval")) == (1, 1)
    x = joined(data.predict_dataset())
    assert (x["past"].ravel().tolist(), x["future"].ravel().tolist()) == ([5, 6], [14, 15, 16, 17])
    assert kdm.predict(repeat_last(data), data).rows() == [(6, 6), (7, 6)]
    with pytest.raises(kdm.DataError, match='"price".*2 step.*there are 1'):
        data.predict_dataset({name: cells[:-1] for name, cells in columns.items()})


def test_the_calendar_and_the_clock_run_on_across_daylight_saving(joined):
    times = pd.date_range("2021-03-24 06:00", periods=4, tz="Europe/Paris")
    data = Series({"t": times, "v": range(4)}, window=1, horizon=2, time="t", calendar="hour")
    assert joined(data.predict_dataset())["future"][0, :, 0] == pytest.approx([1, 1, 1])
    assert kdm.predict(repeat_last(data), data)["t"].to_list() == [
        datetime(2021, 3, day, 6, tzinfo=ZoneInfo("Europe/Paris")) for day in (28, 29)
    ]


@pytest.mark.parametrize(("times", "following"), [([1998, 1999], 2000), ([0.25, 0.5], 0.75)])
def test_years_and_numbers_come_back_as_numbers(times, following):
    data = Series({"t": times, "v": [1, 2]}, window=1, time="t")
    assert kdm.predict(repeat_last(data), data).rows() == [(following, 2)]


def test_outputs_may_be_flat_or_have_quantiles_but_not_another_shape():
    assert as_forecasts(np.zeros((5, 6)), 3, 2).shape == (5, 3, 1, 2)
    assert as_forecasts(np.zeros((5, 3, 9)), 3, 1).shape == (5, 3, 9, 1)
    with pytest.raises(ValueError, match=r"\[batch, 3, 2\]"):
        as_forecasts(np.zeros((5, 2, 3)), 3, 2)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    arguments = timeseries_demo.write(tmp_path_factory.mktemp("demo"))
    options = {"static": "site", "calendar": True, "missing": "fill", "scale_per_series": True}
    return Series(**arguments, **options, window=24, horizon=6, stride=50, eval_size=0.1)


def test_the_baseline_reloads_and_is_pictured(demo, tmp_path):
    timeseries.forecaster(demo).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    history, truth, forecast = demo.plot_forecast(model).axes[0].lines
    # Untrained, it repeats the last value.
    assert forecast.get_ydata() == pytest.approx([history.get_ydata()[-1]] * 6, rel=1e-5)
    assert truth.get_xdata()[0] == np.datetime64("2024-04-18")


def test_the_picture_shows_each_split_in_original_units():
    figure = Series(np.arange(10), window=2, eval_size=3, scale="standard").plot()
    lines = {line.get_label(): line.get_ydata().round(3).tolist() for line in figure.axes[0].lines}
    assert lines == {"train": [0, 1, 2, 3, 4, 5, 6], "eval": [7, 8, 9]}


def test_a_sample_is_decoded_to_original_units():
    columns = {"id": [*"aaabbb"], "v": [1, 2, 3, 100, 300, 500]}
    data = Series(columns, window=2, series="id", scale_per_series=True)
    decoded = report(Core(data)).decode(Core(data).stored().examples["train"].sample(2))
    assert decoded.x.ravel() == pytest.approx([1, 2, 100, 300])
    assert decoded.y.ravel() == pytest.approx([3, 500])
