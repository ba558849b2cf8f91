"""Real files and real tokenizers, against what transformers makes of them; the manual's recipes."""

import gzip
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import polars as pl
import pytest
import sacrebleu

import keras_datamodule as kdm
from keras_datamodule.baselines import text as baselines

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
oracle = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("transformers_oracle.py"))))
DIGESTS = json.loads(oracle.DIGESTS.read_text())
GSM8K = {"prompt": "question", "completion": "answer"}


def rows_of(dataset):
    """Each example's arrays, without padding."""
    for x, *rest in dataset.as_numpy_iterator():
        arrays = x | (dict(zip(["y", "weights"], rest, strict=True)) if len(rest) == 2 else {})
        for row, mask in enumerate(x["padding_mask"]):
            yield {name: own[row, mask].astype(int).tolist() for name, own in arrays.items()}


@pytest.mark.parametrize("cut", oracle.CUTS)
@pytest.mark.parametrize("model", oracle.MODELS)
def test_stsb_pairs_equal_those_of_transformers(model, cut, data_dir):
    data = kdm.TextDataModule(
        data_dir / "text/stsb/train.csv",
        header=False,
        text="column_0",
        pair="column_1",
        label="column_2",
        tokenizer=f"hf://{oracle.MODELS[model]}",
        max_length=oracle.CUTS[cut][0],
        truncate=oracle.CUTS[cut][1],
        shuffle=False,
    )
    rows = [(row["token_ids"], row["segment_ids"]) for row in rows_of(data.train_dataset())]
    assert (len(rows), oracle.digest(rows)) == (5749, DIGESTS[f"{model} pairs {cut}"])


@pytest.mark.parametrize("model", oracle.MODELS)
def test_wnut_words_align_as_in_transformers(model, data_dir):
    def read(**options):
        path, tokenizer = data_dir / "text/wnut17/train.conll", f"hf://{oracle.MODELS[model]}"
        data = kdm.TaggingDataModule(path, tokenizer=tokenizer, shuffle=False, **options)
        rows = list(rows_of(data.train_dataset()))
        places = [np.flatnonzero(row["weights"]).tolist() for row in rows]
        firsts = [
            (r["token_ids"][i], r["y"][i]) for r, own in zip(rows, places, strict=True) for i in own
        ]
        return (
            data,
            [(row["token_ids"], own) for row, own in zip(rows, places, strict=True)],
            firsts,
        )

    data, rows, firsts = read()
    assert (len(rows), len(firsts), data.num_classes) == (3394, 62730, 13)
    assert sum(data.class_names[tag].startswith("B-") for _, tag in firsts) == 1975
    assert oracle.digest(rows) == DIGESTS[f"{model} words"]
    assert read(max_length=16)[2] == firsts


@pytest.mark.parametrize("cut", oracle.CHAT_CUTS)
@pytest.mark.parametrize("model", oracle.MODELS)
def test_gsm8k_answer_masks_equal_those_of_transformers(model, cut, data_dir):
    data = kdm.ChatDataModule(
        {"question": ["a"], "answer": ["b"]},
        eval=data_dir / "text/gsm8k_test.jsonl",
        tokenizer=f"hf://{oracle.MODELS[model]}",
        chat_template=None if model == "smollm2" else oracle.TEMPLATE,
        sequence_length=oracle.CHAT_CUTS[cut][0],
        truncate=oracle.CHAT_CUTS[cut][1],
        **GSM8K,
    )
    rows = [(r["token_ids"] + r["y"][-1:], r["weights"]) for r in rows_of(data.eval_dataset())]
    assert (len(rows), oracle.digest(rows)) == (1319, DIGESTS[f"{model} chats {cut}"])


def test_packed_gsm8k_has_under_3_percent_padding_and_splits_no_conversation(data_dir):
    def read(pack):
        path, tokenizer = data_dir / "text/gsm8k_test.jsonl", f"hf://{oracle.MODELS['smollm2']}"
        data = kdm.ChatDataModule(
            path, tokenizer=tokenizer, sequence_length=1024, pack=pack, **GSM8K
        )
        assert data.tokenizer.end_id == 2
        return list(rows_of(data.train_dataset()))

    packed = read(pack=True)
    padding = 1 - np.mean([len(row["y"]) for row in packed]) / 1024
    print(f"{len(packed)} rows, {padding:.2%} padding")
    assert padding < 0.03
    borders = (np.flatnonzero(np.diff(row["segment_ids"])) + 1 for row in packed)
    segments = map(np.split, (np.array(row["token_ids"]) for row in packed), borders)
    whole = sorted(row["token_ids"] for row in read(pack=False))
    assert sorted(ids.tolist() for row in segments for ids in row) == whole


def run_recipe(marker, folder, monkeypatch):
    """Runs the sample of docs/text.md that holds `marker`, in the folder of its files."""
    samples = re.findall(
        r"^```py\n(.*?)^```", (ROOT / "docs/text.md").read_text("utf-8"), re.S | re.M
    )
    [sample] = [sample for sample in samples if marker in sample]
    assert len(sample.splitlines()) <= 6
    monkeypatch.chdir(folder)
    keras.utils.set_random_seed(0)
    exec(sample, names := {"kdm": kdm, "baselines": baselines, "pl": pl})
    return SimpleNamespace(**names)


def check_multi30k_recipe(folder, monkeypatch):
    """Returns the recipe's scores, once sacrebleu has found the same against the file itself."""
    run = run_recipe("multi30k", folder, monkeypatch)
    references = gzip.decompress(Path("multi30k/test_2016_flickr.de.gz").read_bytes())
    predicted = kdm.predict(run.model, run.data, {"source": "multi30k/test_2016_flickr.en.gz"})
    texts = predicted["prediction"].to_list(), [references.decode().splitlines()]
    print(scores := run.scores.row(0, named=True))
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(*texts).score, rel=0.005)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(*texts).score, rel=0.005)
    return scores


def test_the_manual_scores_bleu_on_the_first_lines_of_multi30k(data_dir, tmp_path, monkeypatch):
    (tmp_path / "multi30k").mkdir()
    for name, count in [("train", 1000), ("test_2016_flickr", 16)]:
        for file in f"multi30k/{name}.en.gz", f"multi30k/{name}.de.gz":
            lines = gzip.decompress((data_dir / "text" / file).read_bytes()).splitlines(True)
            (tmp_path / file).write_bytes(gzip.compress(b"".join(lines[:count])))
    assert check_multi30k_recipe(tmp_path, monkeypatch)["bleu"] > 0


@pytest.mark.quality
def test_the_manual_scores_bleu_on_multi30k(data_dir, monkeypatch):
    assert check_multi30k_recipe(data_dir / "text", monkeypatch)["bleu"] > 15  # Measured: 18.0.


def test_the_manual_lists_the_misclassified_rows_of_banking77(data_dir, monkeypatch):
    run = run_recipe("banking77", data_dir / "text", monkeypatch)
    source = pl.read_csv("banking77/test.csv")
    assert source[run.wrong["row"]].rows() == run.wrong["text", "truth"].rows()
    accuracy = run.model.evaluate(run.data.test_dataset(), verbose=0, return_dict=True)["accuracy"]
    assert 0 < run.wrong.height == round(3080 * (1 - accuracy)) < 700


@pytest.mark.quality
def test_the_tagging_config_reports_entity_f1_on_wnut(data_dir, tmp_path):
    files = {"train": "train.conll", "test": "dev.conll"}
    flags = [
        f"--config.data.{split}={data_dir}/text/wnut17/{name}" for split, name in files.items()
    ]
    command = [sys.executable, "train.py", "--config=configs/tagging.py", f"--workdir={tmp_path}"]
    subprocess.run([*command, *flags], cwd=ROOT, check=True)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["scores"]["test"]["entity_f1"] > 0.14  # Measured: 0.175.
