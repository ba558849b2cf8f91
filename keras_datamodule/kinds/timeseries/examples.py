"""The windows of a split, what was left out of it, and why it is empty if it is."""

import numpy as np

from keras_datamodule.engine.plan.examples import Examples
from keras_datamodule.engine.plan.split import SPLITS
from keras_datamodule.errors import DataError
from keras_datamodule.kinds.timeseries.panel import Missing, Panel
from keras_datamodule.kinds.timeseries.windows import Intervals, Windows, find_windows


def target_spans(panel: Panel, split: str) -> Intervals:
    """Where the split's targets lie in each series. A source of its own is all one span."""
    index = SPLITS.index(split) if panel.part.info["holds_out"] else 0
    return Intervals(panel.bounds[:, index], panel.bounds[:, index + 1])


def windows_of(panel: Panel, split: str) -> Windows:
    """The windows that the split holds."""
    shape = panel.form.shape_of(split)
    return find_windows(shape, panel.firsts, target_spans(panel, split), panel.excluded())


def split_examples(panel: Panel, split: str) -> Examples:
    """The split's windows, for the engine."""
    spans = target_spans(panel, split)
    possible = find_windows(panel.form.shape_of(split), panel.firsts, spans)
    if not len(possible):
        raise DataError(f"The {split} split has no windows: {_why_too_short(panel, split, spans)}")
    if not len(windows := windows_of(panel, split)):
        raise all_missing_error(panel, split, len(possible))
    notes: dict[str, object] = {"windows left out for missing data": len(possible) - len(windows)}
    notes |= short_series_notes(panel, possible)
    if split != "train":
        notes |= _never_scored(panel, split, spans, possible)
    if panel.form.fills:
        notes |= fill_notes(panel, spans)
        if not _has_targets(panel, spans):
            notes["windows, none with a real target, so the loss means nothing"] = len(windows)
    return Examples(
        range(len(windows)),
        lambda selection: panel.gather(windows.positions(selection.ids)),
        sources=windows_by_source(panel, windows),
        weight_rank=1 if panel.form.squeeze else 2,
        notes=notes,
    )


def windows_by_source(panel: Panel, windows: Windows) -> tuple[int, ...] | None:
    """How many of the windows each source of a mixture has."""
    if not panel.is_mixture:
        return None
    counts = np.bincount(panel.keys.sources, windows.per_series(len(panel.firsts)))
    return tuple(counts.astype(np.int64).tolist())


def short_series_notes(
    panel: Panel, possible: Windows, among: np.ndarray | bool = True
) -> dict[str, object]:
    """Counts and names the series that have no window."""
    if not len(short := np.flatnonzero((possible.per_series(len(panel.firsts)) == 0) & among)):
        return {}
    return {
        "series too short for a window": len(short),
        "among them": panel.keys.first_names(short),
    }


def _never_scored(panel: Panel, split: str, spans: Intervals, possible: Windows) -> dict[str, int]:
    """Counts the steps of the span that are no window's target, whatever data is missing."""
    shape, counts = panel.form.shape_of(split), np.diff(possible.offsets)
    scored = ((counts - 1) * min(shape.stride, shape.horizon) + shape.horizon).sum()
    remedies = ["continues=True"] * (not panel.part.info["holds_out"])
    remedies += ["eval_stride=1"] * (shape.stride > 1)
    remedy = f" (to score more, pass {' and '.join(remedies)})" * bool(remedies)
    return {f"targets never scored{remedy}": int((spans.stops - spans.starts).sum() - scored)}


def fill_notes(panel: Panel, spans: Intervals) -> dict[str, int]:
    """Counts what missing="fill" has filled in these spans."""
    starts, stops = panel.grid.rows_before(spans.starts), panel.grid.rows_before(spans.stops)
    counts = {"absent steps filled": int((spans.stops - spans.starts - (stops - starts)).sum())}
    if panel.part.info["missing"] & ~Missing.HISTORY:
        rows = _count_within(np.flatnonzero(panel.part["flags"]), starts, stops)
        counts["rows with missing values filled"] = int(rows.sum())
    return counts


def _has_targets(panel: Panel, spans: Intervals) -> bool:
    """Whether any row in these spans has its own targets, rather than filled ones."""
    starts, stops = panel.grid.rows_before(spans.starts), panel.grid.rows_before(spans.stops)
    lacking = np.zeros(0, np.int64)
    if panel.part.info["missing"] & Missing.TARGET:
        lacking = np.flatnonzero(panel.part["flags"] & np.uint8(Missing.TARGET))
    return bool((stops - starts > _count_within(lacking, starts, stops)).any())


def _count_within(rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """How many of the sorted `rows` lie in each `[start, stop)`."""
    return np.searchsorted(rows, stops) - np.searchsorted(rows, starts)


def _why_too_short(panel: Panel, split: str, spans: Intervals) -> str:
    """Why no window fits the split, and how to mend that."""
    shape, holds_out = panel.shape, panel.part.info["holds_out"]
    longest = int((spans.stops - panel.firsts).max())
    held = int((spans.stops - spans.starts).max())
    if panel.part.info.get("continues") and held < shape.horizon:
        return (
            f"each has {shape.horizon:,} targets, and the longest series of `{split}` has "
            f"{held:,} steps. Shorten `horizon`."
        )
    lag = f"a lag of {shape.longest_lag} + " if shape.longest_lag else ""
    lead = f" + lead={shape.lead}" if shape.lead else ""
    steps = shape.span + shape.longest_lag
    parts = f"{lag}window={shape.window}{lead} + {shape.horizon} to forecast"
    need = f"each needs {steps:,} steps ({parts})"
    shortfall = f"{need}, and the longest series has {longest:,}"
    if shape.span <= longest < steps:
        other = "" if holds_out else ", or pass continues=True"
        return f"{shortfall}. Shorten `lags` to at most {longest - shape.span:,}{other}."
    if longest >= shape.span or (split != "train" and held < shape.horizon and holds_out):
        return (
            f"{need}, of which {shape.horizon:,} in the {split} span, and the longest such span "
            f"has {held:,}. Hold out more, or check `{split}_size` and `{split}_start`."
        )
    if not holds_out:
        return (
            f"{shortfall}. A source of its own takes no inputs from train. If it follows train in "
            f"time, pass continues=True, or join the two and pass `{split}_start` or "
            f"`{split}_size`; otherwise shorten `window` or `horizon`."
        )
    if (spans.stops < panel.ends).any():
        return (
            f"{shortfall} before its held-out span. Shorten `window` or `horizon`, hold out less, "
            "or give longer series."
        )
    return f"{shortfall}. Shorten `window` or `horizon`, or give longer series."


def all_missing_error(panel: Panel, split: str, possible: int) -> DataError:
    """The error for a split whose windows are all left out."""
    if panel.form.fills:
        return DataError(
            f"The {split} split has no windows: all {possible:,} begin before some column has had "
            "a value, so there is no past to fill from. Check for an empty column."
        )
    gaps = panel.grid.gaps()
    longest = np.diff(np.union1d(panel.grid.rows, panel.last_rows + 1)).max()
    step = panel.state.frequency.name(panel.format)
    cause, cure = "a missing value", 'Pass missing="fill", or shorten `window`.'
    if len(gaps.starts):
        cause += (
            f" or an absent step. Each needs {panel.shape.span:,} steps of {step}; "
            f"{(gaps.stops - gaps.starts).sum():,} are absent, and the longest run without a gap "
            f"is {longest:,}"
        )
        cure += ' Give `freq` if that step is wrong, or freq="rows" if rows are simply consecutive.'
    return DataError(f"The {split} split has no windows: all {possible:,} touch {cause}. {cure}")
