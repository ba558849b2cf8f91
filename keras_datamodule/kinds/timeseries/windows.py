"""Which windows exist. Plain arithmetic on intervals; no array has an entry for each window.

All series lie end to end on one line of *positions*, one for each step, absent steps included.
A window is the position of its first input. If series A has the days 1, 2 and 4, and series B the
days 1 and 2, their five rows are at the positions 0, 1, 3, 4 and 5.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from keras_datamodule.engine.arrays import offsets_of, span_of, spans


@dataclass(frozen=True)
class Shape:
    """A window's parts, in steps: `window` inputs, `lead` skipped, `horizon` targets.

    Attributes:
        longest_lag: How many steps before the first input the lags look back.
        from_newest: Whether the stride counts back from the newest window.
    """

    window: int
    horizon: int
    lead: int = 0
    stride: int = 1
    longest_lag: int = 0
    from_newest: bool = False

    @property
    def offset(self) -> int:
        """The steps from the first input to the first target."""
        return self.window + self.lead

    @property
    def span(self) -> int:
        """The steps that a window covers."""
        return self.offset + self.horizon


@dataclass(frozen=True)
class Intervals:
    """The positions in any `[starts[i], stops[i])`."""

    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        """No positions."""
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64))

    @classmethod
    def union(cls, *parts: Self) -> Self:
        """Sorts and merges: [5, 7), [0, 2) and [2, 3) -> [0, 3) and [5, 7)."""
        starts = np.concatenate([part.starts for part in parts])
        stops = np.concatenate([part.stops for part in parts])
        real = np.flatnonzero(starts < stops)
        order = real[np.argsort(starts[real], kind="stable")]
        starts, reach = starts[order], np.maximum.accumulate(stops[order])
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > reach[:-1]
        return cls(starts[opens], reach[np.roll(opens, -1)])

    def touched_by(self, offset: int, length: int) -> "Intervals":
        """The windows with any of these positions in their steps `[offset, offset + length)`.

        The position 10 is among the first 3 steps of the windows 8, 9 and 10.
        """
        return Intervals(self.starts - offset - length + 1, self.stops - offset)

    def holding(self, length: int) -> "Intervals":
        """The windows of `length` steps that lie wholly in one of these intervals."""
        return Intervals(self.starts, self.stops - length + 1)


@dataclass(frozen=True)
class Windows:
    """Runs of evenly spaced windows, numbered from 0 in the order of their positions.

    Attributes:
        starts: The position of each run's first window.
        offsets: `[runs + 1]`, the number of each run's first window.
        series: The series of each run.
    """

    starts: np.ndarray
    offsets: np.ndarray
    series: np.ndarray
    stride: int

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def positions(self, ids: np.ndarray) -> np.ndarray:
        """Where the windows with these numbers start."""
        runs = span_of(self.offsets, ids)
        return self.starts[runs] + (ids - self.offsets[runs]) * self.stride

    def per_series(self, series: int) -> np.ndarray:
        """How many windows each series has, given the number of series."""
        return np.bincount(self.series, np.diff(self.offsets), series).astype(np.int64)


def find_windows(
    shape: Shape, firsts: np.ndarray, targets: Intervals, excluded: Intervals | None = None
) -> Windows:
    """The windows whose targets lie in `targets`, which has one interval for each series.

    Inputs reach back as far as `firsts`, each series' first position. The stride counts from the
    earliest window that fits, or the newest, whether or not that is one of the `excluded` windows.
    """
    origins = np.maximum(firsts + shape.longest_lag, targets.starts - shape.offset)
    ends = targets.stops - shape.span + 1
    series = np.flatnonzero(origins < ends)
    starts, stops = origins[series], ends[series]
    if excluded is not None:
        owners, starts, stops = _subtract(starts, stops, Intervals.union(excluded))
        series = series[owners]
    anchors = ends - 1 if shape.from_newest else origins
    starts = starts + (anchors[series] - starts) % shape.stride
    counts = -((starts - stops) // shape.stride)
    kept = counts > 0
    return Windows(starts[kept], offsets_of(counts[kept]), series[kept], shape.stride)


def _subtract(
    starts: np.ndarray, stops: np.ndarray, holes: Intervals
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts holes out of intervals. Returns each piece's interval, start and stop."""
    limit = np.iinfo(np.int64)
    free_starts, free_stops = np.append(limit.min, holes.stops), np.append(holes.starts, limit.max)
    first = np.searchsorted(free_stops, starts, side="right")
    counts = np.searchsorted(free_starts, stops, side="left") - first
    owners, free = np.repeat(np.arange(len(starts)), counts), spans(first, counts)
    return (
        owners,
        np.maximum(starts[owners], free_starts[free]),
        np.minimum(stops[owners], free_stops[free]),
    )
