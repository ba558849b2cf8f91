import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from polars.testing import assert_frame_equal

import keras_datamodule as kdm
from keras_datamodule.baselines.records import mlp

TRAIN = {
    "tag": list("abcdef"),
    "size": [1.0, 2.0, 3.0, 4.0, 5.0, 9.0],
    "city": ["Oslo", "Oslo", "Oslo", "Rome", "Rome", "Bern"],
    "y": ["no", "yes"] * 3,
}
ROWS = [{"tag": "p", "size": 7, "city": "Rome"}, {"tag": "q", "city": "Lima"}]
COLUMNS = {"tag": ["p", "q"], "size": [7, None], "city": ["Rome", "Lima"]}


def records(**options):
    return kdm.RecordDataModule(TRAIN, label="y", id="tag", **options)


@pytest.fixture(scope="module")
def predictor():
    return kdm.Predictor(mlp(data := records()), data)


@pytest.mark.parametrize("rows", [ROWS, COLUMNS, pl.DataFrame(COLUMNS), pd.DataFrame(COLUMNS)])
def test_rows_come_as_dicts_as_columns_or_as_a_frame(predictor, rows):
    x = predictor.data.preprocess(rows)
    assert {name: own.tolist() for name, own in x.items()} == {"size": [7, 4], "city": [3, 1]}
    assert_frame_equal(predictor(rows), kdm.predict(predictor.model, predictor.data, COLUMNS))


def test_a_string_is_data_and_no_file_is_touched(predictor, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").write_text("secret\n")
    row = {"tag": "mine.txt", "size": "3", "city": "mine.txt"}
    predictor(row), predictor(ROWS)  # A first call may import something.
    events, watching = [], [True]

    def watch(event, arguments):
        if watching and (event == "open" or event.startswith(("os.", "tempfile.", "glob."))):
            events.append((event, arguments))

    sys.addaudithook(watch)
    with caplog.at_level(logging.DEBUG):
        frames = [predictor(rows) for rows in (row, [row], {n: [v] for n, v in row.items()})]
    watching.clear()
    assert [frame["tag"].to_list() for frame in frames] == [["mine.txt"]] * 3
    assert (events, caplog.records) == ([], [])
    with pytest.raises(TypeError, match="list of dicts"):
        predictor("mine.txt")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"size": "big"}, 'rows, index 2, column "size": "big" is not a number'),
        ({"size": float("inf")}, 'rows, index 2, column "size": "inf" is infinite'),
        ({"size": 1e300}, 'rows, index 2, column "size": .* beyond the range of float32'),
        ({"size": [1, 2]}, 'rows, index 2, column "size": "\\[1, 2\\]" can\'t be read'),
        ({"size": {"a": 1}}, 'rows, index 2, column "size"'),
        ("Oslo", "rows, index 2: .* is not a dict"),
    ],
)
def test_a_bad_row_is_named_and_the_next_call_works(predictor, bad, message):
    before = predictor(ROWS)
    with pytest.raises(kdm.DataError, match=message):
        predictor([*ROWS, bad, *ROWS])
    assert_frame_equal(predictor(ROWS), before)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "at least one row"),
        ({"size": [], "city": []}, "at least one row"),
        ({"size": [1, 2], "city": "Oslo"}, "one value where others have a list"),
        ({"size": [1, 2], "city": ["Oslo"]}, "one value for each row"),
        ([{"sise": 1, "city": "Oslo"}], 'no column "size". Did you mean "sise"'),
    ],
)
def test_a_malformed_request_is_refused(predictor, rows, message):
    with pytest.raises(kdm.DataError, match=message):
        predictor(rows)


@pytest.mark.parametrize(
    ("limit", "rows", "message"),
    [
        ({"record_bytes": 500}, ROWS * 20, "record_bytes"),
        ({"record_bytes": 500}, pl.DataFrame(ROWS * 50), "record_bytes"),
        ({"line_bytes": 50}, [*ROWS, {"city": "x" * 51}], 'index 2, column "city".*line_bytes'),
        ({"columns": 4}, [{"a": 1, "b": 2}, *ROWS], "5 columns"),
        ({"nesting": 2}, [{"size": [[[1]]], "city": "Oslo"}], "nesting"),
    ],
)
def test_requests_are_bounded_by_the_limits(limit, rows, message):
    data = records(limits=kdm.Limits(**limit))
    assert len(data.preprocess(ROWS)["size"]) == 2
    with pytest.raises(kdm.DataError, match=message):
        data.preprocess(rows)


def test_transforms_apply_and_augmentation_does_not():
    data = records(
        transforms=[lambda batch: batch._replace(x=batch.x["size"] * 2)],
        augment=[lambda batch, seed: batch._replace(x=batch.x + 1)],
    )
    x = data.preprocess(ROWS)
    assert isinstance(x, np.ndarray)
    assert x.tolist() == [14, 8]


def test_more_rows_than_a_batch_keep_their_order(predictor):
    rows = {"tag": list(map(str, range(70))), "size": list(range(70)), "city": ["Oslo"] * 70}
    assert_frame_equal(predictor(rows), kdm.predict(predictor.model, predictor.data, rows))


def test_threads_share_a_predictor(predictor):
    rows = [{"tag": str(i), "size": i, "city": "Oslo"} for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        found = pl.concat(pool.map(lambda row: predictor([row]), rows))
    assert_frame_equal(found, predictor(rows), rel_tol=1e-4)


def test_a_run_folder_opens_without_its_training_data(predictor, tmp_path):
    predictor.model.save(tmp_path / "model.keras")
    predictor.data.save(tmp_path / "datamodule")
    frame = kdm.Predictor.load(tmp_path, probabilities=True)(ROWS)
    assert_frame_equal(frame.drop("probability_no", "probability_yes"), predictor(ROWS))


@pytest.mark.parametrize(
    ("activation", "loss", "probability"),
    [
        (None, None, 1 / (1 + np.exp(-0.3))),
        (None, keras.losses.BinaryCrossentropy(from_logits=True), 1 / (1 + np.exp(-0.3))),
        ("sigmoid", "binary_crossentropy", 1 / (1 + np.exp(-0.3))),
        (None, "mse", 0.3),
    ],
)
def test_the_model_says_whether_a_lone_score_is_a_logit(activation, loss, probability):
    data = records(features=["size"], as_matrix=True)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, activation, False)])
    model.set_weights([np.ones((1, 1))])
    if loss:
        model.compile(loss=loss)
    rows = {"size": [0.3]}
    by_predictor = kdm.Predictor(model, data, probabilities=True)(rows)
    assert by_predictor["probability_yes"][0] == pytest.approx(probability)
    assert_frame_equal(by_predictor, kdm.predict(model, data, rows, probabilities=True))


class Peaks(kdm.DataModule):
    def read(self, path):
        yield {"x": kdm.Ragged.from_rows([np.float32([1, 4]), np.float32([2])]), "y": ["a", "b"]}

    def learn_from_train(self, chunks):
        return {"peak": max(float(row.max()) for chunk in chunks for row in chunk["x"])}

    def encode_chunk(self, chunk, learnt):
        return {**chunk, "x": kdm.Ragged.from_rows([row / learnt["peak"] for row in chunk["x"]])}


def test_rows_pass_through_encode_chunk():
    data = Peaks(__file__)
    x = data.preprocess([{"x": [2, 4, 8]}, {"x": [1]}])
    assert x["values"].tolist() == [[0.5, 1, 2], [0.25, 0, 0]]
    assert x["padding_mask"].sum() == 4
    with pytest.raises(kdm.DataError, match='index 1, column "x"'):
        data.preprocess([{"x": [2]}, {"x": ["a"]}])


def test_named_arrays_need_no_key_x():
    data = kdm.DataModule({"x": {"a": np.ones((3, 2), "float32")}, "y": np.ones(3)})
    x = data.preprocess([{"a": [1, 2], "id": "k"}])
    assert (x["a"].tolist(), x["a"].dtype) == ([[1, 2]], np.float32)


class Doubling(kdm.Kind):
    def load(self, job, state):
        values = job.read_table(columns=["v"]).chunks.column("v").to_numpy()
        job.count_units(len(values))
        return values

    def encode(self, loaded, state, job):
        job.part.append({"v": np.float32(loaded[:, None] * 2)})

    def examples(self, part, state, split, units):
        return kdm.Examples(units, lambda selection: kdm.Batch(part["v"][selection.ids]))


class Doubled(kdm.DataModule):
    def make_kind(self):
        return Doubling()


def test_a_kind_of_your_own_is_served_and_its_export_refused(tmp_path):
    data, model = Doubled({"v": [1, 2]}), keras.Sequential([keras.layers.Identity()])
    assert kdm.Predictor(model, data)([{"v": 4}]).to_dicts() == [{"row": 0, "prediction": 8}]
    with pytest.raises(ValueError, match=r"Doubling can't be exported.*kdm\.Predictor"):
        kdm.export(model, data, tmp_path)


def test_hooks_that_requests_would_skip_are_not_skipped_in_silence(tmp_path):
    class Cleaned(kdm.RecordDataModule):
        def read(self, path):
            yield TRAIN

    class Remade(kdm.RecordDataModule):
        def predict_dataset(self, source=None):
            return tf.data.Dataset.range(1)

    with pytest.warns(UserWarning, match=r"don't pass through Cleaned\.read"):
        Cleaned(__file__, label="y").preprocess(ROWS)
    with pytest.raises(ValueError, match="Remade overrides `predict_dataset`"):
        Remade(TRAIN, label="y").preprocess(ROWS)
