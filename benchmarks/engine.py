"""The engine at scale: a 2 GB store, a plan for 100 million examples, a cold disk, the import."""

import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import keras_datamodule as kdm
from benchmarks.harness import Bench, Figure, drain, evict, private_bytes, seconds

LARGE = "A `read` subclass, rows of 128 floats"
LARGE_BYTES = 2_000_000_000

_WIDTH = 128
_CHUNK_ROWS = 16_384


class Floats(kdm.DataModule):
    def read(self, path: str) -> Iterator[dict[str, np.ndarray]]:
        with open(path, "rb") as file:
            while (values := np.fromfile(file, np.float32, _CHUNK_ROWS * _WIDTH)).size:
                rows = values.reshape(-1, _WIDTH)
                yield {"x": rows, "y": rows[:, 0]}


def large(folder: Path, size: int) -> Path:
    generator, rows = np.random.default_rng(0), size // (4 * _WIDTH)
    with open(folder / "floats.bin", "wb") as file:
        for start in range(0, rows, _CHUNK_ROWS):
            generator.random((min(_CHUNK_ROWS, rows - start), _WIDTH), np.float32).tofile(file)
    return folder / "floats.bin"


def open_large(path: Path, **options: Any) -> kdm.DataModule:
    return Floats(path, **{"batch_size": 256, "eval_size": 0.01, **options})


def scale(bench: Bench) -> Iterator[Figure]:
    yield from _huge_plan(bench)
    yield _thirty_epochs(bench)
    yield from _cold_cache(bench)
    yield _import_time(bench)


def _huge_plan(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000_000, 200_000)
    data = kdm.DataModule({"x": np.zeros(count, np.uint8)}, batch_size=256).prepare()
    start = seconds(lambda: next(iter(data.train_dataset())))
    yield Figure(f"{count:,} examples: from the store to a first batch", f"{start:.2f} s")
    far = seconds(lambda: next(iter(data.train_dataset_from(1000 * data.steps_per_epoch - 9))))
    yield Figure("The same, seeking to the end of epoch 1,000", f"{far:.2f} s")
    batches = data.train_dataset_from(data.steps_per_epoch - 500).take(1000)
    waits = np.diff([time.perf_counter() for _ in batches]) * 1000
    yield Figure("The same, the longest wait across an epoch's turn", f"{waits.max():.0f} ms")


def _thirty_epochs(bench: Bench) -> Figure:
    batches = open_large(large(bench.folder, bench.size(50_000_000, 500_000))).train_dataset()
    memory = [drain(batches, 0) or private_bytes() / 1e6 for _ in range(30)]
    growth = statistics.median(memory[-5:]) - statistics.median(memory[:5])
    return Figure("Private memory, epochs 26-30 against epochs 1-5", f"{growth:+.0f} MB")


def _cold_cache(bench: Bench) -> Iterator[Figure]:
    """Reads the start of an epoch with none of the store in the page cache."""
    path, cache = large(bench.folder, bench.size(LARGE_BYTES, 2_000_000)), bench.folder / "cache"
    steps = bench.size(256, 4)
    for block in (None, 1024):
        options = {"cache_dir": cache, "shuffle_block": block}
        open_large(path, **options).prepare()
        rates = []
        for seed in range(bench.size(3, 1)):
            evict(cache)
            batches = open_large(path, seed=seed, **options).train_dataset()
            rates.append(
                256 * steps / seconds(lambda b=batches: drain(itertools.islice(b, steps), 0))
            )
            del batches
        order = f"`shuffle_block={block}`" if block else "the global shuffle"
        what = f"{path.stat().st_size / 1e9:.1g} GB from a cold cache, {steps} batches, {order}"
        yield Figure(what, f"{statistics.median(rates):,.0f} examples/s")


def _import_time(bench: Bench) -> Figure:
    program = (
        "import time, tensorflow, keras; clock = time.perf_counter; start = clock();"
        "import keras_datamodule as kdm; imported = clock(); kdm.TimeSeriesDataModule;"
        "print(imported - start, clock() - imported)"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", program]) for _ in range(bench.size(3, 1))
    ]
    imported, used = np.median([list(map(float, run.split())) for run in runs], axis=0)
    what = "`import keras_datamodule` after TensorFlow and Keras"
    return Figure(what, f"{imported:.3f} s, and {used:.2f} s at a module's first use")
