"""A model's step for a single example, without the checks that `predict_on_batch` repeats."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf


class SingleStep:
    """Traces `predict_step` once. For a small model, finding that trace again costs the most."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._form: Any = None
        self._traced: Any = None
        self.is_usable = (
            keras.backend.backend() == "tensorflow"
            and type(model).predict_on_batch is keras.Model.predict_on_batch
            and not (model.run_eagerly or model.jit_compile)
            and model.built
            and model.distribute_strategy.num_replicas_in_sync == 1
        )

    def __call__(self, x: Any) -> Any:
        """The model's outputs. An `x` shaped unlike the first goes through `predict_on_batch`."""
        names, arrays = (list(x), list(x.values())) if isinstance(x, dict) else (None, [x])
        if not all(isinstance(own, np.ndarray) and own.dtype.kind in "bif" for own in arrays):
            return self._model.predict_on_batch(x)
        form = names, [(own.shape, own.dtype) for own in arrays]
        if self._traced is None:

            def step(*leaves: tf.Tensor) -> Any:
                given = dict(zip(names, leaves, strict=True)) if names else leaves[0]
                return self._model.predict_step((given,))

            self._form, self._traced = form, tf.function(step).get_concrete_function(*arrays)
        if form != self._form:
            return self._model.predict_on_batch(x)
        return self._traced(*map(tf.constant, arrays))
