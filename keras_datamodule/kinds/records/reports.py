"""Batches and model outputs in the user's own terms: names for ids, and original units."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples
from keras_datamodule.errors import printable, quote
from keras_datamodule.features.categorical import UNKNOWN, CategoricalEncoder
from keras_datamodule.features.labels import ClassEncoder
from keras_datamodule.features.numeric import NumericEncoder
from keras_datamodule.features.predictions import decode_output, decode_values, id_names
from keras_datamodule.features.spec import Encoder
from keras_datamodule.kind import pictures
from keras_datamodule.kinds.records.layout import Layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLE = 2000
_MANY_UNKNOWN = 0.1
_MOST_TICKS = 12


def predictions(ids: pl.DataFrame, labels: Mapping[str, Encoder], outputs: Any) -> pl.DataFrame:
    """The ids beside each output. With several outputs, their names start those of the columns."""
    if isinstance(outputs, list | tuple):
        names = labels if len(labels) == len(outputs) else map(str, range(len(outputs)))
        outputs = dict(zip(names, outputs, strict=True))
    if not isinstance(outputs, Mapping):
        outputs = {next(iter(labels)) if len(labels) == 1 else "": outputs}
    elif len(outputs) == len(labels) == 1:
        outputs = dict(zip(labels, outputs.values(), strict=True))
    return ids.hstack(
        [
            values.alias(f"{name}_{column}" if len(outputs) > 1 else column)
            for name, output in outputs.items()
            for column, values in decode_output(labels.get(name), output).items()
        ]
    )


def details(layout: Layout) -> dict[str, Any]:
    """A line about each label and feature."""
    lines = {f"label {name}": line for name, line in layout.y.summaries().items()}
    for name, line in layout.x.summaries().items():
        if layout.matrix:
            span = layout.matrix.spans[name]
            line += f"; x[:, {span.start}:{span.stop}]"
        lines[name] = line
    return lines


def concerns(layout: Layout, examples: Mapping[str, Examples]) -> list[str]:
    """Finds the categories that look like ids, or that held-out data seldom knows."""
    samples = {split: _named(layout, own.sample(_SAMPLE).x) for split, own in examples.items()}
    found = []
    for name, encoder in layout.x.encoders.items():
        if not isinstance(encoder, CategoricalEncoder) or encoder.spec.hash_buckets:
            continue
        rows = len(examples["train"])
        if not encoder.spec.shape and len(encoder.vocabulary) >= 0.9 * rows >= 20:
            found.append(
                f"{quote(name)} has another value in nearly every row. If it is a key, pass it as "
                "`id`; if it is prose, as kdm.Text()."
            )
            continue
        for split, x in samples.items():
            share = (x[name] == UNKNOWN).sum() / max(1, np.count_nonzero(x[name]))
            if share > _MANY_UNKNOWN:
                found.append(f"{share:.0%} of the values of {quote(name)} in {split} are unknown.")
    return found


def decode(layout: Layout, batch: Batch) -> Batch:
    """A NumPy batch with names for ids, in original units."""
    x = {
        name: decode_values(layout.x.encoders[name], v)
        for name, v in _named(layout, batch.x).items()
    }
    if isinstance(batch.y, Mapping):
        y: Any = {name: decode_values(layout.y.encoders[name], v) for name, v in batch.y.items()}
    else:
        y = next((decode_values(label, batch.y) for label in layout.y.encoders.values()), None)
    return batch._replace(x=x, y=y)


def draw(figure: "Figure", layout: Layout, samples: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """The distribution of each label and feature, split by split, in original units."""
    encoders = layout.y.encoders | layout.x.encoders
    shown = {split: _by_name(layout, fields) for split, fields in samples.items()}
    if not any(values.dtype.kind in "biuf" for values in shown["train"].values()):
        raise ValueError("There is nothing to plot: every feature is raw or sparse.")
    pictures.draw_distributions(figure, shown)
    for axes in figure.axes:
        names = id_names(encoders.get(axes.get_title()))
        if names and len(names) <= _MOST_TICKS:
            ids = np.unique(np.concatenate([s[axes.get_title()].ravel() for s in shown.values()]))
            ticks = [printable(names[index][:14]) or "missing" for index in ids]
            slant: Any = {"rotation": 30, "ha": "right"} if len("".join(ticks)) > 26 else {}
            axes.set_xticks(ids, ticks, **slant)


def _by_name(layout: Layout, fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The sampled fields, such as `x[age]`, under their own names and without padding ids."""
    x = _named(layout, fields["x"]) if layout.matrix and "x" in fields else {}
    found = {}
    for part, features in ("y", layout.y), ("x", layout.x):
        for name, encoder in features.encoders.items():
            values = x.get(name, fields.get(f"{part}[{name}]", fields.get(part)))
            if values is None:
                continue
            if isinstance(encoder, NumericEncoder):
                values = _unscaled(encoder, values)
            elif isinstance(encoder, ClassEncoder) and encoder.spec.several:
                values = np.nonzero(values)[1]
            elif values.ndim > 1:
                values = values[values != 0]
            found[name] = values
    return found or dict(fields)


def _unscaled(encoder: NumericEncoder, values: np.ndarray) -> np.ndarray:
    """Whole numbers come back from float32 a little off, and would fall into the wrong bins."""
    values = encoder.invert(values)
    if (
        encoder.scaler
        and values.size
        and np.allclose(values, np.rint(values), rtol=0, atol=1e-5 * np.ptp(values))
    ):
        return np.rint(values)
    return values


def _named(layout: Layout, x: Any) -> Mapping[str, Any]:
    return layout.matrix.split(x) if layout.matrix else x
