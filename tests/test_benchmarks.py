import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timeseries", "records", "ranking", "text", "preparation"])
def test_a_benchmark_runs_and_its_baselines_yield_our_examples(name, data_dir, monkeypatch):
    monkeypatch.setenv("KDM_DATA_DIR", str(data_dir))
    command = [sys.executable, "-m", "benchmarks", name, "speed", "--quick"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "| Workload |" in result.stdout
