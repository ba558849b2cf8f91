"""Scalers and the statistics they are fitted from. All in float64; NaN is missing and stays NaN."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_datamodule.engine.arrays import offsets_of

METHODS = ("standard", "minmax", "robust", "log1p")

Method = str | tuple[str | None, ...]  # One for all columns, or one for each.

_QUARTILES = (0.25, 0.5, 0.75)
_SAMPLE_CELLS = 8 << 20  # Quartiles are exact up to this many values, and of a sample beyond.
_SAMPLE_ROWS = 1024  # The sample's bound never falls below this, however wide the table.
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class Scaler:
    """`(values - center) / spread`, or `sign(values) * log(1 + |values|)` for "log1p".

    Attributes:
        method: One of `METHODS`, or a tuple with one for each column. None leaves a column alone.
        center: `[columns]`, or `[groups, columns]` when each group has its own.
        spread: The same shape. It is 1 where the column is constant.
    """

    method: Method
    center: np.ndarray
    spread: np.ndarray

    def apply(self, values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """Scales `[rows, ..., columns]`. A scaler by group needs each row's group, `[rows]`."""
        values = np.asarray(values, np.float64)
        if self.method == "log1p":
            return _signed(np.log1p, values)
        center, spread = self._for_rows(groups, values.ndim)
        scaled = values - center
        scaled /= spread
        return self._on_log_columns(np.log1p, scaled)

    def invert(self, values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """Undoes `apply`."""
        values = np.asarray(values, np.float64)
        if self.method == "log1p":
            return _signed(np.expm1, values)
        center, spread = self._for_rows(groups, values.ndim)
        return self._on_log_columns(np.expm1, values * spread + center)

    def _on_log_columns(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """With a method for each column, changes in place those whose method is "log1p"."""
        if not isinstance(self.method, str):
            columns = [index for index, method in enumerate(self.method) if method == "log1p"]
            values[..., columns] = _signed(function, values[..., columns])
        return values

    def select(self, columns: Any) -> "Scaler":
        """The scaler of some columns, given as a slice or a list of positions."""
        method = self.method
        if not isinstance(method, str):
            method = tuple(np.array(method, object)[columns])
        return Scaler(method, self.center[..., columns], self.spread[..., columns])

    def state(self) -> dict[str, Any]:
        """JSON that `from_state` turns back into exactly this scaler."""
        center, spread = self.center.tolist(), self.spread.tolist()
        return {"method": self.method, "center": center, "spread": spread}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuilds a scaler from its `state()`."""
        center, spread = (np.array(state[key], np.float64) for key in ("center", "spread"))
        method = state["method"]
        return cls(method if isinstance(method, str) else tuple(method), center, spread)

    def _for_rows(self, groups: np.ndarray | None, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The center and the spread, shaped to broadcast over values of this rank."""
        if self.center.ndim == 1:
            return self.center, self.spread
        if groups is None:
            raise ValueError("A scaler by group needs the group of each row.")
        shape = (len(groups), *[1] * (rank - 2), self.center.shape[1])
        return self.center[groups].reshape(shape), self.spread[groups].reshape(shape)


def _signed(function: np.ufunc, values: np.ndarray) -> np.ndarray:
    return np.sign(values) * function(np.abs(values))


class Statistics:
    """Running statistics of each column of a matrix that arrives in chunks.

    Attributes:
        count: How many values each column had.
        mean: Their mean; 0 for a column that had none.
    """

    def __init__(self, columns: int, method: str | None = None) -> None:
        self.method = method
        self.count = np.zeros(columns, np.int64)
        self.mean = np.zeros(columns)
        self.squares = np.zeros(columns)  # The sum of squared distances from the mean.
        self.low = np.full(columns, np.nan)
        self.high = np.full(columns, np.nan)
        self.sample = _Sample(columns)

    def add(self, values: np.ndarray) -> None:
        """Takes in `[rows, columns]`, which may be memory-mapped."""
        step = max(1, _BLOCK_CELLS // max(1, len(self.mean)))
        for start in range(0, len(values), step):
            self._add(np.array(values[start : start + step], np.float64))

    def _add(self, values: np.ndarray) -> None:
        if self.method == "robust":
            self.sample.add(values)
        if self.method in ("standard", "minmax"):
            self.low = np.fmin(self.low, np.fmin.reduce(values))
            self.high = np.fmax(self.high, np.fmax.reduce(values))
        missing = np.isnan(values)
        count: Any = len(values)
        if has_gaps := missing.any():
            values[missing] = 0
            count -= missing.sum(0)
        mean = values.sum(0) / np.maximum(count, 1)
        squares = 0
        if self.method == "standard":
            values -= mean
            if has_gaps:
                values[missing] = 0
            squares = np.einsum("ij,ij->j", values, values)
        self._update(count, mean, squares)

    def skip(self, rows: int) -> None:
        """Counts the rows of earlier pieces, so that pieces sample the rows that one pass would."""
        self.sample.seen += rows

    def merge(self, other: "Statistics") -> None:
        """Takes in the statistics of the rows that follow."""
        self.sample.merge(other.sample)
        self.low, self.high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        self._update(other.count, other.mean, other.squares)

    def _update(self, count: Any, mean: np.ndarray, squares: Any) -> None:
        # Chan's update. Sums of raw squares would cancel for a large mean and a small spread.
        shift, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        if self.method == "standard":
            self.squares += squares + shift**2 * self.count * share
        self.mean += shift * share
        self.count += count

    def scaler(self) -> Scaler:
        """The scaler of `method` for what was added."""
        if self.method == "standard":
            deviation = np.sqrt(self.squares / np.maximum(self.count, 1))
            return _standard(self.mean, deviation, self.low, self.high)
        if self.method == "minmax":
            return _safe("minmax", self.low, self.high - self.low)
        if self.method == "robust":
            sample = self.sample.rows()
            return _robust(_quartiles(sample, np.array([len(sample)]))[:, 0])
        return Scaler("log1p", np.zeros_like(self.mean), np.ones_like(self.mean))


def fit_group_scaler(method: str, values: np.ndarray, lengths: np.ndarray) -> Scaler:
    """Fits a scaler for each group of consecutive rows of `[rows, columns]`.

    Whole groups are taken a few MB at a time. A group with no values gets center 0 and spread 1.
    """
    center = np.zeros((len(lengths), values.shape[1]))
    spread = np.ones_like(center)
    offsets = offsets_of(lengths)
    groups = np.flatnonzero(lengths)  # `reduceat` can't express an empty group.
    if method != "log1p" and len(groups):
        blocks = offsets[groups] * values.shape[1] // _BLOCK_CELLS
        for block in np.split(groups, np.flatnonzero(np.diff(blocks)) + 1):
            rows = np.asarray(values[offsets[block[0]] : offsets[block[-1] + 1]], np.float64)
            fitted = _fit_groups(method, rows, lengths[block])
            center[block], spread[block] = fitted.center, fitted.spread
    return Scaler(method, center, spread)


def _fit_groups(method: str, values: np.ndarray, lengths: np.ndarray) -> Scaler:
    if method == "robust":
        return _robust(_quartiles(values, lengths))
    starts = offsets_of(lengths)[:-1]
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    if method == "minmax":
        return _safe(method, low, high - low)
    present = ~np.isnan(values)
    count = np.maximum(np.add.reduceat(present, starts, dtype=np.int64), 1)
    mean = np.add.reduceat(np.where(present, values, 0), starts) / count
    distances = np.where(present, values - np.repeat(mean, lengths, axis=0), 0)
    return _standard(mean, np.sqrt(np.add.reduceat(distances**2, starts) / count), low, high)


def _quartiles(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`[3, groups, columns]`, interpolated as `np.nanquantile` does. No group may be empty."""
    result = np.full((3, len(lengths), values.shape[1]), np.nan)
    if not len(values):
        return result
    starts = offsets_of(lengths)[:-1]
    groups = np.repeat(np.arange(len(lengths)), lengths)
    for index, column in enumerate(values.T):
        # NaN sorts last in its group.
        ordered = np.sort(column) if len(lengths) == 1 else column[np.lexsort((column, groups))]
        last = np.maximum(np.add.reduceat(~np.isnan(column), starts, dtype=np.int64) - 1, 0)
        places = np.outer(_QUARTILES, last)  # [3, groups]
        below = ordered[starts + np.floor(places).astype(np.int64)]
        above = ordered[starts + np.ceil(places).astype(np.int64)]
        result[:, :, index] = below + (above - below) * (places % 1)
    return result


def _standard(mean: np.ndarray, deviation: np.ndarray, low: np.ndarray, high: np.ndarray) -> Scaler:
    # Rounding gives a column of 0.1s a deviation near 1e-17, so the range tells if it is constant.
    constant = low == high
    return _safe("standard", np.where(constant, low, mean), np.where(constant, 0, deviation))


def _robust(quartiles: np.ndarray) -> Scaler:
    return _safe("robust", quartiles[1], quartiles[2] - quartiles[0])


def _safe(method: str, center: np.ndarray, spread: np.ndarray) -> Scaler:
    """A scaler that never divides by 0, or by a spread that is only a rounding error."""
    noise = 8 * np.finfo(np.float64).eps * np.abs(center)
    return Scaler(method, np.nan_to_num(center), np.where(spread > noise, spread, 1.0))


class _Sample:
    """A bounded, even sample of rows that doesn't depend on how they were cut into chunks.

    Each row gets a key in [0, 1) from its number, and is kept while its key is at most `_share`.
    That is halved whenever the sample outgrows its capacity.
    """

    def __init__(self, columns: int) -> None:
        self._capacity = max(_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, columns))
        self.parts = [(np.zeros(0, np.float32), np.zeros((0, columns)))]
        self.seen = 0
        self._share = 1.0

    def add(self, values: np.ndarray) -> None:
        # Multiples of the golden ratio fall evenly on [0, 1), and match no period in the data.
        numbers = np.arange(self.seen, self.seen + len(values))
        keys = (numbers * 0.6180339887498949 % 1).astype(np.float32)
        self.seen += len(values)
        self.parts.append(self._thin(keys, values))
        self._shrink()

    def merge(self, other: "_Sample") -> None:
        self.seen = other.seen  # Through `Statistics.skip`, that includes our rows.
        self.parts += [self._thin(*part) for part in other.parts]
        self._shrink()

    def _shrink(self) -> None:
        while self.seen * self._share > self._capacity:
            self._share /= 2
            self.parts = [self._thin(*part) for part in self.parts]

    def rows(self) -> np.ndarray:
        return np.concatenate([values for _, values in self.parts])

    def _thin(self, keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keep = keys <= self._share
        return keys[keep], values[keep]
