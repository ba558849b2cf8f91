"""What `describe()`, `plot()` and `inspect` show of time series."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule.kind import Batch, Report
from keras_datamodule.kind.pictures import Figure
from keras_datamodule.kinds.timeseries import pictures
from keras_datamodule.kinds.timeseries.examples import windows_of
from keras_datamodule.kinds.timeseries.panel import BatchForm, Panel
from keras_datamodule.kinds.timeseries.state import SeriesState


@dataclass(frozen=True)
class SeriesReport(Report[SeriesState]):
    """Shows the channels and their scales, and the series in their original units."""

    form: BatchForm

    def details(self) -> dict[str, Any]:
        return self.state.details()

    def decode(self, batch: Batch) -> Batch:
        # `Examples.sample` spread the batch evenly over train, which tells each window's series.
        panel, ids = self._panel("train"), self.overview.examples["train"].sample_ids(len(batch.y))
        series = panel.series_at(windows_of(panel, "train").positions(ids))

        def unscale(values: np.ndarray) -> np.ndarray:
            return panel.unscale(values, series, slice(values.shape[-1]))

        x = batch.x
        x = x | {"past": unscale(x["past"])} if isinstance(x, dict) else unscale(x)
        return batch._replace(x=x, y=unscale(batch.y))

    def draw(self, figure: Figure) -> None:
        pictures.draw_series(figure, {split: self._panel(split) for split in self.overview.parts})

    def _panel(self, split: str) -> Panel:
        return Panel(self.overview.parts[split], self.state, self.form)
