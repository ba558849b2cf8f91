"""What was learnt from train, and how it turns rows into batches, stored or streamed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Batch, Ragged
from keras_datamodule.features import graph
from keras_datamodule.features.feature_set import FeatureSet, Pass
from keras_datamodule.features.spec import Columns
from keras_datamodule.kinds.records import reading
from keras_datamodule.kinds.records.matrix import Matrix
from keras_datamodule.kinds.records.roles import Specs
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.tfrecord.examples import Field


def learn(specs: Specs, rows: Pass, types: Mapping[str, Any], is_records: bool) -> dict[str, Any]:
    """Returns the JSON that a `Layout` is built from. `types` are those of train's reader."""
    sets = {part: FeatureSet.fit(own, rows).state() for part, own in vars(specs).items()}
    return {**sets, "fields" if is_records else "column_types": dict(types)}


class Layout:
    """The feature sets of `x`, `y` and the weight.

    Attributes:
        types: How each feature of train's Examples is written; empty if train is a table.
        column_types: The types of train's columns; empty if it is TFRecord.
        complete: The features that every Example must have.
    """

    def __init__(self, learnt: Mapping[str, Any], *, label_dict: bool, as_matrix: bool) -> None:
        self.x, self.y, self.weight = (
            FeatureSet.from_state(learnt[part], part) for part in ("x", "y", "weight")
        )
        self.specs = Specs(self.x.specs, self.y.specs, self.weight.specs)
        self.complete = reading.required(self.specs.all)
        self.column_types = learnt.get("column_types", {})
        written, lengths = learnt.get("fields", {}), reading.record_fields(self.specs.all)
        self.types = {
            name: Field(written[name][0], field.length)
            for name, field in lengths.items()
            if name in written
        }
        self.matrix = Matrix(self.x) if as_matrix else None
        self._label_dict = label_dict

    def sets(self, labelled: bool) -> tuple[FeatureSet, ...]:
        """The sets that a source is encoded with."""
        return (self.x, self.y, self.weight) if labelled else (self.x,)

    def encode(
        self, chunk: Chunk, ledger: Ledger, labelled: bool
    ) -> dict[str, np.ndarray | Ragged]:
        """The columns to store."""
        encoded = (features.encode(chunk, ledger) for features in self.sets(labelled))
        return {name: column for columns in encoded for name, column in columns.items()}

    def gather(
        self, columns: Columns, rows: np.ndarray, widths: Mapping[str, int], labelled: bool
    ) -> Batch:
        """The batch of some stored rows."""
        x = (
            self.matrix.gather(columns, rows)
            if self.matrix
            else self.x.gather(columns, rows, widths)
        )
        if not labelled:
            return Batch(x)
        return self._batch(
            x, self.y.gather(columns, rows, widths), self.weight.gather(columns, rows)
        )

    def in_graph(self, labelled: bool = True) -> Callable[[graph.Fields], Batch]:
        """Builds the lookup tables, and returns a traceable function from fields to that batch."""
        encode_x, *encode_rest = map(graph.in_graph, self.sets(labelled))

        def encode(fields: graph.Fields) -> Batch:
            x = self.matrix.join(encode_x(fields)) if self.matrix else encode_x(fields)
            return self._batch(x, *(rest(fields) for rest in encode_rest)) if labelled else Batch(x)

        return encode

    def _batch(self, x: Any, y: dict[str, Any], weight: dict[str, Any]) -> Batch:
        label = y if y and self._label_dict else next(iter(y.values()), None)
        return Batch(x, label, next(iter(weight.values()), None))
