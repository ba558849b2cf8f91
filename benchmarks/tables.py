"""How tables scale, in files and in bytes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import keras_datamodule as kdm
from benchmarks.harness import Bench, Figure, seconds

LARGE = "A CSV of 11 columns"


def records(rows: int, seed: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    floats = {f"x{i}": rng.normal(size=rows).round(5) for i in range(8)}
    return pl.DataFrame(floats).with_columns(
        count=rng.integers(0, 10_000, rows),
        colour=pl.Series(["red", "green", "blue"]).gather(rng.integers(0, 3, rows)),
        label=rng.integers(0, 2, rows),
    )


def scale(bench: Bench) -> Iterator[Figure]:
    count = bench.size(10_000, 20)
    frame = records(20 * count)
    folder = bench.folder / "small"
    folder.mkdir()
    for i, part in enumerate(frame.iter_slices(20)):
        part.write_csv(folder / f"{i:05}.csv")
    frame.write_csv(bench.folder / "whole.csv")
    many, one = (
        seconds(kdm.RecordDataModule(source, label="label").prepare)
        for source in (folder, bench.folder / "whole.csv")
    )
    plain = seconds(pl.scan_csv(folder / "*.csv").collect)
    yield Figure(
        f"Preparing {count:,} CSV files of 20 rows",
        f"{many:.1f} s, or {1e3 * (many - one) / count:.2f} ms a file more than one file of them; "
        f"Polars alone reads them in {plain:.1f} s",
    )


def large(folder: Path, size: int) -> Path:
    path = folder / "large.csv"
    with path.open("wb") as file:
        while (written := file.tell()) < size:
            rows = min(200_000, 100 + size // 80)
            file.write(records(rows, seed=written).write_csv(include_header=not written).encode())
    return path


def open_large(path: Path, **options: Any) -> kdm.DataModule:
    return kdm.RecordDataModule(path, label="label", batch_size=1024, **options)
