"""Configs written by hand with ml_collections."""

import json
import sys
from pathlib import Path

import pytest

from keras_datamodule.cli.main import main
from keras_datamodule.cli.overrides import parse_source

CONFIG = """
import keras, ml_collections, tensorflow as tf, keras_datamodule as kdm

class Counting(kdm.DataModule):
    def train_dataset(self):
        pairs = tf.data.Dataset.range(16).map(lambda n: (n[None] / 16, n / 16))
        return self.make_batches(pairs, training=True)

def linear(data, rate=0.1):
    model = keras.Sequential([data.keras_inputs(), keras.layers.Dense(1)])
    if rate:
        model.compile(keras.optimizers.SGD(rate), "mse")
    return model

def get_config():
    config = ml_collections.ConfigDict({"module": Counting, "model": linear, "half": 4})
    config.data = {"batch_size": 2 * config.get_ref("half"), "keep_rate": 1.0}
    config.data.max_examples = ml_collections.config_dict.placeholder(int)
    return config.lock()
"""


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.py").write_text(CONFIG)


def train(*flags):
    return main(["train", "--config=config.py", "--workdir=run", *flags])


def test_a_flag_reaches_the_fields_that_refer_to_its_own(capsys):
    flags = ["--config.half=2", "--config.data.max_examples=12", "--config.data.keep_rate=None"]
    assert main(["inspect", "--config=config.py", "--json", *flags]) == 0
    train = json.loads(capsys.readouterr().out)["splits"]["train"]
    assert (train["examples"], train["batches"]) == (12, 3)


def test_going_on_with_other_model_args_warns(capsys):
    assert train() == train() == 0
    assert "model_args" not in capsys.readouterr().err
    assert train("--config.model_args.rate=0.5") == 0
    assert "now has {'rate': 0.5}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.model_args.rate=0", "must return a compiled model"),
        ("--config.model_args.rate=abc", "can't be built with --config.model_args.rate=abc"),
        ("--config.data=3", "`config.data` to be a dict"),
        ("--config.module=3", "needs `module`"),
        ("--config.data.max_examples=many", "max_examples"),
        ("--workdir=config.py", "is a file"),
    ],
)
def test_a_fault_is_one_message(capsys, flag, message):
    assert train(flag) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("batch.x.price", ["no attribute 'price'", "mine.py, line 2, in change: return batch.x"]),
        ("batch.x", ["Expected change to return a kdm.Batch"]),
    ],
)
def test_an_error_in_a_transform_is_one_message_with_its_line(capsys, monkeypatch, body, expected):
    Path("mine.py").write_text(f"def change(batch):\n    return {body}\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    assert train("--config.data.transforms=mine:change") == 1
    message = capsys.readouterr().err
    assert all(part in message for part in expected)
    assert "feed.py" not in message


def test_a_lambda_transform_is_refused_before_the_first_step(capsys):
    with_lambda = "config.data.transforms = [lambda batch: batch]\n    return config"
    Path("config.py").write_text(CONFIG.replace("return config", with_lambda))
    assert train() == 1
    assert "A lambda in `transforms`" in capsys.readouterr().err
    assert not Path("run/checkpoints").exists()


@pytest.mark.parametrize("source", ["new.csv", "*.csv", ".", "text=new.csv"])
def test_predictions_never_overwrite_their_input(capsys, source):
    Path("new.csv").write_text("text\nfine\n")
    assert main(["predict", "--workdir=run", f"--input={source}", "--output=new.csv"]) == 1
    assert "would overwrite the input" in capsys.readouterr().err


def test_commas_part_the_files_of_a_source_unless_a_file_has_that_name():
    for name in ("a.csv", "b.csv", "b.csv,a.csv"):
        Path(name).touch()
    assert parse_source("a.csv,b.csv") == parse_source("[a.csv, b.csv]") == ["a.csv", "b.csv"]
    assert parse_source("b.csv,a.csv") == "b.csv,a.csv"
    assert parse_source("[ab].csv") == "[ab].csv"
