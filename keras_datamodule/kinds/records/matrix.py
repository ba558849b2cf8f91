"""All features side by side as one float32 matrix, for a `Sequential` model."""

import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from keras_datamodule.engine.arrays import Ragged, offsets_of
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features.categorical import CategoricalEncoder
from keras_datamodule.features.cells import is_ragged
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.numeric import NumericEncoder
from keras_datamodule.features.sparse import SparseEncoder
from keras_datamodule.features.spec import Columns, Encoder
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.types import precision

_MOST_ONE_HOT = 10_000
_BLOCK_ROWS = 1 << 14
_WIDER_THAN_FLOAT32 = ("int32", "int64", "float64")


class Matrix:
    """Numbers as they are, and categories one-hot, in the order of the features.

    Attributes:
        spans: The columns of each feature.
    """

    def __init__(self, features: FeatureSet) -> None:
        self._features = features
        encoders = features.encoders
        bounds = offsets_of(np.array([_width(*item) for item in encoders.items()], int)).tolist()
        self.spans = {name: slice(*bounds[i : i + 2]) for i, name in enumerate(encoders)}
        self._width = bounds[-1]
        self._one_hot = {n for n, e in encoders.items() if isinstance(e, CategoricalEncoder)}

    def gather(self, columns: Columns, rows: np.ndarray) -> np.ndarray:
        """Returns `[rows, columns]`."""
        blocks = self._features.blocks
        if list(blocks.values()) == [list(self.spans)] and not self._one_hot:
            # All features are numbers of one type, so they are already stored as this matrix.
            [block] = blocks
            return np.asarray(columns[block]).take(rows, axis=0).astype(np.float32, copy=False)
        matrix = np.zeros((self._width, len(rows)), np.float32)
        for name, values in self._features.gather(columns, rows).items():
            if name in self._one_hot:
                matrix[self.spans[name].start + values, np.arange(len(rows))] = 1
            else:
                matrix[self.spans[name]] = values.reshape(len(rows), -1).T
        return np.ascontiguousarray(matrix.T)

    def rounding_counts(self, columns: Columns, rows: np.ndarray) -> dict[str, int]:
        """Counts the values that float32 would round, and refuses those that would overflow."""
        ledger = Ledger()
        for name, encoder in self._features.encoders.items():
            if isinstance(encoder, NumericEncoder) and encoder.spec.dtype in _WIDER_THAN_FLOAT32:
                [column] = self._features.columns_of(columns, name).values()
                fault = functools.partial(_too_large, name)
                for start in range(0, len(rows), _BLOCK_ROWS):
                    block = rows[start : start + _BLOCK_ROWS]
                    own = column.take(block).values if isinstance(column, Ragged) else column[block]
                    precision.narrow_finite(own, np.float32, name, ledger, fault)
        return ledger.counts

    def split(self, matrix: np.ndarray) -> dict[str, np.ndarray]:
        """Takes a batch apart again, to show it."""
        parts = {}
        for name, span in self.spans.items():
            part = matrix[:, span]
            if name in self._one_hot:
                parts[name] = part.argmax(1)
            else:
                parts[name] = part[:, 0] if part.shape[1] == 1 else part
        return parts

    def join(self, x: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """The same matrix in TensorFlow ops, from a batch of the features."""
        parts = [
            tf.one_hot(x[name], span.stop - span.start)
            if name in self._one_hot
            else tf.reshape(tf.cast(x[name], tf.float32), [-1, span.stop - span.start])
            for name, span in self.spans.items()
        ]
        return tf.concat(parts, axis=1)


def _too_large(name: str, _: int, problem: str) -> DataError:
    return DataError(f"The feature {quote(name)}, under `as_matrix`: {problem}")


def _width(name: str, encoder: Encoder) -> int:
    """How many columns of the matrix a feature takes."""
    if isinstance(encoder, NumericEncoder):
        if not is_ragged(encoder.spec.shape):
            return encoder.spec.size
        if encoder.max_length:
            return encoder.max_length * encoder.spec.size
    if isinstance(encoder, SparseEncoder) and encoder.spec.layout == "dense":
        return encoder.spec.size
    is_category = isinstance(encoder, CategoricalEncoder) and not encoder.spec.shape
    if is_category and encoder.id_count and encoder.id_count <= _MOST_ONE_HOT:
        return encoder.id_count
    raise ValueError(
        f"`as_matrix` takes numbers of a fixed shape, and single categories of up to "
        f"{_MOST_ONE_HOT:,} ids. Leave {quote(name)} out of `features`: it is {encoder.summary()}."
    )
