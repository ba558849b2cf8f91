"""Which rows are held out of `train` for eval and test."""

from dataclasses import dataclass

import numpy as np

from keras_datamodule.engine.plan.randomness import Permutation, choose, key_of
from keras_datamodule.errors import DataError

SPLITS = ("train", "eval", "test")
TRAIN, EVAL, TEST = range(3)


def count_of(size: int | float | None, total: int) -> int:
    """Turns a fraction of `total` into the nearest count, never 0. A count stays as it is."""
    if size is None:
        return 0
    return max(1, int(size * total + 0.5)) if isinstance(size, float) else size


def keep_files(files: tuple[str, ...], rate: float, seed: int) -> tuple[str, ...]:
    """A random share of the files, at least one, in their original order."""
    kept = choose(len(files), count_of(rate, len(files)), key_of(seed, "files"))
    return tuple(files[index] for index in kept)


@dataclass(frozen=True)
class HoldOut:
    """The sizes to hold out. Each method returns `TRAIN`, `EVAL` or `TEST` for every row.

    Eval is taken from the front of one random order and test from its back, so asking for a test
    split doesn't change who is in eval.
    """

    eval_size: int | float | None = None
    test_size: int | float | None = None
    seed: int = 0

    def __bool__(self) -> bool:
        return bool(self.eval_size or self.test_size)

    def counts(self, total: int, unit: str = "examples") -> tuple[int, int]:
        """The sizes of eval and test. Refuses sizes that leave nothing to train on."""
        evals, tests = count_of(self.eval_size, total), count_of(self.test_size, total)
        if evals + tests >= total:
            raise DataError(
                f"train has {total:,} {unit}, and eval_size={self.eval_size} and "
                f"test_size={self.test_size} hold out {evals + tests:,}, which leaves the train "
                "split empty. Hold out less, or give more data."
            )
        return evals, tests

    def at_random(self, total: int, unit: str = "examples") -> np.ndarray:
        """Holds out exactly the sizes asked for."""
        return _cut(self._order(total), total, *self.counts(total, unit))

    def stratified(self, classes: np.ndarray) -> np.ndarray:
        """Keeps the classes' proportions in every split. `classes` has each row's, from 0."""
        total = len(classes)
        shuffled = self._order(total)[np.arange(total)]
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        sizes = np.bincount(classes)
        rank = np.arange(total) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        quantile = np.empty(total)
        quantile[by_class] = (rank + 0.5) / np.repeat(sizes, sizes)
        order = shuffled[np.argsort(quantile[shuffled], kind="stable")]
        return _cut(order, total, *self.counts(total))

    def by_group(self, groups: np.ndarray) -> np.ndarray:
        """Keeps each group in one split, so sizes are approximate. Groups are numbered from 0."""
        sizes = np.bincount(groups)
        order = self._order(len(sizes))[np.arange(len(sizes))]
        order = order[sizes[order] > 0]
        evals, tests = self.counts(len(groups))
        spare = len(order) - 1 - bool(evals) - bool(tests)
        if spare < 0:
            raise DataError(
                f"train has {len(order)} group(s), too few to give one to each split. "
                "Group by a finer column, or give `eval` and `test` their own sources."
            )
        eval_groups = min(_groups_nearest(sizes[order], evals), 1 + spare)
        room = len(order) - 1 - eval_groups
        test_groups = min(_groups_nearest(sizes[order[::-1]], tests), room)
        by_group = np.zeros(len(sizes), np.uint8)
        by_group[order] = _cut(np.arange(len(order)), len(order), eval_groups, test_groups)
        return by_group[groups]

    def _order(self, total: int) -> Permutation:
        return Permutation(total, key_of(self.seed, "hold out"))


def _cut(order: np.ndarray | Permutation, total: int, evals: int, tests: int) -> np.ndarray:
    splits = np.full(total, TRAIN, np.uint8)
    splits[order[np.arange(evals)]] = EVAL
    splits[order[np.arange(total - tests, total)]] = TEST
    return splits


def _groups_nearest(sizes: np.ndarray, rows: int) -> int:
    return int(np.abs(np.cumsum(sizes) - rows).argmin()) + 1 if rows else 0
