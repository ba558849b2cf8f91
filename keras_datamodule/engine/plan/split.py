"""Which rows are held out of `train` for eval and test."""

from dataclasses import dataclass

import numpy as np

from keras_datamodule.engine.plan.randomness import Permutation, choose, key_of
from keras_datamodule.errors import DataError

SPLITS = ("train", "eval", "test")
TRAIN, EVAL, TEST, UNUSED = range(4)  # A fold leaves some units in no split.


def count_of(size: int | float | None, total: int) -> int:
    """Turns a fraction of `total` into the nearest count, never 0. A count stays as it is."""
    if size is None:
        return 0
    return max(1, int(size * total + 0.5)) if isinstance(size, float) else size


def keep_files(files: tuple[str, ...], rate: float, seed: int) -> tuple[str, ...]:
    """A random share of the files, at least one, in their original order."""
    kept = choose(len(files), count_of(rate, len(files)), key_of(seed, "files"))
    return tuple(files[index] for index in kept)


# Integer keys below this keep their values, which decide what a seed holds out. Larger ones are
# renumbered, since counting takes an entry for every integer up to the largest.
_MOST_KEYS = 1 << 28


@dataclass(frozen=True)
class HoldOut:
    """The sizes to hold out. Each method returns `TRAIN`, `EVAL` or `TEST` for every row.

    Eval is taken from the front of one random order and test from its back, so asking for a test
    split doesn't change who is in eval.

    Attributes:
        fold: `(index, count)` to hold out one of `count` folds as eval instead. The rows that
            would be test are then `UNUSED`.
    """

    eval_size: int | float | None = None
    test_size: int | float | None = None
    seed: int = 0
    fold: tuple[int, int] | None = None

    def __bool__(self) -> bool:
        return bool(self.eval_size or self.test_size or self.fold)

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
        splits = _cut(self._order(total), total, *self.counts(total, unit))
        return self._deal(splits, self._shuffled(total), unit) if self.fold else splits

    def stratified(self, classes: np.ndarray) -> np.ndarray:
        """Keeps the classes' proportions in every split. `classes` has each row's."""
        total, classes = len(classes), _numbered(classes)
        shuffled = self._shuffled(total)
        splits = _cut(_spread(shuffled, classes), total, *self.counts(total))
        if not self.fold:
            return splits
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        return self._deal(splits, by_class, "examples")

    def by_group(self, groups: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
        """Keeps each group in one split, so sizes are approximate. `groups` has each row's.

        With each row's class, it also spreads the groups of every class over the splits. A group
        of several classes counts for the one that is rarest overall.
        """
        sizes = np.bincount(groups := _numbered(groups))
        order = self._shuffled(len(sizes))
        order = order[sizes[order] > 0]
        rarest, members = np.zeros_like(sizes), sizes
        if classes is not None:
            classes = _numbered(classes)
            rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))[classes]
            rarest += rarity.max()
            np.minimum.at(rarest, groups, rarity)
            members = np.bincount(groups, rarity == rarest[groups])
            order = _spread(order, rarest)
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
        if self.fold:
            order = order[np.lexsort((-sizes[order], -members[order], rarest[order]))]
            by_group = self._deal(by_group, order, "groups")
        return by_group[groups]

    def by_time(self, times: np.ndarray) -> np.ndarray:
        """Holds out the latest rows, test last. Rows of one time stay together.

        Folds have a rolling origin, oldest first: each trains on all that comes before its eval.
        That has `eval_size` rows or, by default, as many as the first fold trains on.
        """
        total, ordered = len(times), np.sort(times)
        borders = np.append(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, total)
        evals, tests = self.counts(total)
        index, count = self.fold or (0, bool(evals))

        def nearest(start: int, stop: int, spans_before: int) -> int:
            """The border between two times that is nearest to row `start`, and before `stop`.

            It leaves a border for each of the held-out spans that come before this one.
            """
            if not len(free := borders[borders < stop][spans_before:]):
                raise DataError(
                    f"train has {len(borders):,} distinct time(s), too few to give one to each "
                    "split or fold. Split by a finer column, or take fewer folds."
                )
            return int(free[np.abs(free - start).argmin()])

        # Test starts where it does without folds, or they would be scored on some of its rows.
        starts = [nearest(total - tests, total, bool(evals)) if tests else total]
        evals = evals or (total - tests) // (count + 1)
        if self.fold and evals * count >= total - tests:
            raise DataError(
                f"{count} folds of {evals:,} rows leave none of the {total - tests:,} to train the "
                "first on. Take fewer folds, or lower `eval_size`."
            )
        for span in reversed(range(count)):
            starts.insert(0, nearest(total - tests - evals * (count - span), starts[0], span))
        eval_start, eval_stop = starts[index], starts[index + bool(count)]
        places = np.searchsorted(ordered, times)
        later = UNUSED if self.fold else TEST
        splits = np.select([places < eval_start, places < eval_stop], [TRAIN, EVAL], later)
        return splits.astype(np.uint8)

    def _deal(self, splits: np.ndarray, order: np.ndarray, unit: str) -> np.ndarray:
        """Deals all but test to the folds, in this order.

        Rows go round: 0, 1, 2, 0, 1, 2. Groups come largest first, so they go back and forth:
        0, 1, 2, 2, 1, 0.
        """
        assert self.fold is not None
        (index, count), order = self.fold, order[splits[order] != TEST]
        if len(order) < count:
            raise DataError(
                f"train has {len(order):,} {unit}, too few for {count} folds. Take at most "
                f"{len(order):,}{', or group by a finer column' * (unit == 'groups')}."
            )
        turns = np.arange(len(order)) % (2 * count if unit == "groups" else count)
        dealt = np.full(len(splits), UNUSED, np.uint8)
        dealt[order] = np.where(np.minimum(turns, 2 * count - 1 - turns) == index, EVAL, TRAIN)
        return dealt

    def _order(self, total: int) -> Permutation:
        return Permutation(total, key_of(self.seed, "hold out"))

    def _shuffled(self, total: int) -> np.ndarray:
        return self._order(total)[np.arange(total)]


def _numbered(keys: np.ndarray) -> np.ndarray:
    """["b", "a", "b"] -> [1, 0, 1]. Integers that NumPy can count by stay as they are."""
    keys = np.asarray(keys)
    if (
        keys.dtype.kind in "iu"
        and 0 <= keys.min(initial=0) <= int(keys.max(initial=0)) < _MOST_KEYS
    ):
        return keys
    return np.unique(keys, return_inverse=True)[1]


def _cut(order: np.ndarray | Permutation, total: int, evals: int, tests: int) -> np.ndarray:
    splits = np.full(total, TRAIN, np.uint8)
    splits[order[np.arange(evals)]] = EVAL
    splits[order[np.arange(total - tests, total)]] = TEST
    return splits


def _spread(shuffled: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Reorders members so that every stretch of them has each class in proportion."""
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    sizes = np.bincount(classes[shuffled])
    rank = np.arange(len(shuffled)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    quantile = np.empty(len(classes))
    quantile[by_class] = (rank + 0.5) / np.repeat(sizes, sizes)
    return shuffled[np.argsort(quantile[shuffled], kind="stable")]


def _groups_nearest(sizes: np.ndarray, rows: int) -> int:
    return int(np.abs(np.cumsum(sizes) - rows).argmin()) + 1 if rows else 0
