"""The picture of a frame of forecasts: some series against their truth, with bands and cutoffs."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.errors import printable, quote
from keras_datamodule.kind.pictures import Axes, Figure
from keras_datamodule.kinds.timeseries.panel import Panel
from keras_datamodule.kinds.timeseries.pictures import (
    FORECAST,
    INPUT,
    TRUTH,
    stacked_axes,
    tidy_dates,
)

_USUAL_SERIES = 4
_MOST_FORECASTS = 60  # Of a series with more, the latest are drawn.
_MOST_CUTOFFS = 12  # More lines than these would hide the series.


def draw_forecasts(
    figure: Figure,
    panels: Sequence[Panel],
    frame: pl.DataFrame,
    series: Any = None,
    target: str | None = None,
) -> None:
    """A chart for each chosen series. `panels` are the stored sources, which supply the history."""
    roles = panels[0].state.roles
    targets = [checks.choice("target", target, roles.targets)] if target else roles.targets
    wanted = [*roles.series, _ours(frame, panels[0].time_name)]
    if not set(wanted) <= set(frame.columns) or not _forecasts(frame, targets[0]):
        raise ValueError(
            f"Expected a frame from `kdm.predict`, with the columns {[*wanted, targets[0]]}. "
            f"Received: {frame.columns}"
        )
    chosen = chosen_series(frame, roles.series, series)
    lines = [(own, name) for name in targets for own in chosen]
    lines = lines[: max(len(chosen), _USUAL_SERIES)]
    for axes, (own, name) in zip(stacked_axes(figure, len(lines), 1.9, 0.6), lines, strict=True):
        axes.set_title(printable(name) + series_phrase(own, roles.series), loc="left")
        _draw(axes, panels, own, name)
        tidy_dates(axes, panels[0])
    handles, labels = figure.axes[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside upper right", ncols=len(legend))


def series_phrase(rows: pl.DataFrame, columns: Sequence[str]) -> str:
    """` in series "A"`, for the rows of one series, or nothing. A mixture's names its source."""
    phrase = f" in series {', '.join(quote(rows[name][0]) for name in columns)}" * bool(columns)
    return phrase + (f" of source {rows[name][0]}" if (name := _source(rows, columns)) else "")


def _source(frame: pl.DataFrame, columns: Sequence[str]) -> str | None:
    """The column that numbers a mixture's sources, if there is one. It comes before the key."""
    name = frame.columns[0]
    return name if name in ("source", "_source") and name not in columns else None


def _ours(frame: pl.DataFrame, name: str) -> str:
    """The name under which `Panel.frame` put a column of ours: "cutoff", or else "_cutoff"."""
    return f"_{name}" if f"_{name}" in frame else name


def chosen_series(frame: pl.DataFrame, columns: Sequence[str], series: Any) -> list[pl.DataFrame]:
    """The rows of each series that `series` names, as a key or a list; or of the first few."""
    keys = pl.DataFrame([frame[name].cast(pl.String) for name in columns])
    known = keys.unique(maintain_order=True).rows() if columns else [()]
    if series is None:
        wanted = known[:_USUAL_SERIES]
    else:
        is_one = not isinstance(series, list | tuple) or (
            isinstance(series, tuple) and len(columns) > 1
        )
        listed = [series] if is_one else series
        wanted = [tuple(map(str, k if isinstance(k, tuple) else (k,))) for k in listed]
    if not wanted or not set(wanted) <= set(known):
        example = known[0][0] if len(columns) == 1 else known[0]
        raise ValueError(
            checks.expected("series", f"keys in the frame, such as {example!r}", series)
        )
    chosen = [
        frame.filter(True, *(column == part for column, part in zip(keys, key, strict=True)))
        for key in wanted
    ]
    if source := _source(frame, columns):  # Sources may use the same key for different series.
        chosen = [own for rows in chosen for own in rows.partition_by(source)]
    return chosen[:_USUAL_SERIES] if series is None else chosen


def _forecasts(frame: pl.DataFrame, name: str) -> list[str]:
    """The columns of a target's forecast, from the lowest quantile to the highest."""
    found = (re.fullmatch(rf"{re.escape(name)}_q?([\d.]+)", column) for column in frame.columns)
    ordered = sorted((float(match[1]), match[0]) for match in found if match)
    return [name] if name in frame else [column for _, column in ordered]


def _draw(axes: Axes, panels: Sequence[Panel], frame: pl.DataFrame, name: str) -> None:
    """Draws one target of one series: history, truth, forecasts with their bands, and cutoffs."""
    time, cutoff = (_ours(frame, column) for column in (panels[0].time_name, "cutoff"))
    runs, cutoffs = [frame], []
    if cutoff in frame:
        if panels[0].shape.horizon == 1:  # Single steps make one line.
            runs = frame.sort(time).partition_by("fold") if "fold" in frame else [frame.sort(time)]
        else:
            runs = _side_by_side(frame, time, cutoff)
        cutoffs = [time_axis(run[cutoff], panels[0])[0] for run in runs]
    shown = pl.concat(runs).sort(time)
    _draw_history(axes, panels, shown, time, name)
    if (truth := f"{name}_truth") in frame:
        known = frame.filter(frame[time] >= shown[time][0]).unique(time).sort(time)
        axes.plot(time_axis(known[time], panels[0]), known[truth], TRUTH, lw=1, label="truth")
    columns = _forecasts(frame, name)
    for run in runs:
        times = time_axis(run[time], panels[0])
        for low, high in zip(columns[: len(columns) // 2], columns[::-1], strict=False):
            label = f"{low.removeprefix(name)[1:]} to {high.removeprefix(name)[1:]}"
            axes.fill_between(
                times, run[low], run[high], color=FORECAST, alpha=0.18, lw=0, label=label
            )
        if len(columns) % 2:
            middle, marker = run[columns[len(columns) // 2]], "." if len(run) == 1 else ""
            axes.plot(times, middle, FORECAST, lw=1.3, marker=marker, label="forecast")
    for moment in cutoffs if len(cutoffs) <= _MOST_CUTOFFS else ():
        axes.axvline(moment, color=INPUT, lw=0.8, ls=":", label="cutoff")


def _side_by_side(frame: pl.DataFrame, time: str, cutoff: str) -> list[pl.DataFrame]:
    """Forecasts that don't overlap in time, chosen from the latest backwards."""
    runs: list[pl.DataFrame] = []
    for run in frame.sort(cutoff, time).partition_by(cutoff)[::-1]:
        if len(runs) < _MOST_FORECASTS and (not runs or run[time][-1] < runs[-1][time][0]):
            runs.append(run)
    return runs[::-1]


def _draw_history(
    axes: Axes, panels: Sequence[Panel], shown: pl.DataFrame, time: str, name: str
) -> None:
    """The steps before the first forecast, from the source that has the frame's truth."""
    roles, truth = panels[0].state.roles, f"{name}_truth"
    key = tuple(str(shown[column][0]) for column in roles.series)
    source = shown[own][0] if (own := _source(shown, roles.series)) else None
    for panel in panels[::-1]:
        if (series := panel.keys.find(key, source)) is None:
            continue
        rows = np.arange(panel.first_rows[series], panel.last_rows[series] + 1)
        times = panel.format.column(time, panel.times.instants[rows])
        first = int((times < shown[time][0]).sum())  # The row of the first forecast.
        drawn = slice(max(0, first - max(panel.shape.window, len(shown))), first + 1)
        rows = rows[drawn]
        values = panel.targets(rows, np.full(len(rows), series))[:, roles.targets.index(name)]
        known = shown[truth][0] if truth in shown else None
        if first and (known is None or np.isclose(values[-1], known, rtol=1e-4, atol=1e-4)):
            axes.plot(time_axis(times[drawn], panel), values, INPUT, lw=1, label="history")
            return


def time_axis(times: pl.Series, panel: Panel) -> np.ndarray:
    """A frame's times as Matplotlib takes them, by the local clock."""
    if panel.format.numbers == "year":
        return (times.to_numpy() - 1970).astype("M8[Y]")
    return (times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times).to_numpy()
