"""Puts whole conversations side by side in rows of one length."""

import bisect
import itertools

import numpy as np

from keras_datamodule.engine.arrays import Ragged


def pack_sources(
    units: np.ndarray, lengths: np.ndarray, bounds: np.ndarray, room: int
) -> tuple[Ragged, tuple[int, ...]]:
    """Returns the units in each packed row, and how many rows each source has.

    The sources of a mixture, which `bounds` delimit, never share a row, since a row is drawn by the
    weight of its source.
    """
    members, sizes = [], []
    for start, stop in itertools.pairwise(bounds):
        rows = best_fit(lengths[start:stop], room)
        members.append(units[start + rows.values])
        sizes.append(rows.lengths)
    packed = Ragged.from_lengths(np.concatenate(members), np.concatenate(sizes))
    return packed, tuple(map(len, sizes))


def best_fit(lengths: np.ndarray, room: int) -> Ragged:
    """Each row's members, as places in `lengths`. [5, 3, 4, 2] in 7 -> [[0, 3], [1, 2]].

    The longest go first, each into the fullest row that still has room for it. Changing a result
    here changes the batches of every saved checkpoint.
    """
    row_of, rows = np.empty(len(lengths), np.int64), 0
    with_space: dict[int, list[int]] = {}  # The rows that have so many places left.
    spaces: list[int] = []  # Its keys, ascending.
    order = np.argsort(-lengths, kind="stable")
    for member, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        if (place := bisect.bisect_left(spaces, length)) == len(spaces):
            row, space, rows = rows, room, rows + 1
        else:
            row = with_space[space := spaces[place]].pop()
            if not with_space[space]:
                del with_space[space], spaces[place]
        row_of[member] = row
        if (left := space - length) not in with_space:
            bisect.insort(spaces, left)
        with_space.setdefault(left, []).append(row)
    return Ragged.from_lengths(np.argsort(row_of, kind="stable"), np.bincount(row_of))
