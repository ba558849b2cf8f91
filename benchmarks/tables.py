"""What detecting and checking cost on clean CSV files, and how tables scale."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import keras_datamodule as kdm
from benchmarks.harness import Bench, Figure, Row, seconds
from keras_datamodule.kind.protocol import Job
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table

LARGE = "A CSV of 11 columns"


class PlainPolars:
    """Makes a module read with `scan_csv` alone, which detects and checks nothing."""

    def _read_table(self, job: Job, **_: Any) -> Table:
        (path,) = job.sources[0].files

        def chunks() -> Iterator[Chunk]:
            line = 2
            for frame in pl.scan_csv(path).collect_batches():
                yield Chunk.at(frame, path, "line", line)
                line += frame.height

        spool = Spool(chunks(), job.reading.scratch)
        kinds: dict[Any, Any] = {pl.Float64: "float", pl.Int64: "number", pl.String: "string"}
        return Table(spool, {name: kinds[dtype] for name, dtype in spool.schema.items()})


def records(rows: int, seed: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    floats = {f"x{i}": rng.normal(size=rows).round(5) for i in range(8)}
    return pl.DataFrame(floats).with_columns(
        count=rng.integers(0, 10_000, rows),
        colour=pl.Series(["red", "green", "blue"]).gather(rng.integers(0, 3, rows)),
        label=rng.integers(0, 2, rows),
    )


def series(rows: int) -> pl.DataFrame:
    times = pl.Series(np.datetime64("2000", "ms") + np.arange(rows) * np.timedelta64(1, "m"))
    values = np.random.default_rng(0).normal(size=(rows, 7)).round(5)
    return pl.DataFrame(values).with_columns(date=times.dt.to_string("%F %T"))


def texts(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    words = pl.Series([f"word{i}" + "," * (i % 20 == 0) for i in range(5000)])
    lists = words.gather(rng.integers(0, len(words), 12 * rows)).reshape((rows, 12))
    return pl.DataFrame({"text": lists.arr.join(" "), "label": rng.integers(0, 2, rows)})


def prepare(make: Callable[[], kdm.DataModule], rows: int) -> int:
    make().prepare()
    return rows


def speed(bench: Bench) -> Iterator[Row]:
    rows = bench.size(600_000, 2000)
    cases: dict[str, tuple[pl.DataFrame, Any, dict[str, Any]]] = {
        "records": (records(rows), kdm.RecordDataModule, {"label": "label"}),
        "a time series": (series(rows), kdm.TimeSeriesDataModule, {"time": "date", "window": 96}),
        "text": (texts(rows // 4), kdm.TextDataModule, {}),
    }
    for name, (frame, module, options) in cases.items():
        path = bench.folder / "clean.csv"
        frame.write_csv(path)
        classes = {"ours": module, "plain": type("Plain", (PlainPolars, module), {})}
        makers = {key: functools.partial(cls, path, **options) for key, cls in classes.items()}
        firsts = [next(make().train_dataset().as_numpy_iterator()) for make in makers.values()]
        np.testing.assert_equal(*firsts)
        rates = bench.race(
            {key: functools.partial(prepare, make, frame.height) for key, make in makers.items()}
        )
        against = "the same with a plain chunked Polars read"
        workload = f"Preparing {name} from a clean CSV"
        yield Row(workload, against, rates["ours"], rates["plain"], 1.10, as_time=True)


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
