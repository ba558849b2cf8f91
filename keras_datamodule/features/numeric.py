"""Numbers: scalars, vectors and lists, with missing values filled in and optional scaling."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store import pooling
from keras_datamodule.engine.store.columns import Column
from keras_datamodule.errors import quote
from keras_datamodule.features import cells, scalers
from keras_datamodule.features.cells import Cells, Shape
from keras_datamodule.features.scalers import Scaler, Statistics
from keras_datamodule.features.spec import Columns, Encoder, Spec, Tally
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.types import precision

DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")


@dataclass(frozen=True)
class Numeric(Spec):
    """A number, a vector of numbers or a list of them.

    Args:
        shape: `()` for one number, `(128,)` for a vector, `(None,)` for a list of any length,
            which is padded with 0. Flat values are folded into a shape of several axes.
        dtype: The type in the batch: "float16", "float32", "float64", "int8" to "int64", "uint8",
            or "bool", which also reads "true" and "false". An infinity, an overflow or 3.5 as an
            integer is an error.
        default: What a missing value becomes, before scaling: a number, one for each place of a
            vector, or `"mean"`. Without it, a missing value becomes the training mean too, but a
            TFRecord that lacks the feature is an error. `float("nan")` lets NaN through.
        scale: `"standard"`, `"minmax"`, `"robust"` or `"log1p"` (signed), fitted on train for
            each place of a vector.
        max_length: For a list: cut and pad to exactly this length.

    Example:
        >>> features = {"age": kdm.Numeric(scale="standard"), "pixels": kdm.Numeric((28, 28))}
    """

    shape: Shape = ()
    dtype: str = "float32"
    default: Any = None
    scale: str | None = None
    max_length: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", cells.check_shape(self.shape, self.max_length))
        object.__setattr__(self, "dtype", checks.choice("dtype", _dtype_name(self.dtype), DTYPES))
        object.__setattr__(self, "default", self._checked_default())
        if checks.choice("scale", self.scale, (None, *scalers.METHODS)) and not self.is_float:
            raise ValueError(checks.expected("dtype", "a float when `scale` is given", self.dtype))

    @property
    def is_float(self) -> bool:
        """Whether the batch holds floats."""
        return self.dtype.startswith("float")

    @property
    def size(self) -> int:
        """How many numbers a row has, or an item of a list."""
        return math.prod(cells.fixed_axes(self.shape))

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        chunk = cells.screen_shape(name, self.shape, chunk, ledger)
        column = Cells.of(chunk.frame[name])
        numbers = _as_numbers(column.values)
        if numbers.null_count() > column.values.null_count():
            bad = (numbers.is_null() & column.values.is_not_null()).to_numpy()
            problem = "is not a number. Fix it, or make the feature a kdm.Categorical()."
        else:
            bad = _out_of_range(numbers, self.dtype)
            are_whole = numbers.dtype.is_integer() and not self.is_float and self.dtype != "int64"
            wider = "int64" if are_whole else "float64" if self.is_float else "float32"
            problem = (
                f"doesn't fit {self.dtype}, the type that this column has in a batch. Fix it, or "
                f'train with kdm.Numeric(dtype="{wider}") for {quote(name)} in `features`.'
            )
            if bad.any() and np.isinf(numbers[int(bad.argmax())]):  # No wider type would help.
                problem = f"doesn't fit {self.dtype}: it is infinite. Make it a finite number."
        kept = cells.reject_values(name, column, bad, problem, chunk, ledger)
        # If rows were skipped for one kind of fault, those that are left may have the other.
        return chunk if kept is chunk else Numeric.screen(self, name, kept, ledger)

    def tally(self, name: str) -> Tally:
        return NumberTally(name, self)

    def restore(self, name: str, state: Mapping[str, Any]) -> "NumericEncoder":
        return NumericEncoder.from_state(name, self, state)

    def _checked_default(self) -> Any:
        if self.default is None or (isinstance(self.default, str) and self.default == "mean"):
            return self.default
        values = np.asarray(self.default)
        if (
            values.dtype.kind not in "biuf"
            or values.size not in (1, self.size)
            or _out_of_range(_as_numbers(pl.Series(values.ravel())), self.dtype).any()
            or (not self.is_float and np.isnan(values).any())
        ):
            what = f'"mean", or {self.dtype} numbers: one, or one for each place of the shape'
            raise ValueError(checks.expected("default", what, self.default))
        return values.item() if values.size == 1 else tuple(values.ravel().tolist())


class NumericEncoder(Encoder):
    """Fills in, scales and casts.

    Attributes:
        fill: `[size]`, what missing values become, in the type that the arithmetic is done in.
    """

    def __init__(self, name: str, spec: Numeric, mean: np.ndarray, scaler: Scaler | None) -> None:
        self.name, self.spec, self.mean, self.scaler = name, spec, mean, scaler
        self.max_length = spec.max_length
        usual = mean if spec.is_float else np.rint(mean)
        fill = usual if spec.default in (None, "mean") else spec.default
        self.fill = np.full(spec.size, fill, np.float64 if spec.is_float else np.int64)

    @classmethod
    def from_state(cls, name: str, spec: Numeric, state: Mapping[str, Any]) -> Self:
        """Rebuilds the encoder from its `state()`."""
        scaler = Scaler.from_state(state["scaler"]) if state["scaler"] else None
        return cls(name, spec, np.array(state["mean"], np.float64), scaler)

    def screen(self, chunk: Chunk, ledger: Ledger) -> Chunk:
        if not (self.scaler and ledger.skip_faults):  # `encode` raises the same error.
            return chunk
        return self._reject_infinite(self._rows(chunk, Ledger())[0], chunk, ledger)

    def encode(self, chunk: Chunk, ledger: Ledger) -> Columns:
        rows, missing = self._rows(chunk, ledger)
        if self.scaler:  # The row is counted and split by now, so it can't be skipped.
            self._reject_infinite(rows, chunk, Ledger())
        return {"values": cells.finish_rows(self.name, rows, missing, self.max_length, ledger)}

    def _reject_infinite(self, rows: Column, chunk: Chunk, ledger: Ledger) -> Chunk:
        values = rows.values if isinstance(rows, Ragged) else rows
        if not (infinite := np.isinf(values)).any():
            return chunk
        bad = infinite.reshape(len(values), -1).any(axis=1)
        if isinstance(rows, Ragged):
            bad = Cells(pl.Series(), rows.lengths).rows_with(bad)
        problem = f"once scaled, {precision.too_large(self.spec.dtype)}"
        return chunk.reject(bad, self.name, problem, ledger)

    def _rows(self, chunk: Chunk, ledger: Ledger) -> tuple[Column, np.ndarray]:
        """The encoded rows, and which of the source's values were missing."""
        spec = self.spec
        column = Cells.of(chunk.frame[self.name])
        values, missing = _values_and_missing(_as_numbers(column.values))
        values, missing = values.reshape(-1, spec.size), missing.reshape(-1, spec.size)
        if missing.any():
            values = np.where(missing, self.fill, values)
        filled_row = self._scale_and_cast(self.fill[None], Ledger())
        absent = filled_row.reshape(cells.fixed_axes(spec.shape))
        return column.arrange(self._scale_and_cast(values, ledger), spec.shape, absent), missing

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Returns a batch's values to the source's units."""
        if self.scaler is None:
            return values
        return self.scaler.invert(values.reshape(-1, self.spec.size)).reshape(values.shape)

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean.tolist(), "scaler": self.scaler and self.scaler.state()}

    def summary(self) -> str:
        shape = f" {self.spec.shape}" if self.spec.shape else ""
        scale = f", {self.spec.scale} scaling" if self.spec.scale else ""
        return f"{self.spec.dtype}{shape}, mean {self.mean.mean():.4g}{scale}"

    def _scale_and_cast(self, values: np.ndarray, ledger: Ledger) -> np.ndarray:
        if self.scaler:
            values = self.scaler.apply(precision.narrow(values, np.float64, self.name, ledger))
        return precision.narrow(values, self.spec.dtype, self.name, ledger)


class NumberTally(Tally):
    """The statistics of one feature: of the number, or of each element of the vector."""

    def __init__(self, name: str, spec: Numeric) -> None:
        self.name, self.statistics = name, Statistics(spec.size, spec.scale)

    def start(self, chunks: Callable[[], Iterable[Chunk]]) -> None:
        if self.statistics.method == "robust":  # It samples rows by their number in the source.
            rows = pooling.before(lambda: sum(len(self.matrix(chunk)) for chunk in chunks()))
            self.statistics.skip(rows)

    def matrix(self, chunk: Chunk) -> np.ndarray:
        """The chunk's values as `[rows, columns]`, for `Statistics.add`."""
        numbers = _as_numbers(Cells.of(chunk.frame[self.name]).values)
        return numbers.to_numpy().reshape(-1, len(self.statistics.mean))

    def add(self, chunk: Chunk) -> None:
        self.statistics.add(self.matrix(chunk))

    def merge(self, other: "NumberTally") -> None:
        self.statistics.merge(other.statistics)

    def states(self) -> dict[str, dict[str, Any]]:
        scaler = self.statistics.scaler().state() if self.statistics.method else None
        return {self.name: {"mean": self.statistics.mean.tolist(), "scaler": scaler}}


class ScalarTally(NumberTally):
    """The statistics of many scalar features with one `scale`, which is faster than one each."""

    def __init__(self, names: list[str], scale: str | None) -> None:
        self.names, self.statistics = names, Statistics(len(names), scale)

    def matrix(self, chunk: Chunk) -> np.ndarray:
        columns = [_as_numbers(_scalars(chunk.frame[name])).to_numpy() for name in self.names]
        return np.stack(columns, dtype=np.float64).T

    def states(self) -> dict[str, dict[str, Any]]:
        scaler = self.statistics.scaler() if self.statistics.method else None
        return {
            name: {"mean": [float(mean)], "scaler": scaler and scaler.select([i]).state()}
            for i, (name, mean) in enumerate(zip(self.names, self.statistics.mean, strict=True))
        }


def rows_missing(column: pl.Series) -> np.ndarray:
    """Which rows of a numeric column are null, or hold a null or a NaN."""
    flat = Cells.of(column)
    return (flat.lengths == 0) | flat.rows_with(_values_and_missing(_as_numbers(flat.values))[1])


def _dtype_name(dtype: Any) -> Any:
    if isinstance(dtype, type):
        return np.dtype(dtype).name
    return getattr(dtype, "name", dtype)  # NumPy's and TensorFlow's types both have one.


def _scalars(column: pl.Series) -> pl.Series:
    """Unwraps lists of one value."""
    while cells.shape_of(column.dtype):
        column = column.explode(empty_as_null=True, keep_nulls=True)
    return column


def _as_numbers(values: pl.Series) -> pl.Series:
    """Converts to integers or floats. A value that is not a number becomes null."""
    if values.dtype.is_float() or values.dtype in (pl.Int64, pl.UInt64):
        return values
    if values.dtype.is_integer() or values.dtype == pl.Boolean:
        return values.cast(pl.Int64, strict=False)
    if values.dtype.is_decimal():
        return values.cast(pl.Float64)
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        return values.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
    return pl.Series(values.name, dtype=pl.Float64).extend_constant(None, len(values))


def _values_and_missing(numbers: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which are missing. It avoids Polars calls, which add up in a wide table."""
    values = numbers.to_numpy()  # Floats with NaN, if there is a null.
    missing = np.isnan(values)
    if numbers.dtype.is_integer() and numbers.has_nulls():  # A float can't hold every integer.
        values = numbers.fill_null(0).to_numpy()
    return values, missing


def _out_of_range(numbers: pl.Series, dtype: str) -> np.ndarray:
    """Which values `dtype` can't hold, such as 300 or 3.5 for uint8. Missing ones pass."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.startswith("float"):
            return np.isinf(numbers.to_numpy().astype(dtype, copy=False))
        values, missing = _values_and_missing(numbers)
        return (values.astype(dtype, copy=False) != values) & ~missing
