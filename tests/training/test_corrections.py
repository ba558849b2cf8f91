"""A checkpoint outlives a correction that changes its run's examples.

Release 0.1 wrote the fixture, by `train`, one step into the second epoch. It trained on the week
that `eval_start` divides, so it had 7 windows where there are 6.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_datamodule as kdm

FIXTURE = Path(__file__).parents[1] / "fixtures" / "corrected-border"


def train(folder, batch_size=1, **fit):
    days = np.datetime64("2021-01-04") + np.arange(70)
    rows = [f"{day},{i % 10}\n" for i, day in enumerate(days)]
    (path := folder / "days.csv").write_text("".join(["t,v\n", *rows]))
    weeks = {"freq": "W", "duplicates": "mean", "eval_start": "2021-03-02"}
    data = kdm.TimeSeriesDataModule(path, time="t", window=2, batch_size=batch_size, **weeks)
    model = keras.Sequential([data.keras_inputs(), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    kdm.fit(model, data, checkpoint_dir=folder / "run", verbose=0, **{"epochs": 3, **fit})
    return model


def test_the_unfinished_epoch_begins_again(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "run")
    with pytest.warns(UserWarning, match="with 7 steps in an epoch. There are now 6"):
        model = train(tmp_path)
    assert model.history.epoch == [0, 1, 2]
    assert int(model.optimizer.iterations) == 7 + 1 + 6 + 6


def test_other_differences_are_still_refused(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "run")
    with pytest.raises(kdm.DataError, match="batch_size: was 1, is 2"):
        train(tmp_path, batch_size=2)


def test_another_length_of_epoch_is_refused_within_a_release(tmp_path):
    train(tmp_path, epochs=1)
    with pytest.raises(kdm.DataError, match="steps in an epoch: was 6, is 4"):
        train(tmp_path, steps_per_epoch=4)
