"""`WindowKind`: the steps from a table of series to labelled windows, or to an autoencoder's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.engine.plan.split import EVAL, TEST, TRAIN
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features.inference import column_types
from keras_datamodule.features.labels import ClassEncoder
from keras_datamodule.features.spec import Spec
from keras_datamodule.kind import Examples, HoldOut, Ids, Job, Json, Overview, Part, Report, Request
from keras_datamodule.kind.frames import beside_ids, by_label, label_frame
from keras_datamodule.kind.graph import ServingGraph
from keras_datamodule.kind.request import Extras
from keras_datamodule.kinds.timeseries import wide
from keras_datamodule.kinds.timeseries.graph import WindowGraph
from keras_datamodule.kinds.timeseries.kind import SeriesKind
from keras_datamodule.kinds.timeseries.panel import Panel
from keras_datamodule.kinds.timeseries.preparation import Preparation
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.sources import read_long
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.window_examples import SplitWindows
from keras_datamodule.kinds.timeseries.window_labels import StepLabels
from keras_datamodule.kinds.timeseries.window_reports import WindowReport
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.types.inference import NUMERIC


@dataclass(frozen=True)
class WindowKind(SeriesKind):
    """Windows with a label, or for an autoencoder. `features` are stored in the role `past`.

    Attributes:
        spec: The label's, if the user gave one.
        by_majority: Whether a window has the commonest label of its steps, rather than the last.
        splits_by_series: Whether whole series are held out, rather than the end of each.
    """

    label: str | None
    spec: Spec | None
    by_majority: bool
    splits_by_series: bool

    view_arguments = ("window", "stride", "eval_stride", "label_at")

    def read(self, job: Job, state: SeriesState | None) -> tuple[Table, SeriesRoles]:
        roles = state.roles if state else self.settings.roles
        labels = [self.label] if self.label and job.split != "predict" else []
        types = column_types(dict.fromkeys(labels, self.spec))
        if state:
            types |= {n: t for n, t in state.types.items() if n in (*roles.named, *labels)}
        table, found = read_long(job, roles, types, labels, others=not roles.past)
        if state:
            return table, roles
        wide.warn_if_wide(table, job, 'unpivot it first: layout="wide" is only for forecasts')
        return table, self._with_features(found, table, str(job.sources[0]))

    def _with_features(self, roles: SeriesRoles, table: Table, source: str) -> SeriesRoles:
        """Without `features`, they are the columns that a forecast would take for its targets."""
        if not roles.past:
            types = {name: kind for name, kind in table.types.items() if name != self.label}
            free = types.keys() - {*roles.time, *roles.series}
            if not any(types[name] in NUMERIC for name in free):
                raise DataError(f"{source}: no column is numeric. Name some in `features`.")
            roles = roles.with_default_targets(replace(table, types=types), source)
        roles = replace(roles, targets=(), past=roles.past or roles.targets)
        needs_numbers = self.form.per_window or not self.label
        if needs_numbers and (categorical := roles.categorical(table.types, source)):
            use = "standardised by window" if self.label else "reconstructed"
            raise DataError(
                f"{source}, column {quote(categorical[0])}: it holds categories, which can't be "
                f"{use}. Leave it out of `features`."
            )
        return roles

    def load(self, job: Job, state: SeriesState | None) -> Preparation:
        loaded = super().load(job, state)
        # The label is in no `SeriesRoles`, so it has been listed as unused.
        detected, title = job.reading.ledger.detected, "columns with no role"
        if unused := [name for name in detected.pop(title, ()) if name != self.label]:
            detected[title] = unused
        return loaded

    def remedy_for_codes(self, column: str) -> str:
        if column == self.label:
            return f"If it holds classes, pass label={{{quote(column)}: kdm.Categorical()}}."
        return "If the column is no input, name those that are in `features`."

    def cut(self, loaded: Preparation, sizes: HoldOut) -> np.ndarray:
        if not (self.splits_by_series and sizes):
            return super().cut(loaded, sizes)
        firsts, ends = loaded.timeline.firsts, loaded.arrangement.ends
        splits = sizes.at_random(len(firsts), "series")
        if self.label and (classes := StepLabels(loaded, self.label).of_series()) is not None:
            splits = sizes.stratified(classes)
        # A series is all one span, and its other spans are empty.
        stops = [np.where(splits <= split, ends, firsts) for split in (TRAIN, EVAL, TEST)]
        return np.stack([firsts, *stops], axis=1)

    def learn(self, loaded: Preparation, is_train: np.ndarray | None) -> Json:
        learnt = super().learn(loaded, is_train)
        if self.label:
            learnt["label"] = StepLabels(loaded, self.label).fit(self.spec).state()
            learnt["types"][self.label] = loaded.arrangement.table.types[self.label]
        return learnt

    def encode(self, loaded: Preparation, state: SeriesState, job: Job) -> Json | None:
        loaded.write(state, job)
        if not (self.label and state.label) or job.split == "predict":
            return None
        needs_all = self.settings.missing == "error"
        return StepLabels(loaded, self.label).write(state.label, job, needs_all)

    def _windows(self, part: Part, state: SeriesState, split: str) -> SplitWindows:
        return SplitWindows(Panel(part, state, self.form), split, self.by_majority)

    def examples(self, part: Part, state: SeriesState, split: str, units: Ids) -> Examples:
        return self._windows(part, state, split).examples()

    def predict(self, model: Any, request: Request, state: SeriesState) -> pl.DataFrame:
        windows = self._windows(request.part, state, request.split)
        starts = windows.find().positions(as_array(request.examples.ids))
        ids = windows.ids(starts)
        if not state.label:
            if request.extras.probabilities or request.extras.quantiles:
                raise ValueError("`probabilities` and `quantiles` need a `label`.")
            return beside_ids(ids, {"error": _errors(model, request)})
        y = None
        if request.has_truth:
            y = np.concatenate(
                [windows.labels(starts[b]) for b in windows.panel.blocks(len(starts))]
            )
        return label_frame(ids, request.outputs(model), state.label.encoders, y, request.extras)

    def class_names(self, state: SeriesState) -> Mapping[str | None, Sequence[str]]:
        encoder = state.label and state.label.encoders[str(self.label)]
        return {None: encoder.class_names} if isinstance(encoder, ClassEncoder) else {}

    def graph(self, model: Any, state: SeriesState, extras: Extras) -> ServingGraph:
        return WindowGraph(model, state, self.settings, self.form, extras).graph()

    def report(self, overview: Overview, state: SeriesState) -> Report:
        return WindowReport(overview, state, self.form, self.by_majority)


def _errors(model: Any, request: Request) -> np.ndarray:
    """Each window's mean squared error. Only one batch of reconstructions is held at a time."""

    def error(x: np.ndarray) -> np.ndarray:
        outputs = list(by_label(model.predict_on_batch(x), ()).values())
        output = np.asarray(outputs[0])[: len(x)]
        shapes = (x.shape, x.shape[:2], (len(x), x[0].size))  # As it is, one channel, or flat.
        if len(outputs) > 1 or output.shape not in shapes or output.size != x.size:
            raise ValueError(
                f"Without a `label`, expected the model to give back one array like its input, "
                f"{['batch', *x.shape[1:]]}. Received: {['batch', *output.shape[1:]]}"
            )
        return np.square(output.reshape(len(x), -1) - x.reshape(len(x), -1), dtype=float).mean(1)

    return request.map(error)
