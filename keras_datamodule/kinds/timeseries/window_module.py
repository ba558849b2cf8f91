"""`WindowDataModule`: its arguments, and what it offers beside the batches."""

import datetime
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from keras_datamodule import checks
from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.spec import Spec
from keras_datamodule.kind import Kind
from keras_datamodule.kinds.timeseries.panel import BatchForm
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.settings import (
    Columns,
    Moment,
    Scale,
    Settings,
    refuse_times_as_sizes,
)
from keras_datamodule.kinds.timeseries.window_kind import WindowKind
from keras_datamodule.kinds.timeseries.windows import Shape
from keras_datamodule.module.core import Core
from keras_datamodule.module.tabular import TableModule, TableModuleOptions


class WindowDataModule(TableModule):
    """Windows of series to classify or to score: activities, remaining life, anomalies.

    `x` is `[batch, window, channels]`. `y` is `[batch]`, class ids for a label of text and else its
    numbers. Without a label, `y` is `x`, for an autoencoder. No two splits share a step.

    Args:
        train: A table with a row for each series and time, in any order; or an array of steps.
        window: The steps of a window.
        label: The column that labels each step, or None for an autoencoder. `{"state":
            kdm.Categorical()}` makes classes of numbers, and `{"life":
            kdm.Numeric(scale="standard")}` scales a number.
        features: The channels. By default, every numeric column that has no other role. A column of
            text is one channel of ids.
        series: The column, or columns, that tell series apart.
        time: The column of times, or several. Without it, rows are consecutive steps.
        stride: The steps from one window to the next.
        eval_stride: The same for eval and test, counted back from the newest window.
        label_at: A window has the label of its "last" step, or of the "majority". Among equally
            common labels, that is the lowest id.
        split_by: "time" holds out the end of each series, and `eval_size` and `test_size` count
            steps. "series" holds out whole series at random, and they count those; if each series
            has one class, every class gets its share.
        scale: "standard", "minmax", "robust" or "log1p", or a dict of those by column. It is
            fitted on the training steps only.
        scale_per_window: Whether each window's channels are standardised by that window.
        missing: For absent steps and empty cells. "skip" leaves out the windows that touch one,
            "fill" repeats the last value, and "error" refuses them. Labels are never filled.
        fill_value: Under "fill", what an absent step of a column really was, as `{"clicks": 0}`.
        freq: The step, such as "15min" or "D", if it isn't to be inferred; or "rows" if rows are
            consecutive whatever their times.
        duplicates: For rows with the same series and step: "error", "first", "last" or "mean".
        eval_start: The first time of eval, instead of `eval_size`.
        test_start: Likewise, for test.
        end: Rows of `train` from this time on are unused.
        **options: The shared arguments.

    Example:
        >>> steps = {"shake": [0.1, 0.2, 0.9, 0.8], "activity": ["walk", "walk", "run", "run"]}
        >>> data = kdm.WindowDataModule(steps, window=2, label="activity", shuffle=False)
        >>> x, y = next(data.train_dataset().as_numpy_iterator())
        >>> x.shape, [data.class_names[label] for label in y]
        ((3, 2, 1), ['walk', 'run', 'run'])
    """

    def __init__(
        self,
        train: Any = None,
        *,
        window: int,
        label: str | Mapping[str, Spec] | None = None,
        features: Columns = None,
        series: Columns = None,
        time: Columns = None,
        stride: int = 1,
        eval_stride: int | None = None,
        label_at: Literal["last", "majority"] = "last",
        split_by: Literal["time", "series"] = "time",
        scale: Scale = None,
        scale_per_window: bool = False,
        missing: Literal["skip", "fill", "error"] = "skip",
        fill_value: Mapping[str, float] | None = None,
        freq: str | int | float | datetime.timedelta | None = None,
        duplicates: Literal["error", "first", "last", "mean"] = "error",
        eval_start: Moment = None,
        test_start: Moment = None,
        end: Moment = None,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        refuse_times_as_sizes(options)
        super().__init__(train, **options)
        self.window = checks.integer("window", window)
        self.stride = checks.integer("stride", stride)
        form = BatchForm(
            Shape(self.window, 0, stride=self.stride),
            fills=missing == "fill",
            eval_stride=checks.optional_integer("eval_stride", eval_stride),
            per_window=checks.flag("scale_per_window", scale_per_window),
        )
        name, spec = _label(label)
        times, keys = checks.names("time", time), checks.names("series", series)
        channels = checks.names("features", features)
        _check_columns(name, times, keys, channels)
        if features is not None and not channels:
            raise ValueError(checks.expected("features", "one column or more", features))
        splits_by_series = checks.choice("split_by", split_by, ("time", "series")) == "series"
        if splits_by_series and (eval_start is not None or test_start is not None):
            raise ValueError('`eval_start` and `test_start` are times, and need split_by="time".')
        if name is None and self.class_weight is not None:
            raise ValueError("`class_weight` needs a `label`.")
        settings = Settings.checked(
            Core(self),
            SeriesRoles(time=times, series=keys, past=channels),
            eval_start=eval_start,
            test_start=test_start,
            end=end,
            freq=freq,
            duplicates=duplicates,
            missing=missing,
            fill_value=fill_value,
            scale=scale,
        )
        by_majority = checks.choice("label_at", label_at, ("last", "majority")) == "majority"
        self.__kind = WindowKind(settings, form, name, spec, by_majority, splits_by_series)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def channels(self) -> list[str]:
        """The names along the last axis of `x`."""
        return list(Core(self).state().roles.past)

    @property
    def num_classes(self) -> int | None:
        """How many scores a classifier must give.

        For a label of whole numbers from 0 up it is the greatest of any split plus one; for other
        numbers, or without a label, None.
        """
        label = Core(self).state().label
        return label and next(iter(label.encoders.values())).num_classes

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each channel of category ids, the `input_dim` of an `Embedding`."""
        return Core(self).state().vocab_sizes()

    def vocabulary(self, name: str) -> list[str]:
        """A channel's categories by id: "" for a missing one, "[UNK]", then the rest."""
        return Core(self).state().vocabulary(name)


def _label(label: Any) -> tuple[str | None, Spec | None]:
    if not isinstance(label, Mapping):
        return checks.column("label", label), None
    specs = list(label.values())
    if len(specs) != 1 or not isinstance(specs[0], Categorical | Numeric) or specs[0].shape:
        what = "a column name, or a dict of one name and its kdm.Categorical or kdm.Numeric"
        raise TypeError(checks.expected("label", what, label))
    return checks.column("label", next(iter(label))), specs[0]


def _check_columns(
    label: str | None, time: tuple[str, ...], series: tuple[str, ...], features: tuple[str, ...]
) -> None:
    if label in features:
        raise ValueError(
            f"{quote(label)} is the `label` and is also in `features`, so the model would be given "
            "its answer. Take it out of `features`."
        )
    if label in time:
        raise ValueError(f"{quote(label)} is both the `label` and the `time`. Name another.")
    if both := set(series) & set(features):
        raise ValueError(
            f"{quote(min(both))} is in `series` and in `features`. Take it out of one."
        )
