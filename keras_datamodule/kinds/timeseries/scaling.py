"""What is learnt about the values of the training spans: scalers, and means to fill gaps."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_datamodule.features.categorical import NO_VALUE
from keras_datamodule.features.scalers import Method, Scaler, Statistics, fit_group_scaler


@dataclass(frozen=True)
class Scaling:
    """How one matrix of columns is scaled. Columns of category ids stay as they are.

    Attributes:
        fallback: For each column, the value that stands in when there is no past to fill from.
        scaler: Fitted over all series; None without `scale`.
    """

    fallback: np.ndarray
    scaler: Scaler | None

    @classmethod
    def fit(cls, method: Method | None, parts: Iterable[np.ndarray], is_id: np.ndarray) -> Self:
        """Learns from `[rows, columns]` parts."""
        methods = set(method) if isinstance(method, tuple) else {method}
        # Each method keeps its own statistics. Without any, the means are still needed.
        statistics = {own: Statistics(len(is_id), own) for own in methods - {None} or {None}}
        for values in parts:
            for running in statistics.values():
                running.add(values)
        scaler = None
        if method:
            scaler = _except_ids(_by_column(method, lambda own: statistics[own].scaler()), is_id)
        return cls(np.where(is_id, NO_VALUE, next(iter(statistics.values())).mean), scaler)

    def state(self) -> dict[str, Any]:
        """JSON for `from_state`."""
        return {"fallback": self.fallback.tolist(), "scaler": self.scaler and self.scaler.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuilds it from its `state()`."""
        scaler = state["scaler"] and Scaler.from_state(state["scaler"])
        return cls(np.array(state["fallback"], np.float64), scaler)


def fit_by_series(
    overall: Scaler,
    values: np.ndarray,
    series_rows: np.ndarray,
    stops: np.ndarray,
    is_id: np.ndarray,
) -> Scaler:
    """A scaler for each series, from its rows before `stops`; `overall` if it has none."""
    used = stops - series_rows[:-1]
    lengths = np.stack([used, series_rows[1:] - stops], axis=1).ravel()

    def fit(method: str) -> Scaler:
        # Each series makes two groups, its rows before the stop and the rest. The first is kept.
        return of_series(fit_group_scaler(method, values, lengths), slice(0, None, 2))

    return either(used > 0, _except_ids(_by_column(overall.method, fit), is_id), overall)


def _by_column(method: Method, fit: Callable[[str], Scaler]) -> Scaler:
    """Takes each column from the scaler that `fit` gives for that column's method."""
    if isinstance(method, str):
        return fit(method)
    center, spread = np.zeros(len(method)), np.ones(len(method))
    for own in filter(None, set(method)):
        scaler, is_own = fit(own), np.array(method, object) == own
        center = np.where(is_own, scaler.center, center)
        spread = np.where(is_own, scaler.spread, spread)
    return Scaler(method, center, spread)


def either(choice: np.ndarray, scaler: Scaler, otherwise: Scaler) -> Scaler:
    """For each series, `scaler` where `choice` is true and `otherwise` where it is not."""
    center = np.where(choice[:, None], scaler.center, otherwise.center)
    return Scaler(scaler.method, center, np.where(choice[:, None], scaler.spread, otherwise.spread))


def of_series(scaler: Scaler, series: np.ndarray | int | slice) -> Scaler:
    """The scalers of the given series, in that order."""
    return Scaler(scaler.method, scaler.center[series], scaler.spread[series])


def _except_ids(scaler: Scaler, is_id: np.ndarray) -> Scaler:
    """The same scaler, but one that leaves the columns of category ids as they are."""
    center, spread = np.where(is_id, 0.0, scaler.center), np.where(is_id, 1.0, scaler.spread)
    return Scaler(scaler.method, center, spread)
