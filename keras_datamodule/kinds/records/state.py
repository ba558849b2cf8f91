"""What was learnt from train, and how it turns records into batches, stored or streamed."""

from collections.abc import Callable, Mapping
from typing import Any

from keras_datamodule.features import graph
from keras_datamodule.kind import Batch
from keras_datamodule.kind.rows.state import RowState
from keras_datamodule.kinds.records import reading
from keras_datamodule.kinds.records.matrix import Matrix
from keras_datamodule.readers.tfrecord.examples import Field


class RecordState(RowState):
    """The feature sets, and what records add to them.

    Attributes:
        fields: How each feature of train's Examples is written; empty if train is a table.
        matrix: With `as_matrix`, what puts the features side by side.
    """

    def __init__(self, learnt: Mapping[str, Any], labels_by_name: bool, as_matrix: bool) -> None:
        super().__init__(learnt, labels_by_name)
        written, lengths = learnt.get("fields", {}), reading.record_fields(self.specs(True).all)
        self.fields = {
            name: Field(written[name][0], field.length)
            for name, field in lengths.items()
            if name in written
        }
        self.matrix = Matrix(self.x) if as_matrix else None

    def in_graph(self, labelled: bool = True) -> Callable[[graph.Fields], Batch]:
        """Builds the lookup tables, and returns a traceable function from fields to a batch."""
        encode_x, *encode_rest = map(graph.in_graph, self.sets(labelled))

        def encode(fields: graph.Fields) -> Batch:
            x = self.matrix.join(encode_x(fields)) if self.matrix else encode_x(fields)
            return self.batch(x, *(rest(fields) for rest in encode_rest)) if labelled else Batch(x)

        return encode
