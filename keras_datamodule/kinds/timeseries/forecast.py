"""Prediction: the latest window of each series, and the frame of what a model makes of it."""

from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples, Selection
from keras_datamodule.errors import DataError, quote
from keras_datamodule.kind.frames import by_label
from keras_datamodule.kind.request import Extras
from keras_datamodule.kinds.timeseries.examples import named
from keras_datamodule.kinds.timeseries.panel import Missing, Panel, Stretch

_BLOCK_STEPS = 1 << 18
_NO_EXTRAS = Extras()


def latest_examples(panel: Panel) -> Examples:
    """One example for each series, in input order. What its window lacks is filled, and counted."""
    _check_forecastable(panel)
    shape = panel.shape
    padded = np.maximum(shape.window - (panel.ends - panel.firsts), 0)
    filled = -int(padded.sum())
    every = np.arange(len(padded))
    for series in np.array_split(
        every, min(len(every), len(every) * shape.span // _BLOCK_STEPS + 1)
    ):
        window, horizon = _latest(panel, series)
        filled += int(window.lacks(Missing.TARGET | Missing.PAST | Missing.FUTURE).sum())
        if panel.state.roles.future:
            filled += int(horizon.lacks(Missing.FUTURE).sum())

    def gather(selection: Selection) -> Batch:
        return Batch(panel.inputs(*_latest(panel, order[selection.ids]))[0])

    order = panel.keys.input_order()
    notes: dict[str, object] = {
        "steps of the latest windows filled from the past": filled,
        "series shorter than the window, padded with their first row": int(
            np.count_nonzero(padded)
        ),
    }
    lengths = panel.ends - panel.firsts
    notes["series too short for the lags, padded with their first row"] = int(
        np.count_nonzero((lengths >= shape.window) & (lengths < shape.window + shape.longest_lag))
    )
    lasts = panel.times.instants[panel.grid.locate(np.maximum(panel.ends - 1, 0))[0]]
    if panel.has_times and len(early := order[(lasts < lasts.max())[order]]):
        notes["series whose forecast starts earlier than the others'"] = len(early)
        notes["among them"] = named(panel, early)
    return Examples(range(len(order)), gather, notes=notes)


def forecast_frame(panel: Panel, outputs: Any, extras: Extras = _NO_EXTRAS) -> pl.DataFrame:
    """A row for each series and step: its key, its time and the targets in original units."""
    order, horizon = panel.keys.input_order(), panel.shape.horizon
    times = _latest(panel, order)[1]
    places = panel.key_columns(np.repeat(order, horizon))
    places.append(panel.format.column(panel.time_name, times.times().instants))
    values = as_forecasts(outputs, horizon, len(panel.state.roles.targets))
    return frame_of(panel, places, by_target(panel, values, times.starts, order, extras))


def by_target(
    panel: Panel, values: np.ndarray, starts: np.ndarray, series: np.ndarray | None, extras: Extras
) -> dict[str, list[pl.Series]]:
    """The columns of each target, in original units, from what `as_forecasts` gave."""
    count = values.shape[2]
    if extras.quantiles and count != len(extras.quantiles):
        raise ValueError(
            f"Expected the last axis of the model's output to hold the {len(extras.quantiles)} "
            f"`quantiles`. Received: {count} number(s) for each step and target."
        )
    values, columns = panel.original(values, starts, series), {}
    for index, name in enumerate(panel.state.roles.targets):
        numbered = [name] if count == 1 else [f"{name}_{k}" for k in range(count)]
        names = enumerate(extras.quantile_columns(name) or numbered)
        columns[name] = [pl.Series(own, values[:, :, k, index].ravel()) for k, own in names]
    return columns


def frame_of(
    panel: Panel, places: list[pl.Series], columns: dict[str, list[pl.Series]]
) -> pl.DataFrame:
    """Puts the columns that say where a row is before the others. A user's names come first."""
    values = [column for own in columns.values() for column in own]
    keys = panel.state.roles.series
    first = int(len(panel.part.info["units"]) > 1)  # Where the keys begin, after `source`.
    taken, renamed = {*keys, *(column.name for column in values)}, []
    for index, column in enumerate(places):
        if column.name in taken and not first <= index < first + len(keys):
            column = column.alias(f"_{column.name}")
        taken.add(column.name)
        renamed.append(column)
    return pl.DataFrame([*renamed, *values])


def as_forecasts(outputs: Any, horizon: int, targets: int) -> np.ndarray:
    """A model's output as `[windows, horizon, values per target, targets]`."""
    if len(labelled := by_label(outputs, ())) == 1:
        [outputs] = labelled.values()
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
    shape = panel.shape
    starts = panel.ends[series] - shape.window
    return (
        panel.stretch(starts, 0, shape.window, series),
        panel.stretch(starts, shape.offset, shape.horizon, series),
    )


def _check_forecastable(panel: Panel) -> None:
    roles, shape, ends = panel.state.roles, panel.shape, panel.ends
    if not roles.future:
        return
    for series in np.flatnonzero(ends == panel.firsts)[:1]:
        raise DataError(
            f"No row{panel.keys.phrase(series)} has a value of {quote(roles.targets[0])}, so there "
            "is nothing to forecast from. Give its history as well as its future rows."
        )
    ahead, needed = panel.grid.position_of(panel.last_rows) + 1 - ends, shape.lead + shape.horizon
    if not panel.form.fills:  # Only missing="fill" lets a step borrow another's values.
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
