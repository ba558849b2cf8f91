"""Forecasts of a split's windows beside their truth, and what scoring them needs."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.kind import Request, Task
from keras_datamodule.kinds.timeseries import forecast
from keras_datamodule.kinds.timeseries.examples import target_spans, windows_of
from keras_datamodule.kinds.timeseries.panel import Panel
from keras_datamodule.kinds.timeseries.values import row_blocks

EARLIER = "earlier parts"  # The entry of an eval or test part that lists the sources before it.


def truth_frame(panel: Panel, request: Request, outputs: Any) -> pl.DataFrame:
    """A row for each window and step: series, time, `cutoff`, `lead`, forecasts and truth."""
    shape, targets = panel.shape, panel.state.roles.targets
    starts = _starts(panel, request)
    values = forecast.as_forecasts(outputs, shape.horizon, len(targets))
    frames, times = [], []
    for block in panel.blocks(len(starts)):
        horizon = panel.stretch(starts[block], shape.offset, shape.horizon)
        original = panel.original(values[block], starts[block])
        columns = forecast.target_columns(panel, original, request.extras, horizon.truth())
        frames.append(pl.DataFrame(columns))
        times.append(horizon.times().instants)
    last_inputs = panel.stretch(starts, shape.window - 1, 1)
    places = [
        panel.format.column(panel.time_name, np.concatenate(times)),
        panel.format.column("cutoff", np.repeat(last_inputs.times().instants, shape.horizon)),
        pl.Series("lead", np.tile(shape.lead + 1 + np.arange(shape.horizon), len(starts))),
    ]
    series = np.repeat(last_inputs.series, shape.horizon)
    return panel.frame(series, places, pl.concat(frames).get_columns())


def forecast_tasks(panel: Panel, frame: pl.DataFrame, request: Request) -> list[Task]:
    """A task for each target. Its groups are the series."""
    targets, starts = panel.state.roles.targets, _starts(panel, request)
    if not request.extras.quantiles and targets[0] not in frame:
        raise ValueError(
            "The model gives several numbers for each target and step. If they are quantiles, "
            "pass `quantiles`."
        )
    series = np.repeat(panel.series_at(starts), panel.shape.horizon)

    @functools.cache
    def errors(season: int) -> np.ndarray:
        found = naive_errors(panel, request.split, season)
        scored = np.unique(series)
        if len(bad := scored[~(found[scored] > 0).all(axis=1)]):
            warnings.warn(
                f"MASE is undefined for {len(bad):,} series, as{panel.keys.phrase(bad[0])} the "
                f"history is too short for a season of {season:,}, or never changes over one.",
                stacklevel=2,
            )
        return found

    def divisors(target: int, season: int) -> np.ndarray:
        return errors(season)[:, target].take(series)

    return [
        Task(
            ("numbers",),
            name,
            f"{name}_truth",
            name,
            series,
            functools.cache(functools.partial(divisors, index)),
            ("mae", "rmse", "smape"),
        )
        for index, name in enumerate(targets)
    ]


def naive_errors(panel: Panel, split: str, season: int) -> np.ndarray:
    """`[series, targets]`: the mean absolute change over one season, before the split's span.

    For train, that is within its span. A series that begins in an `eval` or `test` source has only
    the steps before its first target.
    """
    spans = target_spans(panel, split)
    sums = _changes(panel, spans.stops if split == "train" else spans.starts, season)
    earlier: Sequence[Any] = () if panel.part.info["holds_out"] else panel.part.get(EARLIER, ())
    for other in (Panel(part, panel.state, panel.form) for part in earlier):
        found = panel.keys.look_up(other.keys.index())
        ours, theirs = found >= 0, found[found >= 0]  # The series that both sources have.
        stops = other.ends
        if panel.has_times:  # Where the two overlap, the scored steps are no history.
            limits = np.full(len(stops), np.iinfo(np.int64).max)
            limits[theirs] = panel.times.instants[panel.first_rows[ours]]
            stops = np.minimum(stops, other.positions_at(limits))
        sums[:, ours] += _changes(other, stops, season)[:, theirs]
    if (is_new := sums[1] == 0).any():
        first_targets = np.minimum(panel.firsts + panel.shape.offset, spans.stops)
        sums = np.where(is_new, _changes(panel, first_targets, season), sums)
    return sums[0] / np.where(sums[1], sums[1], np.nan)


def _changes(panel: Panel, stops: np.ndarray, season: int) -> np.ndarray:
    """`[2, series, targets]`: the sum of the absolute changes before `stops`, and their number."""
    sums = np.zeros((2, len(stops), len(panel.state.roles.targets)))
    for block in row_blocks(panel.part["past"]):
        rows = np.arange(block.start, block.stop)
        positions = panel.grid.position_of(rows)
        series = panel.series_at(positions)
        before, left = panel.grid.locate(np.maximum(positions - season, 0))
        used = (positions < stops[series]) & (positions - season >= panel.firsts[series])
        used &= left > 0
        series = series[used]
        changes = np.abs(panel.targets(rows[used], series) - panel.targets(before[used], series))
        np.add.at(sums[0], series, np.nan_to_num(changes))
        np.add.at(sums[1], series, ~np.isnan(changes) * 1.0)
    return sums


def _starts(panel: Panel, request: Request) -> np.ndarray:
    return windows_of(panel, request.split).positions(as_array(request.examples.ids))
