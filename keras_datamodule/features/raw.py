"""Bytes that reach the batch as they are."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, offsets_of
from keras_datamodule.errors import quote
from keras_datamodule.features import cells
from keras_datamodule.features.cells import Cells, Shape
from keras_datamodule.features.spec import Columns, Encoder, Spec
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk


@dataclass(frozen=True)
class Raw(Spec):
    """Bytes or text as `tf.string`, for a transform to decode. Missing and padding are `b""`.

    JAX, PyTorch and XLA take no strings, so turn them into numbers in `transforms`.

    Args:
        shape: `()`, a vector's `(3,)` or a list's `(None,)`. By default, as the data has it.

    Example:
        >>> features = {"jpeg": kdm.Raw()}
    """

    shape: Shape | None = None

    def __post_init__(self) -> None:
        if self.shape is not None:
            object.__setattr__(self, "shape", cells.check_shape(self.shape, None))

    def bind(self, name: str, schema: Mapping[str, pl.DataType]) -> "Raw":
        shape = cells.shape_of(schema[name]) if self.shape is None else self.shape
        return dataclasses.replace(self, shape=shape)

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        return chunk if self.shape is None else cells.screen_shape(name, self.shape, chunk, ledger)

    def restore(self, name: str, state: Mapping[str, Any]) -> Encoder:
        return RawEncoder(name, self)


class RawEncoder(Encoder):
    """Stores each row's bytes end to end, beside the size of each of its strings."""

    def __init__(self, name: str, spec: Raw) -> None:
        self.name, self.shape = name, spec.shape or ()

    def encode(self, chunk: Chunk, ledger: Ledger) -> Columns:
        column = Cells.of(chunk.frame[self.name])
        values = column.values
        values = values if values.dtype == pl.Binary else values.cast(pl.String).cast(pl.Binary)
        if not cells.is_ragged(self.shape):
            missing = (column.lengths == 0).sum()
            ledger.count(f"missing values filled in {quote(self.name)}", missing)
        values = values.fill_null(b"")
        sizes = Ragged.from_lengths(values.bin.size().to_numpy().astype(np.int64), column.lengths)
        ends = offsets_of(sizes.values)
        content = Ragged(np.frombuffer(b"".join(values.to_list()), np.uint8), ends[sizes.offsets])
        return {"sizes": column.arrange(sizes.values, self.shape, 0), "bytes": content}

    def gather(self, columns: Columns, rows: np.ndarray, width: int | None) -> np.ndarray:
        content = columns["bytes"]
        assert isinstance(content, Ragged)
        sizes = cells.take(columns["sizes"], rows, width)
        flat = sizes.reshape(len(rows), -1)
        ends = content.offsets[np.maximum(rows, 0), None] + flat.cumsum(1)
        view = content.values.data
        # An array of objects, because NumPy's own string types drop trailing NUL bytes.
        strings = np.empty(sizes.size, object)
        starts = (ends - flat).ravel().tolist()
        strings[:] = [bytes(view[a:b]) for a, b in zip(starts, ends.ravel().tolist(), strict=True)]
        return strings.reshape(sizes.shape)

    def width(self, columns: Columns, rows: np.ndarray) -> int | None:
        return super().width({"sizes": columns["sizes"]}, rows)

    def summary(self) -> str:
        return f"raw bytes {self.shape}" if self.shape else "raw bytes"
