"""Shuffled forecasting windows against the usual ways of making them."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import grain
import keras
import numpy as np
import polars as pl
import tensorflow as tf

import keras_datamodule as kdm
from benchmarks.harness import (
    Bench,
    Contender,
    Figure,
    PeakMemory,
    Row,
    Sample,
    drain,
    fit_row,
    seconds,
)

WINDOW, HORIZON, COLUMNS, BATCH = 96, 24, 7, 256
SPAN = WINDOW + HORIZON
LARGE = "A CSV of time series, 16 columns"


def speed(bench: Bench) -> Iterator[Row]:
    steps = np.random.default_rng(0).random((bench.size(1_000_000, 3000), COLUMNS), np.float32)
    steps[:, 0] = np.arange(len(steps))  # So that a window shows where it came from.
    data = kdm.TimeSeriesDataModule(steps, window=WINDOW, horizon=HORIZON, batch_size=BATCH)
    preparation, windows = seconds(data.prepare), data.num_examples()
    ours = data.train_dataset()
    _check(next(iter(ours)), steps)

    # Each makes enough batches to reach the rate of a long run. Ours makes a whole epoch.
    baselines = {
        "`timeseries_dataset_from_array`": (50, 200, [_keras_utility(steps)]),
        "`window` + `flat_map`": (150, 150, [_window_and_flat_map(steps)]),
        "a bare NumPy gather": (0.5, len(ours), [_numpy(steps)]),
        "Grain, at its best settings": (3, 60, list(_grain_variants(steps))),
    }
    contenders: dict[str, Contender] = {"ours": lambda: drain(ours, windows)}
    for name, (_, batches, variants) in baselines.items():
        for index, variant in enumerate(variants):
            _check(next(iter(variant)), steps)
            contenders[f"{name} {index}"] = Sample(variant, bench.size(batches, 2), BATCH)
    rates = bench.race(contenders)

    workload = f"Windows: {len(steps):,} x {COLUMNS}, {WINDOW} in, {HORIZON} out, batch {BATCH}"
    for name, (target, _, variants) in baselines.items():
        best = max(rates[f"{name} {index}"] for index in range(len(variants)))
        yield Row(workload, name, rates["ours"], best, target, preparation, windows)
    yield _labelled(bench, steps)
    yield _scaled_per_window(bench, steps)


def _labelled(bench: Bench, steps: np.ndarray) -> Row:
    labels = np.arange(len(steps)) // 500 % 5
    table = pl.DataFrame(steps).with_columns(label=labels)
    data = kdm.WindowDataModule(table, window=WINDOW, label="label", batch_size=BATCH)
    theirs = keras.utils.timeseries_dataset_from_array(
        steps, labels[WINDOW - 1 :], WINDOW, batch_size=BATCH, shuffle=True, seed=0
    )

    def check(x: np.ndarray, y: np.ndarray) -> None:
        starts = x[:, 0, 0].astype(np.int64)
        np.testing.assert_array_equal(x, steps[starts[:, None] + np.arange(WINDOW)])
        np.testing.assert_array_equal(y, labels[starts + WINDOW - 1])

    workload = f"Labelled windows: {len(steps):,} x {COLUMNS}, {WINDOW} steps, batch {BATCH}"
    return _against_keras(bench, workload, data, theirs.repeat(), check)


def _scaled_per_window(bench: Bench, steps: np.ndarray) -> Row:
    shape = {"window": WINDOW, "horizon": HORIZON, "batch_size": BATCH}
    data = kdm.TimeSeriesDataModule(steps, scale_per_window=True, **shape)

    def standardize(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, variance = tf.nn.moments(x, axes=[1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance), (y - mean) * tf.math.rsqrt(variance)

    def check(x: np.ndarray, y: np.ndarray) -> None:
        counted = (np.arange(SPAN) - np.arange(WINDOW).mean()) / np.arange(WINDOW).std()
        first = np.concatenate([x, y], axis=1)[:, :, 0]  # The column that counts steps.
        np.testing.assert_allclose(first, np.tile(counted, (BATCH, 1)), atol=0.02)
        np.testing.assert_allclose(x.std(axis=1), 1, atol=0.001)

    theirs = _keras_utility(steps).map(standardize, num_parallel_calls=tf.data.AUTOTUNE)
    workload = f"Windows scaled one by one: {len(steps):,} x {COLUMNS}, {WINDOW} in, {HORIZON} out"
    return _against_keras(bench, workload, data, theirs, check)


def _against_keras(
    bench: Bench, workload: str, data: Any, theirs: tf.data.Dataset, check: Callable[..., None]
) -> Row:
    preparation, windows = seconds(data.prepare), data.num_examples()
    ours, theirs = data.train_dataset(), theirs.prefetch(tf.data.AUTOTUNE)
    for batches in (ours, theirs):
        check(*map(np.asarray, next(iter(batches))))
    sample = Sample(theirs, bench.size(200, 2), BATCH)
    rates = bench.race({"ours": lambda: drain(ours, windows), "theirs": sample})
    against = "`timeseries_dataset_from_array`"
    return Row(workload, against, rates["ours"], rates["theirs"], 30, preparation, windows)


def _check(batch: Any, steps: np.ndarray) -> None:
    """Every contender yields true windows, from places that are not in order."""
    x, y = map(np.asarray, batch)
    starts = x[:, 0, 0].astype(np.int64)
    expected = steps[starts[:, None] + np.arange(SPAN)]
    np.testing.assert_array_equal(x, expected[:, :WINDOW])
    np.testing.assert_array_equal(y, expected[:, WINDOW:])
    assert len(set(starts)) == BATCH and (np.diff(starts) < 0).any()


def _split(windows: Any) -> tuple[Any, Any]:
    return windows[:, :WINDOW], windows[:, WINDOW:]


def _keras_utility(steps: np.ndarray) -> tf.data.Dataset:
    windows = keras.utils.timeseries_dataset_from_array(
        steps, None, SPAN, batch_size=BATCH, shuffle=True, seed=0
    )
    return windows.repeat().map(_split).prefetch(tf.data.AUTOTUNE)


def _window_and_flat_map(steps: np.ndarray) -> tf.data.Dataset:
    windows = tf.data.Dataset.from_tensor_slices(steps).window(SPAN, shift=1, drop_remainder=True)
    windows = windows.flat_map(lambda window: window.batch(SPAN)).shuffle(10_000, seed=0)
    return windows.repeat().batch(BATCH).map(_split).prefetch(tf.data.AUTOTUNE)


def _gatherer(steps: np.ndarray) -> Callable[[Any], tuple[np.ndarray, np.ndarray]]:
    windows = np.lib.stride_tricks.sliding_window_view(steps, SPAN, axis=0).transpose(0, 2, 1)
    inputs, targets = _split(windows)
    return lambda starts: (inputs[starts], targets[starts])


def _numpy(steps: np.ndarray) -> Iterator[Any]:
    gather, random = _gatherer(steps), np.random.default_rng(0)
    while True:
        order = random.permutation(len(steps) - SPAN + 1)
        for first in range(0, len(order) - BATCH + 1, BATCH):
            yield gather(order[first : first + BATCH])


def _grain_variants(steps: np.ndarray) -> Iterator[Iterable[Any]]:
    """A window at a time, and a batch of indices at a time; each with and without threads."""
    starts = grain.MapDataset.range(len(steps) - SPAN + 1).shuffle(seed=0).repeat()
    gather = _gatherer(steps)
    for batches in (starts.map(gather).batch(BATCH), starts.batch(BATCH).map(gather)):
        for threads in (0, 2):
            options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
            yield batches.to_iter_dataset(options)


def fits(bench: Bench) -> Iterator[Row]:
    if not (path := bench.real("timeseries/ETTh1.csv")):
        return
    end = "2016-07-22" if bench.quick else "2017-06-26"
    data = kdm.TimeSeriesDataModule(
        path, time="date", window=336, horizon=96, end=end, scale="standard", drop_remainder=True
    )
    swap = [keras.layers.Permute((2, 1)) for _ in range(2)]
    model = keras.Sequential([keras.Input((336, 7)), swap[0], keras.layers.Dense(96), swap[1]])
    model.compile("adam", "mse")
    yield fit_row(bench, "a linear model on ETTh1 (336 in, 96 out, batch 32)", data, model, 1.10)


def scale(bench: Bench) -> Iterator[Figure]:
    rows = bench.size(3_000_000, 3000)
    for series in (1, rows // 30):
        _frame(0, rows, rows // series, 1).write_csv(path := bench.folder / f"{series}.csv")
        data = open_large(path, window=12, horizon=3, scale_per_series=True)
        taken = seconds(data.prepare)
        yield Figure(f"Preparing a CSV of {rows:,} rows in {series:,} series", f"{taken:.1f} s")

    steps = np.random.default_rng(0).random((bench.size(1_000_000, 6000), COLUMNS), np.float32)
    table = pl.DataFrame(steps).with_columns(label=np.arange(len(steps)) // 500 % 5)
    forecasts = functools.partial(kdm.TimeSeriesDataModule, steps, horizon=HORIZON)
    modules = {
        "windows": forecasts,
        "windows, each scaled by itself,": functools.partial(forecasts, scale_per_window=True),
        "labelled windows": functools.partial(kdm.WindowDataModule, table, label="label"),
    }
    for (name, module), window in itertools.product(modules.items(), (48, 480, 4800)):
        data = module(window=window).prepare()
        with PeakMemory() as memory:
            drain(data.train_dataset().take(bench.size(2000, 2)), 0)
        yield Figure(f"Memory to read {name} of {window:,} steps", f"{memory.megabytes:.0f} MB")


def _frame(first: int, rows: int, length: int, columns: int) -> pl.DataFrame:
    """Synthetic series of `length` minutes each."""
    series, minutes = np.divmod(np.arange(first, first + rows), length)
    times = np.datetime64("2020-01-01", "ms") + minutes.astype("m8[m]")
    frame = pl.DataFrame(np.random.default_rng(first).normal(size=(rows, columns)).round(6))
    return frame.with_columns(
        series="s" + pl.Series(series).cast(pl.String),
        time=pl.Series(times).dt.to_string("%Y-%m-%d %H:%M:%S"),
    )


def large(folder: Path, size: int) -> Path:
    path, rows = folder / "series.csv", min(200_000, max(1000, size // 400))
    with open(path, "wb") as file:
        for first in itertools.count(0, rows):
            _frame(first, rows, 50_000, 16).write_csv(file, include_header=not first)
            if path.stat().st_size >= size:
                break
    return path


def open_large(path: Path, **options: Any) -> kdm.TimeSeriesDataModule:
    shape = {"window": WINDOW, "horizon": HORIZON, "batch_size": BATCH}
    return kdm.TimeSeriesDataModule(
        path, time="time", series="series", scale="standard", **{**shape, **options}
    )
