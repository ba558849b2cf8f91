"""The steps from a table of series to windows: those that both kinds share, and `ForecastKind`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.split import EVAL, TEST, TRAIN
from keras_datamodule.errors import DataError
from keras_datamodule.kind import (
    Examples,
    HoldOut,
    Ids,
    Job,
    Json,
    Kind,
    Overview,
    Part,
    Report,
    Request,
    Task,
)
from keras_datamodule.kind.graph import ServingGraph
from keras_datamodule.kind.request import Extras
from keras_datamodule.kinds.timeseries import forecast, held_out, wide
from keras_datamodule.kinds.timeseries.examples import split_examples
from keras_datamodule.kinds.timeseries.graph import ForecastGraph
from keras_datamodule.kinds.timeseries.panel import BatchForm, Panel
from keras_datamodule.kinds.timeseries.preparation import Preparation
from keras_datamodule.kinds.timeseries.reports import SeriesReport
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.settings import Settings
from keras_datamodule.kinds.timeseries.sources import are_tsf, read_long, read_wide
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.tsf import read_tsf


@dataclass(frozen=True)
class SeriesKind(Kind[Preparation, SeriesState]):
    """Windows over series. A unit is one span of one series: its train, its eval or its test."""

    settings: Settings
    form: BatchForm

    def read(self, job: Job, state: SeriesState | None) -> tuple[Table, SeriesRoles]:
        """A table with a row for each step, and the roles of its columns."""
        raise NotImplementedError

    def load(self, job: Job, state: SeriesState | None) -> Preparation:
        preparation = Preparation(*self.read(job, state), job, self.settings, state)
        spans = len(self._splits(job.sizes)) if job.split == "train" else 1
        job.count_units(np.repeat(preparation.timeline.keys.sources, spans))
        return preparation

    def read_file(
        self, sources: Sequence[Source], reading: Reading, state: SeriesState | None
    ) -> Iterator[Chunk]:
        if not are_tsf(sources):
            return super().read_file(sources, reading, state)
        return (chunk for one in sources for path in one.files for chunk in read_tsf(path, reading))

    def _splits(self, sizes: HoldOut) -> list[int]:
        """The splits that each series of `train` is cut into."""
        cuts = self.settings.cuts
        has_eval = cuts.eval_size or cuts.eval_start is not None or sizes.fold
        has_test = (cuts.test_size or cuts.test_start is not None) and not sizes.fold
        return [TRAIN] + ([EVAL] if has_eval else []) + ([TEST] if has_test else [])

    def cut(self, loaded: Preparation, sizes: HoldOut) -> np.ndarray:
        """`[series, 4]` positions: where train, eval and test begin, and where history ends."""
        cuts, timeline, ends = self.settings.cuts, loaded.timeline, loaded.arrangement.ends
        if sizes.fold:
            return cuts.fold(timeline, ends, sizes.fold, self.form.shape)
        return cuts.bounds(timeline, ends)

    def hold_out(self, loaded: Preparation, sizes: HoldOut, units: int) -> np.ndarray:
        loaded.cut(self.cut(loaded, sizes))
        return np.tile(np.array(self._splits(sizes), np.uint8), len(loaded.timeline.keys))

    def learn(self, loaded: Preparation, is_train: np.ndarray | None) -> Json:
        return loaded.learn().state()

    def restore(self, learnt: Json) -> SeriesState:
        return SeriesState.from_state(learnt)

    def encode(self, loaded: Preparation, state: SeriesState, job: Job) -> Json | None:
        loaded.write(state, job)
        return None

    def latest(self, parts: Mapping[str, Part]) -> Part:
        # A source that continues another holds the earlier rows too, so it has the whole history.
        continued = [part for part in parts.values() if part.info.get("continues")]
        return [parts["train"], *continued][-1]


@dataclass(frozen=True)
class ForecastKind(SeriesKind):
    """Forecasting windows."""

    view_arguments = (
        *("window", "horizon", "stride", "lead", "as_dict"),
        *("eval_stride", "lags", "scale_per_window"),
    )

    def read(self, job: Job, state: SeriesState | None) -> tuple[Table, SeriesRoles]:
        roles, types = (state.roles, state.types) if state else (self.settings.roles, {})
        source = ", ".join(map(str, job.sources))
        if self.settings.is_wide and not are_tsf(job.sources):
            table, found = read_wide(job, replace(self.settings.roles, targets=()), types)
            if state and found != roles:
                raise DataError(
                    f"{source}: either its columns or those of train are named after times, and "
                    "the others are not. Name them alike."
                )
            return table, found
        table, found = read_long(job, roles, types)
        if state:
            return table, roles
        wide.warn_if_wide(table, job)
        return table, found.with_default_targets(table, source)

    def remedy_for_codes(self, column: str) -> str:
        roles = self.settings.roles
        if self.settings.is_wide and column not in roles.named:
            return "If the column is no step, name it in `series` or `static`."
        if column not in roles.named:
            return "If the column is not to be forecast, name those that are in `targets`."
        if column in roles.past + roles.future + roles.static:
            return "If the column holds codes, pass a frame in which it is a column of strings."
        return ""

    def examples(self, part: Part, state: SeriesState, split: str, units: Ids) -> Examples:
        panel = Panel(part, state, self.form)
        if split == "predict":
            return forecast.latest_examples(panel)
        return split_examples(panel, split)

    def continued(self, part: Part, earlier: Part, state: SeriesState) -> Part:
        # MASE takes its scale from a series' history, which is in the sources before this one.
        part[held_out.EARLIER] = [*earlier.get(held_out.EARLIER, ()), earlier]
        return part

    def predict(self, model: Any, request: Request, state: SeriesState) -> pl.DataFrame:
        if request.extras.probabilities:
            raise ValueError("Probabilities need a label of classes, and a forecast has none.")
        panel, outputs = Panel(request.part, state, self.form), request.outputs(model)
        if request.has_truth:
            return held_out.truth_frame(panel, request, outputs)
        return forecast.forecast_frame(panel, outputs, request.extras)

    def tasks(self, frame: pl.DataFrame, request: Request, state: SeriesState) -> Sequence[Task]:
        return held_out.forecast_tasks(Panel(request.part, state, self.form), frame, request)

    def graph(self, model: Any, state: SeriesState, extras: Extras) -> ServingGraph:
        return ForecastGraph(model, state, self.settings, self.form, extras).graph()

    def report(self, overview: Overview, state: SeriesState) -> Report:
        return SeriesReport(overview, state, self.form)
