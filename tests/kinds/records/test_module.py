import gzip
import json
import zlib
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.module.core import Core
from keras_datamodule.module.description import report, samples

LISTS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}


def write_records(path, rows, compression=None):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            lists = {name: v if isinstance(v, list) else [v] for name, v in row.items()}
            feature = {n: {LISTS[type(v[0])]: {"value": v}} for n, v in lists.items() if v}
            writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())
    return path


def write(path, text):
    path.write_bytes(text.encode())
    return path


def whole(dataset):
    """Joins all batches, as lists."""
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts).tolist(), *dataset)


def rows_of(source, **options):
    return whole(kdm.RecordDataModule(source, shuffle=False, **options).train_dataset())


def notes_of(data, split="train"):
    return data.describe().splits[split]["notes"]


# Sources.


def test_every_kind_of_source_gives_the_same_batches(tmp_path):
    columns = {"n": [1, 2], "f": [0.5, 1.5], "c": ["b", "a"], "y": ["no", "yes"]}
    frame = pl.DataFrame(columns)
    frame.write_csv(tmp_path / "t.csv")
    frame.write_csv(tmp_path / "t.tsv", separator="\t")
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_ndjson(tmp_path / "t.jsonl")
    write_records(tmp_path / "t.rec", frame.cast({pl.String: pl.Binary}).to_dicts())
    in_memory = [columns, frame, pd.DataFrame(columns), tf.data.Dataset.from_tensor_slices(columns)]
    for source in [*tmp_path.iterdir(), *in_memory]:
        data = kdm.RecordDataModule(source, label="y", shuffle=False)
        assert whole(data.train_dataset()) == ({"n": [1, 2], "f": [0.5, 1.5], "c": [3, 2]}, [0, 1])
        types = {name: spec.dtype.name for name, spec in data.element_spec[0].items()}
        is_table_file = isinstance(source, Path) and source.suffix != ".rec"
        assert types == {"n": "float32" if is_table_file else "int64", "f": "float32", "c": "int32"}


def test_a_schema_is_inferred_from_records_or_given_as_tf_io_specs(tmp_path):
    rows = [
        {"v": [1.0, 2.0], "tags": [b"a"], "n": [7, 8, 9], "y": 1},
        {"v": [3.0, 4.0], "tags": [b"b", b"a"], "n": [], "y": 0},
    ]
    path = write_records(tmp_path / "a.tfrecord", rows)
    x = {"v": [[1, 2], [3, 4]], "tags": [[2, 0], [3, 2]], "n": [[7, 8, 9], [0, 0, 0]]}
    features = {
        "v": tf.io.FixedLenFeature([2], tf.float32),
        "tags": tf.io.VarLenFeature(tf.string),
        "n": tf.io.VarLenFeature(tf.int64),
        "y": tf.io.FixedLenFeature([], tf.int64),
    }
    assert rows_of(path, label="y", features=features) == (x, [1, 0])
    assert rows_of(
        path, label="y", features={"n": kdm.Numeric((None,)), "v": None, "tags": None}
    ) == (x, [1, 0])


def test_a_default_stands_in_for_a_feature_that_records_lack(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [{"a": 1.0, "b": 2.0, "c": b"x"}, {"z": 1}])
    features = {
        "a": tf.io.FixedLenFeature([], tf.float32, default_value=-1),
        "b": kdm.Numeric(default="mean"),
        "c": tf.io.FixedLenFeature([], tf.string, default_value=""),
        "never": kdm.Numeric(2, "int64", default=5),
    }
    expected = {"a": [1, -1], "b": [2, 2], "c": [2, 0], "never": [[5, 5], [5, 5]]}
    assert rows_of(path, features=features) == expected


@pytest.mark.parametrize("features", [None, {"v": kdm.Numeric(2)}])
@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"y": 0}, 'feature "v": the record lacks'),
        ({"v": [1.0, 2.0]}, 'feature "y": the record lacks'),
        ({"v": [1.0], "y": 0}, 'feature "v": .*length'),
        ({"v": [1.0, 2.0], "y": [0, 1]}, 'feature "y": .*length'),
        ({"v": [b"a", b"b"], "y": 0}, 'feature "v": has type bytes'),
        ({"v": [1.0, float("inf")], "y": 0}, 'feature "v": "inf"'),
    ],
)
def test_a_bad_record_is_named_or_skipped(tmp_path, features, odd, message):
    good = [{"v": [1.0, 2.0], "y": 1}]
    path = write_records(tmp_path / "a.tfrecord", good * 2 + [odd] + good * 9)
    with pytest.raises(kdm.DataError, match=f"a.tfrecord, record 3, {message}"):
        kdm.RecordDataModule(path, features=features, label="y").prepare()
    with pytest.warns(UserWarning, match="Skipped 1 bad"):
        data = kdm.RecordDataModule(path, features=features, label="y", on_error="skip").prepare()
    assert data.num_examples() == 11


def test_a_file_cut_short_is_an_error_or_a_counted_loss(tmp_path):
    for index, compression in enumerate([None, "GZIP", None]):
        rows = [{"n": 3 * index + row} for row in range(3)]
        path = write_records(tmp_path / f"part-{index}", rows, compression)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(kdm.DataError, match="part-2, record 3"):
        kdm.RecordDataModule(tmp_path).prepare()
    with pytest.warns(UserWarning, match="Skipped 1 bad"):
        data = kdm.RecordDataModule(tmp_path, on_error="skip", batch_size=4).prepare()
    assert len(data.train_dataset()) == 2
    assert sorted(whole(data.train_dataset())["n"]) == list(range(8))
    assert notes_of(data) == {"bad records skipped": 1}


@pytest.mark.parametrize("content", [b"", b"\x07" * 40])
def test_a_file_with_no_records_is_named(tmp_path, content):
    (tmp_path / "a.tfrecord").write_bytes(content)
    with pytest.raises(kdm.DataError, match="a.tfrecord"):
        kdm.RecordDataModule(tmp_path, label="y").prepare()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
@pytest.mark.parametrize(("spec", "dtype"), [(None, "int64"), (kdm.Numeric(), "float32")])
def test_a_file_of_scalars_gives_them_in_order(tmp_path, pack, spec, dtype):
    (tmp_path / "labels").write_bytes(pack("\n".join(map(str, range(101))).encode()))
    data = kdm.RecordDataModule(
        {"label": tmp_path / "labels"}, features={"label": spec}, shuffle=False
    )
    assert whole(data.train_dataset()) == {"label": list(range(101))}
    assert data.element_spec["label"].dtype.name == dtype


@pytest.mark.parametrize("value", ["3.5", "3000000000", "1" + "0" * 20])
def test_a_scalar_that_is_no_int32_names_its_line(tmp_path, value):
    source = {"n": write(tmp_path / "n.txt", f"1\n2\n{value}\n")}
    with pytest.raises(kdm.DataError, match='n.txt, line 3, column "n"'):
        kdm.RecordDataModule(source, features={"n": kdm.Numeric(dtype="int32")}).prepare()


def test_aligned_files_must_be_equally_long(tmp_path):
    source = {"a": write(tmp_path / "a", "1\n2\n3\n"), "b": write(tmp_path / "b", "1\n2\n")}
    with pytest.raises(kdm.DataError, match="3.*2|2.*3"):
        kdm.RecordDataModule(source, label="b").prepare()


def test_quoting_survives_a_bom_and_crlf(tmp_path):
    path = write(tmp_path / "t.csv", '\ufeffname,n\r\n"a,b",1\r\n"say ""hi""",2\r\n"x\ny",3\r\n')
    names = [b"a,b", b'say "hi"', b"x\ny"]
    assert rows_of(path, features={"name": kdm.Raw(), "n": None}) == {"name": names, "n": [1, 2, 3]}


def test_a_late_fraction_makes_a_float_column_and_gaps_are_counted(tmp_path):
    cells = [*map(str, range(200)), "2.5", "", "NA"]
    path = write(tmp_path / "t.csv", "a,y\n" + "".join(f"{cell},0\n" for cell in cells))
    data = kdm.RecordDataModule(path, label="y", shuffle=False)
    mean = (sum(range(200)) + 2.5) / 201
    assert whole(data.train_dataset())[0]["a"][199:] == pytest.approx([199, 2.5, mean, mean])
    assert notes_of(data) == {'missing values filled in "a"': 2}


def test_whole_numbers_in_a_table_file_may_later_be_fractions(tmp_path):
    train = write(tmp_path / "train.csv", "age,key,y\n2,16777217,0\n3,5,1\n")
    later = write(tmp_path / "later.csv", "age,key\n2.5,16777219\n")
    data = kdm.RecordDataModule(train, label="y")
    assert whole(data.predict_dataset(later)) == {"age": [2.5], "key": [16777219]}


def test_a_fraction_among_declared_integers_says_what_to_train_with():
    data = kdm.RecordDataModule({"age": [2, 3]})
    with pytest.raises(kdm.DataError, match=r'"2.5" doesn.t fit int64.*train with.*"float32"'):
        data.predict_dataset({"age": [2.5]})


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        ([[[0.5, 2.0]], [[5.0, 6.0]]], [[[0.5, 2]], [[5, 6]]]),
        ([[[0.5, 2.0]], [[5.0, 6.0], [7.0, 8.0]]], [[[0.5, 2], [0, 0]], [[5, 6], [7, 8]]]),
        ([[[1], [2, 3]], [[4], [5]]], [[1, 2, 3], [4, 5, 0]]),
    ],
)
def test_lists_of_even_lists_keep_their_axes(tmp_path, rows, expected):
    lines = [json.dumps({"a": row, "y": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]}) for row in rows]
    x, y = rows_of(write(tmp_path / "rows.jsonl", "\n".join(lines)), label="y")
    assert x == {"a": expected}
    assert y == [[[1, 2, 3], [4, 5, 6]]] * 2


def test_the_columns_of_a_pandas_frame_can_name_the_features():
    frame = pd.DataFrame({"a": [1.0], "b": [2.0], "c": [3.0]})
    assert rows_of(frame, features=frame.columns[:2]) == {"a": [1], "b": [2]}


def test_a_plain_ragged_feature_is_a_list(tmp_path):
    path = write_records(tmp_path / "a", [{"n": [1, 2]}, {"n": [3]}])
    assert rows_of(path, features={"n": tf.io.RaggedFeature(tf.int64)}) == {"n": [[1, 2], [3, 0]]}


def test_given_specs_read_lists_from_json_lines(tmp_path):
    rows = [
        {"tags": ["a", "b"], "v": [1, 2], "words": ["x"]},
        {"tags": [], "v": [3, 4.5], "words": ["y"]},
    ]
    path = write(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows)))
    features = {"tags": kdm.Categorical(), "v": kdm.Numeric(2), "words": kdm.Raw((None,))}
    expected = {"tags": [[2, 3], [0, 0]], "v": [[1, 2], [3, 4.5]], "words": [[b"x"], [b"y"]]}
    assert rows_of(path, features=features) == expected


def test_what_is_neither_numbers_nor_text_is_left_out_with_a_warning(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [{"jpeg": b"\xff\xd8\0", "n": 1}])
    with pytest.warns(UserWarning, match='"jpeg"'):
        assert rows_of(path) == {"n": [1]}
    assert rows_of(path, features={"jpeg": kdm.Raw()}) == {"jpeg": [b"\xff\xd8\0"]}
    with pytest.raises(kdm.DataError, match="kdm.Raw"):
        rows_of(path, features=["jpeg"])


def test_records_with_no_features_are_refused(tmp_path):
    with pytest.raises(kdm.DataError, match="a.tfrecord, record 1: there is no feature"):
        rows_of(write_records(tmp_path / "a.tfrecord", [{}]))


def test_a_subclass_can_change_what_is_read(tmp_path):
    class Doubled(kdm.RecordDataModule):
        def read(self, path):
            for frame in super().read(path):
                yield frame.with_columns(twice=pl.col("n") * 2)

    path = write_records(tmp_path / "a.tfrecord", [{"n": 1, "y": b"b"}, {"n": 2, "y": b"a"}])
    data = Doubled(path, label="y", shuffle=False)
    assert whole(data.train_dataset()) == ({"n": [1, 2], "twice": [2, 4]}, [1, 0])


@pytest.mark.parametrize(
    ("name", "indices"), [("binary_classification", "_indices0"), ("classification", "_idx")]
)
def test_detext_classification_files_are_read_with_the_sparse_spec(data_dir, name, indices):
    path = data_dir / "ranking" / "detext" / f"{name}.tfrecord"
    features = {
        "sparse_ftrs": kdm.Sparse(20, "dense"),
        "dense_ftrs": None,
        "user_headline": kdm.Text(),
    }
    x, y = rows_of(path, features=features, label="label")
    for row, record in enumerate(tf.data.TFRecordDataset(str(path))):
        written = tf.train.Example.FromString(record.numpy()).features.feature
        values = written["sparse_ftrs_val" if indices == "_idx" else "sparse_ftrs_values"]
        expected = np.zeros(20)
        expected[list(written["sparse_ftrs" + indices].int64_list.value)] = values.float_list.value
        assert x["sparse_ftrs"][row] == expected.tolist()
        assert [y[row]] == written["label"].float_list.value


# Batches.


def test_each_list_is_padded_to_the_longest_of_its_own_batch():
    columns = {"a": [[1], [1, 2], [1], [1]], "b": [[1], [1], [1, 2, 3], [1]], "y": [0] * 4}
    data = kdm.RecordDataModule(columns, label="y", batch_size=2, shuffle=False)
    widths = [(x["a"].shape[1], x["b"].shape[1]) for x, _ in data.train_dataset()]
    assert widths == [(2, 1), (1, 3)]
    assert data.keras_inputs()["a"].shape == (None, None)
    assert {x["b"].shape[1] for x in data.predict_dataset(columns)} == {3}


def test_statistics_and_vocabularies_come_from_train_alone():
    columns = {"n": np.arange(10.0), "c": list("abcdefghij"), "row": np.arange(10)}
    data = kdm.RecordDataModule(columns, label="row", eval_size=3, scale="standard")
    x, rows = whole(data.train_dataset())
    assert (np.mean(x["n"]), np.std(x["n"])) == pytest.approx((0, 1), abs=1e-6)
    assert data.vocabulary("c") == ["", "[UNK]", *sorted("abcdefghij"[row] for row in rows)]
    assert data.vocab_sizes == {"c": 9}
    assert whole(data.eval_dataset())[0]["c"] == [1, 1, 1]


def test_one_matrix_holds_the_features_in_order_with_categories_one_hot():
    columns = {"z": [1, 2], "c": ["a", "b"], "v": np.array([[3.0, 4.0], [5.0, 6.0]])}
    assert rows_of(columns, as_matrix=True) == [[1, 0, 0, 1, 0, 3, 4], [2, 0, 0, 0, 1, 5, 6]]
    assert rows_of({"z": [1.0], "a": [10.0]}, as_matrix=True) == [[1, 10]]
    with pytest.raises(ValueError, match='Leave "a" out'):
        rows_of({"a": [[1], [1, 2]]}, as_matrix=True)


def test_weights_are_the_third_part_and_no_feature():
    columns = {"a": [1, 2], "y": [0.5, 1.5], "w": [2, 3], "key": ["p", "q"]}
    assert rows_of(columns, label="y", weight="w", id="key") == ({"a": [1, 2]}, [0.5, 1.5], [2, 3])


def test_a_labels_spec_alone_leaves_the_features_inferred():
    data = kdm.RecordDataModule(
        {"a": [1, 2], "y": [30, 4]}, features={"y": kdm.Categorical()}, label="y"
    )
    assert (list(data.feature_specs), data.class_names, data.num_classes) == (["a"], ["4", "30"], 2)


def test_balanced_class_weights_go_label_by_label_and_fit_runs():
    columns = {"x": [0.0, 1, 2, 3], "a": [0, 0, 0, 1], "b": [0, 1, 0, 1]}
    data = kdm.RecordDataModule(
        columns, label=["a", "b"], class_weight="balanced", shuffle=False, as_matrix=True
    )
    _, y, weights = whole(data.train_dataset())
    assert y == {"a": columns["a"], "b": columns["b"]}
    assert weights == {"a": pytest.approx([2 / 3, 2 / 3, 2 / 3, 2]), "b": [1, 1, 1, 1]}
    inputs = data.keras_inputs()
    model = keras.Model(inputs, {name: keras.layers.Dense(1)(inputs) for name in y})
    model.compile("sgd", dict.fromkeys(y, "mse"))
    assert np.isfinite(model.fit(data.train_dataset(), shuffle=False, verbose=0).history["loss"][0])


def test_class_weights_can_name_the_classes():
    columns = {"x": [0, 1], "y": ["rare", "usual"], "w": [2, 3]}
    assert rows_of(columns, label="y", weight="w", class_weight={"rare": 5})[2] == [10, 3]


def test_a_mixture_takes_each_source_by_weight_with_one_vocabulary():
    large, small = {"n": np.arange(90), "c": ["a"] * 90}, {"n": np.arange(90, 100), "c": ["b"] * 10}
    data = kdm.RecordDataModule(kdm.Mixture([large, small], [1, 1]), batch_size=10)
    x = whole(data.train_dataset())
    assert Counter(n for n in x["n"] if n >= 90) == dict.fromkeys(range(90, 100), 5)
    assert [batch.count(3) for batch in np.reshape(x["c"], (10, 10)).tolist()] == [5] * 10


# Hold-outs.


def test_held_out_records_and_train_are_disjoint_and_complete(tmp_path):
    for shard in range(20):
        write_records(tmp_path / f"{shard}.tfrecord", [{"n": shard}])
    data = kdm.RecordDataModule(tmp_path / "*.tfrecord", eval_size=0.05)
    train, held = whole(data.train_dataset())["n"], whole(data.eval_dataset())["n"]
    assert (len(held), sorted(train + held)) == (1, list(range(20)))


@pytest.mark.parametrize(("labels", "stratify"), [("abc", None), ([0, 1, 2], True)])
def test_a_hold_out_takes_each_class_in_proportion(labels, stratify):
    columns = {"n": np.arange(100), "y": np.repeat(list(labels), [70, 20, 10])}
    for seed in range(3):
        data = kdm.RecordDataModule(
            columns, label="y", eval_size=0.1, stratify=stratify, split_seed=seed
        )
        assert Counter(whole(data.eval_dataset())[1]) == {0: 7, 1: 2, 2: 1}


def test_a_continuous_label_is_stratified_by_its_deciles():
    data = kdm.RecordDataModule({"y": np.arange(200.0)}, label="y", eval_size=10, stratify=True)
    assert [y // 20 for y in whole(data.eval_dataset())[1]] == list(range(10))


def test_a_hold_out_keeps_groups_whole():
    columns = {"n": np.arange(60), "clinic": np.arange(60) % 3, "patient": list("abcd") * 15}
    data = kdm.RecordDataModule(columns, group=["clinic", "patient"], eval_size=0.25)
    train, held = whole(data.train_dataset()), whole(data.eval_dataset())
    assert (list(held), len(held["n"])) == (["n"], 15)
    assert not {n % 12 for n in train["n"]} & {n % 12 for n in held["n"]}
    with pytest.raises(kdm.DataError, match='row 2, column "g": the group is missing'):
        kdm.RecordDataModule(
            {"n": [1, 2, 3], "g": ["a", None, "b"]}, group="g", eval_size=1
        ).prepare()


def test_a_class_that_is_held_out_whole_has_an_id():
    columns = {"n": range(6), "site": list("uuvvww"), "y": list("aabbcc")}
    data = kdm.RecordDataModule(
        columns, label="y", group="site", eval_size=2, class_weight="balanced"
    )
    x, y, *_ = whole(data.eval_dataset())
    assert data.class_names == ["a", "b", "c"]
    assert y == [n // 2 for n in x["n"]]
    assert whole(data.train_dataset())[2] == [1] * 4


def test_an_eval_label_that_train_lacks_is_an_error_or_skipped():
    train, held = {"a": [1, 2], "y": ["p", "q"]}, {"a": [1, 2], "y": ["p", "r"]}
    with pytest.raises(kdm.DataError, match='eval, row 2, column "y": "r" is not a class'):
        kdm.RecordDataModule(train, eval=held, label="y").prepare()
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert (
            kdm.RecordDataModule(train, eval=held, label="y", on_error="skip").num_examples("eval")
            == 1
        )


# Saved modules and predictions.


def test_a_saved_module_reads_later_files_by_name_and_by_trains_types(tmp_path):
    train = write(tmp_path / "train.csv", "z,a,code,y\n1,10,007,p\n3,30,x,q\n")
    kdm.RecordDataModule(
        train, label="y", features={"z": None, "a": kdm.Numeric(), "code": None}
    ).save(tmp_path / "saved")
    train.unlink()
    data = kdm.load(tmp_path / "saved")
    later = write(tmp_path / "later.csv", "code,junk,A,z\n007,?,,1\n7,!,10,1\n")
    assert whole(data.predict_dataset(later)) == {"z": [1, 1], "a": [20, 10], "code": [2, 1]}
    assert data.class_names == ["p", "q"]


def test_tf_io_specs_survive_saving(tmp_path):
    columns = {"i": [[2]], "v": [[5.0]], "c": [None]}
    features = {
        "s": tf.io.SparseFeature("i", "v", tf.float32, 3),
        "c": tf.io.FixedLenFeature([], tf.string, default_value=b"none"),
    }
    kdm.RecordDataModule(columns, features=features).save(tmp_path / "saved")
    [x] = kdm.load(tmp_path / "saved").predict_dataset(columns)
    assert tf.sparse.to_dense(x["s"]).numpy().tolist() == [[0, 0, 5]]
    assert x["c"].numpy().tolist() == [2]


def test_inspection_shows_names_and_units_and_spots_a_key():
    columns = {"n": np.arange(30.0), "key": [f"k{n}" for n in range(30)], "y": ["p", "q"] * 15}
    data = kdm.RecordDataModule(columns, label="y", scale="standard", as_matrix=True)
    examples = Core(data).stored().examples
    x, y, _ = report(Core(data)).decode(examples["train"].sample(2))
    assert (x["key"].tolist(), y.tolist()) == (["k0", "k29"], ["p", "q"])
    assert x["n"] == pytest.approx([0, 29], abs=1e-5)
    [concern] = report(Core(data)).concerns()
    assert concern.startswith('"key" has another value in nearly every row')


def test_a_module_trained_on_records_predicts_from_a_frame(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [{"v": [1.0, 2.0], "c": b"a", "y": 1}])
    data = kdm.RecordDataModule(path, label="y")
    assert whole(data.predict_dataset({"v": [[3, 4]], "c": ["a"]})) == {"v": [[3, 4]], "c": [2]}


def test_a_cached_store_is_rebuilt_when_a_vocabulary_file_changes(tmp_path):
    path, words = write(tmp_path / "t.csv", "c,n\na,1\nb,2\n"), write(tmp_path / "words", "a\nb\n")
    options = {"features": {"c": kdm.Categorical(words)}, "cache_dir": tmp_path / "cache"}
    assert rows_of(path, **options) == rows_of(path, **options) == {"c": [2, 3]}
    write(words, "b\na\n")
    assert rows_of(path, **options) == {"c": [3, 2]}


def linear(kernel):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(len(kernel), use_bias=False)])
    model.set_weights([np.array([kernel])])
    return model


@pytest.mark.parametrize(
    ("ids", "expected"), [(("7", "10"), [7, 10]), (("007", "NA"), ["007", "NA"])]
)
def test_predictions_carry_the_id_the_class_and_its_probability(tmp_path, ids, expected):
    train = {"key": [1, 2], "x": [0.0, 1.0], "y": ["cat", "dog"]}
    data = kdm.RecordDataModule(train, label="y", id="key", as_matrix=True)
    later = write(tmp_path / "later.csv", f"key,x\n{ids[0]},1\n{ids[1]},-1\n")
    frame = kdm.predict(linear([0, np.log(3)]), data, later)
    assert frame.to_dict(as_series=False) == {
        "key": expected,
        "prediction": ["dog", "cat"],
        "probability": pytest.approx([0.75, 0.75]),
    }


def test_predictions_of_a_scaled_label_are_in_its_own_units():
    features = {"y": kdm.Numeric(scale="minmax")}
    data = kdm.RecordDataModule(
        {"x": [0.0, 1.0], "y": [100, 300]}, features=features, label="y", as_matrix=True
    )
    assert kdm.predict(linear([1]), data, {"x": [0.5, 2]}).rows() == [(0, 200), (1, 500)]


def test_a_sample_of_raw_bytes_is_sized_by_their_content():
    data = kdm.RecordDataModule({"image": [b"x" * (2 << 20)] * 40}, features={"image": kdm.Raw()})
    assert len(samples(Core(data))["train"]["x[image]"]) == 32


def test_a_plot_names_the_classes_and_categories():
    columns = {"n": [1.0, 2.0, 3.0], "c": ["u", "v", None], "y": ["p", "q", "p"]}
    for as_matrix in False, True:
        figure = kdm.RecordDataModule(columns, label="y", as_matrix=as_matrix).plot()
        ticks = {a.get_title(): [t.get_text() for t in a.get_xticklabels()] for a in figure.axes}
        assert (ticks["y"], ticks["c"]) == (["p", "q"], ["missing", "u", "v"])


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"features": {"a": "float"}}, "features"),
        ({"label": 3}, "label"),
        ({"weight": "w"}, "weight"),
        ({"scale": "z"}, "scale"),
        ({"label": "y", "split_by_time": "g", "stratify": True}, "stratify"),
        ({"lable": "y"}, "label"),
    ],
)
def test_a_wrong_argument_is_named(options, name):
    with pytest.raises((TypeError, ValueError), match=name):
        kdm.RecordDataModule("unread.csv", **options)


def test_the_module_keeps_every_guarantee(tmp_path):
    rows = [{"n": float(n), "tags": [b"a"] * (n % 3), "y": b"pq"[n % 2 :]} for n in range(14)]
    path = write_records(tmp_path / "a.tfrecord", rows)
    options = {"label": "y", "eval_size": 3, "test_size": 2, "batch_size": 4, "predict": path}
    kdm.testing.check_datamodule(kdm.RecordDataModule(path, **options))


def test_num_classes_covers_an_integer_label_that_is_held_out(tmp_path):
    rows = {"a": np.arange(10.0), "y": np.arange(10)}
    for split_seed in [*range(6), 0]:  # The last is found in the cache.
        options = {"eval_size": 8, "split_seed": split_seed, "cache_dir": tmp_path}
        assert kdm.RecordDataModule(rows, label="y", **options).num_classes == 10


def test_a_vector_feature_in_a_csv_cell_is_called_text_rather_than_too_short(tmp_path):
    (path := tmp_path / "vectors.csv").write_text('v,y\n"[1.0, 2.0]",0\n"[3.0, 4.0]",1\n')
    with pytest.raises(kdm.DataError, match=r'line 2, column "v": .* written as text.*Parquet'):
        kdm.RecordDataModule(path, features={"v": kdm.Numeric(2)}, label="y").prepare()
