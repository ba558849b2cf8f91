"""The columns that an export of series takes, with made-up rows: a known series and a new one."""

from typing import Any

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule.features.graph_inputs import UNSEEN, GraphInput, generator_for, to_few_digits
from keras_datamodule.kinds.timeseries.graph_clock import Clock, GraphTimes
from keras_datamodule.kinds.timeseries.settings import Settings
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.wide import SERIES, STEP, VALUE
from keras_datamodule.kinds.timeseries.windows import Shape
from keras_datamodule.readers.dates.detection import EPOCH_UNITS
from keras_datamodule.readers.dates.times import SECOND, Times

_SPARE_STEPS = 4
# The made-up rows have faults to fill: counting back from the end of the history, the second step
# is absent and the third has empty cells.
_GAP, _EMPTY = 2, 3


def series_inputs(
    state: SeriesState, settings: Settings, shape: Shape, clock: Clock
) -> dict[str, GraphInput]:
    """A row of the request is one step of one series, even if train was wide."""
    roles, keys = state.roles, _keys(state, settings)
    count = 2 if keys else 1
    history = shape.window + shape.longest_lag + _SPARE_STEPS
    steps = np.arange(history + (shape.lead + shape.horizon if roles.future else 0))
    steps = steps[steps != history - _GAP] if roles.time else steps
    series, steps = np.repeat(np.arange(count), len(steps)), np.tile(steps, count)

    inputs = {}
    for name in (*roles.dynamic, *roles.static):
        is_static = name in roles.static
        values = _values(state, name, count if is_static else len(steps))
        values = values[series] if is_static else values
        if not (is_static or settings.is_wide):
            is_known = name in roles.future
            values[(steps == history - _EMPTY) | ((steps >= history) & (not is_known))] = None
        holds = "category" if name in state.vocabularies else "number"
        inputs[name] = GraphInput(holds, (), values.tolist())
    own = {n: GraphInput("category", (), [key[i] for i in series]) for n, key in keys.items()}
    if roles.time:
        holds = "number" if clock.takes_numbers else "time"
        own[clock.name] = GraphInput(holds, (), _times(clock, steps))
    return own | {name: column for name, column in inputs.items() if name not in own}


def as_source(rows: dict[str, list[Any]], state: SeriesState, settings: Settings) -> Any:
    """A request as the module itself would read it."""
    roles, format = state.roles, state.format
    if format.pattern and isinstance(rows[roles.time[0]][0], str):
        times = pl.Series(rows[roles.time[0]]).str.to_datetime(time_zone=format.zone)
        rows = rows | {roles.time[0]: times.dt.strftime(format.pattern).to_list()}
    if not settings.is_wide:
        return rows
    time = roles.time[0]
    frame = pl.DataFrame(rows, strict=False).sort(time, maintain_order=True)
    steps = frame[time].unique(maintain_order=True).to_list()
    if time == STEP:  # Only its place says which step a column is, so an absent step needs one too.
        steps = list(range(int(max(steps)) + 1))
    index = list(dict.fromkeys([*roles.series, *roles.static]))
    wide = frame.pivot(time, index=index, values=VALUE)
    blank = pl.Series([None] * wide.height, dtype=pl.Float64)
    columns = {
        f"V{step}" if time == STEP else str(step): wide.get_column(str(step), default=blank)
        for step in steps
    }
    return {name: wide[name] for name in index if name != SERIES or settings.roles.series} | columns


def _keys(state: SeriesState, settings: Settings) -> dict[str, list[str]]:
    """The keys of the two series, by column. Without `series` there are none."""
    if settings.is_wide and not settings.roles.series:  # Its series are the numbers of its rows.
        return {name: ["0", "1"] for name in state.roles.series}
    keys = {}
    for name in state.roles.series:
        vocabulary = state.vocabularies.get(name)
        known = state.keys.get(name) or (vocabulary.values if vocabulary else None) or ["a"]
        keys[name] = [known[-1] or "a", UNSEEN]
    return keys


def _values(state: SeriesState, name: str, count: int) -> np.ndarray:
    """Made-up values of a column: some of its categories, or numbers near its mean."""
    rng, roles = generator_for(name), state.roles
    if name in state.vocabularies:
        return rng.choice([*state.vocabularies[name].values[:3], UNSEEN], count).astype(object)
    scaling, names = (
        (state.static, roles.static) if name in roles.static else (state.dynamic, roles.dynamic)
    )
    mean = scaling.fallback[names.index(name)]
    if state.types.get(name) == "bool":
        return (rng.random(count) < mean).astype(object)
    values = to_few_digits((mean or 1) * rng.uniform(0.5, 1.5, count))
    is_whole = state.types.get(name) == "int"
    return (values.round() if is_whole else values).astype(object)


def _times(clock: Clock, steps: np.ndarray) -> list[Any]:
    """The times of these steps. Short steps cross Europe's change of clocks, which tests it."""
    format, frequency = clock.format, clock.frequency
    start = "2000-01-01" if frequency.unit == "month" else "2024-03-30"
    start += "" if format.unit == "date" else "T12:00"
    first = np.datetime64(start, "us").astype(np.int64) if format.is_dated else 0
    instants = np.full(len(steps), first, np.int64)
    times = format.at(instants) if format.aware else Times(instants)
    times = frequency.advance(times, steps + format.is_dated, format)
    if format.numbers in EPOCH_UNITS:
        return [int(one) * EPOCH_UNITS[format.numbers] // SECOND for one in times.instants]
    moments = GraphTimes(tf.constant(times.instants), tf.constant(times.wall - times.instants))
    spelled = clock.spell(moments).numpy().tolist()
    return spelled if clock.takes_numbers else [text.decode() for text in spelled]
