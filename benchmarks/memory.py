"""Prepares and reads a large source in fresh processes, at two sizes, watching private memory."""

import importlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.harness import Bench, Figure, PeakMemory, drain, evict, seconds


def measure(file: ModuleType, bench: Bench) -> Iterator[Figure]:
    if not hasattr(file, "large"):
        return
    largest = bench.size(getattr(file, "LARGE_BYTES", 500_000_000), 2_000_000)
    for size in (largest // 10, largest):
        folder = bench.folder / str(size)
        (folder / "source").mkdir(parents=True)
        path = file.large(folder / "source", size)
        made, reopened = (
            _apart(file.__name__, step, path, folder / "cache") for step in ("prepare", "reopen")
        )
        yield Figure(
            f"{file.LARGE}, {_megabytes(folder / 'source')} MB",
            f"prepared in {made['seconds']:.1f} s; {made['megabytes']:.0f} MB private; a store of "
            f"{_megabytes(folder / 'cache')} MB; {made['rate']:,.0f} batches/s; reopened to a "
            f"first batch in {reopened['seconds']:.2f} s",
        )


def _megabytes(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*')) / 1e6:,.0f}"


def _apart(*arguments: Any) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.memory", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _here(name: str, step: str, path: str, cache: str) -> dict[str, float]:
    with PeakMemory() as peak:
        data = importlib.import_module(name).open_large(Path(path), cache_dir=cache)
        if step == "reopen":
            evict(Path(cache))  # The worst case. How much a machine keeps cached is chance.
            began = time.perf_counter()
            next(_kept := iter(data.train_dataset()))  # Closing it waits for the prefetch.
            return {"seconds": time.perf_counter() - began}
        preparation = seconds(data.prepare)
        batches = data.train_dataset()
        rate = len(batches) / seconds(lambda: drain(batches, 0))
    return {"seconds": preparation, "megabytes": peak.megabytes, "rate": rate}


if __name__ == "__main__":
    import keras_datamodule as kdm

    for imported in (*kdm.__all__, sys.argv[1]):  # Memory is counted above the imports.
        getattr(kdm, imported, None) or importlib.import_module(imported)
    print(json.dumps(_here(*sys.argv[1:])))
