"""Records in TensorFlow ops, for `kdm.export`."""

from typing import Any

from keras_datamodule.features.graph import Fields
from keras_datamodule.features.graph_inputs import exported, inputs_of
from keras_datamodule.kind.graph import ServingGraph, label_columns
from keras_datamodule.kind.request import Extras
from keras_datamodule.kinds.records.state import RecordState


def record_graph(model: Any, state: RecordState, extras: Extras) -> ServingGraph:
    """A row of the request is a record."""
    features = exported(state.x)

    def encode(fields: Fields) -> tuple[Any, None]:
        return state.matrix.join(features(fields)) if state.matrix else features(fields), None

    return ServingGraph(
        inputs_of(state.x.encoders),
        encode,
        lambda outputs, _: label_columns(model, outputs, state.y.encoders, extras),
    )
