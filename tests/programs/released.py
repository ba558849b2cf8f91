"""Programs written against release 0.1, on synthetic data: python -m tests.programs.released FILE.

What they gave in that release is in `tests/fixtures/behaviour-0.1.json`, which never changes.
"""

import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import polars as pl
import tensorflow as tf

import keras_datamodule as kdm
from tests.programs.kinds import KINDS, jitter, new_module, write_source

N = np.arange(44)
VALUE = (N * 37 % 101) / 8
WORDS = np.array(["red", "fox", "über", "ran", "of", "日本", "old", "way", "up"])


class Houses(kdm.DataModule):
    def read(self, path):
        rows = np.loadtxt(path, "float32", delimiter=",", ndmin=2)
        for part in np.array_split(rows, 3):
            yield {"x": {"a": part[:, :2], "b": part[:, 2]}, "y": part[:, 3], "weight": part[:, 0]}


class Doubled(kdm.RecordDataModule):
    def read(self, path):
        for frame in super().read(path):
            yield frame.with_columns(pl.col("value") * 2)


def _file(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def _houses(**options):
    for part in range(2):
        np.savetxt(f"houses-{part}.csv", np.c_[VALUE, N, N % 5, VALUE + part], delimiter=",")
    return Houses("houses-*.csv", batch_size=8, **options)


def _table():
    texts = [" ".join(WORDS[(n + np.arange(1 + n % 7)) % 9]) for n in N]
    columns = {"key": [f"{n:03}" for n in N], "shop": N % 11, "value": VALUE, "word": WORDS[N % 9]}
    columns |= {"text": texts, "title": texts[::-1], "count": N % 4, "label": WORDS[N % 3]}
    pl.DataFrame(columns | {"w": 1 + N % 2}).write_csv("table.csv")
    return "table.csv"


def _decimal_commas():
    return _file("de.csv", "a;y\n" + "".join(f"{n},5;{n % 2}\n" for n in N))


def _letor():
    lines = (f"{n % 3} qid:{n * n // 70} 1:{VALUE[n]} {2 + n % 3}:1 # docid = d{n}\n" for n in N)
    return _file("letor.txt", "".join(lines))


def _series():
    days = np.datetime64("2020-01-01") + N // 2
    columns = {"day": days, "shop": WORDS[N % 2], "sales": VALUE, "size": N % 2, "promo": N % 3}
    return pl.DataFrame(columns).filter(N != 14)


def _rows(cls, write=_table, /, **given):
    return lambda: cls(write(), **{"batch_size": 6, "eval_size": 0.2, **given})


_KEYS = {"id": "key", "features": ["value", "word", "count"]}
PROGRAMS = {
    **{kind: (lambda kind=kind: new_module(kind, ".")) for kind in KINDS},
    "arrays": lambda: kdm.DataModule(
        {"x": VALUE[:, None], "y": N % 3}, eval_size=8, test_size=4, class_weight="balanced"
    ),
    "own read": lambda: _houses(eval_size=0.1, augment=[jitter], max_examples=50),
    "own read, sharded": lambda: _houses(num_shards=2, shard_index=1, keep_rate=0.7),
    "records, own read": _rows(Doubled, label="label", **_KEYS),
    "records, groups": _rows(kdm.RecordDataModule, label="count", group="shop", weight="w"),
    "records, two labels": _rows(
        kdm.RecordDataModule, label=["label", "shop"], as_matrix=True, scale="robust", **_KEYS
    ),
    "records, stratified numbers": _rows(
        kdm.RecordDataModule, label="shop", stratify=True, features={"text": kdm.Text()}
    ),
    "records, decimal commas": _rows(kdm.RecordDataModule, _decimal_commas, label="y"),
    "records, mixture": lambda: kdm.RecordDataModule(
        kdm.Mixture([_table(), pl.read_csv(_table())[:9]], [1, 2]), label="label", features="value"
    ),
    "records, tfrecord": _rows(
        kdm.RecordDataModule, lambda: write_source("streamed", "."), label="label"
    ),
    "text, more columns": _rows(
        kdm.TextDataModule, text=["text", "title"], weight="w", word_dropout=0.2, **_KEYS
    ),
    "text, numbered classes": _rows(kdm.TextDataModule, label="count", batch_tokens=24),
    "text, regression": _rows(
        kdm.TextDataModule, label="value", tokenizer="char", max_length=9, pad_to_max_length=True
    ),
    "translation, two vocabularies": _rows(
        kdm.ParallelTextDataModule,
        source="text",
        target="title",
        id="key",
        weight="w",
        max_length=(6, 5),
        too_long="drop",
        lowercase={"target": True},
    ),
    "language model, packed": _rows(kdm.LanguageModelDataModule, sequence_length=8, pack=True),
    "language model, next": _rows(
        kdm.LanguageModelDataModule, sequence_length=4, target_mode="next", test_size=20
    ),
    "ranking, letor": _rows(kdm.RankingDataModule, _letor, scale="per_query", bucket_width=2),
    "ranking, context": _rows(
        kdm.RankingDataModule, query="shop", label="count", id="key", features=["value", "word"]
    ),
    "timeseries, covariates": _rows(
        kdm.TimeSeriesDataModule,
        _series,
        time="day",
        series="shop",
        window=3,
        static="size",
        past="promo",
        calendar=True,
        missing="fill",
        scale="minmax",
        test_size=3,
    ),
}


class Scores:
    """A model whose outputs are arithmetic on its inputs, in the shape that the module needs."""

    def __init__(self, data):
        self.data = data

    def predict(self, batches, **_):
        outputs = [self.predict_on_batch(x) for x in batches.as_numpy_iterator()]
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *outputs)

    def predict_on_batch(self, x):
        data, leaves = self.data, keras.tree.flatten(x)
        totals = sum(np.reshape(leaf, (len(leaf), -1)).sum(1, dtype=float) for leaf in leaves)

        def scores(*shape):
            places = np.arange(1, 1 + np.prod(shape)).reshape(shape)
            return np.sin(np.multiply.outer(totals.round(2), places)).astype("float32")

        if isinstance(data, kdm.RankingDataModule):
            return scores(x["mask"].shape[1])
        if isinstance(data, kdm.TimeSeriesDataModule):
            return scores(data.horizon or 1, 1)
        if isinstance(data, kdm.LanguageModelDataModule | kdm.ParallelTextDataModule):
            return scores(data.vocab_size)
        if not isinstance(data, kdm.RecordDataModule | kdm.TextDataModule):
            return scores(2)
        if isinstance(classes := data.num_classes, dict):
            return {name: scores(count) for name, count in classes.items()}
        return scores(classes or 1)


def _digest(batches):
    digest = hashlib.sha256()
    for batch in batches:
        for path, leaf in keras.tree.flatten_with_path(batch):
            array = (tf.sparse.to_dense(leaf) if hasattr(leaf, "indices") else leaf).numpy()
            digest.update(f"{path}{array.dtype}{array.shape}".encode())
            digest.update((array.astype(float).round(4) + 0.0).tobytes())
    return digest.hexdigest()[:16]


def observe(name):
    """What a user sees of a program that runs in the current folder, as JSON."""
    data = PROGRAMS[name]()
    source = getattr(data.train, "sources", [data.train])[0]
    train = data.train_dataset()
    batches = {"first epoch": _digest(train), "second epoch": _digest(train)}
    batches |= {split: _digest(getattr(data, f"{split}_dataset")()) for split in data.splits[1:]}
    data.save("saved")
    frame = kdm.predict(Scores(data), kdm.load("saved", globals()), source)
    seen = {
        "batches": batches,
        "description": data.describe().to_dict(),
        "saved": json.loads(Path("saved/datamodule.json").read_text("utf-8")),
        "predictions": {"columns": frame.columns, "rows": frame.height, "first": frame[:3].rows()},
    }
    text = json.dumps(seen, default=str)
    return json.loads(text, parse_float=lambda number: round(float(number), 4))


if __name__ == "__main__":
    target, seen = Path(sys.argv[1]).absolute(), {}
    for name in PROGRAMS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            seen[name] = observe(name)
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in seen.items())
    target.write_text("{\n" + ",\n".join(lines) + "\n}\n")
