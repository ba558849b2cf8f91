"""From batches and a model's output back to ids, names, probabilities and original units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import CategoricalEncoder, not_text
from keras_datamodule.features.labels import ClassEncoder, TargetEncoder
from keras_datamodule.features.numeric import NumericEncoder
from keras_datamodule.features.spec import Encoder
from keras_datamodule.features.text import TextEncoder
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.types.ids import as_integers


def id_frame(chunks: Spool, names: Sequence[str], untyped: Sequence[str]) -> pl.DataFrame:
    """The ids, in the types that a user's own frame of the source has, so that the two join."""
    columns = []
    for name in names:
        column = chunks.column(name)
        if column.dtype == pl.Binary and not not_text(column).any():
            column = column.cast(pl.String)
        elif name in untyped and column.dtype == pl.String:
            column = as_integers(column)
        columns.append(column)
    return pl.DataFrame(columns)


def id_names(encoder: Encoder | None) -> list[str]:
    """The name of each id of a category or a class. Other features have none."""
    if isinstance(encoder, CategoricalEncoder) and not encoder.spec.hash_buckets:
        return encoder.names
    return encoder.class_names if isinstance(encoder, ClassEncoder) else []


def decode_values(encoder: Encoder, values: Any) -> Any:
    """A feature of a NumPy batch in the user's terms: names and words for ids, original units."""
    if isinstance(encoder, NumericEncoder):
        return encoder.invert(values)
    if isinstance(encoder, TextEncoder):
        texts = encoder.tokenizer.decode(values.reshape(-1, values.shape[-1]))
        return np.array(texts, object).reshape(values.shape[:-1])
    if (names := id_names(encoder)) and values.dtype.kind == "i":
        return np.array(names, object)[values]
    return values


def decode_output(label: Encoder | None, output: np.ndarray) -> dict[str, pl.Series]:
    """The column `prediction` and, for a classifier, `probability`, that of the predicted class.

    Outputs that aren't probabilities already are taken for logits.
    """
    output = np.asarray(output)
    scores = output.reshape(len(output), -1)
    if isinstance(label, ClassEncoder):
        return _named_classes(label, scores.astype(np.float32))
    if isinstance(label, TargetEncoder):
        if label.spec.shape in ((), (1,)) and scores.shape[1] > 1 and label.num_classes:
            ids, probability = likeliest(scores.astype(np.float32))
            return {"prediction": pl.Series(ids), "probability": pl.Series(probability)}
        output = label.invert(output)
    return {"prediction": pl.Series(output.ravel() if scores.shape[1] == 1 else output)}


def _named_classes(label: ClassEncoder, scores: np.ndarray) -> dict[str, pl.Series]:
    names = pl.Series(label.class_names, dtype=pl.String)
    if scores.shape[1] == 1 and len(names) == 2 and not label.spec.several:
        second = _each_by_itself(scores)
        scores = np.hstack([1 - second, second])
    if scores.shape[1] != len(names):
        raise ValueError(
            f"Expected the model to give a score for each of the {len(names)} classes of "
            f"{quote(label.name)}. Received: {scores.shape[1]} for each example."
        )
    if not label.spec.several:
        ids, probability = likeliest(scores)
        return {"prediction": names.gather(ids), "probability": pl.Series(probability)}
    probabilities = _each_by_itself(scores)
    rows, ids = np.nonzero(probabilities > 0.5)
    found = pl.DataFrame(
        {"row": rows, "prediction": names.gather(ids), "probability": probabilities[rows, ids]}
    )
    lists = pl.DataFrame({"row": np.arange(len(scores))}).join(
        found.group_by("row").all(), on="row", how="left", maintain_order="left"
    )
    return {name: lists[name].fill_null([]) for name in ("prediction", "probability")}


def likeliest(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best class and its probability, from logits or from probabilities."""
    if not ((scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=0.02)):  # float16 is coarse.
        scores = np.exp(scores - scores.max(1, keepdims=True))
        scores /= scores.sum(1, keepdims=True)
    return scores.argmax(1), scores.max(1)


def _each_by_itself(scores: np.ndarray) -> np.ndarray:
    if ((scores >= 0) & (scores <= 1)).all():
        return scores
    return np.exp(-np.logaddexp(0, -scores))
