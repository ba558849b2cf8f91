"""`TimeSeriesDataModule`: its arguments, and what it offers beside the batches."""

import datetime
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.tfdata.feed import pack, unpack
from keras_datamodule.features.categorical import FIRST_VALUE
from keras_datamodule.kind import Kind
from keras_datamodule.kind.pictures import Figure
from keras_datamodule.kinds.timeseries import pictures
from keras_datamodule.kinds.timeseries.calendar import check_calendar
from keras_datamodule.kinds.timeseries.frequency import ROWS, check_freq
from keras_datamodule.kinds.timeseries.kind import ForecastKind
from keras_datamodule.kinds.timeseries.panel import BatchForm, Panel
from keras_datamodule.kinds.timeseries.preparation import Settings
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.splits import Cuts
from keras_datamodule.kinds.timeseries.windows import Shape
from keras_datamodule.module.core import Core
from keras_datamodule.module.tabular import TableModule, TableModuleOptions
from keras_datamodule.readers.dates.times import check_options

Columns = str | Sequence[str] | None
Moment = str | int | float | datetime.date | np.datetime64 | None


class TimeSeriesDataModule(TableModule):
    """Forecasting windows over one series or many, split by time.

    `x` is `[batch, window, channels]`: the targets, then `past`. With `future`, `calendar`,
    `static` or `as_dict` it is a dict of that array as `"past"`, of `"future"`,
    `[batch, window + horizon, channels]`, and of `"static"`, `[batch, channels]`. `y` is
    `[batch, horizon, targets]`. A column of text is one channel of category ids.

    Args:
        train: A table with a row for each series and time, in any order; or an array of steps.
        window: The steps of input.
        horizon: The steps to forecast. Without it, `y` is the next step alone: `[batch, targets]`.
        time: The column of times, or several, such as a date and an hour. Without it, rows are
            consecutive steps, numbered from 0.
        series: The column, or columns, that tell series apart.
        targets: The columns to forecast. By default, every numeric one that has no other role.
        past: Covariates that are known only up to the end of the window.
        future: Covariates that are known in advance. To predict, give rows for the steps to
            forecast, with the targets left empty.
        static: Covariates that don't change within a series.
        stride: The steps from one window to the next.
        lead: The steps skipped between the input and the first target.
        scale: "standard", "minmax" or "robust", fitted on the training spans only.
        scale_per_series: Whether each series is scaled by itself; by `scale`, or else "standard".
        freq: The step, such as "15min", "D", "B" or "M", if it isn't to be inferred; or "rows" if
            rows are consecutive whatever their times.
        missing: For absent steps and empty cells. "skip" leaves out the windows that touch one.
            "fill" repeats the last value, and adds sample weights that are 0 for a missing target.
            "error" refuses them.
        duplicates: For rows with the same series and step: "error", "first", "last" or "mean".
        calendar: Features of the time, such as "hour" and "day_of_week", to add to `"future"`.
            True chooses those that suit the step.
        eval_start: The first target time of eval, instead of `eval_size`, which counts steps.
        test_start: Likewise, for test.
        end: Rows of `train` from this time on are unused.
        as_dict: Whether `x` is a dict even when it has only `"past"`.
        **options: Those of every module, such as `eval_size` and `batch_size`, and those of
            tables, such as `time_format` and `timezone`.

    Example:
        >>> data = kdm.TimeSeriesDataModule(
        ...     "sales.csv", time="date", series="store", window=56, horizon=14, eval_size=28
        ... )
        >>> kdm.fit(model, data, epochs=5)
        >>> kdm.predict(model, data)  # The next 14 days of each store.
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
        stride: int = 1,
        lead: int = 0,
        scale: Literal["standard", "minmax", "robust"] | None = None,
        scale_per_series: bool = False,
        freq: str | int | float | datetime.timedelta | None = None,
        missing: Literal["skip", "fill", "error"] = "skip",
        duplicates: Literal["error", "first", "last", "mean"] = "error",
        calendar: bool | Columns = None,
        eval_start: Moment = None,
        test_start: Moment = None,
        end: Moment = None,
        as_dict: bool = False,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        for split in ("eval", "test"):
            size = options.get(f"{split}_size")
            if isinstance(size, str | datetime.date | np.datetime64):
                what = f"a number of steps or a share; a time goes in `{split}_start`"
                raise ValueError(checks.expected(f"{split}_size", what, size))
        super().__init__(train, **options)
        self.window = checks.integer("window", window)
        self.horizon = checks.optional_integer("horizon", horizon)
        self.stride = checks.integer("stride", stride)
        self.lead = checks.integer("lead", lead, 0)
        checks.choice("missing", missing, ("skip", "fill", "error"))
        checks.choice("scale", scale, (None, "standard", "minmax", "robust"))
        checks.flag("scale_per_series", scale_per_series)
        form = BatchForm(
            Shape(self.window, self.horizon or 1, self.lead, self.stride),
            squeeze=horizon is None,
            weighted=missing == "fill",
            as_dict=checks.flag("as_dict", as_dict),
        )
        columns = {"time": time, "series": series, "targets": targets}
        columns |= {"past": past, "future": future, "static": static}
        starts = _moment("eval_start", eval_start), _moment("test_start", test_start)
        settings = Settings(
            SeriesRoles(**{role: checks.names(role, names) for role, names in columns.items()}),
            Cuts(self.eval_size, self.test_size, *starts),
            freq=check_freq(freq),
            end=_moment("end", end),
            duplicates=checks.choice("duplicates", duplicates, ("error", "first", "last", "mean")),
            refuse_missing=missing == "error",
            calendar=check_calendar(calendar),
            scale=scale or ("standard" if scale_per_series else None),
            scale_per_series=scale_per_series,
        )
        check_options(Core(self).held.table_options)
        _check_combinations(Core(self), settings)
        self.__kind = ForecastKind(settings, form)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def channels(self) -> dict[str, list[str]]:
        """The names along the last axis of "past", "future", "static" and "y"."""
        return Core(self).state().channels()

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each channel of category ids, the `input_dim` of an `Embedding`."""
        vocabularies = Core(self).state().vocabularies
        return {name: FIRST_VALUE + len(ids) for name, ids in vocabularies.items()}

    def inverse_transform(self, values: npt.ArrayLike, series: Any = None) -> np.ndarray:
        """Turns scaled targets, `[..., targets]`, back into their original units.

        Args:
            values: Such as `y`, or a model's output.
            series: With `scale_per_series`, the key of the training series that the values belong
                to; a tuple, if the key has several columns.
        """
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
        return pictures.forecasts(panel, split, predict)


def _check_combinations(core: Core, settings: Settings) -> None:
    for split in ("eval", "test"):
        has_start = getattr(settings.cuts, f"{split}_start") is not None
        if has_start and (core.has_source(split) or getattr(settings.cuts, f"{split}_size")):
            other = split if core.has_source(split) else f"{split}_size"
            raise ValueError(f"Pass `{split}_start` or `{other}`, not both.")
    if not settings.roles.time and settings.calendar:
        raise ValueError("`calendar` needs `time`, the column that holds the dates.")
    if not settings.roles.time and settings.freq not in (None, ROWS, 1):
        raise ValueError("`freq` needs `time`. Without it, rows are consecutive steps.")
    if core.module.class_weight is not None:
        raise ValueError("`class_weight` is for class labels, and a forecast has none.")


def _moment(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str | datetime.date | np.datetime64):
        return value
    if not checks.is_number(value):
        raise TypeError(checks.expected(name, 'a time such as "2024-01-31", or a number', value))
    return value.item() if isinstance(value, np.generic) else value
