import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import keras_datamodule as kdm
from keras_datamodule import TimeSeriesDataModule as Series
from keras_datamodule.baselines import timeseries
from keras_datamodule.baselines.turbofans import TurbofanDataModule


def test_etth1_has_the_published_windows_and_repeat_error(data_dir, joined):
    data = Series(
        data_dir / "timeseries/ETTh1.csv",
        time="date",
        window=336,
        horizon=96,
        scale="standard",
        eval_start="2017-06-26",
        test_start="2017-10-24",
        end="2018-02-21",
    )
    assert [data.num_examples(split) for split in data.splits] == [8209, 2785, 2785]
    x, y = joined(data.test_dataset())
    assert np.mean((y - x[:, -1:]) ** 2, dtype=np.float64) == pytest.approx(1.29437, abs=5e-6)
    assert data.inverse_transform(np.zeros(7))[-1] == pytest.approx(17.128262)


@pytest.mark.parametrize(
    ("name", "options", "step", "windows"),
    [
        ("stocks", {"time": "date", "series": "symbol"}, "1 month", 560 - 5),
        (
            "tourism",
            {"time": "Quarter", "series": ["Region", "State", "Purpose"]},
            "1 quarter",
            304 * 79,
        ),
        (
            "m5_sales_exog_small",
            {"time": "ds", "series": "unique_id", "targets": "y"},
            "1 day",
            8 * 1968,
        ),
        (
            "beijing_pm25",
            {"time": ["year", "month", "day", "hour"], "targets": "TEMP"},
            "1 hour",
            43823,
        ),
        ("wp_log_R", {"time": "ds"}, "1 day", 2863 - 1 - 29),
        ("yosemite_temps", {"time": "ds", "missing": "fill"}, "5 minutes", 18720),
    ],
)
def test_real_files_have_the_gaps_they_have_and_no_others(data_dir, name, options, step, windows):
    data = Series(data_dir / f"timeseries/{name}.csv", window=1, **options)
    assert (data.describe().detected["train"]["step"], data.num_examples()) == (step, windows)


@pytest.mark.slow
@pytest.mark.quality
def test_dlinear_reproduces_the_published_error(data_dir, tmp_path):
    root = Path(__file__).parents[3]
    flags = [f"--config.data.train={data_dir}/timeseries/ETTh1.csv", f"--workdir={tmp_path}"]
    command = [sys.executable, "train.py", "--config=configs/etth1_dlinear.py", *flags]
    subprocess.run(command, cwd=root, check=True, capture_output=True)
    assert json.loads((tmp_path / "metrics.json").read_text())["test"]["loss"] <= 0.39


@pytest.mark.parametrize(("season", "expected"), [(1, (43.003, 11.608)), (24, (13.912, 1.193))])
def test_m4_has_the_competitions_scores(season, expected, data_dir, repeating):
    train, test = (data_dir / f"timeseries/m4/Hourly-{split}.csv" for split in ("train", "test"))
    data = Series(
        train, test=test, layout="wide", series="V1", continues=True, window=24, horizon=48
    )
    scores = kdm.evaluate(repeating(data, season), data, metrics=["smape", "mase@24"])
    assert scores.row(0) == pytest.approx(expected, abs=5e-4)


@pytest.mark.slow
def test_the_manuals_backtest_runs_on_m5(data_dir, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/timeseries.md").read_text("utf-8")
    sample = page.partition("## Scores and backtests")[2].split("```")[1].partition("\n")[2]
    assert len(sample.splitlines()) <= 6
    monkeypatch.chdir(data_dir / "timeseries")
    exec(sample, namespace := {"kdm": kdm, "timeseries": timeseries})
    result = namespace["result"]
    assert (result.scores.height, result.predictions["cutoff"].n_unique()) == (3 * 8, 3)
    assert 0 < result.scores["mase@7"].mean() < 2


def test_cmapss_labels_each_test_engines_last_window(data_dir, gathered):
    folder = data_dir / "timeseries/cmapss"
    files = {split: folder / f"{split}_FD001.txt" for split in ("train", "test")}
    data = TurbofanDataModule(**files, window=30, most_life=1000)
    assert (data.num_examples("train"), data.num_examples("test")) == (17_731, 100)
    assert gathered(data, "test").y.tolist() == np.loadtxt(folder / "RUL_FD001.txt").tolist()
    assert gathered(data).y[[0, 162]].tolist() == [162, 0]  # The first engine lasts 192 cycles.


@pytest.mark.slow
@pytest.mark.quality
@pytest.mark.parametrize(
    ("config", "files", "metric", "most"),
    [
        ("m4_hourly", "m4/Hourly-{}.csv", "smape", 13.912),
        ("cmapss", "cmapss/{}_FD001.txt", "rmse", 16),
    ],
)
def test_a_shipped_config_reaches_its_score(config, files, metric, most, data_dir, tmp_path):
    flags = [
        f"--config.data.{s}={data_dir}/timeseries/{files.format(s)}" for s in ("train", "test")
    ]
    command = [sys.executable, "train.py", f"--config={config}", f"--workdir={tmp_path}", *flags]
    subprocess.run(command, cwd=Path(__file__).parents[3], check=True, capture_output=True)
    assert json.loads((tmp_path / "metrics.json").read_text())["scores"]["test"][metric] < most
