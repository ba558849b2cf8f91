"""`TimeSeriesDataModule`: its arguments, and what it offers beside the batches."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.tfdata.feed import pack, unpack
from keras_datamodule.kind import Kind
from keras_datamodule.kind.pictures import Figure
from keras_datamodule.kinds.timeseries import pictures
from keras_datamodule.kinds.timeseries.calendar import check_calendar
from keras_datamodule.kinds.timeseries.kind import ForecastKind
from keras_datamodule.kinds.timeseries.panel import BatchForm, Panel
from keras_datamodule.kinds.timeseries.roles import TO_CLASSIFY, SeriesRoles
from keras_datamodule.kinds.timeseries.settings import (
    Columns,
    Moment,
    Scale,
    Settings,
    refuse_times_as_sizes,
)
from keras_datamodule.kinds.timeseries.wide import VALUE
from keras_datamodule.kinds.timeseries.windows import Shape
from keras_datamodule.module.core import Core
from keras_datamodule.module.tabular import TableModule, TableModuleOptions
from keras_datamodule.readers.files.sources import Mixture


class TimeSeriesDataModule(TableModule):
    """Forecasting windows over one series or many, split by time.

    `x` is `[batch, window, channels]`: the targets, then `past`. With `future`, `calendar`,
    `static` or `as_dict` it is a dict of that array as `"past"`, of `"future"`,
    `[batch, window + horizon, channels]`, and of `"static"`, `[batch, channels]`. `y` is
    `[batch, horizon, targets]`. A column of text is one channel of category ids.

    Args:
        train: A table with a row for each series and time, in any order; or an array `[steps]` or
            `[steps, columns]`.
        window: The steps of input.
        horizon: The steps to forecast. Without it, `y` is the next step alone: `[batch, targets]`.
        time: The column of times, or several, such as a date and an hour. Without it, rows are
            consecutive steps, numbered from 0.
        series: The column, or columns, that tell series apart.
        targets: The columns to forecast. By default, every numeric one that has no other role and
            is not empty.
        past: Covariates that are known only up to the end of the window.
        future: Covariates that are known in advance. To predict, give rows for the steps to
            forecast, with the targets left empty.
        static: Covariates that don't change within a series. A change is an error.
        layout: "wide" is a row for each series and a column for each step. The target is `value`.
        continues: Whether `eval` and `test` go on where the source before them ends, and take their
            inputs from it.
        stride: The steps from one window to the next. It counts from the first window that fits the
            span.
        eval_stride: The same for eval and test, counted back from the newest window. By default
            they follow `stride`.
        lags: More channels of `"past"`: each target, so many steps earlier, as `sales_lag_7`. A
            series' first window begins after the longest lag.
        lead: The steps skipped between the input and the first target.
        scale: "standard", "minmax", "robust" (median and quartiles) or "log1p", for targets and
            numeric covariates. A dict by column scales only those that it names. It is fitted on
            the training spans only.
        scale_per_window: Whether, after `scale`, each window's targets are standardised in `x` and
            `y` by the mean and deviation of that window's inputs.
        scale_per_series: Whether each series is scaled by itself; by `scale`, or else "standard".
        freq: The step, such as "15min", "D", "B" or "M", if it isn't to be inferred; or "rows" if
            rows are consecutive whatever their times.
        missing: For absent steps and empty cells. "skip" leaves out the windows that touch one.
            "fill" repeats the last value, and adds sample weights that are 0 for a missing target.
            "error" refuses them.
        fill_value: Under "fill", what an absent step of a column really was, as `{"sales": 0}`.
        duplicates: For rows with the same series and step: "error", "first", "last" or "mean".
            Under "mean", a category takes the last value.
        calendar: Features of the local time to add to `"future"`: any of "second", "minute",
            "hour", "day_of_week", "day_of_month", "day_of_year", "week_of_year", "month", "quarter"
            (a sine and a cosine each) and "is_weekend" (0 or 1). True chooses those that suit the
            step.
        eval_start: The first target time of eval, instead of `eval_size`, which counts steps.
        test_start: Likewise, for test.
        end: Rows of `train` from this time on are unused, but for their `future` columns. Other
            sources are read whole.
        as_dict: Whether `x` is a dict even when it has only `"past"`.
        eval_size: Holds out this many steps from the end of each series, before test. A float is a
            share of each series' steps.
        **options: The shared arguments, except `class_weight`.

    Example:
        >>> sales = {"sold": [3, 5, 4, 6, 7, 9]}
        >>> data = kdm.TimeSeriesDataModule(sales, window=3, horizon=2, shuffle=False)
        >>> x, y = next(data.train_dataset().as_numpy_iterator())
        >>> x[0, :, 0].tolist(), y[0, :, 0].tolist()
        ([3.0, 5.0, 4.0], [6.0, 7.0])
    """

    def __init__(
        self,
        train: Any = None,
        *,
        window: int,
        horizon: int | None = None,
        time: Columns = None,
        series: Columns = None,
        targets: Columns = None,
        past: Columns = None,
        future: Columns = None,
        static: Columns = None,
        layout: Literal["long", "wide"] = "long",
        continues: bool = False,
        stride: int = 1,
        eval_stride: int | None = None,
        lags: int | Sequence[int] | None = None,
        lead: int = 0,
        scale: Scale = None,
        scale_per_series: bool = False,
        scale_per_window: bool = False,
        freq: str | int | float | datetime.timedelta | None = None,
        missing: Literal["skip", "fill", "error"] = "skip",
        fill_value: Mapping[str, float] | None = None,
        duplicates: Literal["error", "first", "last", "mean"] = "error",
        calendar: bool | Columns = None,
        eval_start: Moment = None,
        test_start: Moment = None,
        end: Moment = None,
        as_dict: bool = False,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        refuse_times_as_sizes(options)
        super().__init__(train, **options)
        self.window = checks.integer("window", window)
        self.horizon = checks.optional_integer("horizon", horizon)
        self.stride = checks.integer("stride", stride)
        self.lead = checks.integer("lead", lead, 0)
        listed = _lags(lags)
        form = BatchForm(
            Shape(self.window, self.horizon or 1, self.lead, self.stride, max(listed, default=0)),
            squeeze=horizon is None,
            fills=missing == "fill",
            as_dict=checks.flag("as_dict", as_dict),
            eval_stride=checks.optional_integer("eval_stride", eval_stride),
            lags=listed,
            per_window=checks.flag("scale_per_window", scale_per_window),
        )
        columns = {"time": time, "series": series, "targets": targets}
        columns |= {"past": past, "future": future, "static": static}
        roles = SeriesRoles(**{role: checks.names(role, names) for role, names in columns.items()})
        if targets is not None and not roles.targets:
            raise ValueError(f"A forecast needs `targets`, and the list is empty. {TO_CLASSIFY}")
        settings = Settings.checked(
            Core(self),
            roles,
            eval_start=eval_start,
            test_start=test_start,
            end=end,
            freq=freq,
            duplicates=duplicates,
            missing=missing,
            fill_value=fill_value,
            calendar=check_calendar(calendar),
            scale="standard" if scale is None and scale_per_series else scale,
            scale_per_series=checks.flag("scale_per_series", scale_per_series),
            is_wide=checks.choice("layout", layout, ("long", "wide")) == "wide",
            continues=checks.flag("continues", continues),
        )
        _check_combinations(Core(self), settings)
        self.__kind = ForecastKind(settings, form)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def channels(self) -> dict[str, list[str]]:
        """The names along the last axis of "past", "future", "static" and "y"."""
        return Core(self).state().channels(self.__kind.form.lags)

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each channel of category ids, the `input_dim` of an `Embedding`."""
        return Core(self).state().vocab_sizes()

    def vocabulary(self, name: str) -> list[str]:
        """A channel's categories by id: "" for a missing one, "[UNK]", then the rest."""
        return Core(self).state().vocabulary(name)

    def inverse_transform(self, values: npt.ArrayLike, series: Any = None) -> np.ndarray:
        """Turns scaled targets, `[..., targets]`, back into their original units.

        Args:
            values: Such as `y`, or a model's output.
            series: With `scale_per_series`, the key of the training series that the values belong
                to; a tuple, if the key has several columns.
        """
        if self.__kind.form.per_window:
            raise ValueError(
                "With `scale_per_window` each window has its own scale, which the values alone "
                "don't tell. `kdm.predict` gives forecasts in original units."
            )
        state = Core(self).state()
        values, scaler = np.asarray(values, np.float64), state.target_scaler(series)
        count = len(state.roles.targets)
        if count > 1 and values.shape[-1:] != (count,):
            raise ValueError(checks.expected("values", f"of shape [..., {count}]", values.shape))
        return scaler.invert(values).reshape(values.shape) if scaler else values

    def plot_forecast(self, model: Any, split: str | None = None) -> Figure:
        """A model's forecasts against the truth, for a few windows. Needs the `plot` extra.

        Args:
            model: A Keras model, or anything else that has its `predict_on_batch`.
            split: Where the windows come from. By default, the last split that there is.
        """
        split, core = checks.choice("split", split or self.splits[-1], self.splits), Core(self)

        def predict(batch: Batch) -> Any:
            tensors = tf.nest.map_structure(tf.constant, pack(batch))
            x = unpack(core.tail("eval").apply(tensors)).x
            return model.predict_on_batch(tf.nest.map_structure(np.asarray, x))

        panel = Panel(core.stored().parts[split], core.state(), self.__kind.form)
        return pictures.window_forecasts(panel, split, predict)


def _check_combinations(core: Core, settings: Settings) -> None:
    if settings.is_wide:
        for role in ("time", "targets", "past", "future"):
            names = getattr(settings.roles, role)
            if names and (role, names) != ("targets", (VALUE,)):
                raise ValueError(
                    f'layout="wide" takes no `{role}`: its columns are `series`, `static` and '
                    "steps."
                )
    if settings.continues and isinstance(core.held.sources["train"], Mixture):
        raise ValueError("`continues` needs one `train` to go on from, and a Mixture has several.")
    if core.module.class_weight is not None:
        raise ValueError("`class_weight` is for class labels, and a forecast has none.")


def _lags(lags: Any) -> tuple[int, ...]:
    listed = [] if lags is None else lags if np.ndim(lags) else [lags]
    found = tuple(checks.integer("lags", lag) for lag in listed)
    if len(set(found)) < len(found):
        raise ValueError(checks.expected("lags", "distinct numbers of steps", lags))
    return found
