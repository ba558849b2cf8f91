"""`TimeSeriesDataModule`: its arguments, and the hooks that hand them to the parts."""

import datetime
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import numpy.typing as npt
import polars as pl
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples, Ids
from keras_datamodule.engine.plan.split import EVAL, TEST, TRAIN, HoldOut
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.engine.tfdata.feed import pack, unpack
from keras_datamodule.features.categorical import FIRST_VALUE
from keras_datamodule.kinds.timeseries import forecast, pictures
from keras_datamodule.kinds.timeseries.calendar import check_calendar
from keras_datamodule.kinds.timeseries.examples import decode, split_examples, windows_of
from keras_datamodule.kinds.timeseries.frequency import ROWS, check_freq
from keras_datamodule.kinds.timeseries.panel import BatchForm, Panel
from keras_datamodule.kinds.timeseries.preparation import Preparation, Settings
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.splits import Cuts
from keras_datamodule.kinds.timeseries.state import SeriesState
from keras_datamodule.kinds.timeseries.windows import Shape
from keras_datamodule.module.kind import Job
from keras_datamodule.module.tabular import TableModule, TableModuleOptions
from keras_datamodule.readers.dates import times as dates
from keras_datamodule.readers.types.ids import id_types

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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

    _VIEW_ARGUMENTS = ("window", "horizon", "stride", "lead", "as_dict")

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
        self._layout = BatchForm(
            Shape(self.window, self.horizon or 1, self.lead, self.stride),
            squeeze=horizon is None,
            weighted=missing == "fill",
            as_dict=checks.flag("as_dict", as_dict),
        )
        columns = {"time": time, "series": series, "targets": targets}
        columns |= {"past": past, "future": future, "static": static}
        starts = _moment("eval_start", eval_start), _moment("test_start", test_start)
        self._settings = Settings(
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
        dates.check_options(self._table_options)
        self._check_combinations()

    def _check_combinations(self) -> None:
        settings = self._settings
        for split in ("eval", "test"):
            if getattr(settings.cuts, f"{split}_start") is None:
                continue
            if self._has_source(split) or getattr(self, f"{split}_size"):
                other = split if self._has_source(split) else f"{split}_size"
                raise ValueError(f"Pass `{split}_start` or `{other}`, not both.")
        if not settings.roles.time and settings.calendar:
            raise ValueError("`calendar` needs `time`, the column that holds the dates.")
        if not settings.roles.time and settings.freq not in (None, ROWS, 1):
            raise ValueError("`freq` needs `time`. Without it, rows are consecutive steps.")
        if self.class_weight is not None:
            raise ValueError("`class_weight` is for class labels, and a forecast has none.")

    @property
    def channels(self) -> dict[str, list[str]]:
        """The names along the last axis of "past", "future", "static" and "y"."""
        return self._known.channels()

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each channel of category ids, the `input_dim` of an `Embedding`."""
        return {name: FIRST_VALUE + len(ids) for name, ids in self._known.vocabularies.items()}

    def inverse_transform(self, values: npt.ArrayLike, series: Any = None) -> np.ndarray:
        """Turns scaled targets, `[..., targets]`, back into their original units.

        Args:
            values: Such as `y`, or a model's output.
            series: With `scale_per_series`, the key of the training series that the values belong
                to; a tuple, if the key has several columns.
        """
        values, scaler = np.asarray(values, np.float64), self._known.target_scaler(series)
        count = len(self._known.roles.targets)
        if count > 1 and values.shape[-1:] != (count,):
            raise ValueError(checks.expected("values", f"of shape [..., {count}]", values.shape))
        return scaler.invert(values).reshape(values.shape) if scaler else values

    def plot_forecast(self, model: Any, split: str | None = None) -> "Figure":
        """A model's forecasts against the truth, for a few windows. Needs the `plot` extra.

        Args:
            model: A Keras model, or anything else that has its `predict_on_batch`.
            split: Where the windows come from. By default, the last split that there is.
        """
        split = checks.choice("split", split or self.splits[-1], self.splits)

        def predict(batch: Batch) -> Any:
            tensors = tf.nest.map_structure(tf.constant, pack(batch))
            x = unpack(self._tail("eval").apply(tensors)).x
            return model.predict_on_batch(tf.nest.map_structure(np.asarray, x))

        return pictures.forecasts(self._panel(self._stored().parts[split]), split, predict)

    @property
    def _known(self) -> SeriesState:
        self._ensure_learnt()
        return self._restored

    def _panel(self, part: Part) -> Panel:
        return Panel(part, self._known, self._layout)

    # The hooks of a kind of data. A unit is one span of one series: its train, eval or test.

    def _load(self, job: Job) -> Preparation:
        learnt = None if self._learnt is None else self._restored
        roles = learnt.roles if learnt else self._settings.roles
        types = {} if self._reads_by_hook(job) else id_types(roles.series, job.sources)
        if len(roles.time) > 1 or "%" in (self._table_options.time_format or ""):
            # As written: 18.30 is a time of day, and 2020.10 is not 2020.1.
            types |= {name: "string" for name in roles.time if name not in roles.dynamic}
        types |= learnt.types if learnt else {}
        table = self._read_table(job, columns=roles.named, others=not roles.targets, types=types)
        preparation = Preparation(table, job, self._settings, learnt)
        spans = len(self._spans()) if job.split == "train" else 1
        job.count_units(np.repeat(preparation.timeline.keys.sources, spans))
        return preparation

    def _remedy_for_codes(self, column: str) -> str:
        roles = self._settings.roles
        if column not in roles.named:
            return "If the column is not to be forecast, name those that are in `targets`."
        if column in roles.past + roles.future + roles.static:
            return "If the column holds codes, pass a frame in which it is a column of strings."
        return ""

    def _spans(self) -> list[int]:
        cuts = self._settings.cuts
        has_eval = cuts.eval_size or cuts.eval_start is not None
        has_test = cuts.test_size or cuts.test_start is not None
        return [TRAIN, *[EVAL] * bool(has_eval), *[TEST] * bool(has_test)]

    def _hold_out(self, loaded: Preparation, hold_out: HoldOut, units: int) -> np.ndarray:
        return np.tile(np.array(self._spans(), np.uint8), len(loaded.timeline.keys))

    def _learn(self, loaded: Preparation, is_train: np.ndarray | None) -> dict[str, Any]:
        return loaded.learn().state()

    def _restore(self, learnt: Mapping[str, Any]) -> None:
        self._restored = SeriesState.from_state(learnt)

    def _encode(self, loaded: Preparation, job: Job) -> None:
        loaded.write(self._restored)

    def _examples(self, part: Part, split: str, units: Ids) -> Examples:
        if split == "predict":
            return forecast.latest_examples(self._panel(part))
        return split_examples(self._panel(part), split)

    def _default_predict_part(self, parts: Mapping[str, Part]) -> Part:
        return parts["train"]

    def _predictions(self, part: Part, examples: Examples, outputs: Any) -> pl.DataFrame:
        return forecast.forecast_frame(self._panel(part), outputs)

    def _details(self) -> dict[str, Any]:
        return self._known.details()

    def _decode(self, batch: Batch) -> Batch:
        # `Examples.sample` spread the batch evenly over train, which tells each window's series.
        stored, panel = self._stored(), self._panel(self._stored().parts["train"])
        ids = stored.examples["train"].sample_ids(len(batch.y))
        return decode(panel, windows_of(panel, "train").positions(ids), batch)

    def _draw(self, figure: "Figure") -> None:
        parts = self._stored().parts
        pictures.draw_series(figure, {split: self._panel(part) for split, part in parts.items()})


def _moment(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str | datetime.date | np.datetime64):
        return value
    if not checks.is_number(value):
        raise TypeError(checks.expected(name, 'a time such as "2024-01-31", or a number', value))
    return value.item() if isinstance(value, np.generic) else value
