"""Runs a model over padded lists, and keeps the scores of their real documents."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.features.spec import EXACT_WIDTHS, padded_width
from keras_datamodule.kind import Request
from keras_datamodule.kinds.ranking.batches import LIST_AXIS, LISTS, ListStore
from keras_datamodule.kinds.ranking.layout import MASK


def scores_of(model: Any, request: Request, store: ListStore, size: int | None) -> Any:
    """Each of the model's outputs as `[documents]`, list after list.

    Args:
        size: The length that the split's lists have in `fit`, if the user set one.
    """
    examples, lengths = request.examples, request.part[LISTS].lengths
    ids, longest = as_array(examples.ids), examples.widths[LIST_AXIS]
    declared = declared_widths(model, store)
    if declared == {None}:  # Widths are powers of two, since JAX and XLA compile each one.
        widths, widest = padded_width(lengths.clip(min=EXACT_WIDTHS)).clip(max=longest), longest
        examples = replace(examples, row_widths={LIST_AXIS: widths})
    else:
        widest = max(filter(None, declared), default=max(longest, size or 0))
        if widest < longest:
            raise ValueError(
                f"The model takes lists of exactly {widest:,} documents, but every document gets a "
                f"score, and the longest list has {longest:,}. Build it on `data.keras_inputs()`, "
                "which leaves the length open."
            )
        widths = np.full(len(lengths), widest)
        examples = replace(examples, widths={**examples.widths, LIST_AXIS: widest})

    found, done = [], 0
    for outputs in replace(request, examples=examples).batch_outputs(model):
        leaves = keras.tree.flatten(outputs)
        own = ids[done : done + len(leaves[0])]
        done += len(leaves[0])
        if len(own) == len(leaves[0]):  # Otherwise rows were added, which the request will refuse.
            # An overridden `predict_dataset` gives every batch the longest list's width.
            allowed = int(widths[own].max(initial=0)), longest
            scores = [_without_padding(leaf, lengths[own], allowed) for leaf in leaves]
            found.append(keras.tree.pack_sequence_as(outputs, scores))
    return keras.tree.map_structure(lambda *pieces: np.concatenate(pieces), *found)


def declared_widths(model: Any, store: ListStore) -> set[int | None]:
    """The list lengths of a model's inputs, with None for any. Empty for a subclassed model."""
    inputs = getattr(model, "input", None)
    if isinstance(inputs, dict):
        listed = [inputs[name] for name in (MASK, *store.features.specs) if name in inputs]
        return {one.shape[1] for one in keras.tree.flatten(listed) if len(one.shape) > 1}
    # A transform has rearranged `x`. An open second axis must be the list's, but a fixed one might
    # be something else, such as the features.
    return {None} if getattr(inputs, "shape", ())[1:2] == (None,) else set()


def _without_padding(
    output: np.ndarray, lengths: np.ndarray, widths: tuple[int, ...]
) -> np.ndarray:
    if output.shape[1:] not in [shape for width in widths for shape in ((width,), (width, 1))]:
        raise ValueError(
            "Expected the model to give a score for each document, of shape "
            f"{(len(lengths), widths[0])}. Received: shape={output.shape}"
        )
    return output.reshape(output.shape[:2])[np.arange(output.shape[1]) < lengths[:, None]]
