"""How well a model predicts the true tokens of held-out text, for `perplexity`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.kind import Batch, Request, Selection, Task
from keras_datamodule.kind.request import count_rows, joined

GENERATED = Task(("texts", "tokens"), metrics=("bleu", "chrf", "perplexity"))


class TokenScores(NamedTuple):
    """The model's answer for each target that counts, in row-major order.

    Attributes:
        rows: The example of each, counted within its batch.
        places: Its place in that example's `y`.
        best, probability: The likeliest token. Its probability is NaN if a score was.
        loss: The cross-entropy of `truth`.
    """

    rows: np.ndarray
    places: np.ndarray
    truth: np.ndarray
    best: np.ndarray
    probability: np.ndarray
    loss: np.ndarray


def wants(request: Request) -> tuple[bool, bool]:
    """Whether the frame needs generated text, and whether it needs the loss."""
    metrics = set(request.extras.metrics)
    has_loss = request.has_truth and (not metrics or "perplexity" in metrics)
    return metrics != {"perplexity"}, has_loss


def with_ids(model: Any, request: Request) -> Iterator[tuple[Any, np.ndarray]]:
    """Yields the model's outputs for each batch, and the ids of its examples."""
    ids, done = as_array(request.examples.ids), 0
    for outputs in request.batch_outputs(model):
        yield outputs, ids[done : (done := done + count_rows(outputs))]


def with_batches(model: Any, request: Request) -> Iterator[tuple[Any, Batch]]:
    """Yields the model's outputs for each batch, and that batch as stored, at the widest width."""
    for outputs, ids in with_ids(model, request):
        yield outputs, request.examples.gather(Selection(ids, request.examples.widths))


def score_tokens(scores: Any, y: np.ndarray, is_target: np.ndarray, classes: int) -> TokenScores:
    """Scores the places of `y` where `is_target`. Padding may hold anything, NaN included."""
    shape: Any = getattr(scores, "shape", ())
    rows, places = np.nonzero(is_target.reshape(len(y), -1))
    is_narrow = len(shape) == 3 and shape[1] <= places.max(initial=0)
    if len(shape) != y.ndim + 1 or shape[-1] < classes or is_narrow:
        raise ValueError(
            f"Expected the model to give {classes:,} scores for each target: the shape "
            f"[rows, {'length, ' * (y.ndim > 1)}{classes}]. Received: "
            f"{shape or type(scores).__name__}"
        )
    truth = y.reshape(len(y), -1)[rows, places]
    values = scores.reshape(len(y), -1, shape[-1])[rows, places].astype(np.float32, copy=False)
    each, best = np.arange(len(values)), values.argmax(axis=1)
    top, of_truth = values[each, best], values[each, truth]
    with np.errstate(invalid="ignore", divide="ignore"):
        sums = values.sum(axis=1)
        # Outputs are taken for probabilities if none is negative and each row sums to about 1
        # (float16 is coarse). Anything else is logits.
        if not (np.abs(sums - 1) > 0.02).any() and not (values < 0).any():
            loss = np.where(np.isnan(sums), np.nan, -np.log(of_truth))
            return TokenScores(rows, places, truth, best, top, loss)
        values -= top[:, None]
        total = np.exp(values, out=values).sum(axis=1)
        return TokenScores(rows, places, truth, best, 1 / total, np.log(total) + top - of_truth)


def totals(scored: TokenScores, rows: int) -> dict[str, np.ndarray]:
    """The columns `tokens` and `loss`: each example's targets, and their total cross-entropy."""
    return {
        "tokens": np.bincount(scored.rows, minlength=rows),
        "loss": np.bincount(scored.rows, scored.loss, rows).astype(np.float64),
    }


def loss_columns(
    model: Any, request: Request, classes: int, is_target: Callable[[Batch], np.ndarray]
) -> dict[str, np.ndarray]:
    """The `totals` of all examples. `is_target` gives the places of a batch's `y` that count."""
    found = []
    for scores, batch in with_batches(model, request):
        scored = score_tokens(scores, batch.y, is_target(batch), classes)
        found.append(totals(scored, len(batch.y)))
    return joined(found)


def row_ids(request: Request, rows: np.ndarray) -> pl.DataFrame:
    """The ids of these rows of the source, for a frame that has several lines for each."""
    return replace(request, examples=replace(request.examples, ids=rows)).ids()


def token_columns(
    ids: np.ndarray, probability: np.ndarray, tokenizer: Tokenizer, as_pieces: bool = False
) -> dict[str, Any]:
    """The columns `prediction`, `token_id` and `probability`, all null where the output was NaN."""
    texts, is_nan = token_texts(ids, tokenizer, as_pieces), pl.Series(np.isnan(probability))
    columns: dict[str, Any] = {"prediction": texts, "token_id": ids, "probability": probability}
    return {name: pl.Series(values).set(is_nan, None) for name, values in columns.items()}


def token_texts(ids: np.ndarray, tokenizer: Tokenizer, as_pieces: bool = False) -> pl.Series:
    """Each id's text or, `as_pieces`, its spelling in the vocabulary, such as "##ing".

    A model may have spare outputs beyond the vocabulary, whose text is empty.
    """
    known = np.unique(ids[ids < len(tokenizer)]).tolist()
    texts = {i: tokenizer.vocabulary[i] if as_pieces else tokenizer.decode([i]) for i in known}
    return pl.Series(ids).replace_strict(texts, default="", return_dtype=pl.String)
