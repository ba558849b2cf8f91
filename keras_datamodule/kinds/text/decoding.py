"""From a model's scores over the vocabulary to tokens, for `kdm.predict`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_datamodule.features.predictions import likeliest
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.kinds.text.fields import TokenField

_FIRST_WIDTH = 8


def started(rows: int, width: int, start_id: int, pad_id: int) -> tuple[np.ndarray, np.ndarray]:
    """A decoder's ids and mask before its first step."""
    mask = np.tile(np.arange(width) == 0, (rows, 1))
    return np.where(mask, np.int32(start_id), np.int32(pad_id)), mask


def next_tokens(
    model: Any, x: Mapping[str, Any], last: np.ndarray, tokenizer: Tokenizer
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest token after the place `last` of each row, and its probability."""
    scores = model.predict_on_batch(x)
    if np.ndim(scores) not in (2, 3) or scores.shape[-1] < tokenizer.vocab_size:
        raise ValueError(
            f"Expected the model to give a score for each of the {tokenizer.vocab_size:,} tokens. "
            f"Received: {getattr(scores, 'shape', type(scores).__name__)}"
        )
    if scores.ndim == 3:
        scores = scores[np.arange(len(last)), last]
    return likeliest(scores[:, : tokenizer.vocab_size].astype(np.float32))


def greedy(
    model: Any, x: Mapping[str, Any], target: TokenField, is_fixed: bool
) -> tuple[list[str], np.ndarray]:
    """Feeds the model its own likeliest token until every row has ended.

    Returns each row's text and log-probability. Without `max_length`, a row may grow to twice its
    source and ten tokens more.
    """
    tokenizer, first = target.tokenizer, x["decoder_token_ids"]
    rows = len(first)
    limits = np.full(rows, target.max_length or 2 * x["encoder_padding_mask"].sum(axis=1) + 10)
    ids, mask = started(rows, 2 * limits.max() + _FIRST_WIDTH, first[0, 0], tokenizer.pad_id)
    scores = np.zeros(rows, np.float32)
    going = np.ones(rows, bool)
    for step in range(limits.max()):
        # Widths double, because each new one is compiled anew.
        width = max(_FIRST_WIDTH, 1 << step.bit_length())
        width = first.shape[1] if is_fixed else min(width, target.max_length or width)
        so_far = target.inputs(ids[:, :width], mask[:, :width])
        tokens, chances = next_tokens(model, {**x, **so_far}, np.full(rows, step), tokenizer)
        scores[going] += np.log(chances[going])
        going &= tokens != tokenizer.end_id
        ids[going, step + 1], mask[going, step + 1] = tokens[going], True
        going &= step + 1 < limits
        if not going.any():
            break
    return tokenizer.decode([row[real][1:] for row, real in zip(ids, mask, strict=True)]), scores
