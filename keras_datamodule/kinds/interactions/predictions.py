"""From a model's scores to the rank of each right answer, or to each user's best items."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from keras import tree

from keras_datamodule.engine.plan.examples import at
from keras_datamodule.features.categorical import NO_VALUE, UNKNOWN
from keras_datamodule.kind import Request
from keras_datamodule.kinds.interactions import sequences
from keras_datamodule.kinds.interactions.batches import InteractionBatches
from keras_datamodule.kinds.interactions.state import as_written


def ranks_of_answers(model: Any, request: Request, batches: InteractionBatches) -> pl.DataFrame:
    """A row for each example: its best candidate, and the `score` and `rank` of the true item.

    The true item ranks behind every candidate with an equal score. Its rank is null if any score
    is NaN, and infinite if it has no id, since the model then can't recommend it.
    """
    pieces = []
    for ids, candidates, scores in _scored(model, request, batches):
        own, is_real = scores[:, 0], candidates != NO_VALUE
        is_new = candidates[:, 0] == UNKNOWN
        rank = np.count_nonzero(is_real & (scores >= own[:, None]), axis=1).astype(np.float64)
        rank[is_new] = np.inf
        others = np.where(is_real, scores, -np.inf)[:, 1:]
        best, index = others.argmax(axis=1), np.arange(len(ids))  # A NaN counts as the largest.
        has_nan = np.isnan(own) | np.isnan(others[index, best])
        rank[has_nan] = np.nan
        prediction = np.where(rank == 1, candidates[:, 0], candidates[index, 1 + best])
        pieces.append((ids, np.where(has_nan, NO_VALUE, prediction), own.copy(), rank))
    ids, prediction, own, rank = map(np.concatenate, zip(*pieces, strict=True))
    return _keys(batches, ids).with_columns(
        prediction=batches.state.item_values.gather(prediction),
        truth=_truth(batches, ids),
        score=own,
        rank=pl.Series(rank).fill_nan(None),
    )


def best_items(model: Any, request: Request, batches: InteractionBatches, k: int) -> pl.DataFrame:
    """Up to `k` rows for each example, best first. Among equal scores the lower id comes first."""
    pieces, unscored = [], 0
    for ids, candidates, scores in _scored(model, request, batches):
        is_real, is_nan = candidates != NO_VALUE, np.isnan(scores)
        unscored += int(np.count_nonzero(is_real & is_nan))
        is_real &= ~is_nan
        scores, last = np.where(is_real, scores, -np.inf), max(0, scores.shape[1] - k)
        # Only the scores from each row's k-th best up are sorted. With ties there are more than k.
        least = np.partition(scores, last, axis=1)[:, last, None]
        index, column = np.nonzero(is_real & (scores >= least))
        order = np.lexsort((-scores[index, column], index))
        rank = 1 + np.arange(len(index)) - index.searchsorted(index)
        best = index[order][rank <= k], column[order][rank <= k]
        pieces.append((ids[best[0]], candidates[best], scores[best], rank[rank <= k]))
    if unscored:
        message = f"{unscored:,} of the model's scores are NaN. Those items are not recommended."
        warnings.warn(message, stacklevel=4)
    ids, items, scores, rank = map(np.concatenate, zip(*pieces, strict=True))
    frame = _keys(batches, ids).with_columns(
        item=batches.state.item_values.gather(items), score=scores, rank=rank
    )
    return frame.with_columns(truth=_truth(batches, ids)) if request.has_truth else frame


def _scored(
    model: Any, request: Request, batches: InteractionBatches
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields a batch's ids, their `[ids, width]` candidates, and the scores of those."""
    width, item_ids, start = batches.width, batches.state.item_ids, 0
    shapes = {(item_ids,): "item id"}
    if batches.options.negatives:
        shapes[width,] = "candidate"
    for outputs in request.batch_outputs(model):
        leaves = tree.flatten(outputs)
        scores = leaves[0][..., 0] if leaves[0].shape[2:] == (1,) else leaves[0]
        if len(leaves) > 1 or scores.shape[1:] not in shapes:
            wanted = ", or ".join(f"each {what}, [batch, {n}]" for (n,), what in shapes.items())
            raise ValueError(
                f"Expected the model to give one output, with a score for {wanted}. Received: "
                f"shape={', '.join(str(leaf.shape) for leaf in leaves)}"
            )
        stop = min(start + len(scores), len(request.examples))  # `request` refuses a surplus.
        ids, scores = at(request.examples.ids, np.arange(start, stop)), scores[: stop - start]
        start = stop
        if not len(ids):
            continue
        candidates = batches.candidates(ids, width)
        if shapes[scores.shape[1:]] == "item id":
            scores = np.take_along_axis(scores, candidates, axis=1)
        yield ids, candidates, scores.astype(np.result_type(scores, np.float32), copy=False)


def _keys(batches: InteractionBatches, ids: np.ndarray) -> pl.DataFrame:
    """The frame's first columns: `user` and, for a split with its truth, `row`."""
    part = batches.part
    names = as_written(sequences.user_names(part), part.info[sequences.USERS_ARE_TEXT])
    users = names.gather(batches.history_ends(ids)[0])
    return pl.DataFrame(({} if batches.split == "predict" else {"row": ids}) | {"user": users})


def _truth(batches: InteractionBatches, ids: np.ndarray) -> pl.Series:
    """Each example's true item, as the source has it."""
    part, values = batches.part, batches.state.item_values
    items, new = part[sequences.ITEMS][batches.rows(ids)], part.frame(sequences.NEW_ITEMS)
    if new.height:  # Items with the unknown id get their names from `new`, appended to `values`.
        names = pl.concat([values.cast(pl.String), new["item"]])
        places = len(values) + new["row"].to_numpy().searchsorted(ids)
        items = np.where(items == UNKNOWN, places, items)
        values = as_written(names, batches.state.items_are_text)
    return values.gather(items)
