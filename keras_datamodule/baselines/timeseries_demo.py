"""Synthetic hourly electricity loads, for trying the time-series module without a download."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

_SITES = {"harbour": 420.0, "hillside": 90.0, "old town": 210.0}
_HOURS = 120 * 24


def write(folder: Path) -> dict[str, Any]:
    """Writes a seeded CSV of three series, and returns the module's arguments for it."""
    random = np.random.default_rng(0)
    hours = np.arange(_HOURS)
    times = (np.datetime64("2024-01-01T00") + hours.astype("m8[h]")).astype("M8[ms]")
    weekend = hours // 24 % 7 >= 5
    frames = []
    for site, level in _SITES.items():
        day = 2 * np.pi * (hours - random.uniform(7, 11)) / 24
        weather = np.convolve(random.normal(size=_HOURS), np.hanning(96) / 70, "same")
        shape = 1 + 0.25 * np.sin(day) + 0.1 * np.sin(2 * day) - 0.12 * weekend + weather
        load = level * (shape + random.normal(0, 0.02, _HOURS))
        frames.append(pl.DataFrame({"time": times, "site": site, "load": load.round(1)}))
    path = folder / "synthetic_load.csv"
    folder.mkdir(parents=True, exist_ok=True)
    pl.concat(frames).write_csv(path, datetime_format="%Y-%m-%d %H:%M")
    return {"train": str(path), "time": "time", "series": "site"}


def write_wide(folder: Path) -> dict[str, Any]:
    """Writes the same series as M4 has them: a row for each, and 48 more steps in a test file."""
    long = pl.read_csv(write(folder)["train"])
    loads = long["load"].to_numpy().reshape(len(_SITES), _HOURS)
    arguments = {}
    for split, values in {"train": loads[:, :-48], "test": loads[:, -48:]}.items():
        steps = pl.DataFrame(
            values, [f"V{2 + step}" for step in range(values.shape[1])], orient="row"
        )
        arguments[split] = str(folder / f"synthetic_wide_{split}.csv")
        steps.insert_column(0, pl.Series("V1", list(_SITES))).write_csv(arguments[split])
    return arguments
