"""Which documents make up which list, and which of them a batch takes. Plain NumPy and Polars.

Documents stay where they were read. A list is a row of a `Ragged` of their positions.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, offsets_of, spans
from keras_datamodule.engine.plan.randomness import random_bits


def group(keys: Iterable[pl.DataFrame]) -> Ragged:
    """Lists the positions of equal keys, in order of first appearance: b, a, b -> [[0, 2], [1]]."""
    # Run-length encoding saves memory, since most sources keep a query's documents together.
    runs = pl.concat(frame.to_struct().rle().struct.unnest() for frame in keys)
    firsts = runs.with_row_index().select(pl.col("index").min().over("value")).to_series()
    _, lists = np.unique(firsts.to_numpy(), return_inverse=True)
    lengths = runs["len"].to_numpy().astype(np.int64)
    order = np.argsort(lists, kind="stable")
    positions = spans(offsets_of(lengths)[order], lengths[order])
    return Ragged.from_lengths(positions, np.bincount(lists, lengths).astype(np.int64))


def per_document(lists: Ragged, values: np.ndarray) -> np.ndarray:
    """Gives each document its list's value: [[0, 2], [1]] and [7, 9] -> [7, 9, 7]."""
    spread = np.empty(len(lists.values), values.dtype)
    spread[lists.values] = np.repeat(values, lists.lengths)
    return spread


def first_documents(lists: Ragged) -> np.ndarray:
    """Marks each list's first document: [[0, 2], [1]] -> [True, True, False]."""
    firsts = np.zeros(len(lists.values), bool)
    firsts[lists.values[lists.offsets[:-1]]] = True
    return firsts


def members(lists: Ragged, ids: np.ndarray, width: int, key: int | None = None) -> np.ndarray:
    """Returns `[ids, width]` positions of documents, in input order, with -1 for padding.

    A list longer than `width` gives its first documents or, with a `key`, a random sample.
    """
    rows, _ = lists.pad(ids, width, -1)
    long = lists.offsets[ids + 1] - lists.offsets[ids] > width
    if key is not None and long.any():
        whole = lists.take(ids[long])
        owners = np.repeat(np.arange(len(whole)), whole.lengths)
        shuffled = whole.values[np.lexsort((random_bits(key, whole.values), owners))]
        rows[long] = np.sort(shuffled[whole.offsets[:-1, None] + np.arange(width)], axis=1)
    return rows
