import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_datamodule as kdm
from keras_datamodule.baselines.records import mlp

COLUMNS = {
    "n": [0.0, 1.0, 2.0, 3.0],
    "v": np.eye(4),
    "counts": [[1], [], [1, 2], [3]],
    "c/d": ["a", "b", None, "a"],
    "tags": [["x"], [], ["x", "y"], ["y"]],
    "title": ["red fox", "", "fox", "red"],
    "i": [[0], [], [1, 2], [2]],
    "kind": ["p", "q", "r", "p"],
    "price": [1000.5, 2000.0, 3000.0, 4000.0],
    "sold": [0, 1, 1, 0],
    "topics": [["u"], ["u", "v"], [], ["v"]],
    "w": [1, 2, 1, 1],
}
LABELS = ["kind", "price", "sold", "topics"]


@pytest.mark.filterwarnings("ignore:When providing `inputs`")  # No layer can be called "c/d".
def test_every_kind_of_feature_and_label_trains_saves_and_predicts(tmp_path):
    features = dict.fromkeys(["n", "v", "counts", "c/d", "tags"]) | {"title": kdm.Text()}
    features |= {name: kdm.Sparse(3, name, "i") for name in ("sparse", "padded", "dense")}
    data = kdm.RecordDataModule(COLUMNS, features=features, label=LABELS, weight="w", batch_size=2)
    keras.utils.set_random_seed(2)  # Some first weights put a price far from the mean.
    model = mlp(data, hidden=(4,))
    history = model.fit(data.train_dataset(), shuffle=False, verbose=0).history
    assert np.isfinite(history["loss"][0])
    model.save(tmp_path / "model.keras")
    frame = kdm.predict(keras.saving.load_model(tmp_path / "model.keras"), data, COLUMNS)
    assert set(frame["kind_prediction"]) <= {"p", "q", "r"}
    assert set(frame["sold_prediction"]) <= {0, 1}
    assert frame["price_prediction"].min() > 100
    assert "price_probability" not in frame


@pytest.mark.parametrize(
    ("label", "task", "width"),
    [
        ([0, 2], "auto", 3),
        ([0, 2], "regression", 1),
        ([0, 50], "auto", 1),
        ([0, 50], "classification", 51),
    ],
)
def test_the_label_decides_between_classification_and_regression(label, task, width):
    data = kdm.RecordDataModule({"x": [1.0, 2.0], "y": label}, label="y", as_matrix=True)
    assert mlp(data, task=task).output_shape == (None, width)


def test_data_with_no_label_is_refused():
    with pytest.raises(ValueError, match="`label`"):
        mlp(kdm.RecordDataModule({"x": [1.0]}))


@pytest.mark.slow
def test_the_config_tells_penguins_apart(data_dir, tmp_path):
    root = Path(__file__).parents[2]
    flags = [f"--config.data.train={data_dir}/tabular/penguins.csv", "--config.data.label=species"]
    command = [sys.executable, "train.py", "--config=configs/records.py", f"--workdir={tmp_path}"]
    subprocess.run([*command, *flags], cwd=root, check=True)
    assert json.loads((tmp_path / "metrics.json").read_text())["eval"]["accuracy"] >= 0.95


def test_a_feature_may_have_the_name_of_a_layer():
    keras.utils.clear_session()  # So that the first layers are "dense" and "dense_1".
    names = ["dense", "dense_", "dense_1", "dropout", "concatenate", "output", "cast", "mlp"]
    data = kdm.RecordDataModule(dict.fromkeys([*names, "y"], COLUMNS["n"]), label="y")
    model = mlp(data)
    assert [tensor.name for tensor in model.inputs] == sorted(names)
    assert np.isfinite(model.evaluate(data.train_dataset(), verbose=0)).all()
