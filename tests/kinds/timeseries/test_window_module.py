import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm
from keras_datamodule import WindowDataModule as Windows
from keras_datamodule.module.inspection import inspect


def walks(people=3, steps=12):
    table = pl.DataFrame({"person": np.repeat(np.arange(people), steps)})
    table = table.with_columns(t=pl.int_range(pl.len()).over("person"))
    state = pl.when(pl.col("t") % 6 < 3).then(pl.lit("sit")).otherwise(pl.lit("run"))
    return table.with_columns(v=pl.col("t") + 100.0 * pl.col("person"), state=state)


ROLES = {"series": "person", "time": "t", "window": 3}


def test_the_label_is_neither_scaled_nor_an_input(gathered):
    table = {"v": [1.0, 2, 3, 4], "fault": [0, 0, 1, 0], "note": [*"abcd"]}
    data = Windows(table, window=2, label="fault", scale="minmax")
    x, y, _ = gathered(data)
    np.testing.assert_allclose(x[:, :, 0] * 3, [[0, 1], [1, 2], [2, 3]], rtol=1e-6)
    assert (data.channels, y.tolist(), data.num_classes) == (["v"], [0, 1, 0], 2)
    with pytest.raises(ValueError, match='"fault" is the `label` and is also in `features`'):
        Windows(table, window=2, label="fault", features=["v", "fault"])
    named = Windows(table, window=2, label={"fault": kdm.Categorical()}, features=["v", "note"])
    assert (named.class_names, named.vocab_sizes) == (["0", "1"], {"note": 6})


def test_the_majority_is_the_commonest_label_and_of_equals_the_lowest(gathered):
    labels = np.random.default_rng(0).integers(0, 4, 200)
    data = Windows({"v": np.zeros(200), "y": labels}, window=6, label="y", label_at="majority")
    expected = [np.bincount(labels[start : start + 6]).argmax() for start in range(195)]
    assert gathered(data).y.tolist() == expected


def test_splits_by_time_share_no_step(gathered):
    data = Windows(walks(), label="state", eval_size=4, test_size=3, **ROLES)
    steps = [np.unique(gathered(data, split).x % 100).tolist() for split in data.splits]
    assert steps == [[0, 1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11]]
    assert [
        np.unique(gathered(fold, "eval").x % 100).tolist()
        for fold in Windows(walks(), **ROLES).folds(2)
    ] == [[4, 5, 6, 7], [8, 9, 10, 11]]
    with pytest.raises(kdm.DataError, match=r"eval split has no windows.*share no step"):
        Windows(walks(), eval_size=2, **ROLES).prepare()


def test_whole_series_are_held_out_in_proportion_and_teach_the_scaler_nothing(gathered):
    table = walks(8).with_columns(state=pl.format("class {}", pl.col("person") % 2))
    options = ROLES | {"label": "state", "split_by": "series", "eval_size": 2, "test_size": 2}
    data = Windows(table, **options)

    def people(module, split):
        return {int(v) for v in gathered(module, split).x.ravel() // 100}

    train, held, test = (people(data, split) for split in data.splits)
    assert (len(train), len(train | held | test)) == (4, 8)
    assert sorted(p % 2 for p in held) == sorted(p % 2 for p in test) == [0, 1]
    scaled = gathered(Windows(table, scale="minmax", **options)).x
    assert (scaled.min(), scaled.max()) == (0, 1)
    folds = data.folds(3)
    assert sorted(p for fold in folds for p in people(fold, "eval")) == sorted(train | held)
    assert all(people(f, "train") == (train | held) - people(f, "eval") for f in folds)


def test_a_window_without_its_label_is_left_out_and_counted(gathered, caplog):
    table = {"t": [0, 1, 2, 3, 5, 6], "v": [0, 1, 2, 3, 5, 6], "y": [1, 1, None, 1, 0, 0]}
    options = {"time": "t", "window": 2, "label": "y"}
    assert gathered(Windows(table, **options)).x[:, -1, 0].tolist() == [1, 3, 6]
    assert "missing data: 2" in caplog.text and "a missing label: 1" in caplog.text
    assert gathered(Windows(table, missing="fill", **options)).x[:, -1, 0].tolist() == [1, 3, 5, 6]
    assert gathered(Windows(table, label_at="majority", **options)).x[:, -1, 0].tolist() == [1, 6]
    with pytest.raises(kdm.DataError, match='column "y": the label is missing'):
        Windows(table, window=2, label="y", missing="error").prepare()


def test_predictions_have_their_series_time_and_truth_and_need_no_label(model_of, tmp_path):
    data = Windows(walks(), label="state", eval_size=4, class_weight="balanced", **ROLES)
    model = model_of(lambda x: np.eye(2, dtype="float32")[(x[:, -1, 0] % 100 < 11) * 1])
    frame = kdm.predict(model, data, split="eval")
    assert frame.columns == ["person", "t", "prediction", "probability", "truth"]
    assert frame.drop("probability").rows()[:2] == [(0, 10, "sit", "run"), (0, 11, "run", "run")]
    assert kdm.evaluate(model, data, metrics="accuracy").item() == 0.5
    data.save(tmp_path)
    frame = kdm.predict(model, kdm.load(tmp_path), walks(2, 4).drop("state").reverse())
    assert frame["person", "t"].rows() == [(1, 2), (1, 3), (0, 2), (0, 3)]
    assert data.plot().axes and inspect(data)["batch"]
    with pytest.raises(kdm.DataError, match='"fly" is not a class that train has'):
        test = walks().with_columns(state=pl.lit("fly"))
        Windows(walks(), test=test, label="state", **ROLES).prepare()


def test_an_autoencoder_gets_x_as_y_and_every_window_gets_its_error(gathered, model_of):
    table = {"t": [0, 1, 2, 3, 4], "a": [1, 3, None, 5, 7], "b": [0, 0, 0, 0, 2]}
    data = Windows(table, time="t", window=2, batch_size=3)
    np.testing.assert_array_equal(*gathered(data)[:2])
    frame = kdm.predict(model_of(np.zeros_like), data)
    assert frame.rows() == [(1, 10 / 4), (2, 18 / 4), (3, 34 / 4), (4, 78 / 4)]
    assert (
        list(data.plot_predictions(frame).axes[0].lines[0].get_ydata()) == frame["error"].to_list()
    )
    with pytest.raises(ValueError, match="one array like its input"):
        kdm.predict(model_of(lambda x: x[:, 0]), data)


@pytest.mark.slow
@pytest.mark.parametrize("label", ["state", None])
def test_the_module_keeps_every_guarantee(label):
    kdm.testing.check_datamodule(Windows(walks(), label=label, eval_size=4, batch_size=4, **ROLES))
