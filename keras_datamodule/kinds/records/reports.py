"""Records in the user's own terms: names for ids, and original units."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.errors import printable, quote
from keras_datamodule.features.categorical import UNKNOWN, CategoricalEncoder
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.labels import ClassEncoder
from keras_datamodule.features.numeric import NumericEncoder
from keras_datamodule.features.predictions import decode_values, id_names
from keras_datamodule.kind import Report, pictures
from keras_datamodule.kind.pictures import Figure
from keras_datamodule.kinds.records.state import RecordState

_SAMPLE = 2000
_MANY_UNKNOWN = 0.1
_MOST_TICKS = 12


class RecordReport(Report[RecordState]):
    """Says what each label and feature is, and finds categories that look like ids."""

    def details(self) -> dict[str, Any]:
        lines = {f"label {name}": line for name, line in self.state.y.summaries().items()}
        for name, line in self.state.x.summaries().items():
            if self.state.matrix:
                span = self.state.matrix.spans[name]
                line += f"; x[:, {span.start}:{span.stop}]"
            lines[name] = line
        return lines

    def concerns(self) -> list[str]:
        examples = self.overview.examples
        samples = {
            split: _named(self.state, own.sample(_SAMPLE).x) for split, own in examples.items()
        }
        found = []
        for name, encoder in self.state.x.encoders.items():
            if not isinstance(encoder, CategoricalEncoder) or encoder.spec.hash_buckets:
                continue
            rows = len(examples["train"])
            if not encoder.spec.shape and len(encoder.vocabulary) >= 0.9 * rows >= 20:
                found.append(
                    f"{quote(name)} has another value in nearly every row. If it is a key, pass it "
                    "as `id`; if it is prose, as kdm.Text()."
                )
                continue
            for split, x in samples.items():
                share = (x[name] == UNKNOWN).sum() / max(1, np.count_nonzero(x[name]))
                if share > _MANY_UNKNOWN:
                    found.append(
                        f"{share:.0%} of the values of {quote(name)} in {split} are unknown."
                    )
        return found

    def decode(self, batch: Batch) -> Batch:
        state = self.state
        x = _decoded(state.x, _named(state, batch.x))
        by_label = batch.y if state.labels_by_name else dict.fromkeys(state.y.encoders, batch.y)
        y = state.like_y(_decoded(state.y, by_label or {}))
        return batch._replace(x=x, y=y)

    def draw(self, figure: Figure) -> None:
        encoders = self.state.y.encoders | self.state.x.encoders
        samples = self.overview.samples()
        shown = {split: _by_name(self.state, fields) for split, fields in samples.items()}
        pictures.draw_distributions(figure, shown)
        for axes in figure.axes:  # Labels the bars of categories with their names instead of ids.
            name = axes.get_title()
            names = id_names(encoders.get(name))
            if names and len(names) <= _MOST_TICKS:
                ids = np.unique(np.concatenate([own[name].ravel() for own in shown.values()]))
                ticks = [printable(names[index][:14]) or "missing" for index in ids]
                slant: Any = {"rotation": 30, "ha": "right"} if len("".join(ticks)) > 26 else {}
                axes.set_xticks(ids, ticks, **slant)


def _decoded(features: FeatureSet, by_name: Mapping[str, Any]) -> dict[str, Any]:
    return {name: decode_values(features.encoders[name], own) for name, own in by_name.items()}


def _by_name(state: RecordState, fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The sampled fields, such as `x[age]`, under their own names and without padding ids."""
    x = _named(state, fields["x"]) if state.matrix and "x" in fields else {}
    found = {}
    for part, features in ("y", state.y), ("x", state.x):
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
    """Undoes the scaling. Whole numbers are rounded, or some would fall into the wrong bins."""
    values = encoder.invert(values)
    if not (encoder.scaler and values.size):
        return values
    whole = np.rint(values)
    return whole if np.allclose(values, whole, rtol=0, atol=1e-5 * np.ptp(values)) else values


def _named(state: RecordState, x: Any) -> Mapping[str, Any]:
    """`x` by feature name, also under `as_matrix`."""
    return state.matrix.split(x) if state.matrix else x
