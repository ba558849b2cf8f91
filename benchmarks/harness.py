"""What every benchmark shares: taking turns, medians, ratios, and private memory.

A benchmark file defines any of these, and `python -m benchmarks` runs them:

    def speed(bench: Bench) -> Iterator[Row]        ratios against baselines, in this process
    def fits(bench: Bench) -> Iterator[Row]         `fit_row`s; run once for each backend
    def scale(bench: Bench) -> Iterator[Figure]     other measured figures
    def large(folder: Path, size: int) -> Path      writes a source of about `size` bytes
    def open_large(path: Path, **options) -> DataModule     the module that reads it

`large` and `open_large` are measured in fresh processes, at two sizes, by `benchmarks.memory`.
Beside them, `LARGE` names the source, and `LARGE_BYTES` may set its size.
"""

import gc
import itertools
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_datamodule.compat.datasets import fast_iterating


@dataclass(frozen=True)
class Sample:
    """A contender too slow for whole epochs: `count` batches of `size` examples.

    Each turn has a new iterator, since one left open would prefetch during the others' turns. Its
    first batch is not timed, as that waits for the shuffle buffer to fill.
    """

    batches: Iterable[Any]
    count: int
    size: int

    def rate(self) -> float:
        next(running := iter(self.batches))
        return _rate(lambda: self.size * sum(1 for _ in itertools.islice(running, self.count)))


Contender = Callable[[], int] | Sample  # A function returns how many examples it made.


@dataclass(frozen=True)
class Bench:
    """The surroundings of a benchmark.

    Attributes:
        folder: An empty scratch folder.
        quick: Use tiny sizes: the run only shows that the benchmark works.
    """

    folder: Path
    quick: bool = False

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def real(self, name: str) -> Path | None:
        """A file of real data, or None, with a word on why its rows are skipped."""
        path = Path(os.environ.get("KDM_DATA_DIR", "../shared/data")) / name
        if path.exists():
            return path
        print(f"Skipping what needs {name}: set KDM_DATA_DIR to the folder that holds it.")
        return None

    def race(self, contenders: Mapping[str, Contender], rounds: int = 5) -> dict[str, float]:
        """Runs the contenders in turn, after a warm-up. Returns their median examples a second."""
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(1 + self.size(rounds, 1)):
            for name, run in contenders.items():
                rates[name].append(run.rate() if isinstance(run, Sample) else _rate(run))
        return {name: statistics.median(measured[1:]) for name, measured in rates.items()}


@dataclass(frozen=True)
class Row:
    """Our rate against a baseline's, both in examples per second.

    Attributes:
        target: The least ratio of rates to accept.
        preparation: Seconds that our module took to prepare.
        epoch: Examples in an epoch, to work out when preparation has paid for itself.
        as_time: Shows the ratio of times instead; `target` is then the most to accept.
    """

    workload: str
    against: str
    ours: float
    theirs: float
    target: float | None = None
    preparation: float | None = None
    epoch: int | None = None
    as_time: bool = False

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours if self.as_time else self.ours / self.theirs


@dataclass(frozen=True)
class Figure:
    """Anything else that was measured, with its unit in `value`."""

    what: str
    value: str


def seconds(action: Callable[[], Any]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _rate(make: Callable[[], int]) -> float:
    began = time.perf_counter()
    return make() / (time.perf_counter() - began)


def drain(batches: Iterable[Any], examples: int) -> int:
    """Takes every batch in Python, as a training loop does, and returns `examples`."""
    for _ in batches:
        pass
    return examples


def fit_row(
    bench: Bench, workload: str, data: Any, model: keras.Model, target: float | None = None
) -> Row:
    """`model.fit` on the module against the same fit on batches that are already in memory.

    With one shape, that is one constant batch. With several, it is an epoch held by `cache()`, as
    the model's work depends on the shapes.
    """
    preparation = seconds(data.prepare)
    ours = data.train_dataset()
    steps, examples = len(ours), data.num_examples("train")
    if all(None not in spec.shape[1:] for spec in tf.nest.flatten(ours.element_spec)):
        constant = tf.data.Dataset.from_tensors(next(iter(ours))).repeat(steps)
    else:
        constant = data.train_dataset().cache()
        drain(constant, 0)
    constant = fast_iterating(constant)  # As ours is. On JAX, Keras loops over it in Python.

    def fit(dataset: tf.data.Dataset) -> int:
        model.fit(dataset, epochs=2, shuffle=False, verbose=0)
        return 2 * examples

    rates = bench.race({"ours": lambda: fit(ours), "constant": lambda: fit(constant)}, rounds=5)
    name = f"`model.fit`, {workload}, {keras.backend.backend()}"
    against = "the same fit on batches in memory"
    return Row(name, against, rates["ours"], rates["constant"], target, preparation, as_time=True)


def evict(cache: Path) -> None:
    """Drops the stores in a folder from the page cache."""
    gc.collect()  # Pages that are still mapped can't be evicted.
    for file in cache.rglob("*.npy"):
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def private_bytes() -> int:
    """Anonymous resident memory. Mapped files are the page cache's, and can be dropped."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) * 1024


class PeakMemory:
    """Samples private memory while its block runs. `megabytes` is the peak above the start."""

    def __enter__(self) -> "PeakMemory":
        self._start = self._peak = private_bytes()
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample)
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        self.megabytes = (max(self._peak, private_bytes()) - self._start) / 1e6

    def _sample(self) -> None:
        while not self._done.wait(0.005):
            self._peak = max(self._peak, private_bytes())
