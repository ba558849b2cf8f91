"""From a table to the stored columns of a `Panel`, learning on the way if the table is train."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import spans
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features.categorical import FIRST_VALUE, keys_of
from keras_datamodule.features.scalers import Scaler
from keras_datamodule.features.vocabulary import Counts, Vocabulary
from keras_datamodule.kind import Job
from keras_datamodule.kinds.timeseries.arrangement import arrange
from keras_datamodule.kinds.timeseries.calendar import calendar_features, suitable_fields
from keras_datamodule.kinds.timeseries.panel import Missing
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.scaling import Scaling, either, fit_by_series, of_series
from keras_datamodule.kinds.timeseries.settings import Settings
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.values import ValueReader, fill_forward, row_blocks
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.types import precision


class Preparation:
    """One source, in order and cut into spans. Each fold cuts it anew.

    Attributes:
        bounds: `[series, 4]` positions: where train, eval and test begin, and where history ends.
    """

    def __init__(
        self,
        table: Table,
        roles: SeriesRoles,
        job: Job,
        settings: Settings,
        state: SeriesState | None,
    ) -> None:
        self._job, self._settings, self._roles = job, settings, roles
        self._source = ", ".join(map(str, job.sources))
        self.arrangement = own = arrange(table, roles, job, settings, state)
        self._table, self.timeline = own.table, own.timeline
        # Until `cut` holds something out, a source is one span. If it continues another, the
        # earlier rows count as its training span, and its own as its eval or its test span.
        evals = own.ends if own.starts is None else own.starts
        tests = evals if job.split == "test" else own.ends
        self.cut(np.stack([self.timeline.firsts, evals, tests, own.ends], axis=1))

    def cut(self, bounds: np.ndarray) -> None:
        """Sets the spans, and forgets the values, as category ids depend on the training span."""
        self.bounds = bounds
        self._counted = Ledger()  # What reading the values counts, until `write` passes it on.
        self._values: tuple[np.ndarray, np.ndarray] | None = None

    def training_stops(self) -> np.ndarray:
        """The row after each series' training span."""
        return self.timeline.grid.rows_before(self.bounds[:, 1])

    def history_stops(self) -> np.ndarray:
        """The row after each series' last span."""
        return self.timeline.grid.rows_before(self.bounds[:, 3])

    def learn(self) -> SeriesState:
        """Learns from the training spans alone."""
        timeline, roles, settings = self.timeline, self._roles, self._settings
        stops = self.training_stops()
        categorical = roles.categorical(self._table.types, self._source)
        settings.check_columns(roles, categorical, self._source)
        vocabularies = self._vocabularies(categorical, stops)
        values, static = self._read_values(vocabularies)
        is_id = np.isin(roles.dynamic, categorical)
        method = settings.method(roles.dynamic, categorical)
        dynamic = Scaling.fit(method, self._training_rows(values, stops), is_id)
        by_series = None
        if dynamic.scaler and settings.scale_per_series:
            by_series = fit_by_series(dynamic.scaler, values, timeline.series_rows, stops, is_id)
        static = static[stops > timeline.series_rows[:-1]]  # The series that have training rows.
        static_method = settings.method(roles.static, categorical)
        measured = [name for name in roles.dynamic + roles.static if name not in roles.series]
        return SeriesState(
            roles,
            {name: self._table.types[name] for name in measured},
            timeline.format,
            timeline.frequency,
            self._calendar(),
            vocabularies,
            dynamic,
            Scaling.fit(static_method, [static], np.isin(roles.static, categorical)),
            by_series,
            timeline.keys.state() if by_series else {},
        )

    def write(self, state: SeriesState, job: Job) -> None:
        """Stores the filled and scaled values, and what locates them. `Panel` lists the columns."""
        self._job = job  # Each fold writes with a job of its own.
        part, ledger, timeline = job.part, job.reading.ledger, self.timeline
        values, static = self._read_values(state.vocabularies)
        for what, count in self._counted.counts.items():
            ledger.count(what, count)
        if self._settings.missing == "error" and job.split != "predict":
            self._refuse_gaps()
            self._refuse_missing(values, static)
        scaler = self._scaler(state, values)
        continues = self.arrangement.starts is not None
        part.info |= {
            "missing": 0,
            "time_format": vars(timeline.format),
            "continues": continues,
            "holds_out": job.split == "train" or continues,
            "is_counted": self.arrangement.is_counted,
        }
        for columns in self._encode(values, scaler, state):
            part.append(columns)
            part.info["missing"] |= int(np.bitwise_or.reduce(columns["flags"]))
        grid = timeline.grid
        part.append({"segment_rows": grid.rows, "segment_positions": grid.positions})
        part.append({"bounds": self.bounds})
        part.append_frame("keys", timeline.keys.frame)
        if scaler and state.by_series:
            part.append({"center": scaler.center, "spread": scaler.spread})
        if self._roles.static:
            ledger.count("missing static values filled", np.isnan(static).sum())
            static = np.where(np.isnan(static), state.static.fallback, static)
            static = state.static.scaler.apply(static) if state.static.scaler else static
            part.append({"static": self._rounded(static, self._roles.static, timeline.series_rows)})

    def _rounded(self, values: np.ndarray, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """`[rows, names]` as float32. `rows` are those of the timeline, for errors."""

        def fault(at: int, problem: str) -> DataError:
            row, column = divmod(at, len(names))
            where = self.timeline.place(self._table.chunks, rows[row], [names[column]])
            return DataError(f"{where}: {'once scaled, ' * bool(self._settings.scale)}{problem}")

        return precision.narrow_finite(values, np.float32, names, self._job.reading.ledger, fault)

    def _calendar(self) -> tuple[str, ...]:
        calendar, timeline = self._settings.calendar, self.timeline
        if calendar and not timeline.format.is_dated:
            raise DataError(
                f"{self._source}, column {quote(self._roles.time[0])}: `calendar` needs dates, and "
                'these are plain numbers. If they stand for dates, pass time_format="epoch_s", '
                '"excel" or "year".'
            )
        if isinstance(calendar, bool):
            return suitable_fields(timeline.frequency.duration())
        return calendar

    def _vocabularies(self, columns: list[str], stops: np.ndarray) -> dict[str, Vocabulary]:
        """The categories of these columns in the rows before `stops`, the commonest first."""
        counts = {name: Counts() for name in columns}
        for chunk, rows in self.timeline.placed_chunks(self._table.chunks, columns):
            for column in chunk.frame.filter(self.timeline.is_before(rows, stops)):
                counts[column.name].add(keys_of(column.alias("")))
        return {name: Vocabulary(counts[name].ranked(), FIRST_VALUE) for name in columns}

    def _read_values(self, vocabularies: Mapping[str, Vocabulary]) -> tuple[np.ndarray, np.ndarray]:
        """The dynamic values by row and the static ones by series, read on first use."""
        if self._values is None:
            roles, timeline, fills = self._roles, self.timeline, self._settings.fill_value
            reader = ValueReader(self._table.chunks, timeline, vocabularies, self._counted)
            dtype = np.float64 if self._settings.scale else np.float32
            dynamic = reader.by_row(roles.dynamic, dtype, self._job.reading.scratch)
            if timeline.added is not None:
                dynamic[timeline.added] = [fills.get(name, np.nan) for name in roles.dynamic]
            if before_end := self.arrangement.before_end:  # Only `future` is known from `end` on.
                stops = timeline.grid.rows_before(self.arrangement.ends)
                later = spans(stops, timeline.series_rows[1:] - stops)
                dynamic[later, : len(roles.targets + roles.past)] = np.nan
                reader = replace(reader, timeline=before_end)
            self._values = dynamic, reader.by_series(roles.static)
        return self._values

    def _training_rows(self, values: np.ndarray, stops: np.ndarray) -> Iterator[np.ndarray]:
        for block in row_blocks(values):
            rows = np.arange(block.start, block.stop)
            used = self.timeline.is_before(rows, stops)
            yield values[block] if used.all() else values[block][used]

    def _scaler(self, state: SeriesState, values: np.ndarray) -> Scaler | None:
        """The scaler of this source: one for all, or one for each of its series."""
        overall, timeline = state.dynamic.scaler, self.timeline
        if not (overall and state.by_series):
            return overall
        count = len(state.by_series.center)
        is_train = self._job.split == "train" and count == len(timeline.keys)
        if is_train and timeline.keys.state() == state.keys:
            # These are the very series that were fitted. No look-up is needed, nor would it work
            # for a key that two sources of a mixture share.
            self._job.reading.ledger.count(
                "series wholly held out, scaled as all training series together",
                (self.bounds[:, 0] == self.bounds[:, 1]).sum(),
            )
            return state.by_series
        places = timeline.keys.look_up(state.key_index)
        fallback, how = overall, "as all training series together"
        if self._job.split == "predict" and (places < 0).any():
            # All of its history is in the past of the forecast, so this can leak nothing.
            stops = self.history_stops()
            is_id = np.isin(self._roles.dynamic, list(state.vocabularies))
            fallback = fit_by_series(overall, values, timeline.series_rows, stops, is_id)
            how = "by their own history"
        self._job.reading.ledger.count(
            f"series new since training, scaled {how}", (places < 0).sum()
        )
        return either(places >= 0, of_series(state.by_series, places), fallback)

    def _encode(
        self, values: np.ndarray, scaler: Scaler | None, state: SeriesState
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yields the stored columns that have an entry for each row, a block of rows at a time."""
        timeline, roles = self.timeline, self._roles
        sizes = [len(roles.targets), len(roles.past), len(roles.future)]
        bits = np.repeat([Missing.TARGET, Missing.PAST, Missing.FUTURE], sizes).astype(np.uint8)
        before = np.full(values.shape[1], np.nan)
        # A row's flags say only that some target is missing. With several targets, the column
        # "missing_targets" says which.
        tells_which = sizes[0] > 1 and any(
            np.isnan(values[block, : sizes[0]]).any() for block in row_blocks(values)
        )
        for block in row_blocks(values):
            cells, times = values[block], timeline.times.take(block)
            rows = np.arange(block.start, block.stop)
            series = timeline.series_of(rows)
            flags, missing = np.zeros(len(cells), np.uint8), np.isnan(cells)
            if has_missing := missing.any():
                cells = fill_forward(cells, timeline.series_rows[series] - block.start, before)
            before = cells[-1]
            if has_missing:
                unfilled = np.isnan(cells)  # These have no earlier value in their series.
                flags = np.bitwise_or.reduce(missing * bits, axis=1)
                flags[unfilled.any(axis=1)] |= np.uint8(Missing.HISTORY)
                usual = state.dynamic.fallback
                if scaler and state.by_series:
                    usual = scaler.center[series]
                cells = np.where(unfilled, usual, cells)
            cells = scaler.apply(cells, series) if scaler else cells
            cells = self._rounded(cells, roles.dynamic, rows)
            past, future = np.hsplit(cells, [sum(sizes[:2])])
            if state.calendar:
                future = np.hstack([future, calendar_features(times.wall, state.calendar)])
            columns: dict[str, Any] = {"past": past, "future": future, "flags": flags}
            if tells_which:
                columns["missing_targets"] = np.packbits(missing[:, : sizes[0]], axis=1)
            columns |= {"instants": times.instants, "offsets": times.offsets}
            yield {name: part for name, part in columns.items() if part is not None and part.size}

    def _refuse_gaps(self) -> None:
        """Refuses an absent step within a series' history. The rows after that may have gaps."""
        timeline, gaps = self.timeline, self.timeline.grid.gaps()
        inside = gaps.starts < self.bounds[np.searchsorted(self.bounds[:, 0], gaps.starts) - 1, 3]
        if inside.any():
            start, stop = gaps.starts[inside][0], gaps.stops[inside][0]
            row = int(timeline.grid.rows_before(stop))
            before, after = map(timeline.format.show, timeline.times.instants[row - 1 : row + 1])
            raise DataError(
                f"{timeline.place(self._table.chunks, row, self._roles.time)}: {stop - start:,} "
                f"step(s) of {timeline.frequency.name(timeline.format)} are absent between "
                f"{before} and {after}{timeline.phrase(row)}. "
                'Add them, or pass missing="skip" or "fill".'
            )

    def _refuse_missing(self, values: np.ndarray, static: np.ndarray) -> None:
        timeline, roles = self.timeline, self._roles

        def error(row: int, name: str) -> DataError:
            return DataError(
                f"{timeline.place(self._table.chunks, row, [name])}: the value is missing"
                f"{timeline.phrase(row)}. "
                'Fill it in, or pass missing="skip" or "fill".'
            )

        stops = self.history_stops()
        for block in row_blocks(values):
            rows = np.arange(block.start, block.stop)
            missing = np.isnan(values[block]) & timeline.is_before(rows, stops)[:, None]
            if missing.any():
                row, column = np.argwhere(missing)[0]
                raise error(rows[row], roles.dynamic[column])
        if np.isnan(static).any():
            series, column = np.argwhere(np.isnan(static))[0]
            raise error(timeline.series_rows[series], roles.static[column])
