"""Every kind of data treats lost digits, infinities, masks, weights and ids by the same rule."""

import json

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.ledger import Ledger
from keras_datamodule.module.text_tables import phrase
from keras_datamodule.readers.types import precision

LARGE = [200_000_001, 200_000_002, 200_000_003, 200_000_005]
ONES = np.ones((4, 1), "float32")


def first(data):
    return next(data.train_dataset().as_numpy_iterator())


def notes(data, split="train"):
    return data.describe().splits[split]["notes"]


@pytest.mark.parametrize(
    ("values", "dtype", "lost"),
    [
        ([0.1, 1e-50, 16_777_216.0, np.nan], "float32", 0),
        ([2**24 + 1, -(2**24) - 1, 2**30], "float32", 2),
        ([1_700_000_000.5, np.nan], "float32", 1),
        ([2049, 2050], "float16", 1),
        ([2**60 + 1, 2**53 - 1], "float64", 1),
        ([2**60 + 1], "int64", 0),
    ],
)
def test_only_whole_digits_count_as_lost(values, dtype, lost):
    precision.narrow(np.array(values), dtype, "a", ledger := Ledger())
    assert sum(ledger.counts.values()) == lost


LOSING = {
    "feature": lambda v: kdm.RecordDataModule({"v": v}, features={"v": kdm.Numeric()}),
    "matrix": lambda v: kdm.RecordDataModule({"v": v}, as_matrix=True),
    "label": lambda v: kdm.RecordDataModule({"a": ONES[:, 0], "v": np.array(v, float)}, label="v"),
    "sparse": lambda v: kdm.RecordDataModule(
        {"v_idx": [[0]] * 4, "v_val": [[n] for n in v]}, features={"v": kdm.Sparse(2)}
    ),
    "target": lambda v: kdm.TimeSeriesDataModule({"v": v}, window=1),
    "static": lambda v: kdm.TimeSeriesDataModule(
        {"s": list("aabbccdd"), "v": np.repeat(v, 2), "y": np.arange(8.0)},
        series="s",
        static="v",
        window=1,
    ),
    "document": lambda v: kdm.RankingDataModule({"query": [1] * 4, "label": [1] * 4, "v": v}),
    "grade": lambda v: kdm.RankingDataModule({"query": [1] * 4, "label": v, "v": [1] * 4}),
    "text": lambda v: kdm.TextDataModule(
        {"text": ["a"] * 4, "label": [0, 1] * 2, "v": v}, features={"v": kdm.Numeric()}
    ),
}


@pytest.mark.parametrize("make", LOSING.values(), ids=LOSING)
def test_lost_digits_are_counted_in_every_kind(make):
    assert [n for note, n in notes(make(LARGE)).items() if "lose digits" in note] == [4]
    assert not [note for note in notes(make([1, 2, 3, 5])) if "lose digits" in note]


def test_libsvm_is_scaled_before_it_is_rounded_and_otherwise_counts_its_losses(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("".join(f"{i} qid:1 {'2:1 ' * i}1:{1_700_000_001 + i}\n" for i in range(3)))
    for scale in ("per_query", "standard"):
        data = kdm.RankingDataModule(path, scale=scale)
        got = first(data)[0]["features"][0, :, 0]
        np.testing.assert_allclose(got, [-1.2247, 0, 1.2247], atol=1e-3)
        assert not notes(data)
    assert list(notes(kdm.RankingDataModule(path)).values()) == [3]


def test_scaling_never_gives_an_infinity():
    features = {"a": kdm.Numeric(dtype="float16", scale="standard")}
    train, held = {"a": [0, 0.001, 0.002]}, {"a": [0.0, 100.0]}
    with pytest.raises(kdm.DataError, match=r'row 2, column "a": once scaled.*infinite as float16'):
        kdm.RecordDataModule(train, eval=held, features=features).prepare()
    with pytest.warns(UserWarning, match="Skipped 1"):
        data = kdm.RecordDataModule(train, eval=held, features=features, on_error="skip")
        assert data.num_examples("eval") == 1
    series = {"v": [0, 1e-6, 2e-6, 1e36]}
    with pytest.raises(kdm.DataError, match=r'row 4, column "v": once scaled.*infinite'):
        kdm.TimeSeriesDataModule(series, window=1, eval_size=1, scale="standard").prepare()


def test_a_matrix_or_a_sparse_sum_never_gives_an_infinity():
    wide = {"a": kdm.Numeric(dtype="float64")}
    with pytest.raises(kdm.DataError, match="infinite as float32"):
        kdm.RecordDataModule({"a": [1e300]}, features=wide, as_matrix=True).prepare()
    rows = {"s_idx": [[0, 0]], "s_val": [[3e38, 3e38]]}
    with pytest.raises(kdm.DataError, match="infinite as float32"):
        kdm.RecordDataModule(rows, features={"s": kdm.Sparse(2)}).prepare()


@pytest.mark.parametrize("key", ["x", "y", "weight", "id"])
def test_the_base_module_refuses_masked_values(key):
    chunk = {"x": ONES, "y": ONES[:, 0], key: np.ma.masked_equal([1, 2, 3, 999], 999)}
    with pytest.raises(kdm.DataError, match=f'"{key}": some values are masked'):
        kdm.DataModule(chunk).prepare()
    assert kdm.DataModule(chunk | {key: np.ma.array([1, 2, 3, 4])}).num_examples() == 4


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf, 1e39])
def test_a_bad_weight_is_refused_with_its_row(weight):
    rows = {"x": ONES[:, 0], "y": ONES[:, 0], "weight": np.array([1, 0, weight, 1])}
    for data in kdm.DataModule(rows), kdm.RecordDataModule(rows, label="y", weight="weight"):
        with pytest.raises(kdm.DataError, match="row 3"):
            data.prepare()


def test_the_base_module_tells_of_infinities_and_of_digits_lost_to_the_first_type():
    data = kdm.DataModule({"x": np.float32([1, -np.inf])}, eval={"x": np.array(LARGE)})
    assert notes(data) == {'infinite values in "x"': 1}
    assert notes(data, "eval") == {'large numbers that lose digits as float32 in "x"': 4}


def test_describe_lists_the_columns_that_features_leaves_out(tmp_path):
    (path := tmp_path / "a.csv").write_text("mass,year,island\n1,2007,a\n")
    for source in path, pl.read_csv(path):
        data = kdm.RecordDataModule(source, features={"year": kdm.Categorical()})
        assert data.describe().detected["train"]["unused columns"] == ["mass", "island"]


@pytest.mark.parametrize("start", [10**17, 2**63 + 1, 10**25])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_ids_never_pass_through_a_float(tmp_path, start, suffix):
    rows = [{"key": start + n // 2, "label": n % 2, "v": n + 0.5} for n in range(8)]
    lines = ["key,label,v", *(",".join(map(str, row.values())) for row in rows)]
    path = tmp_path / f"a.{suffix}"
    path.write_text("\n".join(lines if suffix == "csv" else map(json.dumps, rows)) + "\n")
    assert kdm.RankingDataModule(path, query="key").num_examples() == 4
    assert kdm.TimeSeriesDataModule(path, series="key", targets="v", window=1).num_examples() == 4
    data = kdm.RecordDataModule(path, features={"key": kdm.Categorical()})
    assert len(np.unique(first(data)["key"])) == 4
    data = kdm.RecordDataModule(path, features=["v"], group="key", eval_size=0.25)
    assert data.num_examples("eval") == 2


def test_a_count_made_for_many_columns_is_summed_up_in_a_line():
    counts = {f'missing values filled in "f{n}"': n for n in range(1, 101)}
    assert phrase({"rows skipped": 2} | counts) == (
        "rows skipped: 2; missing values filled in 100 columns: 5,050 "
        '(most in "f100": 100, "f99": 99, "f98": 98; describe().splits lists all)'
    )


def test_large_ids_in_a_frame_stay_apart():
    frame = pl.DataFrame({"query": pl.Series([2**63 + 1, 2**63 + 2], dtype=pl.UInt64)})
    assert kdm.RankingDataModule(frame.with_columns(label=1, v=0.5)).num_examples() == 2


def test_streamed_records_refuse_an_infinity_from_scaling(tmp_path):
    for name, values in {"train": [0, 0.001, 0.002], "eval": [100]}.items():
        with tf.io.TFRecordWriter(str(tmp_path / name)) as writer:
            for value in values:
                example = tf.train.Example()
                example.features.feature["a"].float_list.value.append(value)
                writer.write(example.SerializeToString())
    features = {"a": kdm.Numeric(dtype="float16", scale="standard")}
    data = kdm.RecordDataModule(
        tmp_path / "train", eval=tmp_path / "eval", features=features, streaming=True
    )
    with pytest.raises((kdm.DataError, tf.errors.InvalidArgumentError), match="once scaled"):
        list(data.eval_dataset())
