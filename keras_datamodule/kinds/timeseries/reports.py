"""What `describe()`, `plot()` and `inspect` show of time series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.kind import Batch, Report
from keras_datamodule.kind.pictures import Figure
from keras_datamodule.kinds.timeseries import pictures
from keras_datamodule.kinds.timeseries.examples import windows_of
from keras_datamodule.kinds.timeseries.forecast_pictures import draw_forecasts
from keras_datamodule.kinds.timeseries.panel import BatchForm, Panel
from keras_datamodule.kinds.timeseries.state import SeriesState


@dataclass(frozen=True)
class SeriesReport(Report[SeriesState]):
    """Shows the channels and their scales, and the series in their original units."""

    form: BatchForm

    def details(self) -> dict[str, Any]:
        return self.state.details(self.form.lags)

    def decode(self, batch: Batch) -> Batch:
        # `Examples.sample` spread the batch evenly over train, which tells each window's series.
        panel, ids = self._panel("train"), self.overview.examples["train"].sample_ids(len(batch.y))
        starts = windows_of(panel, "train").positions(ids)
        targets, stored = len(self.state.roles.targets), panel.part["past"].shape[1]

        def unscale(past: np.ndarray) -> np.ndarray:
            # The channels are the targets, the `past` columns, and the targets again for each lag.
            own, others, *lagged = np.split(
                past, [targets, *range(stored, past.shape[2], targets)], 2
            )
            others = panel.unscale(others, panel.series_at(starts), first=targets)
            own, *lagged = (panel.original(values, starts) for values in (own, *lagged))
            return np.concatenate([own, others, *lagged], axis=2)

        x = batch.x
        x = x | {"past": unscale(x["past"])} if isinstance(x, dict) else unscale(x)
        return batch._replace(x=x, y=panel.original(batch.y, starts))

    def draw_predictions(self, figure: Figure, frame: pl.DataFrame, **options: Any) -> None:
        draw_forecasts(figure, list(map(self._panel, self.overview.parts)), frame, **options)

    def draw(self, figure: Figure) -> None:
        pictures.draw_series(figure, {split: self._panel(split) for split in self.overview.parts})

    def _panel(self, split: str) -> Panel:
        return Panel(self.overview.parts[split], self.state, self.form)
