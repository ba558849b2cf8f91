"""Prediction: the latest window of each series, and the frame of what a model makes of it."""

from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples, Selection
from keras_datamodule.errors import DataError, quote
from keras_datamodule.kind.frames import by_label
from keras_datamodule.kinds.timeseries.panel import Missing, Panel, Stretch

_BLOCK_STEPS = 1 << 18


def latest_examples(panel: Panel) -> Examples:
    """One example for each series, in input order. What its window lacks is filled, and counted."""
    _check_forecastable(panel)
    shape = panel.layout.shape
    padded = np.maximum(shape.window - (panel.bounds[:, 3] - panel.firsts), 0)
    filled = -int(padded.sum())
    every = np.arange(len(padded))
    for series in np.array_split(
        every, min(len(every), len(every) * shape.span // _BLOCK_STEPS + 1)
    ):
        window, horizon = _latest(panel, series)
        filled += int(window.lacks(Missing.TARGET | Missing.PAST | Missing.FUTURE).sum())
        if panel.learnt.roles.future:
            filled += int(horizon.lacks(Missing.FUTURE).sum())

    def gather(selection: Selection) -> Batch:
        return Batch(panel.inputs(*_latest(panel, order[selection.ids])))

    order = panel.keys.input_order()
    notes = {
        "steps of the latest windows filled from the past": filled,
        "series shorter than the window, padded with their first row": int(
            np.count_nonzero(padded)
        ),
    }
    return Examples(range(len(order)), gather, notes=notes)


def forecast_frame(panel: Panel, outputs: Any) -> pl.DataFrame:
    """A row for each series and step: its key, its time and the targets in original units."""
    roles, horizon = panel.learnt.roles, panel.layout.shape.horizon
    order = panel.keys.input_order()
    series = np.repeat(order, horizon)
    columns = [panel.keys.frame[name][series] for name in roles.series]
    if len(panel.part.info["units"]) > 1:
        columns.insert(0, pl.Series("source", panel.keys.sources[series]))
    time = roles.time[0] if len(roles.time) == 1 else "time" if roles.time else "step"
    columns.append(panel.format.column(time, _latest(panel, order)[1].times().instants))

    values = as_forecasts(outputs, horizon, len(roles.targets))
    values = panel.unscale(values, order, slice(len(roles.targets))).astype(np.float64)
    forecasts = [
        pl.Series(name if values.shape[2] == 1 else f"{name}_{k}", values[:, :, k, index].ravel())
        for index, name in enumerate(roles.targets)
        for k in range(values.shape[2])
    ]
    taken = {*roles.series, *(column.name for column in forecasts)}
    for index, column in enumerate(columns):  # Our own names give way to the user's.
        if column.name in taken and column.name not in roles.series:
            columns[index] = column.alias(f"_{column.name}")
    return pl.DataFrame([*columns, *forecasts])


def as_forecasts(outputs: Any, horizon: int, targets: int) -> np.ndarray:
    """A model's output as `[windows, horizon, values per target, targets]`."""
    if len(named := by_label(outputs, ())) == 1:
        [outputs] = named.values()
    shape = outputs.shape[1:] if isinstance(outputs, np.ndarray) else None
    if shape is not None:
        sizes, wanted = ([n for n in dims if n != 1] for dims in (shape, (horizon, targets)))
        if sizes in (wanted, [horizon * targets]):
            return outputs.reshape(len(outputs), horizon, 1, targets)
        # One more axis, as of quantiles, comes last. A single target may give up its own for it.
        if shape[:-1] in ((horizon, targets), (horizon,) if targets == 1 else None):
            return outputs.reshape(len(outputs), horizon, targets, -1).swapaxes(2, 3)
    raise ValueError(
        f"Expected the model to return one array of shape [batch, {horizon}, {targets}] (horizon, "
        f"targets). Received: {type(outputs).__name__ if shape is None else ['batch', *shape]}"
    )


def _latest(panel: Panel, series: np.ndarray) -> tuple[Stretch, Stretch]:
    shape = panel.layout.shape
    starts = panel.bounds[series, 3] - shape.window
    return (
        panel.stretch(starts, 0, shape.window, series),
        panel.stretch(starts, shape.offset, shape.horizon, series),
    )


def _check_forecastable(panel: Panel) -> None:
    roles, shape, ends = panel.learnt.roles, panel.layout.shape, panel.bounds[:, 3]
    if not roles.future:
        return
    for series in np.flatnonzero(ends == panel.firsts)[:1]:
        raise DataError(
            f"No row{panel.keys.phrase(series)} has a value of {quote(roles.targets[0])}, so there "
            "is nothing to forecast from. Give its history as well as its future rows."
        )
    ahead, needed = panel.grid.position_of(panel.last_rows) + 1 - ends, shape.lead + shape.horizon
    if not panel.layout.weighted:  # Only missing="fill" lets a step borrow another's values.
        stops = ends + np.clip(ahead, 0, needed)
        starts = np.minimum(ends + shape.lead, stops)
        rows = panel.grid.rows_before(stops) - panel.grid.rows_before(starts)
        ahead = starts - ends + rows
    for series in np.flatnonzero(ahead < needed)[:1]:
        last = panel.grid.locate(ends[series] - 1)[0]
        raise DataError(
            f"The forecast needs the `future` columns ({', '.join(map(quote, roles.future))}) for "
            f"{needed:,} step(s) after the last target, at "
            f"{panel.format.show(panel.times.instants[last])}{panel.keys.phrase(series)}, and "
            f"there are {ahead[series]:,}. Predict from a source that has those rows, with the "
            "targets left empty."
        )
