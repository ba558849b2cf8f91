"""The frame of `kdm.predict`: how a model's outputs are named, and how ids are joined to them."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.features.predictions import (
    class_probabilities,
    decode_output,
    decode_truth,
    wrong_number_of_scores,
)
from keras_datamodule.features.spec import Encoder
from keras_datamodule.kind.request import Extras

Columns = Mapping[str, Any]


def named_columns(
    outputs: Any, labels: Iterable[str], decode: Callable[[str, Any], Columns]
) -> dict[str, Any]:
    """The columns that `decode(label, output)` makes of each output, such as `prediction`.

    Where there are several outputs, each one's name comes first: `age_prediction`. An export's
    tensors are named here too, so that they match the frame.
    """
    named = by_label(outputs, list(labels))
    return {
        f"{name}_{column}" if len(named) > 1 else column: values
        for name, output in named.items()
        for column, values in decode(name, output).items()
    }


def prediction_frame(
    ids: pl.DataFrame, outputs: Any, labels: Iterable[str], decode: Callable[[str, Any], Columns]
) -> pl.DataFrame:
    """Puts the ids beside the `named_columns`."""
    return beside_ids(ids, named_columns(outputs, labels, decode))


def label_frame(
    ids: pl.DataFrame, outputs: Any, labels: Mapping[str, Encoder | None], y: Any, extras: Extras
) -> pl.DataFrame:
    """The frame for labels that have these encoders, with their truth unless `y` is None."""
    truth, logits = _truth_of(outputs, y, list(labels)), by_label(extras.logits, list(labels))

    def decode(name: str, output: np.ndarray) -> Columns:
        encoder = labels.get(name)
        if extras.quantiles:
            parts = _by_quantile(output, extras, "prediction").items()
            columns = {column: decode_output(encoder, part)["prediction"] for column, part in parts}
        else:
            columns = decode_output(encoder, output, logits.get(name))
        if name in truth:
            if "probability" in columns and output[0].size < getattr(encoder, "train_classes", 0):
                raise wrong_number_of_scores(encoder, output[0].size)
            columns["truth"] = decode_truth(encoder, truth[name])
        if extras.probabilities:
            columns |= class_probabilities(encoder, output, logits.get(name))
        return columns

    frame = prediction_frame(ids, outputs, labels, decode)
    has_none = not any("probability_" in name for name in frame.columns)
    # `auc` asks for probabilities, and can do without them where the prediction holds the scores.
    if extras.probabilities and has_none and "auc" not in extras.metrics:
        raise ValueError("Probabilities need a label of classes, and this one holds numbers.")
    return frame


def plain_frame(ids: pl.DataFrame, outputs: Any, y: Any, extras: Extras) -> pl.DataFrame:
    """The frame for outputs that nothing is known about.

    Each is one column, as it is: `prediction`, its key in a dict, or `prediction_0` for the first
    of a list. Its truth is `truth`, `KEY_truth` or `prediction_0_truth`.
    """
    labels = list(y) if isinstance(y, Mapping) else [""]
    truth = _truth_of(outputs, y, labels)
    columns: dict[str, Any] = {}
    names = list(outputs) if isinstance(outputs, Mapping) else ["prediction"]
    if isinstance(outputs, list | tuple):
        names = [f"prediction_{index}" for index in range(len(outputs))]
    for name, (label, output) in zip(names, by_label(outputs, labels).items(), strict=True):
        prefix = "" if name == "prediction" else f"{name}_"
        parts = _by_quantile(output, extras, name) if extras.quantiles else {name: output}
        parts |= {f"{prefix}truth": truth[label]} if label in truth else {}
        columns |= {n: v[:, 0] if v.shape[1:] == (1,) else v for n, v in parts.items()}
        if extras.probabilities:
            own = class_probabilities(None, output, by_label(extras.logits, labels).get(label))
            columns |= {prefix + n: v for n, v in own.items()}
    return beside_ids(ids, columns)


def by_label(outputs: Any, labels: Sequence[str]) -> Mapping[str, Any]:
    """Names each output after its label where that is clear, and else by its key or position."""
    if not isinstance(outputs, Mapping):
        listed = outputs if isinstance(outputs, list | tuple) else [outputs]
        names = labels if len(labels) == len(listed) else map(str, range(len(listed)))
        return dict(zip(names, listed, strict=True))
    if len(outputs) == len(labels) == 1:
        return dict(zip(labels, outputs.values(), strict=True))
    return outputs


def in_output_order(model: Any, labels: Any) -> Any:
    """Puts a dict by label in the order of a model's outputs, if they are named after the labels.

    Keras trains a list of outputs by their names, and `by_label` pairs them by position.
    """
    names = list(getattr(model, "output_names", None) or ())
    is_named = isinstance(labels, Mapping) and sorted(names) == sorted(labels)
    return {name: labels[name] for name in names} if is_named else labels


def beside_ids(ids: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """An id that shares its name with one of `columns` is renamed: `input_prediction`."""
    keys = [key.alias(f"input_{key.name}") if key.name in columns else key for key in ids]
    return pl.DataFrame([*keys, *(pl.Series(name, values) for name, values in columns.items())])


def check_quantiles(shape: Any, extras: Extras) -> None:
    """Refuses an output of this shape, which starts with the rows, unless it ends in quantiles."""
    if extras.quantiles and list(shape[1:][-1:]) != [len(extras.quantiles)]:
        raise ValueError(
            f"Expected the last axis of the model's output to hold the {len(extras.quantiles)} "
            f"`quantiles`. Received: shape={tuple(shape)}"
        )


def _truth_of(outputs: Any, y: Any, labels: Sequence[str]) -> Mapping[str, np.ndarray]:
    """`y` by label. At least one label must have an output."""
    if y is None:
        return {}
    truth, named = y if isinstance(y, Mapping) else {labels[0]: y}, by_label(outputs, labels)
    if not truth.keys() & named.keys():
        what = f"a dict of outputs under {labels}" if len(labels) > 1 else "one output"
        raise ValueError(
            f"Expected the model to give {what}. Received: {len(named)}, {list(named)}"
        )
    if unanswered := [name for name in truth if name not in named]:
        warnings.warn(
            f"The model has no output for {', '.join(map(quote, unanswered))}, so the frame and "
            f"the scores leave that out. Its outputs are {list(named)}; name each after its label.",
            stacklevel=2,
        )
    return truth


def _by_quantile(output: np.ndarray, extras: Extras, name: str) -> dict[str, np.ndarray]:
    check_quantiles(output.shape, extras)
    return dict(zip(extras.quantile_columns(name), np.moveaxis(output, -1, 0), strict=True))
