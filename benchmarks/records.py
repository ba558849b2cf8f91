"""Records of 128 floats and a label, stored and streamed, against hand-written tf.data."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_datamodule as kdm
from benchmarks.harness import Bench, Figure, PeakMemory, Row, Sample, drain, fit_row, seconds

WIDTH, BATCH, BUFFER = 128, 256, 10_000
RECORD_BYTES = 570
LARGE = "TFRecord files of 128 floats"
FEATURES = {
    "x": tf.io.FixedLenFeature([WIDTH], tf.float32),
    "y": tf.io.FixedLenFeature([], tf.int64),
}


def write(folder: Path, records: int, files: int = 8) -> list[str]:
    """Writes synthetic shards. A record's first float is its number."""
    folder.mkdir(parents=True)
    rng, example = np.random.default_rng(0), tf.train.Example()
    example.features.feature["x"].float_list.value.extend([7.0] * WIDTH)
    example.features.feature["y"].int64_list.value.append(1)
    template = example.SerializeToString(deterministic=True)
    before, after = template.split(np.full(WIDTH, 7, "<f4").tobytes())
    paths = [str(folder / f"part-{index:05}.tfrecord") for index in range(files)]
    for path, numbers in zip(paths, np.array_split(np.arange(records), files), strict=True):
        rows = rng.random((len(numbers), WIDTH), np.float32)
        rows[:, 0] = numbers
        with tf.io.TFRecordWriter(path) as writer:
            for row in rows:
                writer.write(before + row.tobytes() + after)
    return paths


def module(train: Any, **options: Any) -> kdm.RecordDataModule:
    return kdm.RecordDataModule(train, features=FEATURES, label="y", batch_size=BATCH, **options)


def parse(records: tf.Tensor) -> Any:
    features = tf.io.parse_example(records, FEATURES)
    return {"x": features["x"]}, features["y"]


def parse_each_then_batch(paths: list[str]) -> tf.data.Dataset:
    examples = tf.data.TFRecordDataset(paths).map(parse, tf.data.AUTOTUNE)
    return examples.shuffle(BUFFER).batch(BATCH).prefetch(tf.data.AUTOTUNE)


def shuffle_batch_parse(paths: list[str]) -> tf.data.Dataset:
    batches = tf.data.TFRecordDataset(paths).shuffle(BUFFER).batch(BATCH)
    return batches.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def _content(batches: tf.data.Dataset) -> np.ndarray:
    """Each example's number, last float and label, in order of number."""
    rows = np.concatenate([np.column_stack([x["x"][:, :: WIDTH - 1], y]) for x, y in batches])
    return rows[rows[:, 0].argsort()]


def speed(bench: Bench) -> Iterator[Row]:
    records = bench.size(500_000, 2_000)
    paths = write(bench.folder / "speed", records)
    stored, streamed = module(paths), module(paths, streaming=True)
    preparation = {"stored": seconds(stored.prepare), "streamed": seconds(streamed.prepare)}
    datasets = {
        "stored": stored.train_dataset(),
        "streamed": streamed.train_dataset(),
        "shuffle, batch, parse": shuffle_batch_parse(paths),
    }
    expected = _content(datasets["shuffle, batch, parse"])
    for name in preparation:
        np.testing.assert_array_equal(_content(datasets[name]), expected)
    np.testing.assert_array_equal(
        _content(parse_each_then_batch(paths[:1])), expected[: records // 8]
    )
    contenders: dict[str, Any] = {name: partial(drain, d, records) for name, d in datasets.items()}
    endless = parse_each_then_batch(paths).repeat()
    contenders["parse each, then batch"] = Sample(endless, bench.size(300, 2), BATCH)
    rates = bench.race(contenders)
    for ours, against, target in [
        ("stored", "parse each, then batch", 40),
        ("stored", "shuffle, batch, parse", 4),
        ("streamed", "shuffle, batch, parse", 0.9),
    ]:
        workload = f"Records: {WIDTH} floats, batch {BATCH}, {ours}"
        yield Row(
            workload, against, rates[ours], rates[against], target, preparation[ours], records
        )


def fits(bench: Bench) -> Iterator[Row]:
    paths = write(bench.folder / "fits", bench.size(100_000, 1_000))
    for path, streaming in ("stored", False), ("streamed", True):
        inputs = {"x": keras.Input([WIDTH], name="x")}
        hidden = keras.layers.Dense(256, "relu")(inputs["x"])
        hidden = keras.layers.Dense(256, "relu")(hidden)
        model = keras.Model(inputs, keras.layers.Dense(2)(hidden))
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        data = module(paths, streaming=streaming)
        yield fit_row(bench, f"a perceptron on {path} records", data, model)


def scale(bench: Bench) -> Iterator[Figure]:
    files = bench.size(10_000, 20)
    for count in 1, files:
        paths = write(bench.folder / f"in-{count}", 20 * files, count)
        what = f"Preparing {20 * files:,} records in {count:,} TFRecord file(s)"
        yield Figure(what, f"{seconds(module(paths).prepare):.2f} s")

    size = bench.size(2 << 30, 1 << 20)
    data = module(large(bench.folder, size), streaming=True)
    with PeakMemory() as peak:
        drain(data.train_dataset(), 0)
    what = f"Preparing and streaming {size / 1e6:,.0f} MB of TFRecord"
    yield Figure(what, f"{peak.megabytes:.0f} MB of private memory")


def large(folder: Path, size: int) -> Path:
    write(folder / "records", size // RECORD_BYTES, files=max(1, size >> 26))
    return folder / "records"


def open_large(path: Path, **options: Any) -> kdm.RecordDataModule:
    return kdm.RecordDataModule(path, label="y", batch_size=BATCH, **options)
