"""Predictions for a split, their scores, folds, groups and times. All data is synthetic."""

import re
from pathlib import Path

import keras
import keras_rs
import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm


def documents(sizes=(3, 7, 2, 5, 4, 6, 3, 5, 2, 4, 6, 3)):
    """Scattered rows. `f` is different for each, so it tells which document a batch holds."""
    rng = np.random.default_rng(0)
    query = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return pl.DataFrame(
        {
            "query": query,
            "doc_id": [f"d{row}" for row in range(len(query))],
            "label": rng.integers(0, 3, len(query)),
            "f": rng.permutation(len(query)) + 1.0,
        }
    )


def by_feature(data, then=lambda scores: scores):
    inputs = data.keras_inputs()
    return keras.Model(inputs, then(inputs["features"][..., 0]))


def queries_of(data, split):
    return set(kdm.predict(by_feature(data), data, split=split)["query"])


def test_a_split_has_every_document_of_its_queries_once_in_input_order():
    table = documents()
    sizes = {"list_size": 2, "eval_list_size": 2, "bucket_width": 2, "batch_size": 3}
    data = kdm.RankingDataModule(table, eval_size=3, test_size=2, **sizes)
    expected = table.with_row_index("row").select(
        "query",
        "doc_id",
        document=pl.int_range(pl.len()).over("query"),
        row="row",
        score="f",
        rank=pl.col("f").rank("ordinal", descending=True).over("query"),
        truth="label",
    )
    frames = [kdm.predict(by_feature(data), data, split=s) for s in ("train", "eval", "test")]

    assert [frame["query"].n_unique() for frame in frames] == [7, 3, 2]
    assert all(frame["row"].is_sorted() and frame.columns == expected.columns for frame in frames)
    assert pl.concat(frames).sort("row").rows() == expected.rows()


def test_records_of_every_format_give_their_truth(write_lists, record_format):
    lists = [({}, [{"f": 1.0, "label": 0}, {"f": 2.0, "label": 2}]), ({}, [{"f": 3.0, "label": 1}])]
    path = write_lists(record_format, lists)
    data = kdm.RankingDataModule(path, features={"f": kdm.Numeric()})
    inputs = data.keras_inputs()
    frame = kdm.predict(keras.Model(inputs, inputs["f"] * 1), data, split="train")
    assert frame.rows() == [(0, 0, 0, 1, 2, 0), (0, 1, 1, 2, 1, 2), (1, 0, 2, 3, 1, 1)]


def test_a_nan_score_has_no_rank_and_its_query_scores_nothing():
    table = {"query": [1, 1, 1, 2, 2], "label": [1, 0, 0, 1, 0], "f": [-1.0, 1, 4, 9, 4]}
    data = kdm.RankingDataModule(table)
    model = by_feature(data, keras.ops.sqrt)

    assert kdm.predict(model, data, table)["rank"].to_list() == [None, 2, 1, 1, 2]
    with pytest.warns(UserWarning, match="1 of the model's 5 outputs"):
        scores = kdm.evaluate(model, data, split="train", metrics=["hit@3", "ndcg@3"], by="query")
    assert scores.rows() == [(1, 0, 0, 1), (2, 1, 1, 0)]


def test_several_labels_are_scored_by_their_own_outputs_or_by_the_only_one():
    table = {"query": [1, 1], "a": [1, 0], "b": [0, 1], "f": [2.0, 1.0]}
    data = kdm.RankingDataModule(table, label=["a", "b"])
    options = {"split": "train", "metrics": "mrr"}

    own = kdm.evaluate(by_feature(data, lambda f: {"a": f, "b": -f}), data, **options)
    assert own.to_dicts() == [{"mrr": 1, "a_mrr": 1, "b_mrr": 1}]
    one = kdm.evaluate(by_feature(data), data, **options)
    assert one.to_dicts() == [{"mrr": 0.75, "a_mrr": 1, "b_mrr": 0.5}]


def test_clicks_can_be_scored_as_numbers_and_classes_too():
    data = kdm.RankingDataModule({"query": [1, 1, 2], "label": [1, 0, 0], "f": [0.5, 0.25, 0.75]})
    scores = kdm.evaluate(by_feature(data), data, split="train", metrics=["mae", "auc"])
    assert scores.rows() == [(0.5, 0.5)]
    with pytest.raises(ValueError, match="no `quantiles` or `probabilities`"):
        kdm.predict(by_feature(data), data, split="train", probabilities=True)


def test_a_folds_eval_rows_change_none_of_its_training_batches():
    def fold_of(table):
        features = {"f": kdm.Numeric(scale="standard"), "word": kdm.Categorical()}
        return kdm.RankingDataModule(table, features=features, list_size=3, batch_size=4).folds(3)[
            1
        ]

    def batches(dataset):
        return [leaf.tolist() for leaf in keras.tree.flatten(list(dataset.as_numpy_iterator()))]

    table = documents().with_columns(word="doc_id")
    fold = fold_of(table)
    inputs = fold.keras_inputs()
    rows = kdm.predict(keras.Model(inputs, inputs["f"] * 1), fold, split="eval")["row"]
    held = pl.int_range(pl.len()).is_in(rows.implode())
    other = fold_of(
        table.with_columns(
            f=pl.when(held).then(1e6).otherwise("f"),
            label=pl.when(held).then(4).otherwise("label"),
            word=pl.when(held).then(pl.lit("new")).otherwise("word"),
        )
    )
    assert batches(other.train_dataset()) == batches(fold.train_dataset())
    assert batches(other.eval_dataset()) != batches(fold.eval_dataset())


def test_folds_hold_each_query_out_once_and_leave_test_alone():
    data = kdm.RankingDataModule(documents(), test_size=3)
    held = [query for fold in data.folds(3) for query in queries_of(fold, "eval")]
    assert sorted([*held, *queries_of(data, "test")]) == list(range(12))


def test_a_groups_queries_stay_together_and_the_group_is_no_feature(tmp_path):
    table = documents().with_columns(user=pl.col("query") // 3)
    table.write_csv(tmp_path / "a.csv")
    data = kdm.RankingDataModule(tmp_path / "a.csv", test=documents(), group="user", eval_size=3)
    users = [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10, 11}]

    assert data.element_spec[0]["features"].shape[-1] == 1
    assert queries_of(data, "eval") in users
    assert sorted((queries_of(fold, "eval") for fold in data.folds(4)), key=min) == users
    data.save(tmp_path / "saved")
    assert queries_of(kdm.load(tmp_path / "saved"), "eval") == queries_of(data, "eval")


@pytest.mark.parametrize("features", [None, {"f": kdm.Numeric(), "day": kdm.Numeric()}])
def test_a_query_is_held_out_by_its_latest_document(features):
    table = {"query": [0, 0, 1, 1, 2, 3], "day": [1.0, 9, 5, 6, 2, 3], "f": [1.0] * 6}
    options = {"features": features, "scale": "per_query", "eval_size": 1, "test_size": 1}
    data = kdm.RankingDataModule(table, split_by_time="day", **options)
    inputs = data.keras_inputs()
    model = keras.Model(inputs, keras.ops.cast(inputs["mask"], "float32"))
    found = [kdm.predict(model, data, split=s)["query"].to_list() for s in ("eval", "test")]
    assert found == [[1, 1], [0, 0]]


def test_folds_by_time_train_on_earlier_queries(tmp_path):
    documents().with_columns(day=pl.date(2024, 1, 20 - pl.col("query"))).write_csv(tmp_path / "a")
    folds = kdm.RankingDataModule(tmp_path / "a", split_by_time="day").folds(2)
    found = [(queries_of(fold, "train"), queries_of(fold, "eval")) for fold in folds]
    assert found == [({8, 9, 10, 11}, {4, 5, 6, 7}), (set(range(4, 12)), {0, 1, 2, 3})]


def test_records_keep_their_group_and_time_with_the_query(write_lists, record_format):
    pair = [{"f": 1.0, "label": 1}, {"f": 2.0, "label": 0}]
    lists = [
        ({"user": user, "day": day}, pair) for user, day in zip("abab", (9, 2, 1, 3), strict=True)
    ]
    path = write_lists(record_format, lists)
    data = kdm.RankingDataModule(path, group="user", split_by_time="day", eval_size=2)
    inputs = data.keras_inputs()
    frame = kdm.predict(keras.Model(inputs, inputs["f"] * 1), data, split="eval")
    assert set(inputs) == {"f", "mask"} and frame["query"].to_list() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("users", "message"), [(["a", "b", "c"], "one group"), (["a", "a", None], "group is missing")]
)
def test_a_query_needs_one_group(users, message):
    table = {"query": [0, 0, 1], "user": users, "label": [1, 0, 1], "f": [1.0, 2, 3]}
    with pytest.raises(kdm.DataError, match=message):
        kdm.RankingDataModule(table, group="user", eval_size=1).prepare()


def test_libsvm_has_no_column_to_group_by(write_text):
    with pytest.raises(ValueError, match="no column for `group`"):
        kdm.RankingDataModule(write_text("1 qid:1 1:0.5\n"), group="user").prepare()


def test_the_picture_shows_the_mean_label_at_each_rank():
    table = {"query": [1, 1, 2, 2], "label": [2, 0, 1, 1], "f": [2.0, 1, 4, 3]}
    data = kdm.RankingDataModule(table)
    figure = data.plot_predictions(kdm.predict(by_feature(data), data, split="train"))
    assert [bar.get_height() for bar in figure.axes[0].patches] == [1.5, 0.5]
    with pytest.raises(ValueError, match="`score`, `rank` and `truth`"):
        data.plot_predictions(kdm.predict(by_feature(data), data, table))


class TestWidths:
    def test_one_long_list_widens_only_its_own_batch(self):
        table = documents([2, 3, 20, 4, 100, 5]).sort("query")
        data = kdm.RankingDataModule(table, batch_size=2)
        model, widths = by_feature(data), []
        run = model.predict_on_batch
        model.predict_on_batch = lambda x: widths.append(x["mask"].shape[1]) or run(x)

        assert kdm.predict(model, data, table)["score"].to_list() == table["f"].to_list()
        assert widths == [16, 32, 100]

    @pytest.mark.parametrize("width", [40, 50])
    def test_a_model_of_one_width_gets_that_width(self, width):
        table = documents([2, 3, 40])
        data = kdm.RankingDataModule(table, batch_size=1)
        inputs = {
            "features": keras.Input((width, 1), name="features"),
            "mask": keras.Input((width,), dtype="bool", name="mask"),
        }
        model = keras.Model(inputs, keras.layers.Flatten()(inputs["features"]))

        assert kdm.predict(model, data, table)["score"].to_list() == table["f"].to_list()
        with pytest.raises(ValueError, match=f"exactly {width} documents.*longest list has 60"):
            kdm.predict(model, data, documents([60]))

    def test_a_subclassed_model_gets_the_width_that_it_had_in_fit(self):
        class Fixed(keras.Model):
            def call(self, x):
                return keras.ops.reshape(x["features"], (-1, 50))

        table = documents([2, 3, 40])
        data = kdm.RankingDataModule(table, list_size=50, batch_size=1)
        assert kdm.predict(Fixed(), data, split="train")["score"].to_list() == table["f"].to_list()

    def test_an_overridden_predict_dataset_keeps_its_own_batches(self):
        class Doubled(kdm.RankingDataModule):
            def predict_dataset(self, source=None):
                batches = super().predict_dataset(source).rebatch(2)
                return batches.map(lambda x: x | {"features": 2 * x["features"]})

        table = documents([2, 3, 40]).sort("query")
        data = Doubled(table, batch_size=1)
        assert kdm.predict(by_feature(data), data, table)["score"].to_list() == [*table["f"] * 2]

    def test_sparse_features_reach_the_model(self, write_text):
        class Summed(keras.Model):
            def call(self, x):
                return keras.ops.sum(keras.ops.convert_to_tensor(x["features"], sparse=False), -1)

        path = write_text("1 qid:1 1:2 3:1\n0 qid:1 2:5\n1 qid:2 3:4\n")
        data = kdm.RankingDataModule(path, features=kdm.Sparse(3))
        assert kdm.predict(Summed(), data, path)["score"].to_list() == [3, 5, 4]


@pytest.mark.slow
def test_the_manuals_ndcg_by_query_is_keras_rss_on_lightgbms_example(data_dir, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "ranking.md").read_text("utf-8")
    (sample,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(sample.splitlines()) <= 6
    monkeypatch.chdir(data_dir / "ranking" / "lightgbm")
    keras.utils.set_random_seed(0)
    names = {"kdm": kdm}
    exec(sample, names)

    expected = []
    for x, y in names["data"].test_dataset().as_numpy_iterator():
        for labels, scores in zip(y, names["model"].predict_on_batch(x), strict=True):
            expected.append(float(keras_rs.metrics.NDCG(10)(y_true=labels, y_pred=scores)))
    assert names["by_query"]["query"].to_list() == list(range(50))
    np.testing.assert_allclose(names["by_query"]["ndcg@10"], expected, atol=1e-6)
    assert np.mean(expected) > 0.68  # A random order gets 0.58.
