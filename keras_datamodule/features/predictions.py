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

SUM_TOLERANCE = 0.02  # How far probabilities may be from adding up to 1. float16 is coarse.
_FEW_ROWS = 256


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


def decode_output(
    label: Encoder | None, output: np.ndarray, logits: bool | None = None
) -> dict[str, pl.Series]:
    """The column `prediction` and, for a classifier, `probability`, that of the predicted class.

    `logits` is what `gives_logits` said. Where it is None, outputs that aren't probabilities
    already are taken for logits. NaN scores give a null class.
    """
    output = np.asarray(output)
    scores = output.reshape(len(output), -1)
    if isinstance(label, ClassEncoder) and label.spec.several:
        return _several_classes(label, _probabilities(label, scores, logits))
    if isinstance(label, ClassEncoder) or (_has_class_ids(label) and scores.shape[1] > 1):
        probabilities = _probabilities(label, scores, logits)
        best, ids = pl.Series(probabilities.max(1), nan_to_null=True), probabilities.argmax(1)
        classes = pl.Series(ids) if isinstance(label, TargetEncoder) else _names_of(label, ids)
        if best.has_nulls():
            classes = classes.set(best.is_null(), None)
        return {"prediction": classes, "probability": best}
    if isinstance(label, TargetEncoder):
        if label.scaler and scores.shape[1] % label.spec.size:
            raise ValueError(
                f"Expected the model to give {label.spec.size} numbers for each example, as "
                f"{quote(label.name)} has. Received: {scores.shape[1]}."
            )
        output = label.invert(output)
    return {"prediction": pl.Series(output.ravel() if scores.shape[1] == 1 else output)}


def _names_of(label: Any, ids: np.ndarray) -> pl.Series:
    if len(ids) <= _FEW_ROWS:  # Any query costs Polars more than a few rows cost Python.
        return pl.Series([label.class_names[i] for i in ids], dtype=pl.String)
    return pl.Series(label.class_names, dtype=pl.String).gather(ids)


def decode_truth(label: Encoder | None, y: np.ndarray) -> pl.Series:
    """Stored labels in the terms of `decode_output`."""
    if not isinstance(label, ClassEncoder):
        y = label.invert(y) if isinstance(label, TargetEncoder) else y
        return pl.Series(y[:, 0] if y.shape[1:] == (1,) else y)
    if label.spec.several:
        return _several_classes(label, y)["prediction"]
    return pl.Series(label.class_names, dtype=pl.String).gather(y)


def class_probabilities(
    label: Encoder | None, output: np.ndarray, logits: bool | None = None
) -> dict[str, pl.Series]:
    """The columns `probability_CLASS`; none for a label of other numbers than class ids."""
    scores = np.reshape(output, (len(output), -1))
    if isinstance(label, TargetEncoder) and not (
        _has_class_ids(label) and (scores.shape[1] > 1 or label.num_classes == 2)
    ):
        return {}
    probabilities = _probabilities(label, scores, logits)
    names = getattr(label, "class_names", range(probabilities.shape[1]))
    pairs = zip(names, probabilities.T, strict=True)
    return {
        f"probability_{name}": pl.Series(np.ascontiguousarray(own), nan_to_null=True)
        for name, own in pairs
    }


def wrong_number_of_scores(label: Any, scores: int) -> ValueError:
    """The error for a classifier whose output has another size than the label has classes."""
    return ValueError(
        f"Expected the model to give a score for each of the {label.num_classes} classes of "
        f"{quote(label.name)}. Received: {scores} for each example."
    )


def _has_class_ids(label: Encoder | None) -> bool:
    is_scalar = isinstance(label, TargetEncoder) and label.spec.shape in ((), (1,))
    return is_scalar and bool(getattr(label, "num_classes", None))


def _probabilities(label: Encoder | None, scores: np.ndarray, logits: bool | None) -> np.ndarray:
    """`[rows, classes]`. A single score is that of the second of two classes."""
    scores = scores.astype(np.float32)
    is_several = isinstance(label, ClassEncoder) and label.spec.several
    is_binary = scores.shape[1] == 1 and not is_several
    if isinstance(label, ClassEncoder) and label.num_classes not in (
        scores.shape[1],
        2 * is_binary,
    ):
        raise wrong_number_of_scores(label, scores.shape[1])
    if is_binary and getattr(label, "num_classes", 2) == 2:
        return np.hstack([1 - (second := each_by_itself(scores, logits)), second])
    return each_by_itself(scores, logits) if is_several else _together(scores, logits)


def _several_classes(label: ClassEncoder, probabilities: np.ndarray) -> dict[str, pl.Series]:
    rows, ids = np.nonzero(probabilities > 0.5)
    names = pl.Series(label.class_names, dtype=pl.String).gather(ids)
    found = pl.DataFrame(
        {"row": rows, "prediction": names, "probability": probabilities[rows, ids]}
    )
    lists = pl.DataFrame({"row": np.arange(len(probabilities))}).join(
        found.group_by("row").all(), on="row", how="left", maintain_order="left"
    )
    is_valid = pl.Series(~np.isnan(probabilities).any(axis=1))
    return lists.select(pl.when(is_valid).then(pl.exclude("row").fill_null([]))).to_dict()


def likeliest(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best class and its probability, from logits or from probabilities."""
    probabilities = _together(scores)
    return probabilities.argmax(1), probabilities.max(1)


def _together(scores: np.ndarray, logits: bool | None = None) -> np.ndarray:
    """The softmax of logits. A row with NaN becomes all NaN, and changes no other row."""
    is_valid = ~np.isnan(scores).any(axis=1)
    valid = scores if is_valid.all() else scores[is_valid]
    if logits is None:
        logits = not ((valid >= 0).all() and (np.abs(valid.sum(1) - 1) <= SUM_TOLERANCE).all())
    if not logits:
        return scores if valid is scores else np.where(is_valid[:, None], scores, np.nan)
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)


def each_by_itself(scores: np.ndarray, logits: bool | None = None) -> np.ndarray:
    """The sigmoid of logits. Unless told, scores that are all from 0 to 1, or NaN, aren't any."""
    if not (((scores < 0) | (scores > 1)).any() if logits is None else logits):
        return scores
    with np.errstate(invalid="ignore"):
        return np.exp(-np.logaddexp(0, -scores))
