"""Sources and steps that could give a wrong window without a word."""

import keras
import numpy as np
import pytest

import keras_datamodule as kdm


def test_a_series_wholly_held_out_is_counted_as_scaled_by_the_others():
    table = {"s": ["old"] * 30 + ["new"] * 8, "v": np.arange(38.0)}
    data = kdm.TimeSeriesDataModule(table, series="s", window=3, scale_per_series=True, eval_size=8)
    notes = data.describe().splits["train"]["notes"]
    assert notes["series wholly held out, scaled as all training series together"] == 1


@pytest.mark.parametrize(("ahead", "found"), [([20, 21], 0), ([5, 7], 1)])
def test_future_rows_for_other_steps_are_an_error_unless_filling_is_asked_for(ahead, found):
    table = {"t": [1, 2, 3, 4, *ahead], "v": [1, 2, 3, 4, None, None], "p": np.arange(6.0)}
    options = {"time": "t", "window": 2, "horizon": 2, "future": "p"}
    with pytest.raises(kdm.DataError, match=f"for 2 step.*there are {found}"):
        kdm.TimeSeriesDataModule(table, **options).predict_dataset()
    assert len(list(kdm.TimeSeriesDataModule(table, missing="fill", **options).predict_dataset()))


def test_a_short_eval_source_points_to_a_hold_out():
    data = kdm.TimeSeriesDataModule({"v": np.arange(9.0)}, eval={"v": [9.0, 10]}, window=3)
    with pytest.raises(kdm.DataError, match="eval_start"):
        data.prepare()


@pytest.mark.parametrize("freq", ["W-XYZ", "W-JAN", "Q-MON", "D-FRI"])
def test_an_unknown_anchor_is_refused(freq):
    table = {"t": ["2024-01-01", "2024-06-01"], "v": [1.0, 2.0]}
    with pytest.raises(kdm.DataError, match="unknown anchor"):
        kdm.TimeSeriesDataModule(table, time="t", freq=freq, window=1).prepare()


@pytest.mark.parametrize("offset", ["+05:30", "+05:45", "-03:30", "+01:00"])
@pytest.mark.parametrize(("freq", "means"), [("h", [1.5, 5.5, 9.5, 13.5]), ("2h", [3.5, 11.5])])
def test_steps_begin_on_the_local_clock(offset, freq, means):
    times = [f"2024-01-01T{8 + n // 4:02}:{n % 4 * 15:02}:00{offset}" for n in range(16)]
    table = {"t": times, "v": np.arange(16.0)}
    data = kdm.TimeSeriesDataModule(
        table, time="t", freq=freq, duplicates="mean", window=len(means) - 1
    )
    x, y = next(data.train_dataset().as_numpy_iterator())
    assert [*x.ravel(), *y.ravel()] == means


def test_a_mixtures_unnamed_series_are_not_all_unscaled_as_the_first():
    small, large = {"v": [1.0, 2.0, 3.0]}, {"v": [100.0, 200.0, 300.0]}
    data = kdm.TimeSeriesDataModule(kdm.Mixture([small, large]), window=1, scale_per_series=True)
    with pytest.raises(ValueError, match="each has its own scale"):
        data.inverse_transform([0])


def test_a_mixtures_windows_may_have_a_series_column_called_source(model_of):
    steps = {"source": ["a", "a"], "v": [1.0, 2.0]}
    data = kdm.WindowDataModule(kdm.Mixture([steps, steps]), window=2, series="source")
    frame = kdm.predict(model_of(lambda x: x), data)
    assert frame.select("_source", "source").rows() == [(0, "a"), (1, "a")]


def test_a_scaled_series_with_future_columns_is_drawn_in_its_own_units():
    table = {"v": [10.0, 20.0, 30.0, 40.0], "p": [1.0, 0.0, 1.0, 0.0]}
    data = kdm.TimeSeriesDataModule(table, window=2, future="p", scale="standard")
    np.testing.assert_allclose(data.plot().axes[0].lines[0].get_ydata(), table["v"], rtol=1e-6)


def test_a_mixtures_series_are_drawn_apart_each_with_its_own_history():
    tables = [{"v": start + np.arange(9.0)} for start in (0, 100)]
    data = kdm.TimeSeriesDataModule(kdm.Mixture(tables), window=2, eval_size=2)
    inputs = data.keras_inputs()
    frame = kdm.predict(keras.Model(inputs, inputs[:, -1:]), data, split="eval")
    charts = data.plot_predictions(frame).axes
    assert [axes.get_title("left") for axes in charts] == ["v of source 0", "v of source 1"]
    assert [list(axes.lines[0].get_ydata()) for axes in charts] == [[5, 6, 7], [105, 106, 107]]
