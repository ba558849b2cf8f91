"""The reference comes from docstrings: they name every argument, and their examples run."""

import doctest
import inspect
import re

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf

import keras_datamodule as kdm

PUBLIC = {name: getattr(kdm, name) for name in kdm.__all__ if name not in ("metrics", "testing")}
PUBLIC |= {
    "Perplexity": kdm.metrics.Perplexity,
    "TokenAccuracy": kdm.metrics.TokenAccuracy,
    "check_datamodule": kdm.testing.check_datamodule,
}
MODULES = [name for name in PUBLIC if name.endswith("DataModule")]


def build(data):
    model = keras.Sequential([data.keras_inputs(), keras.layers.Dense(data.num_classes, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_an_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.arange(40)  # docs/api/index.md says what the examples take for granted.
    birds = {"mass": rows, "island": rows // 20, "species": np.where(rows % 2, "Gentoo", "Adelie")}
    pl.DataFrame(birds).write_csv("birds.csv")
    data = kdm.RecordDataModule(
        "birds.csv", label="species", id="island", eval_size=0.4, batch_size=8, as_matrix=True
    )
    names = {"kdm": kdm, "keras": keras, "np": np, "tf": tf, "data": data, "build": build}
    if "model" in (text := PUBLIC[name].__doc__).partition(">>>")[2]:
        names["model"] = build(data)
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("name", MODULES)
def test_a_module_lists_and_describes_every_argument_itself(name):
    parameters, text = inspect.signature(PUBLIC[name]).parameters, inspect.getdoc(PUBLIC[name])
    described = re.findall(r"^    (\w+):", text.split("Args:")[1].split("\n\n")[0], re.MULTILINE)
    assert sorted(described) == sorted(parameters)
    assert parameters["batch_size"].default == 32
    assert not re.search(r"\b(Table|Text|Row)Module\b", text)


def test_a_signature_leaves_out_what_its_module_refuses():
    assert "batch_tokens" in inspect.signature(kdm.TextDataModule).parameters
    assert "batch_tokens" not in inspect.signature(kdm.RecordDataModule).parameters
    assert "max_length" not in inspect.signature(kdm.ChatDataModule).parameters


def test_a_users_constructor_keeps_its_own_signature():
    class Reading(kdm.RecordDataModule):
        pass

    class Own(kdm.RecordDataModule):
        def __init__(self, path, **options):
            super().__init__(path, **options)

    assert inspect.signature(Reading) == inspect.signature(kdm.RecordDataModule)
    assert list(inspect.signature(Own).parameters) == ["path", "options"]
