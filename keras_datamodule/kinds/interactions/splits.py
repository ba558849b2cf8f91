"""Holds out the latest interactions: each user's, or those of the whole log."""

import numpy as np

from keras_datamodule.engine.plan.split import EVAL, TEST, TRAIN, UNUSED, HoldOut
from keras_datamodule.errors import DataError


def last_of_each_user(sizes: HoldOut, owners: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each row's split. `order` has the rows by owner and then by time."""
    lengths = np.bincount(owners)
    ends, splits = np.cumsum(lengths), np.full(len(owners), TRAIN, np.uint8)
    evals, tests = int(sizes.eval_size or 0), int(sizes.test_size or 0)

    def mark(split: int, count: int, needed: int) -> None:
        """Marks the last `count` rows of the users who have more than `needed`."""
        if not (chosen := lengths > needed).any():
            raise DataError(
                f"No user has more than {lengths.max():,} interaction(s), so holding out the last "
                f"{needed:,} of each leaves none to train on. Hold out fewer, take fewer folds, or "
                'pass split_by="time".'
            )
        splits[order[ends[chosen, None] - np.arange(1, count + 1)]] = split

    # Each call overwrites the end of what the call before it has marked.
    if sizes.fold:
        (index, count), span = sizes.fold, evals or 1
        later = tests + (count - 1 - index) * span
        mark(EVAL, later + span, tests + count * span)
        mark(UNUSED, later, tests + count * span)
        mark(UNUSED, tests, tests + evals)  # Also for users with too few rows for the folds.
    else:
        mark(EVAL, evals + tests, evals + tests)
        mark(TEST, tests, evals + tests)
    return splits


def latest_of_all(sizes: HoldOut, rows: int, times: np.ndarray | None) -> np.ndarray:
    """Each row's split. Equal times go by file order, so the sizes are met exactly."""
    evals, tests = sizes.counts(rows, "interactions")
    stop = rows - tests
    if sizes.fold:
        index, count = sizes.fold
        evals = evals or max(1, stop // (count + 1))
        if evals * count >= stop:
            raise DataError(
                f"{count} folds of {evals:,} interactions leave none of the {stop:,} to train the "
                "first on. Take fewer folds, or lower `eval_size`."
            )
        stop -= (count - 1 - index) * evals
    codes = np.array([TRAIN, EVAL, UNUSED if sizes.fold else TEST], np.uint8)
    splits = np.repeat(codes, [stop - evals, evals, rows - stop])
    if times is not None:
        splits[np.argsort(times, kind="stable")] = splits.copy()
    return splits
