"""Stores the fields of a user's chunks, and gathers batches of them.

The layout gives each field's type and the shape of a row, as train's first chunk had them:
`{"x": ["float32", [None, 13]], "y": ["class", []]}`. A shape that starts with None is ragged, and
the types "bytes" and "class" stand beside NumPy's. If the field was a frame, the names of its
columns follow the shape. Saved modules hold the layout, so it is a stored format.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch, Ragged, take_rows
from keras_datamodule.engine.plan.examples import Selection
from keras_datamodule.engine.store.columns import Part, PartWriter
from keras_datamodule.errors import quote, suggest
from keras_datamodule.features.labels import sorted_classes
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.kind.arrays.chunks import (
    BATCH_KEYS,
    UserChunk,
    first_value,
    header_of,
    is_class_label,
)
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.types import precision

Layout = Mapping[str, Any]

_BLOCK_CELLS = 1 << 20


class ColumnWriter:
    """Stores chunks. Labels of class names wait in memory until all the classes are known."""

    def __init__(
        self, layout: Layout, classes: Mapping[str, list[str]], labelled: bool, ledger: Ledger
    ) -> None:
        self.layout, self._classes, self._labelled = layout, classes, labelled
        self._labels: dict[str, list[pl.Series]] = {}
        self._ledger = ledger

    def write(self, chunk: UserChunk, part: PartWriter) -> None:
        """Checks a whole chunk against the layout, and only then stores it."""
        for name, column in self.checked(chunk, self._ledger).items():
            if isinstance(column, pl.Series):
                self._labels.setdefault(name, []).append(column)
            else:
                part.append({name: column})
                values = column.values if isinstance(column, Ragged) else column
                # No error, since a model may want them: -inf masks a score, for one.
                self._ledger.count(f"infinite values in {quote(name)}", _count_infinite(values))

    def checked(self, chunk: UserChunk, ledger: Ledger) -> dict[str, Any]:
        """A chunk's fields as the layout has them. The first good chunk settles that."""
        fields = chunk.fields(self._labelled)
        for name, rows in fields.items():
            if precision.is_masked(rows.values if isinstance(rows, Ragged) else rows):
                problem = "some values are masked, and a batch has no mask. Fill them in, as with"
                raise chunk.error(f"{problem} `.filled(0)`, or leave those examples out.", name)
        layout = self.layout or layout_of(chunk, self._labelled)
        names = [name for name in layout if self._labelled or _key(name) == "x"]
        shared = [name for name in names if name in fields]
        columns = {n: self._conform(chunk, n, fields[n], layout[n], ledger) for n in shared}
        if set(names) != (own := {name for name in fields if _key(name) in BATCH_KEYS}):
            raise chunk.error(f"has {sorted(own)}, but train began with {sorted(names)}.")
        self.layout = layout
        return columns

    def finish(self, part: PartWriter) -> dict[str, list[str]]:
        """Stores the class ids, and returns the class names of each such label."""
        classes = dict(self._classes)
        for name, pieces in self._labels.items():
            labels = pl.concat(pieces)
            known = classes.setdefault(name, sorted_classes(labels.unique()))
            vocabulary = Vocabulary(known)
            part.append({name: vocabulary.lookup(labels, -1)})
            vocabulary.count_lookalikes(name, labels.cast(pl.String), self._ledger)
        return classes

    def _conform(self, chunk: UserChunk, name: str, rows: Any, wanted: Any, ledger: Ledger) -> Any:
        """Gives a field the first chunk's type, where that changes no value but by rounding."""
        dtype, shape, *header = wanted
        column = _column(chunk, name, _in_order(rows, header), ledger)
        own_dtype, own_shape = _form(column)
        fitted = column if own_dtype == dtype else _cast(column, dtype, name, ledger)
        if fitted is None or list(own_shape) != list(shape):
            raise chunk.error(
                f"rows are {own_dtype} of shape {tuple(own_shape)}, but train began with {dtype} "
                f"of shape {tuple(shape)}. Make them agree in `read`; rows of unequal length go in "
                "kdm.Ragged.from_rows.",
                name,
            )
        if known := self._classes.get(name):
            for label in fitted.filter(~fitted.is_in(known))[:1]:
                problem = f"{quote(label)} is not a class that train has.{suggest(label, known)}"
                raise chunk.error(f"{problem} Fix it, or give train an example of it.", name)
        return _packed(fitted) if dtype == "bytes" else fitted


def layout_of(first: UserChunk, labelled: bool = True) -> Layout:
    """The layout that train has if it begins with this chunk."""
    layout = {
        name: [*_form(_column(first, name, rows, Ledger())), *header_of(rows)]
        for name, rows in first.fields(labelled).items()
        if _key(name) in BATCH_KEYS
    }
    for name in ragged_fields(layout):
        if _key(name) == "x" and f"{name}_mask" in layout:
            raise first.error("its mask would take the place of this field. Rename one.", name)
    return layout


def ragged_fields(layout: Layout) -> list[str]:
    """The fields whose rows differ in length. Each is padded along an axis of its own name."""
    return [name for name, (_, shape, *_) in layout.items() if list(shape[:1]) == [None]]


def gather(part: Part, layout: Layout, selection: Selection) -> Batch:
    """The batch of some stored rows, with the fields that `layout` lists."""
    parts: dict[str, Any] = {}
    masks: dict[str, np.ndarray] = {}  # Of ragged labels.
    for name, (dtype, *_) in layout.items():
        key, _, field = name.partition("/")
        column, values = part[name], {}
        if dtype == "bytes":
            values[field] = np.array([column[row].tobytes() for row in selection.ids], object)
        elif not isinstance(column, Ragged):
            values[field] = take_rows(column, selection.ids)
        elif key == "y":
            values[field], masks[field] = column.pad(selection.ids, selection.widths[name])
        else:
            names = (field, f"{field}_mask") if field else ("values", "padding_mask")
            padded = column.pad(selection.ids, selection.widths[name])
            values.update(zip(names, padded, strict=True))
        parts[key] = parts.get(key, {}) | values
    if masks:
        weights = parts.get("weight", {})
        parts["weight"] = {
            label: _weigh(masks.get(label), weights.get(label, weights.get("")), len(selection.ids))
            for label in parts["y"]
        }
    return Batch(*(parts[key].get("", parts[key]) if key in parts else None for key in BATCH_KEYS))


def _weigh(mask: np.ndarray | None, weight: np.ndarray | None, rows: int) -> np.ndarray:
    weight = np.ones(rows, np.float32) if weight is None else weight
    return weight if mask is None else mask * weight.reshape(rows, 1)


def _key(name: str) -> str:
    return name.partition("/")[0]


def _column(chunk: UserChunk, name: str, rows: Any, ledger: Ledger) -> Any:
    """An array, a `Ragged`, a list of bytes or a `Series` of class names."""
    if is_class_label(name, rows):
        return chunk.keys(name, rows)
    if _key(name) == "x" and isinstance(first_value(rows), bytes):
        if not all(isinstance(row, bytes) for row in rows):
            raise chunk.error("only some rows are bytes. Make them all bytes.", name)
        return list(rows)
    is_ragged = isinstance(rows, Ragged)
    try:
        array = np.asarray(rows.values if is_ragged else rows)
    except ValueError as error:
        problem = "the rows differ in length. Pad them, or pass them to kdm.Ragged.from_rows."
        raise chunk.error(problem, name) from error
    if array.dtype.kind not in "biufc" or (is_ragged and _key(name) == "weight"):
        got = f"{'ragged rows' if is_ragged else 'an array'} of {array.dtype}"
        raise chunk.error(
            f"expected numbers, with a row for each example. Received: {got} and shape "
            f"{array.shape}. Convert it in `read`; text for a transform goes in as bytes.",
            name,
        )
    if _key(name) != "weight":
        return rows if is_ragged else array
    for place in np.argwhere(precision.bad_weights(array))[:1]:
        raise chunk.error(
            f"row {place[0] + 1:,} of the chunk has the weight {array[tuple(place)]}. Make it a "
            "finite float32 of 0 or more.",
            name,
        )
    return precision.narrow(array, np.float32, name, ledger)


def _count_infinite(values: np.ndarray) -> int:
    if values.dtype.kind != "f":
        return 0
    step = max(1, _BLOCK_CELLS // max(1, values[:1].size))  # A chunk may be a huge mapped file.
    blocks = (values[start : start + step] for start in range(0, len(values), step))
    return sum(int(np.count_nonzero(np.isinf(block))) for block in blocks)


def _in_order(rows: Any, header: list[str]) -> Any:
    """If a frame has the columns of train's first one in another order, puts them in that."""
    own = header_of(rows)
    if own == header or sorted(own) != sorted(set(header)):
        return rows
    return np.asarray(rows)[:, [own.index(name) for name in header]]


def _form(column: Any) -> list[Any]:
    if isinstance(column, Ragged):
        return [column.values.dtype.name, [None, *column.values.shape[1:]]]
    if isinstance(column, np.ndarray):
        return [column.dtype.name, list(column.shape[1:])]
    return ["bytes" if isinstance(column, list) else "class", []]


def _cast(column: Any, dtype: str, name: str, ledger: Ledger) -> Any:
    """The column in another type of numbers, or None if that can't hold its values."""
    if isinstance(column, Ragged):
        values = _cast(column.values, dtype, name, ledger)
        return None if values is None else Ragged(values, column.offsets)
    if not isinstance(column, np.ndarray) or dtype in ("bytes", "class"):
        return None
    cast = precision.narrow(column, dtype, name, ledger)
    if cast.dtype.kind == "f":
        return cast if np.array_equal(np.isfinite(cast), np.isfinite(column)) else None
    return cast if np.array_equal(cast, column) else None


def _packed(strings: list[bytes]) -> Ragged:
    content = np.frombuffer(b"".join(strings), np.uint8)
    return Ragged.from_lengths(content, np.array(list(map(len, strings))))
