from datetime import date, timedelta

import keras
import numpy as np
import polars as pl
import pytest
from utilsforecast import losses

import keras_datamodule as kdm
from keras_datamodule import TimeSeriesDataModule as Series


def day(number):
    return date(2024, 1, 1) + timedelta(int(number))


def shops(days=40):
    random = np.random.default_rng(0)
    return pl.concat(
        pl.DataFrame(
            {
                "shop": shop,
                "day": [day(n) for n in range(first, days)],
                "sales": random.uniform(level, 3 * level, days - first).round(2),
            }
        )
        for shop, first, level in (("b", 0, 10), ("a", 7, 500))
    )


ROLES = {"time": "day", "series": "shop", "window": 5, "horizon": 3}


@pytest.mark.parametrize(
    "scaling",
    [{}, {"scale_per_series": True}, {"scale": "log1p", "scale_per_window": True}],
    ids=["none", "by series", "by window"],
)
def test_each_forecast_stands_beside_its_truth_in_original_units(scaling, repeating):
    table = shops()
    data = Series(table, **ROLES, lead=1, eval_size=6, test_size=4, batch_size=3, **scaling)
    frame = kdm.predict(repeating(data), data, split="eval")
    assert frame.columns == ["shop", "day", "cutoff", "lead", "sales", "sales_truth"]
    assert frame.select("shop", "cutoff", "lead", "day").rows() == [
        (shop, day(cutoff), lead, day(cutoff + lead))
        for shop in "ab"
        for cutoff in range(28, 32)
        for lead in (2, 3, 4)
    ]
    sold = {(shop, time): sales for shop, time, sales in table.rows()}
    assert frame["sales_truth"].to_list() == [sold[key] for key in frame["shop", "day"].rows()]
    last = [sold[key] for key in frame["shop", "cutoff"].rows()]
    np.testing.assert_allclose(frame["sales"], last, rtol=1e-5)


def test_a_truth_that_was_missing_is_null_for_its_target_alone(repeating):
    table = {"t": [0, 1, 2, 3, 5], "a": [1, 2, 3, None, 6], "b": [10, 20, 30, 40, 60]}
    data = Series(table, time="t", window=2, eval_size=3, missing="fill", scale="standard")
    frame = kdm.predict(repeating(data), data, split="eval")
    assert frame["t", "a_truth", "b_truth"].rows() == [(3, None, 40), (4, None, None), (5, 6, 60)]
    scores = kdm.evaluate(repeating(data), data, metrics="mae")
    assert scores["a_mae", "b_mae"].row(0) == pytest.approx((3, 15))


@pytest.mark.parametrize("own_source", [None, "continues", "alone"])
def test_scores_are_those_of_utilsforecast(own_source, model_of):
    table, levels = shops(), [0.1, 0.5, 0.9]
    history, later = table.filter(pl.col("day") < day(28)), table.filter(pl.col("day") >= day(28))
    if own_source:
        data = Series(history, test=later, continues=own_source == "continues", **ROLES)
    else:
        data = Series(table, test_size=12, eval_size=4, scale_per_series=True, **ROLES)
    model = model_of(lambda x: x[:, -3:] + np.float32([-0.5, 0, 0.5]) * x.std(1, keepdims=True))
    frame = kdm.predict(model, data, split="test", quantiles=levels)
    assert frame.columns[4:] == ["sales_q10", "sales_q50", "sales_q90", "sales_truth"]
    names = ["mae", "rmse", "smape", "mase@7", "pinball", "coverage"]
    ours = kdm.evaluate(model, data, metrics=names, by="shop", quantiles=levels).sort("shop")

    frame = frame.drop("cutoff").rename({"sales_truth": "y", "day": "ds", "shop": "unique_id"})
    frame = frame.with_columns(m="sales_q50", **{"m-lo-80": "sales_q10", "m-hi-80": "sales_q90"})
    history = history.rename({"sales": "y", "day": "ds", "shop": "unique_id"})
    quantiles = {"m": ["sales_q10", "sales_q50", "sales_q90"]}
    theirs = [
        losses.mae(frame, ["m"]),
        losses.rmse(frame, ["m"]),
        losses.smape(frame, ["m"]).with_columns(pl.col("m") * 200),
        losses.mase(frame, ["m"], 7, history),
        losses.mqloss(frame, quantiles, np.array(levels)),
        losses.coverage(frame, ["m"], 80),
    ]
    for name, expected in zip(names, theirs, strict=True):
        np.testing.assert_allclose(ours[name], expected.sort("unique_id")["m"], rtol=1e-5)
    overall = kdm.evaluate(model, data, metrics="mase@7", quantiles=levels).item()
    assert overall == pytest.approx(theirs[3]["m"].mean(), rel=1e-5)


def test_mase_passes_over_gaps_and_warns_of_a_history_without_change(repeating):
    table = {"t": [0, 1, 3, 4, 5, 6], "v": [0, 2, 100, 104, 110, 119]}
    data = Series(table, time="t", window=1, eval_size=1)
    assert kdm.evaluate(repeating(data), data, metrics="mase").item() == 9 / 4
    flat = Series(np.array([1.0, 1, 1, 2]), window=1, eval_size=1)
    with pytest.warns(UserWarning, match="MASE is undefined for 1 series"):
        assert kdm.evaluate(repeating(flat), flat, metrics="mase").item() == np.inf


def test_outputs_that_dont_fit_the_quantiles_are_refused(model_of):
    data, three = Series(shops(), **ROLES, eval_size=3), model_of(lambda x: x[:, :3] * [1.0, 2, 3])
    assert kdm.predict(three, data, quantiles=[0.025, 0.5, 0.975]).columns[2] == "sales_q2.5"
    with pytest.raises(ValueError, match=r"hold the 2 `quantiles`\. Received: 3"):
        kdm.predict(three, data, quantiles=[0.1, 0.9])
    with pytest.raises(ValueError, match="pass `quantiles`"):
        kdm.evaluate(three, data)


def test_our_columns_give_way_to_the_users(repeating):
    data = Series(
        {"cutoff": ["a"] * 4, "lead": [1, 2, 3, 4]}, series="cutoff", window=1, eval_size=1
    )
    frame = kdm.predict(repeating(data), data, split="eval")
    assert frame.to_dicts() == [
        {"cutoff": "a", "step": 3, "_cutoff": 2, "_lead": 1, "lead": 3, "lead_truth": 4}
    ]


@pytest.mark.parametrize(("eval_size", "starts"), [(None, [16, 18, 20]), (4, [10, 14, 18])])
def test_folds_roll_their_origin_and_leave_test_out(eval_size, starts, gathered):
    data = Series(np.arange(27.0), window=3, horizon=2, eval_size=eval_size, test_size=5)
    for fold, start in zip(data.folds(3), starts, strict=True):
        assert fold.splits == ("train", "eval")
        assert gathered(fold).y.max() == start - 1
        assert np.unique(gathered(fold, "eval").y).tolist() == [
            *range(start, start + (eval_size or 2))
        ]
    with pytest.raises(kdm.DataError, match=r"9 folds of .* Take fewer folds"):
        data.folds(9)


def test_a_folds_eval_rows_change_none_of_its_training_batches(gathered, tmp_path):
    table = shops().with_columns(event=pl.lit("none"))
    is_eval = pl.col("day").is_between(day(34), day(36))
    changed = table.with_columns(
        sales=pl.when(is_eval).then(9999).otherwise("sales"),
        event=pl.when(is_eval).then(pl.lit("fair")).otherwise("event"),
    )
    options = ROLES | {"past": "event", "scale_per_series": True}
    before, after = (Series(one, **options).folds(3) for one in (table, changed))
    np.testing.assert_equal(gathered(before[1]), gathered(after[1]))
    assert not np.array_equal(gathered(before[1], "eval").y, gathered(after[1], "eval").y)
    assert [fold.vocabulary("event")[2:] for fold in after] == [
        ["none"],
        ["none"],
        ["none", "fair"],
    ]
    assert after[2].inverse_transform(0, "b") > 10 * after[1].inverse_transform(0, "b")

    changed.write_csv(tmp_path / "shops.csv")
    Series(tmp_path / "shops.csv", **options).folds(3)[1].save(tmp_path / "fold")
    np.testing.assert_equal(
        gathered(kdm.load(tmp_path / "fold"), "eval"), gathered(after[1], "eval")
    )


def test_a_backtest_is_drawn_with_its_bands_and_cutoffs():
    def build(fold):
        inputs = fold.keras_inputs()
        model = keras.Model(inputs, keras.layers.Dense(3)(inputs[:, -3:]))
        model.compile("sgd", "mae", run_eagerly=True)
        return model

    data = Series(shops(), **ROLES, scale_per_series=True, batch_size=64)
    result = kdm.cross_validate(build, data, 2, quantiles=[0.1, 0.5, 0.9], verbose=0)
    [axes] = result.plot(series="b").axes
    lines = {
        label: [x for x in axes.lines if x.get_label() == label] for label in ("cutoff", "truth")
    }
    assert [line.get_xdata()[0] for line in lines["cutoff"]] == [day(33), day(36)]
    assert list(lines["truth"][0].get_ydata()) == shops()["sales"][34:40].to_list()
    assert [band.get_label() for band in axes.collections] == ["q10 to q90"] * 2
    assert len(result.plot().axes) == 2
    with pytest.raises(ValueError, match="keys in the frame, such as 'a'"):
        result.plot(series="c")
