"""Interactions: histories with negatives, and preparing a long log. All data is synthetic."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import keras_datamodule as kdm
from benchmarks.harness import Bench, Figure, PeakMemory, Row, Sample, drain, private_bytes, seconds

HISTORY, NEGATIVES, BATCH = 50, 100, 256
ITEMS = 25_000
ROWS_OF_A_USER = 20  # On average. Most have fewer, and a few have hundreds.


def speed(bench: Bench) -> Iterator[Row]:
    log = _log(np.random.default_rng(0), rows := bench.size(300_000, 4000), rows // ROWS_OF_A_USER)
    data = _open(log)
    preparation = seconds(data.prepare)
    ids = {name: index for index, name in enumerate(data.item_names)}
    sampler = PythonSampler(log["user"].to_list(), [ids[name] for name in log["item"]], len(ids))

    unshuffled = _open(log, shuffle=False).train_dataset().as_numpy_iterator()
    for start, (x, y) in zip(range(0, 8 * BATCH, BATCH), unshuffled, strict=False):
        their_x, their_y = sampler.batch(range(start, start + BATCH))
        np.testing.assert_array_equal(x["history"], their_x["history"])
        np.testing.assert_array_equal(x["candidates"][:, 0], their_x["candidates"][:, 0])
        np.testing.assert_array_equal(y, their_y)

    ours, theirs = data.train_dataset(), Sample(sampler, bench.size(100, 4), BATCH)
    rates = bench.race({"ours": lambda: drain(ours, rows), "theirs": theirs})
    workload = f"Interactions: a history of {HISTORY}, {NEGATIVES} negatives, batch {BATCH}"
    against = "a per-example Python sampler"
    yield Row(workload, against, rates["ours"], rates["theirs"], 10, preparation, rows)


def scale(bench: Bench) -> Iterator[Figure]:
    rows, pieces, rng = bench.size(20_000_000, 20_000), 100, np.random.default_rng(0)
    with (path := bench.folder / "log.csv").open("wb") as file:
        for piece in range(pieces):  # In pieces, so that writing leaves no memory to reuse.
            log = _log(rng, rows // pieces, rows // ROWS_OF_A_USER)
            log = log.with_columns(at=rng.integers(1_500_000_000, 1_700_000_000, log.height))
            log.write_csv(file, include_header=not piece)
    data, before = _open(path, time="at", eval_size=1, test_size=1), private_bytes() / 1e6
    with PeakMemory() as peak:
        preparation = seconds(data.prepare)
    yield Figure(
        f"A log of {rows:,} rows with times, by {data.vocab_sizes['user'] - 2:,} users, as CSV",
        f"prepared in {preparation:.1f} s; {peak.megabytes:,.0f} MB private, above "
        f"{before:,.0f} MB of imports",
    )


class PythonSampler:
    """The usual loop: slice a user's list, and draw until an item is outside the user's set."""

    def __init__(self, users: list[int], items: list[int], item_ids: int) -> None:
        self.sequences: dict[int, list[int]] = {}
        self.examples, self.item_ids = [], item_ids
        for user, item in zip(users, items, strict=True):
            self.examples.append((user, len(own := self.sequences.setdefault(user, []))))
            own.append(item)
        self.touched = {user: set(own) for user, own in self.sequences.items()}

    def __iter__(self) -> Iterator[Any]:
        order = np.random.default_rng().permutation(len(self.examples)).tolist()
        for start in range(0, len(order), BATCH):
            yield self.batch(order[start : start + BATCH])

    def batch(self, rows: Any) -> Any:
        users, histories, candidates = [], [], []
        for row in rows:
            user, place = self.examples[row]
            sequence, touched = self.sequences[user], self.touched[user]
            history, own = sequence[max(0, place - HISTORY) : place], [sequence[place]]
            while len(own) <= NEGATIVES:
                if (item := random.randrange(2, self.item_ids)) not in touched:
                    own.append(item)
            users.append(user)
            histories.append([0] * (HISTORY - len(history)) + history)
            candidates.append(own)
        x = {"user": users, "history": histories, "candidates": candidates}
        x = {name: np.array(values, np.int32) for name, values in x.items()}
        y = np.zeros(x["candidates"].shape, np.float32)
        y[:, 0] = 1
        return x | {"history_mask": x["history"] > 0}, y


def _open(source: Any, **options: Any) -> kdm.InteractionDataModule:
    sizes = {"history": HISTORY, "negatives": NEGATIVES, "batch_size": BATCH}
    return kdm.InteractionDataModule(source, user="user", item="item", **sizes, **options)


def _log(rng: np.random.Generator, rows: int, users: int) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "user": (users * rng.random(rows) ** 1.5).astype(np.int64),
            "item": (ITEMS * rng.random(rows) ** 3).astype(np.int64),
        }
    )
