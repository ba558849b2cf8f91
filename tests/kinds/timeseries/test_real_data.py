import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from keras_datamodule import TimeSeriesDataModule as Series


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
def test_dlinear_reproduces_the_published_error(data_dir, tmp_path):
    root = Path(__file__).parents[3]
    flags = [f"--config.data.train={data_dir}/timeseries/ETTh1.csv", f"--workdir={tmp_path}"]
    command = [sys.executable, "train.py", "--config=configs/etth1_dlinear.py", *flags]
    subprocess.run(command, cwd=root, check=True, capture_output=True)
    assert json.loads((tmp_path / "metrics.json").read_text())["test"]["loss"] <= 0.39
