"""Text: Multi30k in batches of 4,096 tokens, and a large synthetic text file."""

import dataclasses
import gzip
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import keras_datamodule as kdm
from benchmarks.harness import Bench, Figure, Row, drain, fit_row, seconds
from keras_datamodule.baselines import text as baselines
from keras_datamodule.baselines import text_demo

LARGE = "A running text, by words"
LARGE_BYTES = 200_000_000
BUDGET = 4096
AGAINST = "split, lookup, `group_by_window`"
START, END = 2, 3


def speed(bench: Bench) -> Iterator[Row]:
    if not (files := _multi30k(bench)):
        return
    data = _module(files)
    preparation = seconds(data.prepare)
    examples = data.num_examples("train")
    ours, theirs = data.train_dataset(), _by_hand(files, data.tokenizer.vocabulary)
    assert _pairs(ours) == _pairs(theirs)

    # Our epochs are too short to time singly. Each opens its own iterator, as in `model.fit`.
    passes = [ours] * bench.size(20, 1)
    rates = bench.race(
        {
            "ours": lambda: sum(drain(epoch, examples) for epoch in passes),
            "theirs": lambda: drain(theirs, examples),
        },
        3,
    )
    workload = "Multi30k, 4,096-token batches"
    yield Row(workload, AGAINST, rates["ours"], rates["theirs"], 50, preparation, examples)

    # We learn the vocabulary here too; the baseline is given it.
    vocabulary = data.tokenizer.vocabulary
    rates = bench.race(
        {
            "ours": lambda: drain(_module(files).train_dataset(), examples),
            "theirs": lambda: drain(_by_hand(files, vocabulary), examples),
        },
        3,
    )
    yield Row("The same, first epoch with preparation", AGAINST, rates["ours"], rates["theirs"], 2)


def scale(bench: Bench) -> Iterator[Figure]:
    if not (files := _multi30k(bench)):
        return
    data = _module(files)
    datasets = {"ours": data.train_dataset(), AGAINST: _by_hand(files, data.tokenizer.vocabulary)}
    for name, dataset in datasets.items():
        masks = [
            (x["encoder_padding_mask"], x["decoder_padding_mask"])
            for x, *_ in dataset.as_numpy_iterator()
        ]
        share = 1 - np.concatenate([mask for pair in masks for mask in pair], axis=None).mean()
        widths = {(source.shape[1], target.shape[1]) for source, target in masks}
        value = f"{share:.1%}, in {len(masks)} batches with {len(widths)} pairs of widths"
        yield Figure(f"Padding of Multi30k in 4,096-token batches: {name}", value)


def fits(bench: Bench) -> Iterator[Row]:
    requests = text_demo.write(bench.folder)["train"]
    data = kdm.TextDataModule([requests] * bench.size(8, 1), batch_size=64)
    preparation = seconds(data.prepare)
    row = fit_row(bench, "a text classifier", data, baselines.classifier(data))
    yield dataclasses.replace(row, preparation=preparation)


def large(folder: Path, size: int) -> Path:
    """A running text of 50,000 words with Zipf's frequencies. It repeats every 3 MB or so."""
    ranks = np.random.default_rng(0).zipf(1.2, (min(40_000, 1 + size // 100), 16)) % 50_000
    lines = "".join(" ".join(f"w{rank}" for rank in line) + ".\n" for line in ranks.tolist())
    path = folder / "large.txt"
    with path.open("w") as file:
        file.writelines([lines] * (1 + size // len(lines)))
    return path


def open_large(path: Path, **options: Any) -> kdm.DataModule:
    return kdm.LanguageModelDataModule(path, **{"sequence_length": 256, **options})


def _multi30k(bench: Bench) -> dict[str, Path] | None:
    """Unpacked, and with plain spaces for the no-break ones, which `tf.strings.split` keeps."""
    files = {}
    for side, language in ("source", "en"), ("target", "de"):
        name = "val" if bench.quick else "train"
        if not (packed := bench.real(f"text/multi30k/{name}.{language}.gz")):
            return None
        files[side] = bench.folder / f"multi30k.{language}"
        files[side].write_bytes(gzip.decompress(packed.read_bytes()).replace(b"\xc2\xa0", b" "))
    return files


def _module(files: dict[str, Path]) -> kdm.ParallelTextDataModule:
    return kdm.ParallelTextDataModule(files, tokenizer="whitespace", batch_tokens=BUDGET)


def _by_hand(files: dict[str, Path], vocabulary: list[str]) -> tf.data.Dataset:
    """The usual pipeline. Its buckets are 3 wide, which makes about as many as ours."""
    tokens = tf.lookup.KeyValueTensorInitializer(vocabulary, tf.range(len(vocabulary)))
    table = tf.lookup.StaticHashTable(tokens, default_value=1)

    def encode(source: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        target_ids = table.lookup(tf.strings.split(target))
        return table.lookup(tf.strings.split(source)), tf.concat([target_ids, [END]], axis=0)

    def bucket(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return (tf.maximum(tf.size(source, tf.int64), tf.size(target, tf.int64)) + 2) // 3

    def rows(key: tf.Tensor) -> tf.Tensor:
        return BUDGET // (3 * key)

    def finish(source: tf.Tensor, y: tf.Tensor) -> Any:
        real = y > 0
        shifted = tf.pad(y[:, :-1], [[0, 0], [1, 0]], constant_values=START)
        x = {
            "encoder_token_ids": source,
            "encoder_padding_mask": source > 0,
            "decoder_token_ids": tf.where(real, shifted, 0),
            "decoder_padding_mask": real,
        }
        return x, y, tf.cast(real, tf.float32)

    lines = tf.data.Dataset.zip(*(tf.data.TextLineDataset(str(path)) for path in files.values()))
    return (
        lines.shuffle(30_000)
        .map(encode, tf.data.AUTOTUNE)
        .group_by_window(bucket, lambda key, window: window.padded_batch(rows(key)), None, rows)
        .map(finish)
        .prefetch(tf.data.AUTOTUNE)
    )


def _pairs(dataset: tf.data.Dataset) -> Counter[tuple[bytes, ...]]:
    return Counter(
        tuple(ids[ids > 0].tobytes() for ids in example)
        for x, y, _ in dataset.as_numpy_iterator()
        for example in zip(x["encoder_token_ids"], x["decoder_token_ids"], y, strict=True)
    )
