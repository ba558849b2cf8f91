"""NASA's C-MAPSS files of simulated turbofan engines, as windows labelled with remaining life."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import keras
import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.errors import DataError
from keras_datamodule.kind import Job, Kind
from keras_datamodule.kinds.timeseries.preparation import Preparation
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.window_kind import WindowKind
from keras_datamodule.kinds.timeseries.window_module import WindowDataModule
from keras_datamodule.readers.files.access import is_file
from keras_datamodule.readers.files.sources import Source, resolve
from keras_datamodule.readers.reading import Reading, TableOptions
from keras_datamodule.readers.tables import read_table

COLUMNS = [
    *("engine", "cycle"),
    *(f"setting_{number}" for number in range(1, 4)),
    *(f"sensor_{number}" for number in range(1, 22)),
]


@keras.saving.register_keras_serializable("keras_datamodule")
class TurbofanDataModule(WindowDataModule):
    """Reads `train_FD001.txt` and its kin as they are published. The label is `life`, in cycles.

    A training engine fails at its last cycle. For `test_FD001.txt`, the lives come from the
    `RUL_FD001.txt` beside it. They label only each engine's last cycle, which is what is scored.

    Args:
        train: The file of engines that ran until they failed.
        most_life: Caps the label, since wear doesn't show until late in an engine's life.
        **options: The shared arguments.
    """

    def __init__(self, train: Any = None, *, most_life: int = 125, **options: Any) -> None:
        roles: dict[str, Any] = {"label": "life", "series": "engine", "time": "cycle"}
        super().__init__(train, **(roles | options))
        self.most_life = checks.integer("most_life", most_life)

    def make_kind(self) -> Kind:
        return TurbofanKind(**vars(super().make_kind()), most_life=self.most_life)


@dataclass(frozen=True)
class TurbofanKind(WindowKind):
    """Names the columns, and adds the label."""

    most_life: int

    def files(self, source: Source) -> list[str]:
        return [*source.paths, *filter(None, map(_lives_file, source.paths))]

    def load(self, job: Job, state: SeriesState | None) -> Preparation:
        def read(path: str) -> pl.DataFrame:
            frame = _numbers(path, job.reading, len(COLUMNS))
            frame.columns = COLUMNS
            if job.split == "predict":
                return frame
            life = pl.col("cycle").max().over("engine") - pl.col("cycle")
            if lives := _lives_file(path):
                left = _numbers(lives, job.reading, 1).to_series()
                engines = frame["engine"].unique().sort()
                if len(left) != len(engines):
                    raise DataError(f"{lives} has {len(left)} lives for {len(engines)} engines.")
                life = pl.when(life == 0).then(pl.col("engine").replace_strict(engines, left))
            elif PurePath(path).name.startswith("test_"):
                raise DataError(f"{path}: its engines' lives are in a RUL_ file. Put it beside it.")
            return frame.with_columns(life=life.clip(0, self.most_life).cast(pl.Float32))

        return super().load(replace(job, read=job.read or read), state)


def _lives_file(path: str) -> str | None:
    name = PurePath(path).name
    lives = path.removesuffix(name) + name.replace("test_", "RUL_", 1)
    return lives if name.startswith("test_") and is_file(lives) else None


def _numbers(path: str, reading: Reading, columns: int) -> pl.DataFrame:
    reading = replace(reading, options=TableOptions(separator=r"\s+", header=False, decimal="."))
    frame = pl.concat(chunk.frame for chunk in read_table(resolve("path", path), reading).chunks)
    if frame.width != columns:
        raise DataError(f"{path} has {frame.width} columns, where C-MAPSS has {columns}.")
    return frame


def write_demo(folder: PurePath) -> dict[str, Any]:
    """Writes synthetic engines in the same format, and returns the module's arguments for them."""
    random, engines = np.random.default_rng(0), []
    for engine in range(1, 21):
        cycles = np.arange(1, random.integers(130, 220))
        wear = np.exp((cycles - cycles[-1]) / 40)[:, None] * np.linspace(-4, 4, len(COLUMNS) - 2)
        values = 500 + wear + random.normal(0, 0.3, wear.shape)
        engines.append(np.column_stack([np.full(len(cycles), engine), cycles, values]))
    path = str(folder / "train_synthetic.txt")
    np.savetxt(path, np.concatenate(engines), ["%d", "%d", *["%.3f"] * (len(COLUMNS) - 2)])
    return {"train": path}
