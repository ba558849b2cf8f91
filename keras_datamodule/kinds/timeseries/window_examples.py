"""Windows that are classified or scored rather than continued. Each lies wholly in its split."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch, offsets_of
from keras_datamodule.engine.plan.examples import Examples, Selection
from keras_datamodule.errors import DataError
from keras_datamodule.kinds.timeseries import examples
from keras_datamodule.kinds.timeseries.panel import Panel
from keras_datamodule.kinds.timeseries.window_labels import HAS_LABEL, LABELS, majority
from keras_datamodule.kinds.timeseries.window_scaling import standardize
from keras_datamodule.kinds.timeseries.windows import Intervals, Windows, find_windows


@dataclass(frozen=True)
class SplitWindows:
    """The windows of one split of a panel, or of all of it for "predict"."""

    panel: Panel
    split: str
    by_majority: bool

    def find(self) -> Windows:
        """The windows that the split holds. Those to predict come by series, in input order."""
        panel = self.panel
        if self.split != "predict":
            return self._windows(Intervals.union(panel.excluded(), self._unlabelled()))
        found = self._windows(panel.in_long_gaps())
        ranks = np.argsort(panel.keys.input_order())  # Each series' place in the input.
        order = np.argsort(ranks[found.series], kind="stable")
        offsets = offsets_of(np.diff(found.offsets)[order])
        return Windows(found.starts[order], offsets, found.series[order], found.stride)

    def examples(self) -> Examples:
        """The windows, for the engine."""
        panel, spans, has_truth = self.panel, self._spans(), self.split != "predict"
        possible, windows = self._windows(None), self.find()
        if not len(possible):
            raise DataError(
                f"The {self.split} split has no windows: each needs {panel.shape.window:,} "
                f"steps, and its longest stretch of a series has "
                f"{(spans.stops - spans.starts).max():,}. Splits share no step, so shorten "
                "`window`, or give this split more steps."
            )
        complete = len(self._windows(panel.excluded())) if has_truth else len(windows)
        if not complete:
            raise examples.all_missing_error(panel, self.split, len(possible))
        notes: dict[str, object] = {
            "windows left out for missing data": len(possible) - complete,
            "windows left out for a missing label": complete - len(windows),
        }
        notes |= examples.short_series_notes(panel, possible, spans.stops > spans.starts)
        if panel.form.fills or not has_truth:
            notes |= examples.fill_notes(panel, spans)

        def gather(selection: Selection) -> Batch:
            starts = windows.positions(selection.ids)
            x = self.inputs(starts)
            if not has_truth:
                return Batch(x)
            return Batch(x, self.labels(starts) if LABELS in panel.part else x)

        sources = examples.windows_by_source(panel, windows) if has_truth else None
        rank = 1 if LABELS in panel.part else 2
        return Examples(range(len(windows)), gather, sources=sources, weight_rank=rank, notes=notes)

    def inputs(self, starts: np.ndarray) -> np.ndarray:
        """`x` of the windows that start at these positions."""
        panel = self.panel
        x = panel.stretch(starts, 0, panel.shape.window).take(panel.part["past"])
        if panel.form.per_window:
            standardize(x)
        return x

    def labels(self, starts: np.ndarray) -> np.ndarray:
        """`y` of those windows."""
        panel, window = self.panel, self.panel.shape.window
        if self.by_majority:
            return majority(panel.stretch(starts, 0, window).take(panel.part[LABELS]))
        return panel.part[LABELS][panel.grid.locate(starts + window - 1)[0]]

    def ids(self, starts: np.ndarray) -> pl.DataFrame:
        """Each window's series, and the time of its last step."""
        panel = self.panel
        last = panel.stretch(starts, panel.shape.window - 1, 1)
        times = panel.format.column(panel.time_name, last.times().instants)
        return panel.frame(last.series, [times])

    def _spans(self) -> Intervals:
        if self.split == "predict":
            return Intervals(self.panel.firsts, self.panel.ends)
        return examples.target_spans(self.panel, self.split)

    def _windows(self, excluded: Intervals | None) -> Windows:
        spans = self._spans()
        return find_windows(self.panel.form.shape_of(self.split), spans.starts, spans, excluded)

    def _unlabelled(self) -> Intervals:
        """The windows whose label would come from a step that has none."""
        panel, window = self.panel, self.panel.shape.window
        if LABELS not in panel.part:
            return Intervals.empty()
        steps = Intervals.union(panel.grid.gaps(), panel.grid.cover(~panel.part[HAS_LABEL]))
        return steps.touched_by(0, window) if self.by_majority else steps.touched_by(window - 1, 1)
