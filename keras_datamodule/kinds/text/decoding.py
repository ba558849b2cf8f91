"""From a model's scores over the vocabulary to tokens, for `kdm.predict`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import polars as pl

from keras_datamodule.features.predictions import likeliest
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.kinds.text.fields import TokenField
from keras_datamodule.kinds.text.scoring import score_tokens, totals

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


def translate(
    model: Any, x: Mapping[str, Any], target: TokenField, is_fixed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's text and log-probability.

    Without `max_length`, a row may grow to twice its source and ten tokens more.
    """
    tokenizer, first = target.tokenizer, x["decoder_token_ids"]
    rows = len(first)
    limits = np.full(rows, target.max_length or 2 * x["encoder_padding_mask"].sum(axis=1) + 10)
    ids, _ = started(rows, 2 * limits.max() + _FIRST_WIDTH, first[0, 0], tokenizer.pad_id)
    max_width = target.max_length or ids.shape[1]

    def inputs(ids: np.ndarray, mask: np.ndarray) -> dict[str, Any]:
        return {**x, **target.inputs(ids, mask)}

    continuation = Continuation(inputs, "decoder_", tokenizer, max_width, is_fixed)
    return continuation.run(model, ids, np.ones(rows, np.int64), limits)


@dataclass(frozen=True)
class Continuation:
    """Continues rows of ids until each has ended.

    Attributes:
        inputs: Makes the model's `x` from ids and their mask.
        prefix: Starts the keys of those two in `x`.
        max_width: The widest that they may be.
        is_fixed: Whether they must be just that wide.
    """

    inputs: Callable[[np.ndarray, np.ndarray], dict[str, Any]]
    prefix: str
    tokenizer: Tokenizer
    max_width: int
    is_fixed: bool

    def run(
        self, model: Any, ids: np.ndarray, starts: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's new text and its log-probability.

        Args:
            ids: Rows of `starts` tokens and then padding, with room for all that may be added.
            limits: The most tokens to add to each, the end token included.
        """
        extend = self._with_generate if _can_generate(model) else self._greedily
        ids, stops, scores = extend(model, ids.copy(), starts, limits)
        new = [row[start:stop] for row, start, stop in zip(ids, starts, stops, strict=True)]
        known = [row[(row < len(self.tokenizer)) & (row != self.tokenizer.end_id)] for row in new]
        return np.array(self.tokenizer.decode(known), object), scores

    def _x(self, ids: np.ndarray, lengths: np.ndarray, needed: int) -> dict[str, Any]:
        """The model's inputs, with room for `needed` tokens in a row."""
        # Widths double, because each new one is compiled anew.
        width = max(_FIRST_WIDTH, 1 << int(needed - 1).bit_length())
        width = self.max_width if self.is_fixed else min(width, self.max_width)
        return self.inputs(ids[:, :width], np.arange(width) < lengths[:, None])

    def _greedily(
        self, model: Any, ids: np.ndarray, starts: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Feeds the model its own likeliest token, again and again."""
        stops, scores = starts.copy(), np.zeros(len(ids), np.float32)
        going = limits > 0
        while going.any():
            x = self._x(ids, stops, stops[going].max())
            tokens, chances = next_tokens(model, x, (stops - 1) * going, self.tokenizer)
            scores[going] += np.log(chances[going])
            going &= (tokens != self.tokenizer.end_id) & ~np.isnan(chances)
            ids[going, stops[going]] = tokens[going]
            stops += going
            going &= stops - starts < limits
        return ids, stops, scores

    def _with_generate(
        self, model: Any, ids: np.ndarray, starts: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Calls the model's `generate`, which may cache and sample, and then scores the result."""
        x, end_id = self._x(ids, starts, (starts + limits).max()), self.tokenizer.end_id
        given = {key: x[key] for key in x if key not in ("segment_ids", "positions")}
        found = model.generate(given, stop_token_ids=[end_id])
        found = found[f"{self.prefix}token_ids"] if isinstance(found, Mapping) else found
        found = keras.ops.convert_to_numpy(found)[:, : self.max_width]
        ids[:, : found.shape[1]] = found
        places = np.arange(found.shape[1])
        is_end = (found == end_id) & (places >= starts[:, None])
        stops = np.where(is_end.any(axis=1), is_end.argmax(axis=1) + 1, found.shape[1])
        stops = np.minimum(stops, starts + limits)
        is_new = (places >= starts[:, None]) & (places < stops[:, None])
        scores = model.predict_on_batch(self._x(ids, stops, (starts + limits).max()))
        scored = score_tokens(scores, found[:, 1:], is_new[:, 1:], len(self.tokenizer))
        return ids, stops, -totals(scored, len(ids))["loss"].astype(np.float32)


def _can_generate(model: Any) -> bool:
    """Whether the model has a `generate` like KerasHub's, which takes ids and `stop_token_ids`."""
    if not callable(generate := getattr(model, "generate", None)):
        return False
    try:
        inspect.signature(generate).bind({}, stop_token_ids=[])
    except TypeError:
        return False
    return True


def text_columns(texts: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    """The frame's columns for generated texts. A text is null if the model's output was NaN."""
    prediction = pl.Series(texts.tolist(), dtype=pl.String).set(pl.Series(np.isnan(scores)), None)
    return {"prediction": prediction, "log_probability": scores}
