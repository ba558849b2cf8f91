import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm
from keras_datamodule import TimeSeriesDataModule as Series
from keras_datamodule.module.core import Core
from keras_datamodule.module.description import report


def test_eval_stride_counts_back_from_the_newest_window(gathered, caplog):
    options = {"window": 3, "horizon": 7, "stride": 7, "eval_size": 20}
    released = Series(np.arange(60.0), **options)
    assert gathered(released, "eval").y[:, -1, 0].tolist() == [46, 53]
    assert "targets never scored (to score more, pass eval_stride=1): 6" in caplog.text
    data = Series(np.arange(60.0), **options, eval_stride=5)
    assert gathered(data, "eval").y[:, -1, 0].tolist() == [49, 54, 59]
    np.testing.assert_equal(gathered(data), gathered(released))


@pytest.mark.parametrize("by_series", [False, True])
def test_each_column_has_its_own_scale_and_keeps_it_when_saved(by_series, gathered, tmp_path):
    table = {
        "sales": [0, 9, 99, 999],
        "price": [1, 3, 5, 50],
        "rain": [2, 4, 6, 8],
        "tag": [*"abab"],
    }
    scale = {"sales": "log1p", "price": "minmax"}
    options = {"past": ["price", "rain", "tag"], "scale_per_series": by_series}
    data = Series(table, window=1, eval_size=1, scale=scale, **options)
    expected = [[0, 0, 2, 2], [np.log(10), 0.5, 4, 3]]
    np.testing.assert_allclose(gathered(data).x[:, 0], expected, rtol=1e-6)
    data.save(tmp_path)
    np.testing.assert_allclose(kdm.load(tmp_path).inverse_transform([np.log(10)]), [9])
    logs = gathered(Series(table, window=1, scale="log1p", **options)).x[0, 0]
    np.testing.assert_allclose(logs, [0, np.log(2), np.log(3), 2], rtol=1e-6)
    assert data.vocabulary("tag") == ["", "[UNK]", "a", "b"]
    with pytest.raises(kdm.DataError, match=r'`scale` names "sale".*Did you mean "sales"'):
        Series(table, window=1, scale={"sale": "log1p"}).prepare()


def test_each_window_is_standardised_by_its_own_inputs(gathered):
    steps = np.random.default_rng(0).normal(1000, 5, (30, 3)).astype("float32")
    options = {"window": 6, "horizon": 2, "past": "column_2", "lags": [4]}
    plain = gathered(Series(steps, **options))
    data = Series(steps, scale_per_window=True, **options)
    inputs = plain.x[:, :, :2].astype(float)
    mean, deviation = inputs.mean(1, keepdims=True), inputs.std(1, keepdims=True)
    x, y, _ = gathered(data)
    np.testing.assert_allclose(x[:, :, :2], (inputs - mean) / deviation, atol=1e-4)
    np.testing.assert_allclose(x[:, :, 3:], (plain.x[:, :, 3:] - mean) / deviation, atol=1e-4)
    np.testing.assert_allclose(y, (plain.y - mean) / deviation, atol=1e-4)
    np.testing.assert_array_equal(x[:, :, 2], plain.x[:, :, 2])
    np.testing.assert_allclose(report(Core(data)).decode(gathered(data)).x, plain.x, rtol=1e-6)
    with pytest.raises(ValueError, match=r"kdm\.predict"):
        data.inverse_transform(y)


def test_a_constant_series_is_forecast_at_its_level(model_of, gathered):
    data = Series(np.full(20, 100.1), window=7, horizon=2, scale_per_window=True)
    assert not gathered(data).x.any() and not gathered(data).y.any()
    frame = kdm.predict(model_of(lambda x: 0 * x[:, :2]), data)
    assert frame["column_0"].to_list() == pytest.approx([100.1, 100.1])


def test_lags_are_channels_that_stay_in_their_series_and_avoid_its_gaps(gathered):
    times = [*range(7), 0, 1, 3, 4, 5, 6, 7, 8, 9]
    table = pl.DataFrame({"s": [0] * 7 + [1] * 9, "t": times}).with_columns(
        v=pl.col("t") + pl.col("s") * 100
    )
    options = {"series": "s", "time": "t", "window": 2}
    data = Series(table, lags=[1, 3], **options)
    assert data.channels["past"] == ["v", "v_lag_1", "v_lag_3"]
    x = gathered(data).x
    assert x[:, 0, 0].tolist() == [3, 4, 106, 107]
    np.testing.assert_array_equal(x, x[:, :, :1] - [0, 1, 3])
    latest = next(data.predict_dataset().as_numpy_iterator())
    assert latest[:, -1].tolist() == [[6, 5, 3], [109, 108, 106]]
    with pytest.raises(kdm.DataError, match="Shorten `lags` to at most 7"):
        Series(table, lags=364, **options).prepare()


def test_fill_value_is_what_an_absent_step_was(gathered):
    table = {"t": [0, 3, 4, 5], "sales": [3, 1, None, 2], "price": [7, 8, 9, 9]}
    options = {"time": "t", "past": "price", "window": 1, "missing": "fill"}
    x, y, weights = gathered(Series(table, fill_value={"sales": 0}, **options))
    assert x[:, 0].tolist() == [[3, 7], [0, 7], [0, 7], [1, 8], [1, 9]]
    assert (y.ravel().tolist(), weights.tolist()) == ([0, 0, 1, 1, 2], [1, 1, 1, 0, 1])
    scaled = Series(table, fill_value={"sales": 0}, scale="standard", **options)
    assert scaled.inverse_transform([0]) == pytest.approx([6 / 5])
    with pytest.raises(ValueError, match='needs missing="fill"'):
        Series(table, window=1, fill_value={"sales": 0})
    far = {"t": [0, 1, 2, 10**13], "sales": [1, 2, 3, 4]}
    with pytest.raises(kdm.DataError, match="dense_bytes"):
        Series(far, time="t", window=1, missing="fill", fill_value={"sales": 0}).prepare()


def test_with_end_the_forecast_takes_the_covariates_that_follow_it(gathered):
    table = pl.DataFrame({"s": [0] * 10 + [1] * 3, "t": [*range(10), 7, 8, 9]})
    table = table.with_columns(sold=pl.col("t") + 50, price=pl.col("t") ** 2)
    options = {"series": "s", "time": "t", "future": "price", "window": 2, "horizon": 2}
    data = Series(table, end=7, eval_size=2, **options)
    x = next(data.predict_dataset().as_numpy_iterator())
    assert (x["past"].ravel().tolist(), x["future"].ravel().tolist()) == (
        [55, 56],
        [25, 36, 49, 64],
    )
    cut = Series(table.filter(pl.col("t") < 7), eval_size=2, **options)
    for split in cut.splits:
        np.testing.assert_equal(gathered(data, split), gathered(cut, split))
    faulty = Series(pl.concat([table, table[9]]), end=7, eval_size=2, **options)
    np.testing.assert_equal(gathered(faulty), gathered(cut))


def test_a_series_whose_forecast_starts_early_is_named(caplog):
    table = {"s": [*"aaabb"], "t": [0, 1, 2, 0, 1], "v": [1, 2, 3, 4, 5]}
    Series(table, series="s", time="t", window=1).predict_dataset()
    assert "starts earlier than the others': 1" in caplog.text and '"b"' in caplog.text
