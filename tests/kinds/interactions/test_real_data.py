import json
import subprocess
import sys
from pathlib import Path

import pytest

import keras_datamodule as kdm
from tests.kinds.interactions.logs import FixedScores

ROOT = Path(__file__).parents[3]

pytestmark = pytest.mark.slow


def test_popularity_scores_as_the_reference_does_on_amazon_games(data_dir):
    data = kdm.InteractionDataModule(
        data_dir / "interactions" / "amazon_games.txt",
        user="column_0",
        item="column_1",
        negatives=1,
        eval_negatives=100,
        eval_size=1,
        test_size=1,
        batch_size=1024,
    )
    assert [data.num_examples(split) for split in data.splits] == [225_305, 30_901, 30_901]
    assert (len(data.item_counts) - 2, (data.item_counts > 0).sum()) == (23_715, 22_437)
    scores = kdm.evaluate(FixedScores(data.item_counts), data)
    assert scores.row(0)[:2] == pytest.approx((0.468, 0.275), abs=0.005)


@pytest.mark.quality
def test_the_shipped_config_beats_the_published_figure_on_amazon_games(data_dir, tmp_path):
    path = data_dir / "interactions" / "amazon_games.txt"
    flags = [f"--config.data.{f}" for f in (f"train={path}", "user=column_0", "item=column_1")]
    command = [sys.executable, "train.py", "--config=interactions", f"--workdir={tmp_path}"]
    subprocess.run([*command, *flags], cwd=ROOT, check=True)
    scores = json.loads((tmp_path / "metrics.json").read_text())["scores"]["test"]
    assert scores["hit@10"] > 0.741


def test_the_benchmark_runs_and_its_sampler_yields_our_examples():
    command = [sys.executable, "-m", "benchmarks", "interactions", "speed", "--quick"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "a per-example Python sampler" in result.stdout
