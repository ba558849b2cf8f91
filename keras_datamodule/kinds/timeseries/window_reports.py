"""What `describe()`, `plot()` and `inspect` show of labelled windows, and of anomaly scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import printable
from keras_datamodule.features.predictions import decode_values
from keras_datamodule.kind import Batch, Report
from keras_datamodule.kind.pictures import Figure
from keras_datamodule.kinds.timeseries import forecast_pictures, pictures
from keras_datamodule.kinds.timeseries.panel import BatchForm, Panel
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.window_examples import SplitWindows

_MOST_CHANNELS = 6


@dataclass(frozen=True)
class WindowReport(Report[SeriesState]):
    """Shows the channels and the label, and the series in their original units."""

    form: BatchForm
    by_majority: bool

    def details(self) -> dict[str, Any]:
        details = self.state.details()
        labels = self.state.label.summaries() if self.state.label else {}
        return {"channels": details.pop("channels of past")} | details | labels

    def decode(self, batch: Batch) -> Batch:
        panel, ids = self._panel("train"), self.overview.examples["train"].sample_ids(len(batch.x))
        starts = SplitWindows(panel, "train", self.by_majority).find().positions(ids)
        window = panel.stretch(starts, 0, self.form.shape.window)
        x = panel.unscale(window.take(panel.part["past"]), window.series)
        if not self.state.label:
            return batch._replace(x=x, y=x)
        [encoder] = self.state.label.encoders.values()
        return batch._replace(x=x, y=decode_values(encoder, batch.y))

    def draw(self, figure: Figure) -> None:
        panels = {split: self._panel(split) for split in self.overview.parts}
        rows, last = pictures.draw_splits(figure, panels, len(self.state.roles.past))
        batch = self.overview.examples["train"].sample(1)
        last.plot(batch.x[0, :, :_MOST_CHANNELS], lw=1)
        label = f", labelled {printable(str(self.decode(batch).y[0]))}" if self.state.label else ""
        last.set_title(f"A training window, as the model gets it{label}", loc="left")
        figure.legend(handles=rows[0].lines, loc="outside upper right", ncols=3)

    def draw_predictions(self, figure: Figure, frame: pl.DataFrame, **options: Any) -> None:
        if self.state.label:
            super().draw_predictions(figure, frame, **options)
        else:
            self._draw_errors(figure, frame, **options)

    def _draw_errors(self, figure: Figure, frame: pl.DataFrame, series: Any = None) -> None:
        panel, keys = self._panel("train"), self.state.roles.series
        if not {*keys, panel.time_name, "error"} <= set(frame.columns):
            raise ValueError(f"Expected a frame from `kdm.predict`. Received: {frame.columns}")
        chosen = forecast_pictures.chosen_series(frame, keys, series)
        stack = pictures.stacked_axes(figure, len(chosen), 2.2, 0.4)
        for axes, own in zip(stack, chosen, strict=True):
            times = forecast_pictures.time_axis(own[panel.time_name], panel)
            axes.plot(times, np.asarray(own["error"]), pictures.FORECAST, lw=0.8)
            axes.set_title(f"Error{forecast_pictures.series_phrase(own, keys)}", loc="left")
            pictures.tidy_dates(axes, panel)

    def _panel(self, split: str) -> Panel:
        return Panel(self.overview.parts[split], self.state, self.form)
