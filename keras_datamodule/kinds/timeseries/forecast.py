"""Prediction: the latest window of each series, and the frame of what a model makes of it."""

from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples, Selection
from keras_datamodule.errors import DataError, quote
from keras_datamodule.kind.frames import by_label
from keras_datamodule.kind.request import Extras
from keras_datamodule.kinds.timeseries.panel import Missing, Panel, Stretch


def latest_examples(panel: Panel) -> Examples:
    """One example for each series, in input order. What its window lacks is filled, and counted."""
    _check_forecastable(panel)
    order = panel.keys.input_order()

    def gather(selection: Selection) -> Batch:
        x, _ = panel.inputs(*_latest(panel, order[selection.ids]))
        return Batch(x)

    return Examples(range(len(order)), gather, notes=_notes(panel, order))


def _notes(panel: Panel, order: np.ndarray) -> dict[str, object]:
    """Counts what the latest windows lack, and names the series that end before the others."""
    shape, lengths = panel.shape, panel.ends - panel.firsts
    padded = np.maximum(shape.window - lengths, 0)
    filled = -int(padded.sum())  # `lacks` counts the padding too, which has a note of its own.
    for block in panel.blocks(len(order)):
        window, horizon = _latest(panel, order[block])
        filled += int(window.lacks(Missing.TARGET | Missing.PAST | Missing.FUTURE).sum())
        if panel.state.roles.future:
            filled += int(horizon.lacks(Missing.FUTURE).sum())
    lacks_lags = (lengths >= shape.window) & (lengths < shape.window + shape.longest_lag)
    notes: dict[str, object] = {
        "steps of the latest windows filled from the past": filled,
        "series shorter than the window, padded with their first row": int((padded > 0).sum()),
        "series too short for the lags, padded with their first row": int(lacks_lags.sum()),
    }
    lasts = panel.times.instants[panel.grid.locate(np.maximum(panel.ends - 1, 0))[0]]
    if panel.has_times and len(early := order[(lasts < lasts.max())[order]]):
        notes["series whose forecast starts earlier than the others'"] = len(early)
        notes["among them"] = panel.keys.first_names(early)
    return notes


def forecast_frame(panel: Panel, outputs: Any, extras: Extras) -> pl.DataFrame:
    """A row for each series and step: its key, its time and the targets in original units."""
    order, horizon = panel.keys.input_order(), panel.shape.horizon
    _, ahead = _latest(panel, order)
    times = panel.format.column(panel.time_name, ahead.times().instants)
    values = as_forecasts(outputs, horizon, len(panel.state.roles.targets))
    columns = target_columns(panel, panel.original(values, ahead.starts, order), extras)
    return panel.frame(np.repeat(order, horizon), [times], columns)


def target_columns(
    panel: Panel, values: np.ndarray, extras: Extras, truth: np.ndarray | None = None
) -> list[pl.Series]:
    """Each target's columns. `values` are as `as_forecasts` gives them, and `truth` is as `y`."""
    columns = []
    for index, target in enumerate(panel.state.roles.targets):
        for k, name in enumerate(column_names(target, values.shape[2], extras)):
            columns.append(pl.Series(name, values[:, :, k, index].ravel()))
        if truth is not None:
            known = truth[:, :, index].ravel()
            columns.append(pl.Series(f"{target}_truth", known, nan_to_null=True))
    return columns


def column_names(target: str, count: int, extras: Extras) -> list[str]:
    """Names the `count` numbers that a model gives for each step of a target.

    One is "load". Two are "load_0" and "load_1" or, as quantiles, "load_q10" and "load_q90".
    """
    if not extras.quantiles:
        return [target] if count == 1 else [f"{target}_{k}" for k in range(count)]
    if count != len(extras.quantiles):
        raise ValueError(
            f"Expected the last axis of the model's output to hold the {len(extras.quantiles)} "
            f"`quantiles`. Received: {count} number(s) for each step and target."
        )
    return extras.quantile_columns(target)


def as_forecasts(outputs: Any, horizon: int, targets: int) -> np.ndarray:
    """A model's output as `[windows, horizon, values per target, targets]`."""
    if len(labelled := by_label(outputs, ())) == 1:
        [outputs] = labelled.values()
    shape = outputs.shape[1:] if isinstance(outputs, np.ndarray) else None
    if shape is not None:
        sizes, wanted = ([n for n in dims if n != 1] for dims in (shape, (horizon, targets)))
        if sizes in (wanted, [horizon * targets]):
            return outputs.reshape(len(outputs), horizon, 1, targets)
        # Quantiles come last: [horizon, targets, k], or [horizon, k] for a single target.
        if shape[:-1] in ((horizon, targets), (horizon,) if targets == 1 else None):
            return outputs.reshape(len(outputs), horizon, targets, -1).swapaxes(2, 3)
    raise ValueError(
        f"Expected the model to return one array of shape [batch, {horizon}, {targets}] (horizon, "
        f"targets). Received: {type(outputs).__name__ if shape is None else ['batch', *shape]}"
    )


def _latest(panel: Panel, series: np.ndarray) -> tuple[Stretch, Stretch]:
    """The last `window` steps of each series' history, and the steps to forecast after them."""
    shape = panel.shape
    starts = panel.ends[series] - shape.window
    return (
        panel.stretch(starts, 0, shape.window, series),
        panel.stretch(starts, shape.offset, shape.horizon, series),
    )


def _check_forecastable(panel: Panel) -> None:
    """With `future` columns, refuses a series that has no history, or too few rows after it."""
    roles, shape, ends = panel.state.roles, panel.shape, panel.ends
    if not roles.future:
        return
    if (is_empty := ends == panel.firsts).any():
        series = int(is_empty.argmax())
        raise DataError(
            f"No row{panel.keys.phrase(series)} has a value of {quote(roles.targets[0])}, so there "
            "is nothing to forecast from. Give its history as well as its future rows."
        )
    ahead, needed = panel.grid.position_of(panel.last_rows) + 1 - ends, shape.lead + shape.horizon
    if not panel.form.fills:  # An absent step of the horizon won't be filled, so it doesn't count.
        stops = ends + np.clip(ahead, 0, needed)
        starts = np.minimum(ends + shape.lead, stops)
        rows = panel.grid.rows_before(stops) - panel.grid.rows_before(starts)
        ahead = starts - ends + rows
    if (is_short := ahead < needed).any():
        series = int(is_short.argmax())
        last = panel.grid.locate(ends[series] - 1)[0]
        raise DataError(
            f"The forecast needs the `future` columns ({', '.join(map(quote, roles.future))}) for "
            f"{needed:,} step(s) after the last target, at "
            f"{panel.format.show(panel.times.instants[last])}{panel.keys.phrase(series)}, and "
            f"there are {ahead[series]:,}. Predict from a source that has those rows, with the "
            "targets left empty."
        )
