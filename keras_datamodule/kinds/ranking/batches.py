"""How lists are stored, and how batches of them are gathered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch, Ragged, SparseArray
from keras_datamodule.engine.plan.buckets import Buckets
from keras_datamodule.engine.plan.examples import Examples, Ids, Selection, as_array
from keras_datamodule.engine.store import pooling
from keras_datamodule.engine.store.columns import Part, PartWriter
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.labels import floats_of
from keras_datamodule.features.sparse import pad_entries
from keras_datamodule.kinds.ranking.documents import Documents
from keras_datamodule.kinds.ranking.layout import MASK, ListLayout
from keras_datamodule.kinds.ranking.lists import members
from keras_datamodule.ledger import Ledger

# Stored columns with a row for each query.
LISTS, WEIGHTS, RELEVANT = "lists", "weights", "has a relevant document"
# Stored columns with a row for each document.
LABELS, DOCUMENT_WEIGHTS = "labels", "document weights"

# The name of the free axis of documents. Other free axes are named after their features, and no
# feature may be called "mask".
LIST_AXIS = MASK
_PADDING_LABEL = -1


@dataclass(frozen=True)
class ListOptions:
    """The arguments that shape lists into batches. `RankingDataModule` describes them."""

    list_size: int | None
    list_sampling: str
    eval_list_size: int | None
    drop_irrelevant: bool
    bucket_width: int | None
    bucket_boundaries: Sequence[int] | None

    def __post_init__(self) -> None:
        for name in ("list_size", "eval_list_size"):
            checks.optional_integer(name, getattr(self, name))
        checks.choice("list_sampling", self.list_sampling, ("random", "first"))
        checks.flag("drop_irrelevant", self.drop_irrelevant)
        checks.buckets(self.bucket_width, self.bucket_boundaries)

    def size(self, split: str) -> int | None:
        """The length that a split's lists are cut or padded to, if there is one."""
        return {"train": self.list_size, "predict": None}.get(split, self.eval_list_size)

    def buckets(self, lengths: np.ndarray, split: str) -> Buckets | None:
        """Train is grouped by length. Eval and test keep their order, and are only padded."""
        if split == "predict" or (self.bucket_width is None and self.bucket_boundaries is None):
            return None
        return Buckets.by_length(
            {LIST_AXIS: lengths},
            width=self.bucket_width,
            boundaries=self.bucket_boundaries,
            grouped=split == "train",
        )


@dataclass(frozen=True)
class ListStore:
    """The state of `RankingKind`. It encodes documents into the store, and gathers lists."""

    layout: ListLayout
    features: FeatureSet
    context: FeatureSet

    def write(self, documents: Documents, part: PartWriter, ledger: Ledger) -> None:
        """Stores the documents in input order, and the lists that point at them."""
        lists, weight = documents.lists, self.layout.weight
        first = pooling.before(lambda: len(lists.values))  # The documents of earlier pieces.
        part.append({LISTS: Ragged(lists.values + first, lists.offsets)})
        relevant = []
        for chunk in documents.chunks:
            part.append(self.features.encode(chunk, ledger))
            if documents.labelled:
                labels = np.column_stack(
                    [floats_of(chunk, name, ledger) for name in self.layout.labels]
                )
                part.append({LABELS: labels})
                relevant.append((labels > 0).any(axis=1))
                if name := self.layout.document_weight:
                    part.append({DOCUMENT_WEIGHTS: floats_of(chunk, name, ledger)})
        if documents.labelled:
            by_list = np.concatenate(relevant)[lists.values]
            part.append({RELEVANT: np.logical_or.reduceat(by_list, lists.offsets[:-1])})
        if columns := documents.layout.query_columns(documents.labelled):
            for chunk in documents.of_queries(columns):
                part.append(self.context.encode(chunk, ledger))
                if documents.labelled and weight:
                    part.append({WEIGHTS: floats_of(chunk, weight, ledger)[:, None]})

    def examples(self, part: Part, split: str, units: Ids, options: ListOptions) -> Examples:
        """The lists of a split."""
        lists: Ragged = part[LISTS]
        ids, notes = as_array(units), {}
        if split == "train" and options.drop_irrelevant and RELEVANT in part:
            ids = ids[part[RELEVANT][ids]]
            notes["queries left out for having no relevant document"] = len(units) - len(ids)
        lengths = lists.lengths[ids]
        bound = "list_size" if split == "train" else "eval_list_size"
        size = options.size(split)
        samples = split == "train" and options.list_sampling == "random"
        if size:
            when = " of each epoch" if samples else ""
            notes[f"documents left out{when} by {bound}"] = int((lengths - size).clip(0).sum())
            lengths = lengths.clip(max=size)

        free = self.features.free_widths(part, lists.take(ids).values)
        free |= self.context.free_widths(part, ids)

        def gather(selection: Selection) -> Batch:
            key = selection.key if samples else None
            rows = members(lists, selection.ids, selection.widths[LIST_AXIS], key)
            return self._gather(part, selection.ids, rows, selection.widths)

        return Examples(
            ids,
            gather,
            widths={**free, LIST_AXIS: size or int(lengths.max(initial=1))},
            buckets=options.buckets(lengths, split) if len(ids) else None,
            weight_rank=2,
            notes=notes,
        )

    def _gather(
        self, part: Part, ids: np.ndarray, rows: np.ndarray, widths: Mapping[str, int]
    ) -> Batch:
        x = self.features.gather(part, rows, widths) | self.context.gather(part, ids, widths)
        x |= {name: pad_entries(v) for name, v in x.items() if isinstance(v, SparseArray)}
        x[MASK] = rows >= 0
        if LABELS not in part:
            return Batch(x)
        by_label = np.moveaxis(part[LABELS].take(rows, axis=0), -1, 0)
        labels = [np.where(x[MASK], values, np.float32(_PADDING_LABEL)) for values in by_label]
        y: Any = labels[0]
        if self.layout.labels_by_name:
            y = dict(zip(self.layout.labels, labels, strict=True))
        weights = part[WEIGHTS].take(ids, axis=0) if WEIGHTS in part else None
        if DOCUMENT_WEIGHTS in part:
            own = part[DOCUMENT_WEIGHTS].take(rows) * x[MASK]
            weights = own if weights is None else own * weights
        return Batch(x, y, weights)
