"""The label of each step: learnt and encoded as in records, and read off a window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.labels import Classes, cover_classes, label_spec
from keras_datamodule.features.spec import Spec
from keras_datamodule.kind import Job, Json
from keras_datamodule.kinds.timeseries.preparation import Preparation
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool

LABELS, HAS_LABEL = "labels", "has_label"  # Stored columns, with an entry for each row.


@dataclass(frozen=True)
class StepLabels:
    """The column `name` of a loaded source."""

    loaded: Preparation
    name: str

    @property
    def _chunks(self) -> Spool:
        return self.loaded.arrangement.table.chunks

    def fit(self, given: Spec | None) -> FeatureSet:
        """Learns the classes from every split, as each needs an id, and a scale from train only."""
        loaded, chunks = self.loaded, self._chunks
        if chunks.schema[self.name].is_nested():
            problem = "a step's label is one class or number, and this is a list. Pick one."
            raise next(iter(chunks)).error(0, self.name, problem)
        spec = label_spec(self.name, given, chunks.schema)
        stops = loaded.history_stops() if isinstance(spec, Classes) else loaded.training_stops()

        def rows(_: Sequence[str]) -> Iterator[Chunk]:
            for chunk, own in self._labelled_chunks():
                kept = chunk.filter(loaded.timeline.is_before(own, stops))
                yield spec.screen(self.name, kept, Ledger())

        return FeatureSet.fit({self.name: spec}, rows, "y")

    def write(self, label: FeatureSet, job: Job, needs_all: bool) -> Json:
        """Stores the labels. Returns what was learnt, with room for this source's class ids."""
        timeline, ledger, values = self.loaded.timeline, job.reading.ledger, None
        has_label = np.zeros(len(timeline), bool)
        for chunk, rows in self._labelled_chunks():
            encoded = label.encode(label.screen(chunk, Ledger()), ledger)
            own = label.gather(encoded, np.arange(len(chunk)))[self.name]
            values = np.zeros(len(timeline), own.dtype) if values is None else values
            values[rows], has_label[rows] = own.ravel(), True
        if values is None or (needs_all and not has_label.all()):
            chunk = next(
                chunk.filter(missing)
                for chunk, _ in timeline.placed_chunks(self._chunks, [self.name])
                if (missing := chunk.frame[self.name].is_null()).any()
            )
            raise chunk.error(0, self.name, "the label is missing. Fill it in.")
        job.part.append({LABELS: values, HAS_LABEL: has_label})
        return {
            "label": cover_classes(label, lambda _: (c for c, _ in self._labelled_chunks()), ledger)
        }

    def of_series(self) -> np.ndarray | None:
        """A number for each series' class, if the labels are names and no series has two."""
        timeline = self.loaded.timeline
        if self._chunks.schema[self.name].is_numeric():
            return None
        pairs = [
            pl.DataFrame({"series": timeline.series_of(rows), "y": chunk.frame[self.name]}).unique()
            for chunk, rows in self._labelled_chunks()
        ]
        distinct = pl.concat(pairs).unique().sort("series") if pairs else None
        if distinct is None or distinct["series"].to_list() != list(range(len(timeline.keys))):
            return None
        return distinct["y"].rank("dense").to_numpy().astype(np.int64) - 1

    def _labelled_chunks(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        """`Timeline.placed_chunks`, without the rows that have no label."""
        for chunk, rows in self.loaded.timeline.placed_chunks(self._chunks, [self.name]):
            if (known := chunk.frame[self.name].is_not_null().to_numpy()).any():
                yield chunk.filter(known), rows[known]


def majority(labels: np.ndarray) -> np.ndarray:
    """The commonest label in each row of `[windows, steps]`; of several, the lowest."""
    found = labels[:, 0].copy()
    if len(mixed := np.flatnonzero((labels != labels[:, :1]).any(axis=1))):
        # Sorted, equal labels form runs: [1, 1, 2, 2, 2] has the `run_lengths` [0, 1, 0, 1, 2].
        ordered, steps = np.sort(labels[mixed], axis=1), np.arange(labels.shape[1], dtype=np.int32)
        begins = np.ones(ordered.shape, bool)
        begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
        run_lengths = steps - np.maximum.accumulate(steps * begins, axis=1)
        found[mixed] = ordered[np.arange(len(mixed)), run_lengths.argmax(axis=1)]
    return found
