"""Turns the `features` argument into specs, and infers from the data those that it leaves out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.store import pooling
from keras_datamodule.features import cells
from keras_datamodule.features.categorical import Categorical, not_text
from keras_datamodule.features.cells import Cells
from keras_datamodule.features.labels import Classes
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.raw import Raw
from keras_datamodule.features.sparse import Sparse
from keras_datamodule.features.spec import Spec
from keras_datamodule.features.text import Text
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.types.inference import ColumnType

_NEARLY_ALL = 0.9
_EXACT_IN_FLOAT32 = 1 << 24


def check_specs(argument: str, features: Any) -> dict[str, Spec | None]:
    """Accepts None, names, or a dict from name to spec. None in the result is "to be inferred"."""
    if not isinstance(features, Mapping):
        return dict.fromkeys(checks.names(argument, features))
    checks.names(argument, list(features))
    return {name: _as_spec(f"{argument}[{name!r}]", spec) for name, spec in features.items()}


def _as_spec(argument: str, spec: Any) -> Spec | None:
    if spec is None or isinstance(spec, Spec):
        return spec
    import tensorflow as tf

    if isinstance(spec, tf.io.SparseFeature) and np.size(spec.size) == 1:
        size, indices = (np.ravel(value).item() for value in (spec.size, spec.index_key))
        return Sparse(size, indices=indices, values=spec.value_key)
    if isinstance(spec, tf.io.FixedLenFeature):
        shape, default = tuple(spec.shape), spec.default_value
    elif isinstance(spec, tf.io.FixedLenSequenceFeature):
        shape, default = (None, *spec.shape), None
    elif isinstance(spec, tf.io.VarLenFeature) or (
        isinstance(spec, tf.io.RaggedFeature) and not (spec.partitions or spec.value_key)
    ):
        shape, default = (None,), None
    else:
        what = "a spec such as kdm.Numeric() or tf.io.FixedLenFeature([], tf.float32)"
        raise TypeError(checks.expected(argument, what, spec))
    if spec.dtype != tf.string:
        return Numeric(shape, spec.dtype, default)
    defaults = set() if default is None else set(np.ravel(np.asarray(default, object)))
    if len(defaults) > 1:
        raise ValueError(checks.expected(argument, "a feature with one default string", spec))
    return Categorical(shape=shape, default=next(iter(defaults), None))


def column_types(specs: Mapping[str, Spec | None]) -> dict[str, ColumnType]:
    """How the columns of a table must be read. Vectors and lists are left to the reader."""
    types = {name: _column_type(spec) for name, spec in specs.items()}
    return {name: kind for name, kind in types.items() if kind}


def _column_type(spec: Spec | None) -> ColumnType | None:
    if getattr(spec, "shape", None) or getattr(spec, "several", False):
        return None
    if isinstance(spec, Numeric):
        if spec.is_float:
            return "float64" if spec.dtype == "float64" else "float"
        return "bool" if spec.dtype == "bool" else "int"
    if isinstance(spec, Categorical | Classes):
        return "string"
    return "text" if isinstance(spec, Text) else "bytes" if isinstance(spec, Raw) else None


def infer_specs(
    names: Sequence[str], chunks: Iterable[Chunk], scale: str | None = None, floats: bool = False
) -> dict[str, Spec]:
    """Numbers become `Numeric` and text `Categorical`, in the shape that the column has.

    Integers stay int64, unless some are missing or they are to be scaled. With `floats`, single
    integers are float32 too, if that holds them all. A column that is neither numbers nor text,
    such as times or the bytes of an image, gets no spec.
    """

    def summarize() -> dict[str, _ColumnSummary]:
        columns: dict[str, _ColumnSummary] = {}
        for chunk in chunks:
            for name in names:
                values = chunk.frame[name]
                columns.setdefault(name, _ColumnSummary(values.dtype)).add(values)
            if all(column.is_settled for column in columns.values()):
                break
        return columns

    def merge(pieces: Iterable[dict[str, _ColumnSummary]]) -> dict[str, Spec]:
        found = list(filter(None, pieces))
        columns = {name: pooling.merged(own[name] for own in found) for name in names if found}
        specs = {name: column.spec(scale, floats) for name, column in columns.items()}
        return {name: spec for name, spec in specs.items() if spec}

    return pooling.pooled(summarize, merge)


class _ColumnSummary:
    """The facts about a column's values that decide its spec, beside its type.

    Attributes:
        has_gaps: Whether an integer is missing.
        is_large: Whether an integer is too large for float32 to hold exactly.
        is_binary: Whether some bytes are not UTF-8.
        lengths: For each axis of a list column, how often each length occurs.
        is_settled: Whether the type alone decides, so that no more rows need be read.
    """

    def __init__(self, dtype: pl.DataType) -> None:
        self.dtype, self.leaf = dtype, cells.leaf_of(dtype)
        self.has_gaps = self.is_large = self.is_binary = False
        self.lengths: dict[int, Counter[int]] = defaultdict(Counter)
        is_plain = self.leaf.is_float() or self.leaf == pl.String
        self.is_settled = is_plain and not cells.is_ragged(cells.shape_of(dtype))

    def add(self, column: pl.Series) -> None:
        if self.leaf.is_integer():
            values = Cells.of(column).values
            is_list = isinstance(self.dtype, pl.List)  # A null list is an empty one.
            self.has_gaps |= values.has_nulls() or (column.has_nulls() and not is_list)
            ends: Any = (values.min() or 0, values.max() or 0)
            self.is_large |= max(map(abs, ends)) > _EXACT_IN_FLOAT32
        elif self.leaf == pl.Binary and not self.is_binary:
            self.is_binary = bool(not_text(Cells.of(column).values).any())
        axis = 0
        while cells.is_ragged(cells.shape_of(self.dtype)) and cells.shape_of(column.dtype):
            lengths = column.arr.len() if column.dtype == pl.Array else column.list.len()
            self.lengths[axis].update(dict(lengths.fill_null(0).value_counts().rows()))
            column, axis = column.explode(empty_as_null=False, keep_nulls=False), axis + 1

    def merge(self, other: "_ColumnSummary") -> None:
        if self.leaf == pl.Null or (self.leaf.is_integer() and other.leaf.is_float()):
            self.dtype, self.leaf = other.dtype, other.leaf
        self.has_gaps |= other.has_gaps
        self.is_large |= other.is_large
        self.is_binary |= other.is_binary
        for axis, lengths in other.lengths.items():
            self.lengths[axis].update(lengths)

    def spec(self, scale: str | None, floats: bool) -> Spec | None:
        leaf, shape = self.leaf, self._shape()
        if leaf in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
            return None if self.is_binary else Categorical(shape=shape)
        if not (leaf.is_numeric() or leaf in (pl.Boolean, pl.Null)):
            return None
        is_measure = floats and not shape and not self.is_large
        if not leaf.is_integer() or self.has_gaps or scale or is_measure:
            return Numeric(shape, scale=scale)
        return Numeric(shape, "uint8" if shape and leaf == pl.UInt8 else "int64")  # Pixels.

    def _shape(self) -> cells.Shape:
        if not self.lengths:
            return cells.shape_of(self.dtype)
        rows, *inner = self.lengths.values()
        if any(len(lengths) != 1 or 0 in lengths for lengths in inner):
            return (None,)  # Only the first axis can vary, so lists of uneven lists are joined.
        item = tuple(min(lengths) for lengths in inner)
        if isinstance(self.dtype, pl.Array):
            return (self.dtype.size, *item)
        # If nearly all rows of floats have one length, they are vectors, and the rest are errors.
        length, count = rows.most_common(1)[0]
        if not (self.leaf.is_float() and length and count >= _NEARLY_ALL * rows.total()):
            return (None, *item)
        return (length, *item) if item or length > 1 else ()
