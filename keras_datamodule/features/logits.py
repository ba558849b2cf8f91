"""Asks a model whether it gives logits. Its values can't always tell: 0.3 could be either."""

from collections.abc import Mapping
from typing import Any

import keras


def gives_logits(model: Any) -> Any:
    """For each output, in the structure of the outputs: True, False, or None if nothing says.

    False if the last activation is softmax or sigmoid. Otherwise True if the loss has
    `from_logits=True`, or if the model has no loss and ends in a `Dense` with no activation.
    """
    loss = getattr(model, "loss", None)
    if isinstance(model, keras.Sequential) and model.layers:
        return _is_logits(model.layers[-1], _first_loss(loss))
    if (outputs := getattr(model, "output", None)) is None:  # A subclass shows only its losses.
        if isinstance(loss, Mapping):
            return {name: _is_logits(None, own) for name, own in loss.items()}
        return (
            [_is_logits(None, own) for own in loss]
            if isinstance(loss, list)
            else _is_logits(None, loss)
        )
    layer_of = {id(getattr(layer, "output", None)): layer for layer in model.layers}
    found = []
    for index, (path, output) in enumerate(keras.tree.flatten_with_path(outputs)):
        layer, own = layer_of.get(id(output)), loss
        if isinstance(loss, Mapping):
            own = loss.get(path[0] if path and path[0] in loss else getattr(layer, "name", None))
        elif isinstance(loss, list | tuple):
            own = loss[index] if index < len(loss) else None
        found.append(_is_logits(layer, own))
    return keras.tree.pack_sequence_as(outputs, found)


def _first_loss(loss: Any) -> Any:
    return next(iter(keras.tree.flatten(loss)), None)


def _is_logits(layer: Any, loss: Any) -> bool | None:
    activation = getattr(layer, "activation", None)
    gives_probabilities = activation in (keras.activations.softmax, keras.activations.sigmoid)
    if gives_probabilities or isinstance(layer, keras.layers.Softmax):
        return False
    if getattr(loss, "from_logits", False):
        return True
    is_bare = isinstance(layer, keras.layers.Dense) and activation is keras.activations.linear
    return True if is_bare and loss is None else None
