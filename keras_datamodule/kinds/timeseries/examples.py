"""The windows of a split, what was left out of it, and why it is empty if it is."""

import numpy as np

from keras_datamodule.engine.plan.examples import Examples
from keras_datamodule.engine.plan.split import SPLITS
from keras_datamodule.errors import DataError
from keras_datamodule.kinds.timeseries.panel import Missing, Panel
from keras_datamodule.kinds.timeseries.windows import Intervals, Windows, find_windows

_NAMED = 5  # So many of the series that are too short are named.


def target_spans(panel: Panel, split: str) -> Intervals:
    """Where the split's targets lie in each series. A source of its own is all one span."""
    index = SPLITS.index(split) if panel.part.info["holds_out"] else 0
    return Intervals(panel.bounds[:, index], panel.bounds[:, index + 1])


def windows_of(panel: Panel, split: str) -> Windows:
    """The windows that the split holds."""
    shape = panel.layout.shape
    return find_windows(shape, panel.firsts, target_spans(panel, split), panel.excluded())


def split_examples(panel: Panel, split: str) -> Examples:
    """The split's windows, for the engine."""
    spans, series = target_spans(panel, split), len(panel.firsts)
    possible = find_windows(panel.layout.shape, panel.firsts, spans)
    if not len(possible):
        raise _too_short(panel, split, spans)
    if not len(windows := windows_of(panel, split)):
        raise _all_missing(panel, split, len(possible))
    notes: dict[str, object] = {"windows left out for missing data": len(possible) - len(windows)}
    if len(short := np.flatnonzero(possible.per_series(series) == 0)):
        notes["series too short for a window"] = len(short)
        notes["among them"] = "; ".join(filter(None, map(panel.keys.name, short[:_NAMED])))
    if panel.layout.weighted:
        notes |= _filled(panel, spans)
        if not _has_targets(panel, spans):
            notes["windows, none with a real target, so the loss means nothing"] = len(windows)
    sources = None
    if len(panel.part.info["units"]) > 1:
        counts = np.bincount(panel.keys.sources, windows.per_series(series))
        sources = tuple(counts.astype(np.int64).tolist())
    return Examples(
        range(len(windows)),
        lambda selection: panel.gather(windows.positions(selection.ids)),
        sources=sources,
        weight_rank=1 if panel.layout.squeeze else 2,
        notes=notes,
    )


def _filled(panel: Panel, spans: Intervals) -> dict[str, int]:
    starts, stops = panel.grid.rows_before(spans.starts), panel.grid.rows_before(spans.stops)
    counts = {"absent steps filled": int((spans.stops - spans.starts - (stops - starts)).sum())}
    if panel.part.info["missing"] & ~Missing.HISTORY:
        rows = _count_within(np.flatnonzero(panel.part["flags"]), starts, stops)
        counts["rows with missing values filled"] = int(rows.sum())
    return counts


def _has_targets(panel: Panel, spans: Intervals) -> bool:
    starts, stops = panel.grid.rows_before(spans.starts), panel.grid.rows_before(spans.stops)
    lacking = np.zeros(0, np.int64)
    if panel.part.info["missing"] & Missing.TARGET:
        lacking = np.flatnonzero(panel.part["flags"] & np.uint8(Missing.TARGET))
    return bool((stops - starts > _count_within(lacking, starts, stops)).any())


def _count_within(rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    return np.searchsorted(rows, stops) - np.searchsorted(rows, starts)


def _too_short(panel: Panel, split: str, spans: Intervals) -> DataError:
    shape = panel.layout.shape
    parts = f"window={shape.window}" + f" + lead={shape.lead}" * bool(shape.lead)
    need = f"{shape.span:,} steps ({parts} + {shape.horizon} to forecast)"
    longest = int((spans.stops - panel.firsts).max())
    held = int((spans.stops - spans.starts).max())
    if longest >= shape.span or (
        split != "train" and held < shape.horizon and panel.part.info["holds_out"]
    ):
        return DataError(
            f"The {split} split has no windows: each needs {need}, of which {shape.horizon:,} in "
            f"the {split} span, and the longest such span has {held:,}. Hold out more, or check "
            f"`{split}_size` and `{split}_start`."
        )
    if not panel.part.info["holds_out"]:
        return DataError(
            f"The {split} split has no windows: each needs {need}, and the longest series has "
            f"{longest:,}. A source of its own takes no inputs from train. If it follows train in "
            f"time, join the two and pass `{split}_start` or `{split}_size`; otherwise shorten "
            "`window` or `horizon`."
        )
    is_cut = (spans.stops < panel.bounds[:, 3]).any()
    return DataError(
        f"The {split} split has no windows: each needs {need}, and the longest series has "
        f"{longest:,}{' before its held-out span' * bool(is_cut)}. Shorten `window` or `horizon`"
        f"{', hold out less' * bool(is_cut)}, or give longer series."
    )


def _all_missing(panel: Panel, split: str, possible: int) -> DataError:
    if panel.layout.weighted:
        return DataError(
            f"The {split} split has no windows: all {possible:,} begin before some column has had "
            "a value, so there is no past to fill from. Check for an empty column."
        )
    gaps, longest = (
        panel.grid.gaps(),
        np.diff(np.union1d(panel.grid.rows, panel.last_rows + 1)).max(),
    )
    step = panel.learnt.frequency.name(panel.format)
    cause, cure = "a missing value", 'Pass missing="fill", or shorten `window`.'
    if len(gaps.starts):
        cause += (
            f" or an absent step. Each needs {panel.layout.shape.span:,} steps of {step}; "
            f"{(gaps.stops - gaps.starts).sum():,} are absent, and the longest run without a gap "
            f"is {longest:,}"
        )
        cure += ' Give `freq` if that step is wrong, or freq="rows" if rows are simply consecutive.'
    return DataError(f"The {split} split has no windows: all {possible:,} touch {cause}. {cure}")
