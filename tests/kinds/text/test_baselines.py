import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_datamodule as kdm
from keras_datamodule.baselines import text as baselines

ROOT = Path(__file__).parents[3]
TEXTS = [
    " ".join(f"w{i * j % 23}" for j in range(1, 2 + i % 5)) + f" n{i % 7} m{i // 7}"
    for i in range(24)
]
LABELLED = {"text": TEXTS, "label": list("abc") * 8}
PAIRS = {"source": TEXTS, "target": TEXTS[::-1]}
TINY = {"width": 8, "depth": 1, "heads": 2}
SHARED = {"eval_size": 0.25, "batch_size": 6}


def classification():
    data = kdm.TextDataModule(LABELLED, **SHARED)
    return data, baselines.classifier(data, width=8)


def translation():
    data = kdm.ParallelTextDataModule(PAIRS, eval_size=4, batch_tokens=40, batch_multiple=2)
    return data, baselines.translator(data, **TINY)


def language_model(**options):
    data = kdm.LanguageModelDataModule({"text": TEXTS}, sequence_length=8, **SHARED, **options)
    return data, baselines.language_model(data, **TINY)


@pytest.mark.parametrize(
    ("build", "titles"),
    [
        (classification, ["text", "label"]),
        (translation, ["source", "target"]),
        (language_model, ["Tokens in each split", "Tokens of train"]),
        (lambda: language_model(pack=True), ["Documents", "Tokens of train"]),
    ],
)
def test_each_module_draws_its_panels(build, titles):
    data, _ = build()
    assert [axes.get_title() for axes in data.plot().axes] == titles


@pytest.mark.parametrize(
    "build",
    [classification, translation, lambda: language_model(target_mode="next")],
    ids=["classification", "translation", "next token"],
)
def test_a_baseline_ignores_padding_and_survives_saving(build, tmp_path):
    data, model = build()
    x, *_ = next(data.eval_dataset().as_numpy_iterator())
    model.save(tmp_path / "model.keras")
    expected = model(x)
    if "sequence_length" in vars(data):
        x["padding_mask"] = x["padding_mask"] & (np.arange(8) < 5)
        expected, other = model(x), x | {"token_ids": x["token_ids"] * x["padding_mask"]}
    else:
        other = {
            name: np.pad(array, [(0, 0), (0, 3 * ("decoder" not in name))])
            for name, array in x.items()
        }
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "model.keras", compile=False)(other), expected, atol=1e-5
    )


def test_a_packed_document_sees_neither_its_neighbour_nor_its_future():
    data, model = language_model(pack=True)
    x = {
        "token_ids": np.array([[2, 5, 6, 2, 7, 8, 9, 4], [2, 9, 9, 2, 7, 8, 5, 5]]),
        "padding_mask": np.ones((2, 8), bool),
        "segment_ids": np.array([[1, 1, 1, 2, 2, 2, 2, 2]] * 2),
        "positions": np.array([[0, 1, 2, 0, 1, 2, 3, 4]] * 2),
    }
    one, other = np.asarray(model(x))
    assert np.isclose(one, other, atol=1e-5).all(axis=1).tolist() == [1, 0, 0, 1, 1, 1, 0, 0]
    assert one.shape == (8, data.vocab_size)


def train(folder, config, **data):
    flags = [f"--config.data.{name.replace('__', '.')}={value}" for name, value in data.items()]
    command = [sys.executable, "train.py", f"--config=configs/{config}.py", f"--workdir={folder}"]
    subprocess.run([*command, *flags], cwd=ROOT, check=True)
    return json.loads((folder / "metrics.json").read_text())


def unigram_perplexity(data):
    """On eval, of the counts of train's targets with one added to each."""

    def targets(dataset):
        return np.concatenate([y[weights > 0] for _, y, weights in dataset.as_numpy_iterator()])

    counts = np.bincount(targets(data.train_dataset()), minlength=data.vocab_size) + 1
    return np.exp(-np.log(counts / counts.sum())[targets(data.eval_dataset())].mean())


@pytest.mark.slow
def test_banking77_reaches_80_percent(tmp_path, data_dir):
    files = {split: data_dir / f"text/banking77/{split}.csv" for split in ("train", "test")}
    assert train(tmp_path, "text", label="category", **files)["test"]["accuracy"] >= 0.8


@pytest.mark.slow
@pytest.mark.quality
def test_multi30k_is_far_below_a_unigram_model(tmp_path, data_dir):
    files = {
        f"{split}__{side}": data_dir / f"text/multi30k/{name}.{language}.gz"
        for split, name in [("train", "train"), ("eval", "val")]
        for side, language in [("source", "en"), ("target", "de")]
    }
    perplexity = train(tmp_path, "translation", **files)["eval"]["perplexity"]
    assert perplexity < unigram_perplexity(kdm.load(tmp_path / "datamodule")) / 5


@pytest.mark.slow
@pytest.mark.quality
def test_tiny_shakespeare_is_far_below_a_unigram_model(tmp_path, data_dir):
    metrics = train(tmp_path, "language_model", train=data_dir / "text/tinyshakespeare.txt")
    assert metrics["eval"]["perplexity"] < unigram_perplexity(kdm.load(tmp_path / "datamodule")) / 3
