"""`scale_per_window`: standardises each window by its own inputs, as it is gathered."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_CACHED_VALUES = 1 << 17  # So many are scaled at a time, which keeps every pass in the cache.


class WindowScale(NamedTuple):
    """The mean and the deviation of each window's inputs, `[windows, targets]`."""

    center: np.ndarray
    spread: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scales `[windows, steps, targets]` in place, and returns it."""
        for some in _blocks(values):
            values[some] -= _along(self.center[some], values.shape[1])
            values[some] /= _along(self.spread[some], values.shape[1])
        return values

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Undoes `apply` for `[windows, ..., targets]`, in float64."""
        shape = (len(values), *[1] * (values.ndim - 2), -1)
        return values.astype(np.float64) * self.spread.reshape(shape) + self.center.reshape(shape)


def standardize(inputs: np.ndarray) -> WindowScale:
    """Scales `[windows, steps, targets]` in place. A constant window is shifted and not divided."""
    center, spread = np.empty((2, len(inputs), inputs.shape[2]), np.float32)
    for some in _blocks(inputs):
        center[some], spread[some] = _standardize(inputs[some])
    return WindowScale(center, spread)


def _blocks(values: np.ndarray) -> Iterator[slice]:
    """Cuts the windows into slices that fit the processor's cache."""
    step = _CACHED_VALUES // (values.shape[1] * values.shape[2]) + 1
    return (slice(start, start + step) for start in range(0, len(values), step))


def _standardize(inputs: np.ndarray) -> WindowScale:
    steps, last = inputs.shape[1], inputs[:, -1].copy()
    # Changes from the last value keep their digits in float32, and are exactly 0 if it is constant.
    inputs -= _along(last, steps)
    shares = np.full(steps, 1 / steps, np.float32)
    mean = shares @ inputs
    inputs -= _along(mean, steps)
    with np.errstate(over="ignore"):
        spread = np.sqrt(shares @ np.square(inputs))
    if np.isinf(spread).any():  # The squares of values from 1e19 on need float64.
        spread = np.sqrt(shares @ np.square(inputs, dtype=np.float64)).astype(np.float32)
    spread[spread == 0] = 1
    inputs /= _along(spread, steps)
    return WindowScale(last + mean, spread)


def _along(values: np.ndarray, steps: int) -> np.ndarray:
    """Repeats `[windows, targets]` for each step. NumPy is slow to broadcast a short axis."""
    windows, targets = values.shape
    if targets == 1:
        return values[:, None]
    eight = values[:, None].repeat(8, axis=1).reshape(windows, 1, -1)  # Longer runs copy faster.
    return eight.repeat(-(-steps // 8), axis=1).reshape(windows, -1, targets)[:, :steps]
