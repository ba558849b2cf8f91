"""Pictures of series with their splits, and of forecasts against the truth."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Batch
from keras_datamodule.errors import import_extra, printable
from keras_datamodule.kind.pictures import SPLIT_COLORS, Axes, Figure, draw
from keras_datamodule.kinds.timeseries.examples import target_spans, windows_of
from keras_datamodule.kinds.timeseries.forecast import as_forecasts
from keras_datamodule.kinds.timeseries.panel import Missing, Panel, Stretch

_MOST_LINES = 4
_MOST_POINTS = 4000
INPUT, TRUTH, FORECAST = "#7a7a7a", "#222222", "#d1453b"  # Colours.


def draw_series(figure: Figure, panels: Mapping[str, Panel]) -> None:
    """The first few series or targets, coloured by split, above one training window."""
    train = panels["train"]
    rows, last = draw_splits(figure, panels, len(train.state.roles.targets))
    windows = windows_of(train, "train")
    start = windows.positions(np.array([(windows.offsets[1] - 1) // 2]))
    _draw_window(last, train, start, 0)
    last.set_title(f"A training window of {last.get_title('left')}", loc="left")
    figure.legend(handles=[*rows[0].lines, *last.lines], loc="outside upper right", ncols=5)


def draw_splits(
    figure: Figure, panels: Mapping[str, Panel], channels: int
) -> tuple[list[Axes], Axes]:
    """Draws the first few series or channels, by split. Returns their axes, and an empty one."""
    train = panels["train"]
    series = range(min(len(train.firsts), _MOST_LINES))
    lines = [(one, target) for target in range(channels) for one in series][:_MOST_LINES]
    *rows, last = stacked_axes(figure, len(lines) + 1, 1.7, 0.5)
    for axes, (one, target) in zip(rows, lines, strict=True):
        axes.set_title(_title(train, one, target), loc="left")
        for split, panel in panels.items():
            own = one if panel.part is train.part else panel.keys.find(train.keys.tuples()[one])
            if own is not None:
                axes.plot(
                    *_span(panel, split, own, target), SPLIT_COLORS[split], lw=0.8, label=split
                )
        tidy_dates(axes, train)
    return rows, last


def window_forecasts(panel: Panel, split: str, predict: Callable[[Batch], Any]) -> Figure:
    """Windows spread over the split, each with its forecast."""
    windows, targets = windows_of(panel, split), len(panel.state.roles.targets)
    starts = windows.positions(np.unique(np.linspace(0, len(windows) - 1, _MOST_LINES).astype(int)))
    outputs = as_forecasts(predict(panel.gather(starts)), panel.shape.horizon, targets)
    outputs = panel.original(outputs, starts)

    def fill(figure: Figure) -> None:
        figure.suptitle(f"Forecasts of {split} windows", x=0.01, ha="left")
        for index, axes in enumerate(stacked_axes(figure, len(starts), 1.9, 0.5)):
            target = index % targets
            times = _draw_window(axes, panel, starts[index : index + 1], target)
            lines = axes.plot(times, outputs[index, :, :, target], FORECAST, marker=".", ms=3)
            lines[0].set_label("forecast")
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3
        )

    return draw(fill)


def _draw_window(axes: Axes, panel: Panel, start: np.ndarray, target: int) -> np.ndarray:
    """Draws a window's input and truth, and returns the times of its horizon."""
    shape = panel.shape
    axes.plot(*_line(panel.stretch(start, 0, shape.window), target), INPUT, lw=1, label="input")
    times, truth = _line(panel.stretch(start, shape.offset, shape.horizon), target)
    axes.plot(times, truth, TRUTH, lw=1, marker=".", ms=3, label="truth")
    axes.set_title(_title(panel, panel.series_at(start)[0], target), loc="left")
    tidy_dates(axes, panel)
    return times


def _line(stretch: Stretch, target: int) -> tuple[np.ndarray, np.ndarray]:
    panel = stretch.panel
    values = panel.unscale(stretch.take(panel.part["past"]), stretch.series)
    line = np.where(stretch.lacks(Missing.TARGET), np.nan, values[..., target])[0]
    return _axis(panel, stretch.times().wall), line


def _span(panel: Panel, split: str, series: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """One series' line in a split: thinned out if it is long, and broken where data is missing."""
    spans = target_spans(panel, split)
    first, stop = panel.grid.rows_before(np.array([spans.starts[series], spans.stops[series]]))
    step = (stop - first) // _MOST_POINTS + 1
    rows = np.arange(first, stop, step)
    owners = np.full(len(rows), series)
    values = panel.unscale(panel.part["past"][rows], owners)[:, target]
    bit = Missing.TARGET if panel.state.roles.targets else Missing.PAST
    values = np.where(panel.part["flags"][rows] & np.uint8(bit), np.nan, values)
    times = _axis(panel, panel.times.take(rows).wall)
    gaps = np.flatnonzero(np.diff(panel.grid.position_of(rows)) >= 2 * step) + 1
    return np.insert(times, gaps, times[gaps]), np.insert(values, gaps, np.nan)


def _title(panel: Panel, series: int, target: int) -> str:
    return printable(panel.state.roles.dynamic[target]) + panel.keys.phrase(series)


def _axis(panel: Panel, wall: np.ndarray) -> np.ndarray:
    return wall.astype("M8[us]") if panel.format.is_dated else wall / 10**panel.format.decimals


def stacked_axes(figure: Figure, count: int, height: float, margin: float) -> list[Axes]:
    """Fills the figure with axes, one above the other. Each is `height` inches high."""
    figure.set_size_inches(10, height * count + margin)
    return list(figure.subplots(count, squeeze=False)[:, 0])


def tidy_dates(axes: Axes, panel: Panel) -> None:
    """Labels an axis of dates without repeating the year and the month."""
    if panel.format.is_dated:
        dates = import_extra("matplotlib.dates", "plot")
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
