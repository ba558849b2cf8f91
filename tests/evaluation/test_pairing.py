"""Outputs, labels and ids stay with what they belong to."""

import keras
import numpy as np
import pytest

import keras_datamodule as kdm
from tests.evaluation.test_predict import Function

N = np.arange(12)
LABELS = {"z": np.full(12, 5.0), "a": np.full(12, 2.0)}


@pytest.mark.parametrize(
    "make",
    [
        lambda: kdm.DataModule({"x": np.zeros((12, 1)), "y": LABELS}),
        lambda: kdm.RecordDataModule({"f": N * 0.0} | LABELS, label=["z", "a"], as_matrix=True),
        lambda: kdm.RankingDataModule({"query": N // 3, "f": N * 0.0} | LABELS, label=["z", "a"]),
    ],
)
def test_a_list_of_outputs_goes_by_its_names_as_in_keras(make):
    inputs = (data := make()).keras_inputs()
    zeros = inputs["features"] if isinstance(inputs, dict) else inputs
    outputs = [keras.layers.Rescaling(1, LABELS[name][0], name=name)(zeros) for name in "az"]
    found = kdm.evaluate(keras.Model(inputs, outputs), data, split="train", metrics="mae")
    assert found.row(0) == (0, 0, 0)


def test_auc_takes_a_records_one_hot_label():
    hot = np.eye(3)[N % 3]
    data, model = (
        kdm.RecordDataModule({"n": N, "y": hot}, label="y"),
        Function(lambda x: hot[x["n"]]),
    )
    assert kdm.evaluate(model, data, split="train", metrics="auc").item() == 1


def test_a_fold_has_no_folds():
    with pytest.raises(ValueError, match="a fold already"):
        kdm.DataModule({"x": N}).folds(2)[0].folds(2)


def test_ids_of_several_chunks_never_pass_through_a_float():
    class Mixed(kdm.DataModule):
        def read(self, path):
            yield {"x": [0], "id": [10**17 + 1]}
            yield {"x": [1], "id": [float("nan")]}

    with pytest.raises(kdm.DataError, match="integers in some chunks"):
        Mixed(__file__).prepare()


def test_a_label_that_the_model_has_no_output_for_is_warned_of():
    data = kdm.RecordDataModule({"f": N * 0.0} | LABELS, label=["z", "a"])
    model = Function(lambda x: {"z": x["f"] + 5, "b": x["f"] + 2})
    with pytest.warns(UserWarning, match='no output for "a"'):
        scores = kdm.evaluate(model, data, split="train", metrics="mae")
    assert scores.to_dicts() == [{"mae": 0}]
