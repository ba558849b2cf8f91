"""A source's rows on their timeline, with the steps that other arguments add to it."""

from dataclasses import dataclass, replace

import numpy as np

from keras_datamodule.errors import DataError
from keras_datamodule.kind import Job
from keras_datamodule.kind.memory_job import MemoryJob
from keras_datamodule.kinds.timeseries.request_times import plain_times
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.settings import Settings
from keras_datamodule.kinds.timeseries.splits import series_ends
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.succession import Predecessor
from keras_datamodule.kinds.timeseries.timeline import Arranger, Timeline
from keras_datamodule.kinds.timeseries.wide import STEP, UnpivotedTable
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.dates.times import TimeFormat
from keras_datamodule.readers.tables import Table


@dataclass(frozen=True)
class Arrangement:
    """One source, in order.

    Attributes:
        is_counted: Whether it was a wide table whose columns are counted, as they name no times.
        ends: The position after each series' history.
        starts: If the source continues another, the position where its own steps begin.
        before_end: With `future` columns, `timeline` goes on past the argument `end`. This is then
            the timeline that stops there.
    """

    table: Table
    timeline: Timeline
    is_counted: bool
    ends: np.ndarray
    starts: np.ndarray | None
    before_end: Timeline | None


def arrange(
    table: Table, roles: SeriesRoles, job: Job, settings: Settings, state: SeriesState | None
) -> Arrangement:
    """Puts the rows in order, after those of the source before if this one continues it."""
    is_counted = settings.is_wide and roles.time == (STEP,)
    if is_counted:
        settings = replace(settings, freq=1)
    arranger = _arranger(table, roles, job, settings, state)
    timeline = arranger.arrange(table)
    if not arranger.is_request:  # Nobody reads a request's ledger.
        _report(table, roles, timeline, job.reading.ledger)
    # Faults have been counted, so any further pass keeps quiet about them.
    again = replace(
        arranger, frequency=timeline.frequency, ledger=Ledger(job.reading.ledger.skip_faults)
    )
    has_times, starts, before_end = bool(roles.time) and not is_counted, None, None

    if job.split in ("eval", "test") and (before := Predecessor.load(job)):
        if settings.continues:
            if has_times:
                before.check(table, timeline, roles.time, gaps=bool(settings.fill_value))
            own = np.count_nonzero(timeline.destinations >= 0)
            table = before.joined(table, timeline, roles, job, is_counted)
            timeline = again.arrange(table)
            starts = _after(timeline, timeline.destinations[:-own])
        elif has_times and (roles.targets or timeline.format.is_dated):
            # Labelled recordings often reuse their keys and step numbers, which is no overlap.
            before.warn_of_overlap(timeline, job)
    ends = series_ends(timeline, table.chunks, roles)
    is_needed = settings.continues or (has_times and job.split == "train")
    if settings.is_followed and job.split != "predict" and is_needed:
        Predecessor.save(job, timeline, ends, table if settings.continues else None, roles)

    is_cut_short = roles.future and again.end is not None
    if is_cut_short and (longer := _past_end(table, again, timeline, job)):
        ends = ends - timeline.firsts + longer.firsts
        before_end, timeline = timeline, longer
    if settings.fill_value:
        timeline = _without_gaps(timeline, len(roles.dynamic), job)
    return Arrangement(table, timeline, is_counted, ends, starts, before_end)


def _arranger(
    table: Table, roles: SeriesRoles, job: Job, settings: Settings, state: SeriesState | None
) -> Arranger:
    """Detects the format of the times, and gathers what else sorting this source needs."""
    format, times, is_request = TimeFormat(numbers="number"), None, isinstance(job, MemoryJob)
    if is_request and state and len(roles.time) == 1:
        plain = plain_times(table.chunks.column(roles.time[0]), state.format)
        format, times = plain or (format, None)
    header = table.header if isinstance(table, UnpivotedTable) else None
    if roles.time and times is None:
        options, known = job.reading.options, state.format if state else None
        if isinstance(settings.freq, int | float) and not options.time_format:
            options = replace(options, time_format="number")  # Whatever they look like.
        format = TimeFormat.detect((header or table).chunks, roles.time, options, known)
    arranger = Arranger(
        roles.time,
        roles.series,
        format,
        settings.freq,
        state.frequency if state else None,
        settings.duplicates,
        settings.end if job.split == "train" else None,
        job.reading.ledger,
        is_request=is_request,
        times=times,
    )
    if header and not state:
        # A wide table's step comes from its header. Empty cells could make it seem longer.
        steps = replace(arranger, series=(), end=None, ledger=Ledger()).arrange(header)
        return replace(arranger, frequency=steps.frequency)
    return arranger


def _after(timeline: Timeline, rows: np.ndarray) -> np.ndarray:
    """The position after the last of these rows in each series; its first, if it has none."""
    positions = timeline.firsts
    np.maximum.at(positions, timeline.series_of(rows), timeline.grid.position_of(rows) + 1)
    return positions


def _past_end(table: Table, arranger: Arranger, timeline: Timeline, job: Job) -> Timeline | None:
    """The same series with their rows from `end` on, unless those would alter an earlier step."""
    try:
        longer = replace(arranger, keeps_later=True).arrange(table)
    except DataError as error:  # Training has no use for those rows, so it goes ahead.
        job.reading.ledger.detected["rows from `end` on are unusable"] = str(error)
        return None
    is_early = timeline.destinations >= 0
    is_shared = np.isin(longer.destinations[~is_early], longer.destinations[is_early])
    return None if is_shared.any() else longer


def _without_gaps(timeline: Timeline, columns: int, job: Job) -> Timeline:
    """Gives each absent step a row for its `fill_value`, if the limits allow so many."""
    steps = int(timeline.grid.positions[-1])
    size = steps * 8 * (columns + 4)  # Each row has its indices and times too.
    if size > job.reading.limits.dense_bytes:
        what = f"`fill_value` makes a row of each absent step, in all {size:,} bytes"
        raise job.reading.limits.exceeded("dense_bytes", str(job.sources[0]), what)
    job.reading.ledger.count("absent steps given their `fill_value`", steps - len(timeline))
    return timeline.without_gaps()


def _report(table: Table, roles: SeriesRoles, timeline: Timeline, ledger: Ledger) -> None:
    ledger.detected["series"], format = len(timeline.keys), timeline.format
    if roles.time:
        first, last = timeline.times.instants.min(), timeline.times.instants.max()
        ledger.detected["times"] = f"{format.show(first)} to {format.show(last)}"
        ledger.detected["time format"] = format.summary()
        ledger.detected["step"] = timeline.frequency.name(format)
    if unused := [name for name in table.types if name not in roles.named]:
        ledger.detected["columns with no role"] = unused
