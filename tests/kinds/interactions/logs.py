"""Small logs, and slow, obvious ways to say what their examples should be."""

import numpy as np
import polars as pl

import keras_datamodule as kdm


def random_log(rows=200, users=12, items=60, seed=0):
    """Users are interleaved, times are out of order and often equal, and some pairs repeat."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "user": [f"u{n}" for n in rng.integers(users, size=rows)],
            "item": 100 + (items * rng.random(rows) ** 2).astype(int),
            "at": rng.integers(50, size=rows),
        }
    )


def module(log, **options):
    return kdm.InteractionDataModule(log, **{"user": "user", "item": "item", **options})


def rows_by_user(log):
    """Each user's row numbers, in order of time and then of the file."""
    found, times = {}, log["at"] if "at" in log else range(log.height)
    for row in sorted(range(log.height), key=lambda row: times[row]):
        found.setdefault(log["user"][row], []).append(row)
    return found


def items_before(log, row):
    own = rows_by_user(log)[log["user"][row]]
    return [log["item"][other] for other in own[: own.index(row)]]


def whole(dataset):
    """All batches as one: a dict of `x` with "y" and "weight" beside its keys."""
    batches = [b if isinstance(b, tuple) else (b,) for b in dataset.as_numpy_iterator()]
    flat = [x | dict(zip(("y", "weight"), rest, strict=False)) for x, *rest in batches]
    return {key: np.concatenate([batch[key] for batch in flat]) for key in flat[0]}


def named(data, ids):
    """The items of some ids, without padding."""
    names = data.item_names.to_list()
    return [names[one] for one in ids if one]


class FixedScores:
    """A model that gives every item id one score, whoever the user is."""

    def __init__(self, scores):
        self.scores, self.largest = np.asarray(scores, np.float32), 0

    def predict_on_batch(self, x):
        rows = len(x["user"])
        self.largest = max(self.largest, rows)
        return (
            self.scores[x["candidates"]] if "candidates" in x else np.tile(self.scores, (rows, 1))
        )
