"""What users see of their lists: predictions, the description, warnings and the picture."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch, Ragged, spans
from keras_datamodule.engine.plan.examples import Examples, as_array
from keras_datamodule.engine.store.columns import Part, PartWriter
from keras_datamodule.features.predictions import decode_values, id_frame
from keras_datamodule.kind.pictures import SPLIT_COLORS
from keras_datamodule.kinds.ranking.batches import LABELS, LISTS, RELEVANT, ListStore
from keras_datamodule.kinds.ranking.documents import Documents
from keras_datamodule.kinds.ranking.layout import MASK
from keras_datamodule.kinds.ranking.lists import per_document

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IDS = "ids"
_MOST_PADDING = 0.75
_MOST_GRADES = 12


def write_ids(documents: Documents, part: PartWriter) -> None:
    """Stores what joins a prediction back to its row of the input."""
    names = list(dict.fromkeys(filter(None, [documents.query or documents.key, documents.id])))
    ids = id_frame(documents.chunks, names, names if documents.untyped else ())
    part.append_frame(_IDS, ids if documents.query else ids.rename({documents.key: "query"}))


def predictions(part: Part, outputs: Any, labels: Sequence[str]) -> pl.DataFrame:
    """A row for each document, in input order. Rank 1 is the best; ties go by input order."""
    lists: Ragged = part[LISTS]
    owners = per_document(lists, np.arange(len(lists)))
    places = np.empty_like(owners)
    places[lists.values] = spans(np.zeros(len(lists), np.int64), lists.lengths)
    columns = {"document": places}
    for prefix, output in _named(outputs, labels).items():
        scores = _scores(np.asarray(output), lists)[owners, places]
        ranks = np.empty_like(owners)
        ranks[np.lexsort((-scores, owners))] = places[lists.values] + 1
        columns |= {f"{prefix}score": scores, f"{prefix}rank": ranks}
    ids = [column for column in part.frame(_IDS) if column.is_not_null().any()]
    if any(column.name == "document" for column in ids):
        del columns["document"]
    ids = [c.alias(f"input_{c.name}") if c.name in columns else c for c in ids]
    return pl.DataFrame([*ids, *(pl.Series(name, values) for name, values in columns.items())])


def _named(outputs: Any, labels: Sequence[str]) -> dict[str, Any]:
    """A model's outputs, by how the names of their columns start."""
    if isinstance(outputs, list | tuple):
        names = labels if len(labels) == len(outputs) else range(len(outputs))
        outputs = dict(zip(names, outputs, strict=True))
    if not isinstance(outputs, Mapping):
        return {"": outputs}
    return {f"{name}_" if len(outputs) > 1 else "": output for name, output in outputs.items()}


def _scores(output: np.ndarray, lists: Ragged) -> np.ndarray:
    expected = (len(lists), int(lists.lengths.max()))
    if output.shape not in (expected, (*expected, 1)):
        raise ValueError(
            f"Expected the model to give a score for each document, of shape {expected}. "
            f"Received: shape={output.shape}"
        )
    return output.reshape(expected)


def details(store: ListStore) -> dict[str, Any]:
    """For `describe()`."""
    layout = store.layout
    found: dict[str, Any] = {"label": list(layout.labels) or "none"}
    if layout.format == "libsvm":
        found["index of column 0"] = layout.first_index
    else:
        roles = {"query": layout.query, "weight": layout.weight, "id": layout.id}
        found |= {role: column for role, column in roles.items() if column}
    if layout.stacked:
        found["columns of the matrix"] = list(layout.features or ())
    if layout.scale:
        found["scale"] = layout.scale
    for side, features in ("document", store.features), ("query", store.context):
        found |= {f"x[{name}], per {side}": text for name, text in features.summaries().items()}
    return found


def decode(store: ListStore, batch: Batch) -> Batch:
    """A NumPy batch with words and names for ids, in original units."""
    encoders = store.features.encoders | store.context.encoders
    x = {name: decode_values(encoder, batch.x[name]) for name, encoder in encoders.items()}
    for name, encoder in store.features.encoders.items():
        if getattr(encoder, "scaler", None):  # Unscaled, the padding would read as the mean.
            x[name][~batch.x[MASK]] = 0
    return batch._replace(x=batch.x | x)


def concerns(parts: Mapping[str, Part], examples: Mapping[str, Examples]) -> list[str]:
    """For `inspect`."""
    found = []
    for split, chosen in examples.items():
        ids, part = as_array(chosen.ids), parts[split]
        if RELEVANT in part and (hopeless := int((~part[RELEVANT][ids]).sum())):
            effect = "Pass drop_irrelevant=True" if split == "train" else "NDCG scores each 0"
            found.append(
                f"{hopeless:,} of the {len(ids):,} {split} queries have no relevant document. "
                f"{effect}."
            )
        width = chosen.sample(1).x[MASK].shape[1]
        padding = 1 - part[LISTS].lengths[ids].clip(max=width).mean() / width
        if padding > _MOST_PADDING and chosen.buckets is None:
            found.append(
                f"{padding:.0%} of the {split} lists is padding. Pass bucket_width or "
                "bucket_boundaries."
            )
    return found


def draw(
    figure: "Figure",
    parts: Mapping[str, Part],
    examples: Mapping[str, Examples],
    labels: Sequence[str],
) -> None:
    """The sizes of the lists, and the share of each label, split by split."""
    figure.set_size_inches(10, 3.4)
    panels = np.atleast_1d(figure.subplots(1, 1 + len(labels)))
    lists = {split: parts[split][LISTS].take(as_array(examples[split].ids)) for split in examples}
    _shares(panels[0], {split: chosen.lengths for split, chosen in lists.items()})
    panels[0].set(title="List sizes", xlabel="documents in a list", ylabel="share of queries")
    panels[0].legend()
    for index, (name, panel) in enumerate(zip(labels, panels[1:], strict=True)):
        _shares(panel, {s: parts[s][LABELS][chosen.values, index] for s, chosen in lists.items()})
        panel.set(title="Labels", xlabel=name, ylabel="share of documents")


def _shares(panel: Any, by_split: Mapping[str, np.ndarray]) -> None:
    """Bars side by side for a few distinct values, and histograms over each other for many."""
    grades = np.unique(np.concatenate(list(by_split.values())))
    if len(grades) <= _MOST_GRADES:
        width = 0.8 / len(by_split)
        for index, (split, values) in enumerate(by_split.items()):
            counts = np.bincount(np.searchsorted(grades, values), minlength=len(grades))
            centres = np.arange(len(grades)) - 0.4 + (index + 0.5) * width
            panel.bar(centres, counts / len(values), width, color=SPLIT_COLORS[split], label=split)
        panel.set_xticks(range(len(grades)), [f"{grade:g}" for grade in grades])
        return
    edges = np.histogram_bin_edges(grades, 30)
    if not (grades % 1).any():  # Whole bins, or some would hold one more integer than others.
        step = np.ceil(np.ptp(grades) / 30)
        edges = np.arange(grades[0] - 0.5, grades[-1] + step, step)
    for split, values in by_split.items():
        shares = np.histogram(values, edges)[0] / len(values)
        panel.stairs(shares, edges, color=SPLIT_COLORS[split], label=split, fill=True, alpha=0.45)
