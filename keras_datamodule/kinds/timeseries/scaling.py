"""What is learnt about the values of the training spans: scalers, and means to fill gaps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_datamodule.features.categorical import NO_VALUE
from keras_datamodule.features.scalers import Scaler, Statistics, fit_group_scaler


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
    def fit(cls, method: str | None, parts: Iterable[np.ndarray], is_id: np.ndarray) -> Self:
        """Learns from `[rows, columns]` parts."""
        statistics = Statistics(len(is_id), method)
        for values in parts:
            statistics.add(values)
        scaler = _sparing(statistics.scaler(), is_id) if method else None
        return cls(np.where(is_id, NO_VALUE, statistics.mean), scaler)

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
    both = fit_group_scaler(overall.method, values, lengths)  # Groups alternate: train, held out.
    return either(used > 0, _sparing(of_series(both, slice(0, None, 2)), is_id), overall)


def either(choice: np.ndarray, scaler: Scaler, otherwise: Scaler) -> Scaler:
    """For each series, `scaler` where `choice` is true and `otherwise` where it is not."""
    center = np.where(choice[:, None], scaler.center, otherwise.center)
    return Scaler(scaler.method, center, np.where(choice[:, None], scaler.spread, otherwise.spread))


def of_series(scaler: Scaler, series: np.ndarray | int | slice) -> Scaler:
    """The scalers of the given series, in that order."""
    return Scaler(scaler.method, scaler.center[series], scaler.spread[series])


def _sparing(scaler: Scaler, is_id: np.ndarray) -> Scaler:
    center, spread = np.where(is_id, 0.0, scaler.center), np.where(is_id, 1.0, scaler.spread)
    return Scaler(scaler.method, center, spread)
