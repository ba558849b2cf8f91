"""`scale_per_window`: standardises each window by its own inputs, as it is gathered."""

from typing import NamedTuple

import numpy as np


class WindowScale(NamedTuple):
    """The mean and the deviation of each window's inputs, `[windows, targets]`."""

    center: np.ndarray
    spread: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scales `[windows, steps, targets]`."""
        steps = values.shape[1]
        return (values - _along(self.center, steps)) / _along(self.spread, steps)

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Undoes `apply` for `[windows, ..., targets]`, in float64."""
        shape = (len(values), *[1] * (values.ndim - 2), -1)
        return values.astype(np.float64) * self.spread.reshape(shape) + self.center.reshape(shape)


def standardize(inputs: np.ndarray) -> WindowScale:
    """Scales `[windows, steps, targets]` in place. A constant window is shifted and not divided."""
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
    return values[:, None] if values.shape[1] == 1 else np.repeat(values[:, None], steps, axis=1)
