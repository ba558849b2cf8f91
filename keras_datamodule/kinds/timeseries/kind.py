"""`ForecastKind`: the steps from a table of series to windows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.split import EVAL, TEST, TRAIN
from keras_datamodule.kind import Examples, HoldOut, Ids, Job, Json, Kind, Overview, Part, Request
from keras_datamodule.kinds.timeseries import forecast
from keras_datamodule.kinds.timeseries.examples import split_examples
from keras_datamodule.kinds.timeseries.panel import BatchForm, Panel
from keras_datamodule.kinds.timeseries.preparation import Preparation, Settings
from keras_datamodule.kinds.timeseries.reports import SeriesReport
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.readers.types.ids import id_types


@dataclass(frozen=True)
class ForecastKind(Kind[Preparation, SeriesState]):
    """Forecasting windows. A unit is one span of one series: its train, its eval or its test."""

    settings: Settings
    form: BatchForm

    view_arguments = ("window", "horizon", "stride", "lead", "as_dict")

    def load(self, job: Job, state: SeriesState | None) -> Preparation:
        roles = state.roles if state else self.settings.roles
        types = {} if job.reads_by_hook else id_types(roles.series, job.sources)
        if len(roles.time) > 1 or "%" in (job.reading.options.time_format or ""):
            # As written: 18.30 is a time of day, and 2020.10 is not 2020.1.
            types |= {name: "string" for name in roles.time if name not in roles.dynamic}
        types |= state.types if state else {}
        table = job.read_table(columns=roles.named, others=not roles.targets, types=types)
        preparation = Preparation(table, job, self.settings, state)
        spans = len(self._spans()) if job.split == "train" else 1
        job.count_units(np.repeat(preparation.timeline.keys.sources, spans))
        return preparation

    def remedy_for_codes(self, column: str) -> str:
        roles = self.settings.roles
        if column not in roles.named:
            return "If the column is not to be forecast, name those that are in `targets`."
        if column in roles.past + roles.future + roles.static:
            return "If the column holds codes, pass a frame in which it is a column of strings."
        return ""

    def _spans(self) -> list[int]:
        cuts = self.settings.cuts
        has_eval = cuts.eval_size or cuts.eval_start is not None
        has_test = cuts.test_size or cuts.test_start is not None
        return [TRAIN, *[EVAL] * bool(has_eval), *[TEST] * bool(has_test)]

    def hold_out(self, loaded: Preparation, sizes: HoldOut, units: int) -> np.ndarray:
        return np.tile(np.array(self._spans(), np.uint8), len(loaded.timeline.keys))

    def learn(self, loaded: Preparation, is_train: np.ndarray | None) -> Json:
        return loaded.learn().state()

    def restore(self, learnt: Json) -> SeriesState:
        return SeriesState.from_state(learnt)

    def encode(self, loaded: Preparation, state: SeriesState, job: Job) -> None:
        loaded.write(state)

    def examples(self, part: Part, state: SeriesState, split: str, units: Ids) -> Examples:
        panel = Panel(part, state, self.form)
        return (
            forecast.latest_examples(panel) if split == "predict" else split_examples(panel, split)
        )

    def latest(self, parts: Mapping[str, Part]) -> Part:
        return parts["train"]

    def predict(self, model: Any, request: Request, state: SeriesState) -> pl.DataFrame:
        panel = Panel(request.part, state, self.form)
        return forecast.forecast_frame(panel, request.outputs(model))

    def report(self, overview: Overview, state: SeriesState) -> SeriesReport:
        return SeriesReport(overview, state, self.form)
