"""Predictions for a split: each example once, in order, with its ids and its truth."""

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from tests.programs.kinds import new_module, write_source

N = np.arange(40)
TABLE = pl.DataFrame(
    {"key": [f"k{n}" for n in N], "a": N * 1.0, "price": N * 10.0 + 5, "pet": ["cat", "dog"] * 20}
)


class Function:
    """A model that applies a NumPy function to each batch."""

    def __init__(self, function):
        self.predict_on_batch = function

    def predict(self, batches, **_):
        outputs = map(self.predict_on_batch, batches.as_numpy_iterator())
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *outputs)


def records(**options):
    given = {"features": ["a"], "eval_size": 10, "test_size": 6, "batch_size": 4}
    return kdm.RecordDataModule(TABLE, **given | options)


def test_the_splits_hold_every_row_once_with_its_position_id_and_truth():
    features = {"a": None, "price": kdm.Numeric(scale="standard")}
    data = records(label="price", id="key", features=features, drop_remainder=True, keep_rate=0.5)
    model = Function(lambda x: np.zeros(len(x["a"])))
    frames = [kdm.predict(model, data, split=split) for split in data.splits]
    assert [(frame.height, frame["row"].is_sorted()) for frame in frames] == [
        (24, True),
        (10, True),
        (6, True),
    ]
    whole = pl.concat(frames).sort("row")
    assert whole.columns == ["key", "row", "prediction", "truth"]
    assert whole["key"].equals(TABLE["key"])
    np.testing.assert_allclose(whole["truth"], TABLE["price"], rtol=1e-5)
    np.testing.assert_allclose(whole["prediction"], frames[0]["truth"].mean(), rtol=1e-5)


def test_a_sharded_module_predicts_all_of_a_split():
    data = records(label="price", num_shards=4, shard_index=3)
    frame = kdm.predict(Function(lambda x: x["a"]), data, split="eval")
    assert frame["prediction"].to_list() == frame["row"].to_list()
    assert frame.height == 10


def test_each_of_several_outputs_has_its_truth_and_classes_their_probabilities():
    model = Function(lambda x: {"pet": 0.25 + x["a"] % 2 / 2, "price": x["a"]})
    frame = kdm.predict(model, records(label=["pet", "price"]), split="eval", probabilities=True)
    assert frame["pet_truth"].equals(frame["pet_prediction"])
    assert frame["pet_probability_dog"].to_list() == (0.25 + frame["row"] % 2 / 2).to_list()
    assert (frame["price_truth"] == frame["price_prediction"] * 10 + 5).all()
    with pytest.raises(ValueError, match="need a label of classes"):
        kdm.predict(
            Function(lambda x: x["a"]), records(label="price"), split="eval", probabilities=True
        )


def test_quantiles_name_the_last_axis():
    model = Function(lambda x: x["a"][:, None] + [-1, 1])
    frame = kdm.predict(model, records(label="price"), TABLE, quantiles=[0.025, 0.9])
    assert frame.columns == ["row", "prediction_q2.5", "prediction_q90"]
    assert frame.row(3) == (3, 2, 4)
    with pytest.raises(ValueError, match=r"hold the 3 `quantiles`.*\(40, 2\)"):
        kdm.predict(model, records(label="price"), TABLE, quantiles=[0.1, 0.5, 0.9])
    with pytest.raises(ValueError, match="between 0 and 1"):
        kdm.predict(model, records(label="price"), TABLE, quantiles=[10, 90])


@pytest.mark.parametrize(
    "scores", [[[0.1], [np.nan]], [[0.9, 0.1], [np.nan, 0.5]], [[np.log(9), 0], [1, np.nan]]]
)
def test_a_nan_output_is_null_and_changes_no_other_row(scores):
    frame = kdm.predict(Function(lambda x: np.array(scores)), records(label="pet"), TABLE[:2])
    assert frame.rows() == [(0, "cat", pytest.approx(0.9)), (1, None, None)]


def test_text_comes_in_the_order_of_the_source_without_noise_though_it_is_bucketed():
    texts = {"text": ["a " * (1 + n * 7 % 9) for n in N], "label": N * 0.5}
    data = kdm.TextDataModule(texts, bucket_width=2, batch_size=4, word_dropout=0.5)
    frame = kdm.predict(Function(lambda x: x["padding_mask"].sum(1)), data, split="train")
    assert frame.rows() == [(n, 1 + n * 7 % 9, n / 2) for n in N]


def test_ragged_labels_come_without_padding():
    rows = kdm.Ragged.from_rows([np.arange(n % 5 + 1.0) for n in N])
    data = kdm.DataModule({"x": rows, "y": rows}, eval_size=9, batch_size=2)
    frame = kdm.predict(Function(lambda x: x["values"]), data, split="eval")
    assert frame["truth"].to_list() == [rows[row].tolist() for row in frame["row"]]
    assert frame["prediction"].equals(frame["truth"])


def test_a_transform_sees_the_labels_and_one_that_rescales_them_gets_a_warning():
    arrays, model = {"x": N * 1.0, "y": N % 2}, Function(lambda x: x)
    hot = kdm.DataModule(arrays, transforms=[lambda b: b._replace(y=tf.one_hot(b.y, 2))])
    assert kdm.predict(model, hot, split="train")["truth"].to_list() == (N % 2).tolist()
    with pytest.warns(UserWarning, match="change the labels"):
        kdm.predict(
            model,
            kdm.DataModule(arrays, transforms=[lambda b: b._replace(y=b.y * 2)]),
            split="train",
        )


def test_an_overridden_dataset_is_predicted_as_it_comes():
    class Own(kdm.DataModule):
        def train_dataset(self):
            return self.eval_dataset()

        def eval_dataset(self):
            return self.make_batches(
                tf.data.Dataset.range(5).map(lambda n: (n, -n)), training=False
            )

    frame = kdm.predict(Function(lambda x: x), Own(batch_size=2), split="eval")
    assert frame.rows() == [(n, n, -n) for n in range(5)]


def test_streamed_records_give_what_stored_ones_do(tmp_path):
    source, model = (
        write_source("streamed", tmp_path),
        Function(lambda x: x["value"][:, None] * [0, 1, 2]),
    )
    streamed, stored = (
        new_module("streamed", tmp_path, eval=source, streaming=s) for s in (True, False)
    )
    for where in {"split": "eval"}, {"source": source}:
        frames = [
            kdm.predict(model, data, probabilities=True, **where) for data in (streamed, stored)
        ]
        assert frames[0].equals(frames[1])
    with pytest.raises(ValueError, match="Leave out streaming"):
        streamed.folds(2)


def test_skipped_rows_make_row_a_doubtful_key():
    data = kdm.RecordDataModule({"a": [1.0, 2, 3], "y": [1, None, 2]}, label="y", on_error="skip")
    with pytest.warns(UserWarning) as caught:
        kdm.predict(Function(lambda x: x["a"]), data, split="train")
    assert "give its rows an `id`" in str(caught[-1].message)
