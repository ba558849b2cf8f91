"""Randomness as arithmetic on keys and positions.

NumPy doesn't promise that a `Generator`'s stream stays the same across releases, and a resumed
run needs the order it had. So everything here is built on one integer mixer (SplitMix64), and
tests pin its output. Changing a result here breaks every saved checkpoint.
"""

import zlib

import numpy as np

_MASK = (1 << 64) - 1
_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_TABLE_SIZE = 1 << 14  # Up to here a permutation is a table; sorting it takes about a millisecond.


def key_of(*parts: int | str) -> int:
    """Folds numbers and words into a 64-bit key. (0, 1) and (1, 0) give unrelated keys."""
    key = 0
    for part in parts:
        number = zlib.crc32(part.encode()) if isinstance(part, str) else int(part)
        key = ((key ^ number) + _GOLDEN) & _MASK
        key = ((key ^ (key >> 30)) * _FIRST) & _MASK
        key = ((key ^ (key >> 27)) * _SECOND) & _MASK
        key ^= key >> 31
    return key


def random_bits(key: int, positions: np.ndarray) -> np.ndarray:
    """64 random bits for each position. Distinct positions never get the same bits."""
    bits = positions.astype(np.uint64) * np.uint64(_GOLDEN) + np.uint64(key)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(_FIRST)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(_SECOND)
    bits ^= bits >> np.uint64(31)
    return bits


def uniform(key: int, positions: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each position."""
    return (random_bits(key, positions) >> np.uint64(11)) * 2.0**-53


class Permutation:
    """A random order of `range(size)` that can be indexed without holding all of it in memory.

    A large one is a Feistel network. The numbers are cells of a grid. Each round changes a cell's
    row by a random amount that depends on its column, and then its column likewise by its row.
    """

    def __init__(self, size: int, key: int) -> None:
        self.size = size
        self._table: np.ndarray | None = None
        if size <= _TABLE_SIZE:
            self._table = np.argsort(random_bits(key, np.arange(size)))
            return
        self._bits = size.bit_length() // 2
        columns = 1 << self._bits
        self._rows = -(-size // columns)
        self._rounds = [
            (
                _below(self._rows, key_of(key, turn, 0), columns),
                _below(columns, key_of(key, turn, 1), self._rows),
            )
            for turn in range(3)
        ]

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        if self._table is not None:
            return self._table[positions]
        cells = self._move(positions)
        outside = np.flatnonzero(cells >= self.size)
        while len(outside):  # The grid has some cells beyond `size`. Move on from those.
            cells[outside] = self._move(cells[outside])
            outside = outside[cells[outside] >= self.size]
        return cells

    def _move(self, cells: np.ndarray) -> np.ndarray:
        row, column = cells >> self._bits, cells & ((1 << self._bits) - 1)
        for row_shifts, column_flips in self._rounds:
            row += row_shifts.take(column)
            row -= self._rows * (row >= self._rows)
            column ^= column_flips.take(row)
        return (row << self._bits) | column


def choose(size: int, count: int, key: int) -> np.ndarray:
    """`count` distinct members of `range(size)`, ascending."""
    return np.sort(Permutation(size, key)[np.arange(count)])


def _below(bound: int, key: int, count: int) -> np.ndarray:
    return (random_bits(key, np.arange(count)) % np.uint64(bound)).astype(np.int64)
