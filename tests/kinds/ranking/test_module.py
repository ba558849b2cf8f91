"""Lists from LibSVM files and tables."""

import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import ndcg_score

import keras_datamodule as kdm
from keras_datamodule.module.core import Core
from keras_datamodule.module.description import report

LIBSVM = "2 qid:7 1:0.5 3:-2\n1 qid:9 2:4\n0 qid:7 2:8\n"
FEATURES = [[[0.5, 0, -2], [0, 8, 0]], [[0, 4, 0], [0, 0, 0]]]
BATCH = ({"features": FEATURES, "mask": [[True, True], [True, False]]}, [[2, 0], [1, -1]])
COLUMNS = {
    "qid": [7, 9, 7],
    "label": [2, 1, 0],
    "a": [0.5, 0, 0.0],
    "b": [0, 4, 8],
    "c": [-2, 0, 0],
}
CSV = "qid,label,a,b,c\n7,2,0.5,0,-2\n9,1,0,4,0\n7,0,0,8,0\n"


def batches(dataset):
    def plain(part):
        return (
            (tf.sparse.to_dense(part) if isinstance(part, tf.SparseTensor) else part)
            .numpy()
            .tolist()
        )

    return [tf.nest.map_structure(plain, batch) for batch in dataset]


def train(source, **options):
    return batches(kdm.RankingDataModule(source, shuffle=False, **options).train_dataset())


def numbered(*sizes):
    """A table whose one feature numbers the documents from 1. Each list's last is relevant."""
    query = np.repeat(np.arange(len(sizes)), sizes)
    label = np.isin(np.arange(len(query)), np.cumsum(sizes) - 1)
    return {"query": query, "label": label.astype(int), "number": np.arange(len(query)) + 1.0}


def documents(dataset):
    """Each list's document numbers."""
    xs = [batch[0] if isinstance(batch, tuple) else batch for batch in batches(dataset)]
    return [[int(f[0]) for f in row if f[0]] for x in xs for row in x["features"]]


def summed(data):
    inputs = data.keras_inputs()
    return keras.Model(inputs, keras.ops.sum(inputs["features"], axis=-1))


@pytest.mark.parametrize(
    "content",
    [
        LIBSVM,
        "\ufeff# title\r\n\r\n" + LIBSVM.replace(" ", "\t").replace("\n", "\r\n").rstrip(),
        CSV,
        CSV.replace(",", ";").replace(".", ","),
        ("\ufeff" + CSV.replace(",", "\t").replace("qid", "Query ID")).encode("utf-16-le"),
        "Judgements\n\n" + CSV.replace("\n", ",\r\n").replace("label", " Relevance "),
    ],
    ids=["libsvm", "libsvm saved on Windows", "csv", "semicolons", "utf-16", "title"],
)
def test_scattered_rows_become_padded_lists_in_order_of_first_appearance(write_text, content):
    assert train(write_text(content)) == [BATCH]


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pd.DataFrame])
def test_data_in_memory_gives_the_same_lists(kind):
    assert train(kind(COLUMNS)) == [BATCH]


def test_a_column_of_vectors_goes_into_the_matrix():
    vectors = np.column_stack([COLUMNS["a"], COLUMNS["b"]])
    assert train({"qid": [7, 9, 7], "label": [2, 1, 0], "v": vectors, "c": COLUMNS["c"]}) == [BATCH]


def test_a_query_may_span_files(write_text):
    lines = LIBSVM.splitlines()
    assert train([write_text(line, f"{index}.txt") for index, line in enumerate(lines)]) == [BATCH]


def test_a_folder_may_hold_side_files_and_a_changed_one_rebuilds_the_cache(write_text, tmp_path):
    (tmp_path / "data").mkdir()
    path = write_text("0 1:1\n0 1:2\n1 1:3\n", "data/rank")
    for sizes, expected in ("1\n2\n", [[1], [2, 3]]), ("2\n1\n", [[1, 2], [3]]):
        write_text(sizes, "data/rank.query")
        for source in (path, tmp_path / "data", f"{path}*"):
            data = kdm.RankingDataModule(source, shuffle=False, cache_dir=tmp_path / "cache")
            assert documents(data.train_dataset()) == expected


def test_large_query_ids_stay_apart_and_eval_has_trains_width(write_text):
    content = f"1 qid:{2**53} 1:1 5:1 # one\n0 qid:{2**53 + 1} 2:1 #docid = D2 inc = 1\n"
    path = write_text(content)
    data = kdm.RankingDataModule(path, eval=write_text("1 qid:1 2:3\n", "eval.txt"))

    assert data.num_examples("train") == 2
    assert batches(data.eval_dataset())[0][0]["features"] == [[[0, 3, 0, 0, 0]]]
    frame = kdm.predict(summed(data), data, path)
    assert frame["query", "docid"].rows() == [(2**53, None), (2**53 + 1, "D2")]


def test_indices_that_train_never_had_are_left_out_and_counted(write_text):
    data = kdm.RankingDataModule(write_text(LIBSVM), eval=write_text("1 qid:1 1:1 2:2 9:3", "e"))
    assert batches(data.eval_dataset())[0][0]["features"] == [[[1, 2, 0]]]
    assert list(data.describe().splits["eval"]["notes"].values()) == [1]


@pytest.mark.parametrize(
    ("content", "zero_based", "row"),
    [
        ("1 qid:1 2:5", None, [0, 5]),
        ("1 qid:1 0:4 2:5", None, [4, 0, 5]),
        ("1 qid:1 2:5", True, [0, 0, 5]),
    ],
)
def test_index_one_is_column_zero_unless_train_or_the_user_says_otherwise(
    write_text, content, zero_based, row
):
    assert train(write_text(content), zero_based=zero_based)[0][0]["features"] == [[row]]


def test_index_zero_in_eval_alone_is_refused(write_text):
    data = kdm.RankingDataModule(write_text(LIBSVM), eval=write_text("1 qid:1 0:1", "e"))
    with pytest.raises(kdm.DataError, match="e, line 1: has the index 0.*zero_based=True"):
        data.prepare()


def test_a_huge_index_points_to_the_sparse_layout_which_reads_it(write_text):
    path = write_text(f"0 qid:1 1:1\n1 qid:1 {2**40}:2\n")
    with pytest.raises(kdm.DataError, match=r"line 2: .*sparse layout.*kdm\.Sparse"):
        kdm.RankingDataModule(path).prepare()
    data = kdm.RankingDataModule(path, features={"features": kdm.Sparse(2**40)})
    x, _ = next(iter(data.train_dataset()))
    assert x["features"].indices.numpy().tolist() == [[0, 0, 0], [0, 1, 2**40 - 1]]


@pytest.mark.parametrize("spec", [kdm.Sparse, lambda size: kdm.Numeric((size,))])
def test_a_spec_sets_the_libsvm_width(write_text, spec):
    assert train(write_text(LIBSVM), features={"features": spec(3)}) == [BATCH]
    with pytest.raises(kdm.DataError, match='line 1: the index "3" is out of range'):
        train(write_text(LIBSVM), features={"features": spec(2)})


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (LIBSVM + "-1 qid:7 1:1\n", {}, 'line 4, column "label": "-1.0" is a negative label'),
        (LIBSVM + "qid:7 1:1\n", {}, 'line 4, column "label": the label is missing'),
        ("stray title\n" + LIBSVM, {}, "line 1: the line has no qid"),
        ("qid,label,f\n1,high,2\n", {}, 'line 2, column "label": "high" is not a number. Write'),
        (CSV + "7,,0,0,0\n", {}, 'line 5, column "label": the label is missing'),
        (CSV + ",1,0,0,0\n", {}, 'line 5, column "qid": the query id is missing'),
        (CSV, {"weight": "b"}, 'line 4, column "b": "8" differs from the value on the query'),
        (CSV, {"context": ["b"]}, 'line 4, column "b": "8" differs'),
        (CSV, {"query": "qidd"}, 'no column "qidd". Did you mean "qid"'),
        (CSV.replace("qid", "topic"), {}, "no column says which query.*`query`"),
        ("qid,label\n1,1\n", {}, "no features"),
        ("", {}, "data.txt: the file is empty"),
        ("# nothing\n", {"format": "libsvm"}, "data.txt: there are no documents"),
    ],
)
def test_bad_input_is_refused_with_its_place(write_text, content, options, message):
    with pytest.raises(kdm.DataError, match=message):
        kdm.RankingDataModule(write_text(content), **options).prepare()


def test_a_source_with_no_label_column_gives_x_alone_and_says_so(write_text):
    data = kdm.RankingDataModule(write_text(CSV.replace("label", "grade")))
    assert data.element_spec.keys() == {"features", "mask"}
    assert "`label`" in next(iter(data.describe().splits["train"]["notes"]))


def test_skipping_drops_only_the_bad_documents(write_text):
    path = write_text("0 qid:9 1:x\n-1 qid:9 1:1\n" + LIBSVM)
    with pytest.warns(UserWarning, match="Skipped 2 bad"):
        assert train(path, on_error="skip") == [BATCH]


@pytest.mark.parametrize(
    "options",
    [
        {"list_size": 0},
        {"eval_list_size": 1.5},
        {"list_sampling": "last"},
        {"scale": "query"},
        {"format": "csv"},
        {"query": ["a"]},
        {"zero_based": "auto"},
        {"bucket_boundaries": 5},
        {"bucket_width": 2, "bucket_boundaries": [4]},
        {"features": ["a"], "context": ["a"]},
        {"class_weight": "balanced"},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        kdm.RankingDataModule("absent.txt", **options)


def test_specs_context_weights_and_several_labels():
    table = {
        **COLUMNS,
        "clicked": [0, 1, 1],
        "shop": ["x", "y", "z"],
        "user": ["ann", "bob", "ann"],
        "w": [2.0, 3.0, 2.0],
    }
    [(x, y, weight)] = train(
        table,
        label=["label", "clicked"],
        weight="w",
        features={"a": kdm.Numeric(), "shop": kdm.Raw()},
        context={"user": kdm.Categorical(["bob", "ann"])},
    )
    assert x == {
        "a": [[0.5, 0], [0, 0]],
        "shop": [[b"x", b"z"], [b"y", b""]],
        "user": [3, 2],
        "mask": [[True, True], [True, False]],
    }
    assert y == {"label": [[2, 0], [1, -1]], "clicked": [[0, 1], [1, -1]]}
    assert weight == [[2], [3]]


def test_training_samples_long_lists_anew_while_eval_and_predict_keep_everything():
    table = numbered(2, 5)
    data = kdm.RankingDataModule(table, eval=table, list_size=3, shuffle=False)

    dataset = data.train_dataset()
    epochs = [documents(dataset) for _ in range(30)]

    assert all(short == [1, 2] and len(set(long)) == 3 for short, long in epochs)
    counts = np.bincount([number for _, long in epochs for number in long])[3:]
    assert len(counts) == 5 and counts.min() >= 10  # Each is expected 18 times.
    assert documents(data.train_dataset_from(4).take(1)) == epochs[4]
    everything = [[1, 2], [3, 4, 5, 6, 7]]
    assert documents(data.eval_dataset()) == documents(data.predict_dataset(table)) == everything
    notes = data.describe().splits["train"]["notes"]
    assert notes == {"documents left out of each epoch by list_size": 2}


def test_lists_can_keep_their_first_documents_but_prediction_loses_none():
    table = numbered(2, 5)
    data = kdm.RankingDataModule(
        table, eval=table, list_size=3, list_sampling="first", eval_list_size=4, shuffle=False
    )
    assert documents(data.train_dataset()) == [[1, 2], [3, 4, 5]]
    assert documents(data.eval_dataset()) == [[1, 2], [3, 4, 5, 6]]
    assert documents(data.predict_dataset(table)) == [[1, 2], [3, 4, 5, 6, 7]]
    assert data.describe().splits["eval"]["notes"] == {"documents left out by eval_list_size": 1}


def test_list_size_and_drop_remainder_make_every_shape_static():
    data = kdm.RankingDataModule(numbered(2, 3, 1), list_size=8, batch_size=2, drop_remainder=True)
    x, y = data.element_spec
    assert (x["features"].shape, x["mask"].shape, y.shape) == ([2, 8, 1], [2, 8], [2, 8])
    assert data.keras_inputs()["features"].shape == (None, None, 1)


def test_buckets_have_few_widths_and_lose_no_document():
    table = numbered(*range(1, 41))
    data = kdm.RankingDataModule(table, eval=table, bucket_boundaries=[5, 20], batch_size=4)
    in_order = documents(data.predict_dataset(table))

    widths = [len(y[0]) for _, y in batches(data.train_dataset())]

    assert sorted(widths) == [5] * 2 + [20] * 4 + [40] * 5
    assert sorted(documents(data.train_dataset())) == documents(data.eval_dataset()) == in_order
    assert data.predict_dataset(table).element_spec["mask"].shape[1] == 40


def test_queries_with_nothing_relevant_leave_training_only():
    table = numbered(2, 2, 1) | {"label": [0, 1, 0, 0, 0]}
    data = kdm.RankingDataModule(table, eval=table, drop_irrelevant=True)
    assert documents(data.train_dataset()) == [[1, 2]]
    assert data.num_examples("eval") == 3
    assert list(data.describe().splits["train"]["notes"].values()) == [2]


def test_a_hold_out_keeps_queries_whole():
    table = {"query": np.arange(60) % 20, "label": np.ones(60), "number": np.arange(60) + 1.0}
    data = kdm.RankingDataModule(table, eval_size=0.2, test_size=3)
    splits = [
        documents(d) for d in (data.train_dataset(), data.eval_dataset(), data.test_dataset())
    ]
    assert list(map(len, splits)) == [13, 4, 3]
    assert sorted(one for split in splits for one in split) == [
        [n, n + 20, n + 40] for n in range(1, 21)
    ]


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        ("standard", [[-1, 1], [(-9 - 2) / 1, 0]]),
        ("log1p", [[np.log(2), np.log(4)], [-np.log(10), 0]]),
        ("per_query", [[-1, 1], [0, 0]]),
    ],
)
def test_scaling_is_fitted_on_train_and_leaves_padding_at_zero(write_text, scale, expected):
    data = kdm.RankingDataModule(
        write_text("1 qid:1 1:1\n0 qid:1 1:3\n"),
        eval=write_text("1 qid:1 1:1\n1 qid:2 1:-9\n0 qid:1 1:3\n", "eval"),
        scale=scale,
    )
    [(x, _)] = batches(data.eval_dataset())
    np.testing.assert_allclose(np.array(x["features"])[..., 0], expected, rtol=1e-6)


def test_held_out_queries_do_not_move_the_scaler():
    table = numbered(*[2] * 10)
    held = np.ravel(documents(kdm.RankingDataModule(table, eval_size=3).eval_dataset())) - 1
    other = table | {"number": np.where(np.isin(np.arange(20), held), 1e6, table["number"])}
    assert train(table, eval_size=3, scale="standard") == train(
        other, eval_size=3, scale="standard"
    )


def test_per_query_scaling_takes_named_features_and_spares_the_others():
    table = {"query": [1, 2, 1, 2, 1], "label": [1] * 5, "f": [1.0, 10, 3, 30, None], "n": [1] * 5}
    features = {"f": kdm.Numeric(default=2), "n": kdm.Numeric(dtype="int32")}
    [(x, _)] = train(table, features=features, scale="per_query")
    np.testing.assert_allclose(x["f"], [[-(1.5**0.5), 1.5**0.5, 0], [-1, 1, 0]], rtol=1e-6)
    assert x["n"] == [[1, 1, 1], [1, 1, 0]]


def test_prediction_needs_no_labels_and_has_a_row_for_each_document():
    table = numbered(2, 5, 3)
    data = kdm.RankingDataModule(table, batch_size=2, bucket_width=2)
    del table["label"]
    model = summed(data)

    assert model.predict(data.predict_dataset(table), verbose=0).shape == (3, 5)
    frame = kdm.predict(model, data, table)

    assert frame.to_dict(as_series=False) == {
        "query": [0, 0, 1, 1, 1, 1, 1, 2, 2, 2],
        "document": [0, 1, 0, 1, 2, 3, 4, 0, 1, 2],
        "score": list(range(1, 11)),
        "rank": [2, 1, 5, 4, 3, 2, 1, 3, 2, 1],
    }


def test_predictions_join_back_to_a_file_with_scattered_rows_and_swapped_columns(write_text):
    data = kdm.RankingDataModule(
        write_text("topic,url,label,z,a\n1,u,1,1,10\n"), query="topic", id="url"
    )
    inputs = data.keras_inputs()
    model = keras.Model(inputs, inputs["features"][..., :1] - inputs["features"][..., 1:])
    path = write_text(
        "a,z,url,topic\n10,1,007,5\n10,1,008,6\n10,2.5,009,5\n10,1,010,5\n", "new.csv"
    )

    frame = kdm.predict(model, data, path)

    assert frame.columns == ["topic", "url", "document", "score", "rank"]
    assert frame.rows() == [
        (5, "007", 0, -9, 2),
        (6, "008", 0, -9, 1),
        (5, "009", 1, -7.5, 1),
        (5, "010", 2, -9, 3),
    ]


def test_each_output_of_a_model_gets_its_score_and_rank():
    table = numbered(2) | {"query": ["1", "1"]}
    data = kdm.RankingDataModule(table)
    inputs = data.keras_inputs()
    number = inputs["features"][..., 0]
    frame = kdm.predict(keras.Model(inputs, {"up": number, "down": -number}), data, table)
    assert frame["query", "up_rank", "down_rank"].rows() == [("1", 2, 1), ("1", 1, 2)]


def test_the_sources_of_a_mixture_keep_their_queries_apart(write_text):
    many = write_text("".join(f"1 qid:{query} 1:1\n" for query in range(9)), "many")
    mixture = kdm.Mixture([many, write_text("1 qid:0 1:2\n1 qid:0 1:3\n", "few")], [1, 1])
    assert (
        sorted(documents(kdm.RankingDataModule(mixture).train_dataset()))
        == [[1]] * 5 + [[2, 3]] * 5
    )


def test_a_subclass_can_read_its_own_format(write_text):
    class Mine(kdm.RankingDataModule):
        def read(self, path):
            yield COLUMNS

    assert batches(Mine(write_text("anything"), shuffle=False).train_dataset()) == [BATCH]


def test_a_saved_module_predicts_without_the_training_file(write_text, tmp_path):
    data = kdm.RankingDataModule(write_text(LIBSVM), scale="standard")
    new = write_text("qid:1 2:4\n", "new.txt")
    data.save(tmp_path / "saved")
    expected = batches(data.predict_dataset(new))
    (tmp_path / "data.txt").unlink()
    assert batches(kdm.load(tmp_path / "saved").predict_dataset(new)) == expected


def test_the_picture_shows_list_sizes_and_labels():
    figure = kdm.RankingDataModule(numbered(*range(1, 30)), eval_size=5).plot()
    assert [axes.get_title() for axes in figure.axes] == ["List sizes", "Labels"]


@pytest.mark.slow
def test_the_module_conforms():
    data = kdm.RankingDataModule(
        numbered(*range(1, 20)), eval_size=4, list_size=6, bucket_width=3, batch_size=4
    )
    kdm.testing.check_datamodule(data)


@pytest.mark.slow
def test_the_config_reaches_its_quality_on_lightgbms_example(data_dir, tmp_path):
    """One seed, on JAX, with the predictions of the saved run scored by scikit-learn."""
    train, test = (data_dir / "ranking" / "lightgbm" / name for name in ("rank.train", "rank.test"))
    sources = [f"--config.data.train={train}", f"--config.data.test={test}"]
    for arguments in (
        ["train", "--config=ranking", *sources],
        ["predict", f"--input={test}", f"--output={tmp_path / 'ranked.csv'}"],
    ):
        command = [Path(sys.executable).with_name("keras-datamodule"), *arguments]
        environment = os.environ | {"KERAS_BACKEND": "jax"}
        subprocess.run([*command, f"--workdir={tmp_path}"], env=environment, check=True)

    gains = 2 ** load_svmlight_file(str(test))[1] - 1
    queries = pl.read_csv(tmp_path / "ranked.csv").with_columns(gain=gains).partition_by("query")
    ndcg = np.mean([ndcg_score([one["gain"]], [one["score"]], k=10) for one in queries])
    reported = json.loads((tmp_path / "metrics.json").read_text())["test"]["ndcg_at_10"]
    assert ndcg >= 0.71
    assert reported == pytest.approx(ndcg, abs=1e-3)


def test_a_spec_alone_describes_the_libsvm_features(tmp_path):
    (tmp_path / "a.txt").write_text(LIBSVM)
    data = kdm.RankingDataModule(tmp_path / "a.txt", features=kdm.Sparse(3), shuffle=False)
    assert isinstance(data.element_spec[0]["features"], tf.SparseTensorSpec)
    data.save(tmp_path / "saved")
    assert batches(kdm.load(tmp_path / "saved").train_dataset()) == [BATCH]


def test_bucket_boundaries_may_be_an_array():
    found = train(COLUMNS, bucket_boundaries=np.array([1, 2]))
    assert sorted(y for _, y in found) == [[[1]], [[2, 0]]]


def test_inspecting_shows_original_units_and_padding_of_0():
    data = kdm.RankingDataModule(COLUMNS, scale="standard")
    x = report(Core(data)).decode(Core(data).stored().examples["train"].sample(2)).x
    np.testing.assert_allclose(x["features"], FEATURES, atol=1e-5)


def test_a_scale_that_misses_a_sparse_feature_is_reported(tmp_path):
    (tmp_path / "a.txt").write_text(LIBSVM)
    data = kdm.RankingDataModule(tmp_path / "a.txt", features=kdm.Sparse(3), scale="log1p")
    assert "`scale` leaves" in " ".join(str(data.describe()).split())
