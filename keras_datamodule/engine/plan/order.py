"""Which example stands at each position of an epoch: shuffling, `keep_rate` and mixtures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from keras_datamodule.engine.plan.examples import Ids, at
from keras_datamodule.engine.plan.randomness import Permutation, choose, key_of

Lookup = Callable[[np.ndarray], np.ndarray]

BLOCKS_AT_ONCE = 64


@dataclass(frozen=True)
class Sampling:
    """How training draws its examples. The defaults take each once, in order."""

    shuffle: bool = False
    seed: int = 0
    keep_rate: float | None = None
    shuffle_block: int | None = None
    weights: Sequence[float] | None = None  # Of a mixture's sources.
    epoch_size: int | None = None

    def quotas(self, sizes: np.ndarray) -> np.ndarray:
        """[buckets, sources] How many examples an epoch draws, given how many there are (`sizes`).

        They are the same in every epoch, which is what keeps the number of steps constant.
        """
        total = self.epoch_size or int(sizes.sum())
        total = max(1, int(total * (self.keep_rate or 1) + 0.5))
        shares = sizes.sum(axis=0) if self.weights is None else np.array(self.weights)
        by_source = apportion(total, shares)
        return np.stack([apportion(n, sizes[:, s]) for s, n in enumerate(by_source)], axis=1)


def apportion(total: int, shares: np.ndarray) -> np.ndarray:
    """Divides `total` in proportion: 10 and shares [1, 2] -> [3, 7].

    If `total` is large enough, every positive share gets at least 1.
    """
    if total == shares.sum() and shares.dtype.kind == "i":
        return shares
    exact = shares * (total / (shares.sum() or 1))
    counts = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    for starved in np.flatnonzero((counts == 0) & (shares > 0)):
        if counts.max() > 1:
            counts[counts.argmax()] -= 1
            counts[starved] = 1
    return counts


@dataclass(frozen=True)
class Order:
    """The order of an epoch that draws `quotas[i]` examples from `pools[i]`, evenly interleaved."""

    pools: Sequence[Ids]
    quotas: Sequence[int]
    sampling: Sampling
    key: int

    def __len__(self) -> int:
        return sum(self.quotas)

    def in_epoch(self, epoch: int) -> Lookup:
        """Returns a function from positions in that epoch to members of the pools."""
        draws = [
            (quota, self._draw(pool, quota, key_of(self.key, index), epoch))
            for index, (pool, quota) in enumerate(zip(self.pools, self.quotas, strict=True))
            if quota
        ]
        return draws[0][1] if len(draws) == 1 else lambda positions: _interleave(draws, positions)

    def _draw(self, pool: Ids, quota: int, key: int, epoch: int) -> Lookup:
        size, sampling = len(pool), self.sampling
        if sampling.keep_rate is not None and quota < size:
            if sampling.shuffle:
                fresh = self._shuffled(size, key_of(key, epoch))
                return lambda positions: at(pool, fresh(positions))
            return at(pool, choose(size, quota, key_of(key, epoch))).__getitem__
        order = self._shuffled(quota, key_of(key, epoch))
        if quota == size:
            return lambda positions: at(pool, order(positions))
        # Each epoch continues through one fixed order of the pool, so that all members are seen
        # equally often. With 5 members and a quota of 3: 0 1 2, then 3 4 0, then 1 2 3.
        ring, start = self._shuffled(size, key_of(key, "ring")), epoch * quota % size
        return lambda positions: at(pool, ring((start + order(positions)) % size))

    def _shuffled(self, size: int, key: int) -> Lookup:
        if not self.sampling.shuffle:
            return lambda positions: positions
        if self.sampling.shuffle_block:
            return _shuffle_blocks(size, self.sampling.shuffle_block, key)
        return Permutation(size, key).__getitem__


def _interleave(draws: list[tuple[int, Lookup]], positions: np.ndarray) -> np.ndarray:
    """Spreads the first draw evenly over all positions, the next over those left, and so on."""
    members = np.empty(len(positions), np.int64)
    places = np.arange(len(positions))
    total = sum(quota for quota, _ in draws)
    for quota, draw in draws:
        before = (positions * quota + total // 2) // total
        mine = ((positions + 1) * quota + total // 2) // total > before
        members[places[mine]] = draw(before[mine])
        places, positions, total = places[~mine], (positions - before)[~mine], total - quota
    return members


def _shuffle_blocks(size: int, block: int, key: int) -> Lookup:
    """Shuffles blocks of neighbours, then the examples within every `BLOCKS_AT_ONCE` blocks.

    Only those blocks need be in memory at a time, so each page of the store is read once an epoch.
    """
    whole_blocks, span = size // block, block * BLOCKS_AT_ONCE
    blocks = Permutation(whole_blocks, key)
    turn = key_of(key, "turn") % size  # Shifts the blocks' borders anew in each epoch.

    def lookup(positions: np.ndarray) -> np.ndarray:
        slots = np.empty(len(positions), np.int64)
        for group in np.unique(positions // span).tolist():
            inside, first = positions // span == group, group * span
            within = Permutation(min(span, size - first), key_of(key, group))
            slots[inside] = first + within[positions[inside] - first]
        whole = slots < whole_blocks * block
        slots[whole] = blocks[slots[whole] // block] * block + slots[whole] % block
        return (slots + turn) % size

    return lookup
