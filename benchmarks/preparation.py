"""Preparation against the same job written by hand, and at ten times the size. Synthetic data.

The hand-written jobs hold everything in memory, check nothing and store nothing.
"""

import functools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import datasets
import huggingface_hub
import numpy as np
import polars as pl
import tensorflow as tf
import tokenizers

import keras_datamodule as kdm
from benchmarks import records, text
from benchmarks.harness import Bench, Figure, PeakMemory, Row, seconds

NUMBERS = [f"x{i}" for i in range(7)]
CATEGORIES = {"colour": 5, "city": 300, "product": 10_000}  # How many values each has.
HELD_OUT = 0.1
GPT2 = "openai-community/gpt2"
WORD = r"\w+(?:['’]\w+)*|[^\w\s]|\n"
TARGET = 1.5


def table(rows: int, seed: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(i, 1 + i, rows).round(4) for i, name in enumerate(NUMBERS)}
    categories = {
        name: pl.Series([f"{name}{i}" for i in range(count)]).gather(rng.integers(0, count, rows))
        for name, count in CATEGORIES.items()
    }
    return pl.DataFrame(numbers | categories | {"label": rng.integers(0, 2, rows)})


def open_table(path: Path, **options: Any) -> kdm.RecordDataModule:
    return kdm.RecordDataModule(
        path, label="label", scale="standard", eval_size=HELD_OUT, batch_size=1024, **options
    )


def table_in_polars(path: Path) -> dict[str, np.ndarray]:
    """Holds rows out, learns from the rest, and encodes all of them."""
    frame = pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)
    is_train = np.random.default_rng(0).random(frame.height) >= HELD_OUT
    train, numbers = frame.lazy().filter(pl.Series(is_train)), pl.col(NUMBERS)
    moments, *counts = pl.collect_all(
        [
            train.select(numbers.mean(), numbers.std(ddof=0).name.suffix(" std")),
            *(train.group_by(name).len().sort("len", descending=True) for name in CATEGORIES),
        ]
    )
    scaled = [(pl.col(name) - moments[name][0]) / moments[f"{name} std"][0] for name in NUMBERS]
    ids = [
        pl.col(name).cast(pl.Enum(own[name]), strict=False).to_physical().cast(pl.Int32) + 2
        for name, own in zip(CATEGORIES, counts, strict=True)
    ]
    encoded = frame.select(
        *(column.cast(pl.Float32) for column in scaled), *(i.fill_null(1) for i in ids), "label"
    )
    return {column.name: column.to_numpy() for column in encoded} | {"is_train": is_train}


def table_in_datasets(path: Path) -> datasets.DatasetDict:
    """The same in Hugging Face datasets, which also works in batches and stores its result."""
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        whole = datasets.Dataset.from_csv(str(path), cache_dir=cache).with_format("polars")
        is_train = np.random.default_rng(0).random(len(whole)) >= HELD_OUT
        train = whole[:].filter(is_train)  # Through `train_test_split` it takes far longer.
        scaled = [(pl.col(n) - train[n].mean()) / train[n].std(ddof=0) for n in NUMBERS]
        enums = {name: pl.Enum(train[name].value_counts(sort=True)[name]) for name in CATEGORIES}
        ids = [pl.col(n).cast(enum, strict=False).to_physical() + 2 for n, enum in enums.items()]
        columns = [c.cast(pl.Float32) for c in scaled] + [i.fill_null(1) for i in ids]
        encoded = whole.map(
            lambda rows: rows.with_columns(columns),
            batched=True,
            batch_size=100_000,
            new_fingerprint="encoded",
        )
        splits = {"train": np.flatnonzero(is_train), "eval": np.flatnonzero(~is_train)}
        return datasets.DatasetDict({name: encoded.select(rows) for name, rows in splits.items()})


def parse_once(paths: list[str]) -> list[Any]:
    batches = tf.data.TFRecordDataset(paths, buffer_size=1 << 20).batch(4096)
    return list(batches.map(records.parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE))


def words_in_polars(path: Path) -> np.ndarray:
    lines = pl.scan_lines(path).select(pl.first() + "\n")
    words = lines.select(pl.first().str.extract_all(WORD).explode(empty_as_null=False))
    codes = pl.first().cast(pl.Categorical(pl.Categories.random())).to_physical()
    return words.select(codes).collect(engine="streaming").to_series().to_numpy()


def encode_batch(path: Path, tokenizer: str) -> list[Any]:
    """In blocks of whole lines, which is several times as fast as line by line."""
    with path.open() as file:
        blocks = list(iter(lambda: file.read(1 << 18) + file.readline(), ""))
    loaded = tokenizers.Tokenizer.from_file(tokenizer)
    return (loaded.compile() if hasattr(loaded, "compile") else loaded).encode_batch(blocks)


Case = tuple[str, int, Callable[[], kdm.DataModule], dict[str, Callable[[], Any]]]


def cases(bench: Bench) -> Iterator[Case]:
    """Each workload's name and size, its module, and the jobs to compare it with."""
    frame = table(rows := bench.size(1_500_000, 3000))
    frame.write_csv(csv := bench.folder / "table.csv")
    frame.write_parquet(parquet := bench.folder / "table.parquet")
    by_hand = "the same job in Polars, in memory"
    yield (
        f"Preparing a CSV of {rows:,} rows, 7 numbers and 3 categories",
        rows,
        lambda: open_table(csv),
        {
            by_hand: lambda: table_in_polars(csv),
            "Hugging Face datasets": lambda: table_in_datasets(csv),
        },
    )
    peers = {by_hand: lambda: table_in_polars(parquet)}
    yield "The same from Parquet", rows, lambda: open_table(parquet), peers

    paths = records.write(bench.folder / "records", count := bench.size(160_000, 1000))
    name = f"Preparing {count:,} TFRecord records of 128 floats"
    peers = {"one batched `parse_example` pass": lambda: parse_once(paths)}
    yield name, count, lambda: records.module(paths), peers

    book = text.large(bench.folder, bench.size(20_000_000, 50_000))
    lines = book.read_bytes().count(b"\n")
    name = f"Preparing {book.stat().st_size / 1e6:.0f} MB of text, by words"
    peers = {"Polars `extract_all` to categorical codes": lambda: words_in_polars(book)}
    yield name, lines, lambda: text.open_large(book), peers

    gpt2 = huggingface_hub.hf_hub_download(GPT2, "tokenizer.json")
    peers = {"bare `encode_batch`": lambda: encode_batch(book, gpt2)}
    name = "The same with GPT-2's tokenizer"
    yield name, lines, lambda: text.open_large(book, tokenizer=gpt2), peers


def _counted(job: Callable[[], Any], examples: int) -> int:
    job()
    return examples


def speed(bench: Bench) -> Iterator[Row]:
    datasets.disable_progress_bars()
    for workload, examples, make, peers in cases(bench):
        jobs = {"ours": lambda make=make: make().prepare(), **peers}
        rates = bench.race(
            {n: functools.partial(_counted, job, examples) for n, job in jobs.items()}, 3
        )
        for against in peers:
            target = 1.0 if against == "Hugging Face datasets" else TARGET
            yield Row(workload, against, rates["ours"], rates[against], target, as_time=True)


def scale(bench: Bench) -> Iterator[Figure]:
    """Each size is prepared in a fresh process, so that its memory can be told."""
    rows = bench.size(1_500_000, 1000)
    for copies in 1, 10:
        folder = bench.folder / f"table-{copies}"
        folder.mkdir()
        for i in range(copies):
            table(rows, i).write_parquet(folder / f"{i}.parquet")
        yield _figure(f"Preparing {copies * rows:,} rows of Parquet", folder)

    rows = bench.size(2_000_000, 1000)
    for distinct in rows // 10, rows:
        users = np.random.default_rng(0).permutation(rows) % distinct
        frame = pl.DataFrame(
            {"user": "user" + pl.Series(users).cast(pl.String), "label": users % 2}
        )
        frame.write_parquet(path := bench.folder / f"users-{distinct}.parquet")
        yield _figure(f"Preparing {rows:,} rows with {distinct:,} distinct categories", path)


def _figure(what: str, path: Path) -> Figure:
    command = [sys.executable, "-m", __name__, str(path)]
    made = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return Figure(what, f"{made['seconds']:.2f} s; {made['megabytes']:.0f} MB private")


if __name__ == "__main__":
    module = open_table(Path(sys.argv[1]))
    with PeakMemory() as peak:
        taken = seconds(module.prepare)
    print(json.dumps({"seconds": taken, "megabytes": peak.megabytes}))
