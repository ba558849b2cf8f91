"""Prepares a synthetic CSV on two Dask workers, at two sizes, watching the driver's memory."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import tables
from benchmarks.harness import Bench, Figure, PeakMemory

_OPTIONS = {"scale": "standard", "eval_size": 0.1}


def scale(bench: Bench) -> Iterator[Figure]:
    largest = bench.size(500_000_000, 1_000_000)
    for size in (largest,) if bench.quick else (largest // 10, largest):
        (folder := bench.folder / f"cluster-{size}").mkdir()
        path = tables.large(folder, size)
        command = [sys.executable, "-m", "benchmarks.cluster", str(path)]
        found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        yield Figure(
            f"{tables.LARGE} on two workers, {path.stat().st_size / 1e6:,.0f} MB",
            f"{found['rows']:,} rows; the driver takes {found['megabytes']:.0f} MB private and "
            f"{found['driver']:.1f} CPU s, and the workers {found['workers']:.1f} CPU s; a store "
            f"of {found['store']:,.0f} MB; one machine takes {found['alone']:.1f} CPU s",
        )


def _measure(path: Path) -> dict[str, float]:
    import distributed

    small = tables.large(_made(path.parent / "small"), 100_000)
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        # Imports are no part of the figures.
        client.run(tables.open_large, small)
        tables.open_large(small, cache_dir=small.parent / "cache").prepare(client.get_executor())
        workers, driver = sum(client.run(_cpu_seconds).values()), _cpu_seconds()
        with PeakMemory() as peak:
            data = tables.open_large(path, cache_dir=path.parent / "cache", **_OPTIONS)
            data.prepare(client.get_executor())
        driver = _cpu_seconds() - driver
        workers = sum(client.run(_cpu_seconds).values()) - workers
    began = _cpu_seconds()
    tables.open_large(path, cache_dir=path.parent / "alone", **_OPTIONS).prepare()
    return {
        "alone": _cpu_seconds() - began,
        "rows": sum(map(data.num_examples, data.splits)),
        "megabytes": peak.megabytes,
        "driver": driver,
        "workers": workers,
        "store": sum(file.stat().st_size for file in (path.parent / "cache").rglob("*")) / 1e6,
    }


def _cpu_seconds() -> float:
    return time.process_time()


def _made(folder: Path) -> Path:
    folder.mkdir()
    return folder


if __name__ == "__main__":
    print(json.dumps(_measure(Path(sys.argv[1]))))
