"""Finds the positions of strings in a fixed list of them.

No library call suits every size. Polars's `replace_strict` and joins hash the whole list again on
each call. A cast to a prebuilt `pl.Enum` doesn't, but with 30,000 values or more it takes about
three times the CPU time of the table here. And any Polars call costs 100 µs, which is too much for
a request of one row, so a few strings are looked up in a dict.
"""

import functools
import itertools

import numpy as np
import polars as pl

_FEW_STRINGS = 256
_MOST_IN_DICT = 1 << 16


class StringIndex:
    """A hash table with linear probing, which NumPy searches for a whole column at a time.

    In the index of ["b", "a"], the strings ["a", "c", None] have the positions [1, -1, -1].
    """

    def __init__(self, values: pl.Series) -> None:
        self.values = values
        self._seed, self._hashes = _distinct_hashes(values)
        self._bits = max(12, (3 * len(values)).bit_length())  # At most a third of it is filled.
        self._table = np.full(1 << self._bits, -1, np.int32)  # The position in each slot.
        # Of the values that want one slot, the last to be written gets it, and the others try the
        # next. Going backwards favours the first values, which are a vocabulary's commonest.
        waiting = np.arange(len(values), dtype=np.int32)[::-1]
        slots = self._slots(self._hashes)[::-1]
        while len(waiting):
            is_free = self._table[slots] < 0
            self._table[slots[is_free]] = waiting[is_free]
            lost = self._table[slots] != waiting
            waiting, slots = waiting[lost], (slots[lost] + 1) % len(self._table)

    def find(self, strings: pl.Series) -> np.ndarray:
        """Each string's position in `values`, as int32. -1 if it is not there."""
        if not len(self.values):
            return np.full(len(strings), -1, np.int32)
        if strings.dtype != pl.String:
            strings = strings.cast(pl.String)
        if len(strings) <= _FEW_STRINGS and len(self.values) <= _MOST_IN_DICT:
            return np.array([self._dict.get(string, -1) for string in strings.to_list()], np.int32)
        hashes = strings.hash(self._seed).to_numpy()
        slots = self._slots(hashes)
        positions = self._table.take(slots)
        # The rows whose slot holds another value try the next, until one matches or is empty.
        rows = np.flatnonzero((self._hashes.take(positions) != hashes) & (positions >= 0))
        while len(rows):
            slots[rows] += 1
            positions[rows] = found = self._table.take(slots[rows], mode="wrap")
            rows = rows[(self._hashes.take(found) != hashes[rows]) & (found >= 0)]
        # An unlisted string may have the hash of a listed one.
        differs = self.values.gather(np.maximum(positions, 0).view(np.uint32)).ne_missing(strings)
        if differs.any():
            positions[differs.to_numpy()] = -1
        return positions

    @functools.cached_property
    def _dict(self) -> dict[str, int]:
        # Backwards, so that a repeated value has its first position, as in the table.
        return {value: position for position, value in reversed(list(enumerate(self.values)))}

    def _slots(self, hashes: np.ndarray) -> np.ndarray:
        return (hashes >> np.uint64(64 - self._bits)).view(np.int64)


def _distinct_hashes(values: pl.Series) -> tuple[int, np.ndarray]:
    """The first seed under which no two different values share a hash, and those hashes."""
    for seed in itertools.count():
        hashes = values.hash(seed).to_numpy()
        ordered = np.sort(hashes)
        repeats = np.count_nonzero(ordered[1:] == ordered[:-1])
        if not repeats or repeats == len(values) - values.n_unique():
            break
    return seed, hashes
