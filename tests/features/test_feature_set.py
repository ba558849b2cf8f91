import json

import numpy as np
import polars as pl
import pytest

from keras_datamodule.errors import DataError
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.feature_set import FeatureSet, fields_of, screen
from keras_datamodule.features.inference import infer_specs
from keras_datamodule.features.labels import Weight, label_spec
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.raw import Raw
from keras_datamodule.features.sparse import Sparse
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk


def chunk_of(columns):
    return Chunk.at(pl.DataFrame(columns), "t.csv", "line", 2)


def fitted(specs, columns):
    """Fits, and goes through JSON as a saved module does."""
    chunk = chunk_of(columns)
    specs = {name: spec.bind(name, chunk.frame.schema) for name, spec in specs.items()}
    features = FeatureSet.fit(specs, lambda _: [screen(specs, chunk, Ledger())])
    return FeatureSet.from_state(json.loads(json.dumps(features.state())))


def batch_of(specs, train, later=None, rows=None, ledger=None):
    features, ledger = fitted(specs, train), ledger or Ledger()
    chunk = features.screen(chunk_of(later or train), ledger)
    rows = np.arange(len(chunk)) if rows is None else np.array(rows)
    return features.gather(features.encode(chunk, ledger), rows)


def values_of(spec, train, later=None, **options):
    later = None if later is None else {"a": later}
    return batch_of({"a": spec}, {"a": train}, later, **options)["a"].tolist()


@pytest.mark.parametrize(
    ("spec", "train", "expected"),
    [
        (Numeric(), [1.0, None, float("nan"), 3.0], [1, 2, 2, 3]),
        (Numeric(), [True, False], [1, 0]),
        (Numeric(), [[1.0], [], None, [3.0]], [1, 2, 2, 3]),
        (Numeric(), [None, None], [0, 0]),
        (Numeric(dtype="int64"), [2**53 + 1, 1], [2**53 + 1, 1]),
        (Numeric(dtype="int64", default=-1), [2**53 + 1, None], [2**53 + 1, -1]),
        (Numeric(dtype="int32"), [1.0, None, 2.0, 2.0], [1, 2, 2, 2]),
        (Numeric(scale="standard"), [1, None, 3], [-1, 0, 1]),
        (Numeric(scale="minmax", default=5), [1, None, 3], [0, 2, 1]),
        (Numeric(2), [[1, 10], None, [3, None]], [[1, 10], [2, 10], [3, 10]]),
        (Numeric(2, default=[7, 8]), [[1, None], None], [[1, 8], [7, 8]]),
        (Numeric(2, scale="standard"), [[1, 5], [3, 5]], [[-1, 0], [1, 0]]),
        (Numeric((2, 2)), [[1, 2, 3, 4]], [[[1, 2], [3, 4]]]),
        (Numeric((2, 2)), [[[1, 2], [3, 4]]], [[[1, 2], [3, 4]]]),
        (Numeric((None,)), [[1], None, [2, 3]], [[1, 0], [0, 0], [2, 3]]),
        (Numeric((None,), scale="minmax"), [[1], [2, 3]], [[0, 0], [0.5, 1]]),
        (Numeric((None, 2)), [[1, 2], [3, 4, 5, 6]], [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]),
        (Numeric((None,), max_length=2), [[1], [2, 3, 4]], [[1, 0], [2, 3]]),
        (Categorical(), ["b", "c", "a", "c", None, ""], [4, 2, 3, 2, 0, 0]),
        (Categorical(), [b"b", b"a"], [3, 2]),
        (Categorical(["x", "y"]), ["y", "z", "x"], [3, 1, 2]),
        (Categorical([7, 8]), [8.0, float("nan"), 7.0, 7.5], [3, 0, 2, 1]),
        (Categorical(["x"], default="x"), [None, "y"], [2, 1]),
        (Categorical(default="none"), [None, "y"], [2, 3]),
        (Categorical(min_count=2), ["a", "b", "b"], [1, 2, 2]),
        (Categorical(vocab_size=3), ["a", "b", "b"], [1, 2, 2]),
        (Categorical(), [["a"], [], ["b", "a"]], [[2, 0], [0, 0], [3, 2]]),
        (Categorical(max_length=3), [["a"]], [[2, 0, 0]]),
        (Raw(), [b"\xff\0", None, b"b"], [b"\xff\0", b"", b"b"]),
        (Raw(), [["é", ""], ["bc"], None], [["é".encode(), b""], [b"bc", b""], [b"", b""]]),
    ],
)
def test_a_column_becomes_its_batch(spec, train, expected):
    assert values_of(spec, train) == expected


def test_later_rows_use_what_train_taught_and_are_counted():
    ledger = Ledger()
    specs = {"n": Numeric(), "c": Categorical(), "l": Numeric((None,), max_length=1)}
    train = {"n": [1.0, 3.0], "c": ["a", "b"], "l": [[1], [2]]}
    later = {"n": [None, 100.0], "c": ["new", None], "l": [[1, 2], []]}
    batch = batch_of(specs, train, later, ledger=ledger)
    assert batch["n"].tolist() == [2, 100]
    assert batch["c"].tolist() == [1, 0]
    assert ledger.counts == {
        'missing values filled in "n"': 1,
        'missing values filled in "c"': 1,
        'unknown values in "c"': 1,
        'lists cut to max_length in "l"': 1,
    }


def test_nan_reaches_the_batch_only_when_asked_for():
    assert np.isnan(values_of(Numeric(default=float("nan")), [1.0, None])[1])


def test_long_lists_share_a_few_widths():
    widths = {len(values_of(Numeric((None,)), [[1] * length])[0]) for length in (17, 25, 32, 33)}
    assert widths == {32, 64}


@pytest.mark.parametrize(
    ("spec", "train", "message"),
    [
        (Numeric(), ["1", "x"], '"x" is not a number'),
        (Numeric(), [1.0, float("inf")], '"inf" doesn\'t fit float32'),
        (Numeric(dtype="float64"), [1.0, float("-inf")], "it is infinite"),
        (Numeric(), [1.0, 1e39], "doesn't fit float32"),
        (Numeric(dtype="int32"), [1.0, 3.5], '"3.5" doesn\'t fit int32'),
        (Numeric(dtype="int32"), [1, 2**31], "doesn't fit int32"),
        (Numeric(dtype="int64"), [1.0, 2.0**63], "doesn't fit int64"),
        (Numeric(), [[1], [1, 2]], "the length is 2"),
        (Numeric(2), [[1, 2], [1, 2, 3]], "the length is 3"),
        (Numeric((None, 2)), [[1, 2], [1, 2, 3]], "the length is 3"),
        (Categorical(), [b"a", b"\xff"], "not UTF-8"),
        (Categorical(shape=()), [["a"], ["a", "b"]], "the length is 2"),
        (Weight(), [1.0, -1.0], "negative weight"),
        (Weight(), [1.0, None], "weight is missing"),
    ],
)
def test_a_bad_value_is_refused_with_its_place_or_skipped(spec, train, message):
    with pytest.raises(DataError, match=f't.csv, line 3, column "a": .*{message}'):
        values_of(spec, train)
    ledger = Ledger(skip_faults=True)
    assert len(values_of(spec, train[:1], train, ledger=ledger)) == 1
    assert ledger.counts == {"bad records skipped": 1}


@pytest.mark.parametrize(
    ("make", "argument"),
    [
        (lambda: Numeric((2, None)), "shape"),
        (lambda: Numeric(max_length=3), "shape"),
        (lambda: Numeric(dtype="string"), "dtype"),
        (lambda: Numeric(dtype="int32", scale="standard"), "dtype"),
        (lambda: Numeric(scale="zscore"), "scale"),
        (lambda: Numeric(3, default=[1, 2]), "default"),
        (lambda: Numeric(dtype="int32", default=0.5), "default"),
        (lambda: Categorical(["a", "a"]), "vocabulary"),
        (lambda: Categorical({"a", "b"}), "vocabulary"),
        (lambda: Categorical(["a"], hash_buckets=4), "hash_buckets"),
        (lambda: Sparse(0), "size"),
        (lambda: Sparse(3, "coo"), "layout"),
        (lambda: Sparse(10**12, "dense"), "layout"),
        (lambda: label_spec("y", Categorical(hash_buckets=4), {"y": pl.String()}), "vocabulary"),
        (lambda: Sparse(3, values="v"), "indices"),
    ],
)
def test_a_wrong_argument_is_named(make, argument):
    with pytest.raises((TypeError, ValueError), match=f"`{argument}`"):
        make()


def test_a_vocabulary_file_is_read_once_and_kept(tmp_path):
    path = tmp_path / "colours.txt"
    path.write_bytes(b"red\r\ngreen\r\n")
    state = fitted({"a": Categorical(path)}, {"a": ["green"]}).state()
    path.write_text("red\ngreen\nred\n")
    assert FeatureSet.from_state(state).encoders["a"].vocabulary.values == ["red", "green"]
    with pytest.raises(DataError, match='colours.txt, line 3.*"red" is listed twice'):
        fitted({"a": Categorical(path)}, {"a": ["green"]})


def test_hashed_ids_are_those_of_keras_and_never_change():
    ids = values_of(Categorical(hash_buckets=3), ["A", "B", None, "C", "D", "A"])
    assert ids == [1, 1, 0, 2, 2, 1]  # From the documentation of `keras.layers.Hashing`.
    big = Categorical(hash_buckets=1 << 20)
    assert values_of(big, [7]) == values_of(big, [7.0]) == values_of(big, ["7"])


SPARSE = {"s_idx": [[4, 1], None, [2, 2]], "s_val": [[1.0, 2.0], None, [3.0, 4.0]]}


def test_the_sparse_layouts_hold_the_same_entries():
    sparse, padded, dense = (
        batch_of({"s": Sparse(5, layout)}, SPARSE)["s"] for layout in ("sparse", "padded", "dense")
    )
    assert dense.tolist() == [[0, 2, 0, 0, 1], [0] * 5, [0, 0, 7, 0, 0]]
    assert padded["indices"].tolist() == [[1, 4], [0, 0], [2, 0]]
    assert padded["values"].tolist() == [[2, 1], [0, 0], [7, 0]]
    assert sparse.indices.tolist() == [[0, 1], [0, 4], [2, 2]]
    assert (sparse.values.tolist(), sparse.shape) == ([2, 1, 7], (3, 5))


def test_sparse_indices_alone_count_occurrences():
    batch = batch_of({"s": Sparse(3, "dense", indices="tags")}, {"tags": [[2, 0, 2], []]})
    assert batch["s"].tolist() == [[1, 0, 2], [0, 0, 0]]


def test_a_sparse_feature_may_be_empty_throughout():
    assert batch_of({"s": Sparse(2, "dense")}, {"s_idx": [[]], "s_val": [[]]})["s"].sum() == 0


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"s_idx": [[5]], "s_val": [[1.0]]}, 'line 2, column "s_idx": "5" is not an index'),
        ({"s_idx": [[-1]], "s_val": [[1.0]]}, '"-1" is not an index'),
        ({"s_idx": [[1, 2]], "s_val": [[1.0]]}, 'the length is 1, but that of "s_idx" is 2'),
        ({"other": [[1]]}, "Name them"),
        ({"s_indices0": [[0]], "s_indices1": [[1]], "s_values": [[1.0]]}, "RankingDataModule"),
    ],
)
def test_bad_sparse_input_is_refused(columns, message):
    with pytest.raises(DataError, match=message):
        fitted({"s": Sparse(5)}, columns)


def test_a_reader_is_told_what_to_look_for():
    needed, sought = fields_of({"a": None, "s": Sparse(3), "t": Sparse(3, indices="i")})
    assert needed == ["a", "i"]
    assert {"s_idx", "s_val", "s_indices0", "s_values"} <= set(sought)


def test_rows_of_any_shape_are_gathered_and_row_minus_one_is_padding():
    specs = {"n": Numeric(), "c": Categorical(), "v": Numeric((None,)), "r": Raw(), "s": Sparse(5)}
    train = {"n": [1, 2, 3], "c": ["a", "b", "c"], "v": [[1], [2], [3, 4]], "r": ["x", "y", "z"]}
    batch = batch_of(specs, train | SPARSE, rows=[[2, -1], [1, 0]])
    assert list(batch) == list(specs)
    assert batch["n"].tolist() == [[3, 0], [2, 1]]
    assert batch["c"].tolist() == [[4, 0], [3, 2]]
    assert batch["v"].tolist() == [[[3, 4], [0, 0]], [[2, 0], [1, 0]]]
    assert batch["r"].tolist() == [[b"z", b""], [b"y", b"x"]]
    assert batch["s"].indices.tolist() == [[0, 0, 2], [1, 1, 1], [1, 1, 4]]
    assert batch["s"].shape == (2, 2, 5)


def test_specs_are_inferred_from_the_columns():
    chunk = chunk_of(
        {
            "int": [1, 2],
            "gap": [1, None],
            "flag": [True, False],
            "vector": np.zeros((2, 3)),
            "pixels": np.zeros((2, 3, 3), np.uint8),
            "list": [[1], None],
            "text": ["a", "b"],
            "bytes": [b"a", b"b"],
            "image": [b"a", b"\xff"],
            "day": np.array(["2020-01-01", "2020-01-02"], "datetime64[D]"),
        }
    )
    assert infer_specs(chunk.frame.columns, [chunk]) == {
        "int": Numeric(dtype="int64"),
        "gap": Numeric(),
        "flag": Numeric(),
        "vector": Numeric(3),
        "pixels": Numeric((3, 3), "uint8"),
        "list": Numeric((None,), "int64"),
        "text": Categorical(shape=()),
        "bytes": Categorical(shape=()),
    }


def labels_of(train, later=None, given=None):
    return values_of(label_spec("a", given, pl.DataFrame({"a": train}).schema), train, later)


def test_text_labels_become_sorted_ids_and_numbers_stay():
    assert labels_of(["dog", "cat", "dog"]) == [1, 0, 1]
    assert labels_of([10, 9]) == [10, 9]
    assert labels_of([10, 9], given=Categorical()) == [1, 0]
    assert labels_of(["dog", "cat"], given=Categorical(["dog", "eel", "cat"])) == [0, 2]
    assert labels_of([["b"], [], ["a", "b"]]) == [[0, 1], [0, 0], [1, 1]]


@pytest.mark.parametrize("train", [["a", None], ["a", ""], [1, None], [1.0, float("nan")]])
def test_a_missing_label_is_an_error_with_its_row(train):
    with pytest.raises(DataError, match='line 3, column "a": the label is missing'):
        labels_of(train)


def test_a_class_that_train_lacks_is_an_error():
    with pytest.raises(DataError, match='line 3.*"dogs" is not a class that train has.*"dog"'):
        labels_of(["dog", "cat"], ["cat", "dogs"])
