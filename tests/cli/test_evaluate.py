"""The `evaluate` command, scores in metrics.json, and `--config.folds`."""

import json
from pathlib import Path

import polars as pl
import pytest

from keras_datamodule.cli.main import main
from tests.evaluation.test_folds import TABLE

FLAGS = ["--config=records", "--workdir=run", "--config.epochs=1", "--config.data.train=a.csv"]


def test_a_run_is_cross_validated_scored_and_scored_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("a.csv")
    columns = [f"--config.data.{flag}" for flag in ("label=pet", "features=n", "id=shop")]
    assert (
        main(["train", *FLAGS, *columns, "--config.folds=2", "--config.metrics=accuracy,auc"]) == 0
    )
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["scores"]["eval"]["accuracy"] == pytest.approx(metrics["eval"]["accuracy"])
    assert [list(fold) for fold in metrics["folds"]] == [["fold", "accuracy", "auc"]] * 2
    assert sorted(pl.read_parquet("run/out-of-fold.parquet")["row"]) == list(range(60))

    for folder, expected in ("run", metrics["scores"]["eval"]), ("run/fold-1", metrics["folds"][1]):
        assert main(["evaluate", f"--workdir={folder}", "--output=scores.csv"]) == 0
        assert pl.read_csv("scores.csv")["auc"][0] == pytest.approx(expected["auc"])
    by = ["--split=train", "--by=shop", "--metrics=macro_f1", "--predictions=rows.parquet"]
    assert main(["evaluate", "--workdir=run", "--output=scores.csv", *by]) == 0
    assert pl.read_csv("scores.csv").columns == ["shop", "macro_f1"]
    assert "truth" in pl.read_parquet("rows.parquet")

    assert main(["evaluate", "--workdir=run", "--output=a.csv"]) == 1
    assert "would overwrite" in capsys.readouterr().err
    TABLE.reverse().write_csv("a.csv")
    assert main(["evaluate", "--workdir=run"]) == 1
    assert "`train` has changed since the run" in capsys.readouterr().err


def test_a_wrong_metric_is_refused_before_training(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *FLAGS, "--config.metrics=acuracy"]) == 1
    assert 'Did you mean "accuracy"' in capsys.readouterr().err
