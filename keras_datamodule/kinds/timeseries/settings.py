"""The arguments that decide what is stored, and their checks."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from keras_datamodule import checks
from keras_datamodule.errors import DataError, quote, suggest
from keras_datamodule.features.scalers import METHODS, Method
from keras_datamodule.kinds.timeseries.frequency import ROWS, check_freq
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.splits import Cuts
from keras_datamodule.module.core import Core
from keras_datamodule.readers.dates.times import check_options

Columns = str | Sequence[str] | None
Moment = str | int | float | datetime.date | np.datetime64 | None
Scale = Literal["standard", "minmax", "robust", "log1p"] | Mapping[str, str | None] | None


@dataclass(frozen=True)
class Settings:
    """The module's arguments of the same names.

    Attributes:
        is_followed: Whether `eval` or `test` has a source of its own.
    """

    roles: SeriesRoles
    cuts: Cuts
    freq: Any
    end: Any
    duplicates: str
    missing: str
    scale: Any
    is_followed: bool
    calendar: bool | tuple[str, ...] = ()
    scale_per_series: bool = False
    fill_value: Mapping[str, float] = field(default_factory=dict)
    is_wide: bool = False
    continues: bool = False

    @classmethod
    def checked(
        cls,
        core: Core,
        roles: SeriesRoles,
        *,
        eval_start: Moment,
        test_start: Moment,
        end: Moment,
        **given: Any,
    ) -> "Settings":
        """Checks the arguments that both modules take. `given` are further fields, by name."""
        starts = _moment("eval_start", eval_start), _moment("test_start", test_start)
        cuts, end = Cuts(core.module.eval_size, core.module.test_size, *starts), _moment("end", end)
        checks.choice("missing", given["missing"], ("skip", "fill", "error"))
        checks.choice("duplicates", given["duplicates"], ("error", "first", "last", "mean"))
        scale = given["scale"]
        for method in scale.values() if isinstance(scale, Mapping) else [scale]:
            checks.choice("scale", method, (None, *METHODS))
        given["freq"] = check_freq(given["freq"])
        given["fill_value"] = _fills(given["fill_value"], given["missing"])
        check_options(core.held.table_options)
        for split in ("eval", "test"):
            has_start = getattr(cuts, f"{split}_start") is not None
            if has_start and (core.has_source(split) or getattr(cuts, f"{split}_size")):
                other = split if core.has_source(split) else f"{split}_size"
                raise ValueError(f"Pass `{split}_start` or `{other}`, not both.")
        is_followed = core.has_source("eval") or core.has_source("test")
        settings = cls(roles, cuts, end=end, is_followed=is_followed, **given)
        if not (roles.time or settings.is_wide):
            if settings.calendar:
                raise ValueError("`calendar` needs `time`, the column that holds the dates.")
            if settings.freq not in (None, ROWS, 1):
                raise ValueError("`freq` needs `time`. Without it, rows are consecutive steps.")
        return settings

    def method(self, names: Sequence[str], categorical: Sequence[str]) -> Method | None:
        """The scaling method of these columns: one for all, one for each, or None."""
        if isinstance(self.scale, Mapping):
            return tuple(map(self.scale.get, names))
        if self.scale == "log1p":
            return tuple(None if name in categorical else "log1p" for name in names)
        return self.scale

    def check_columns(self, roles: SeriesRoles, categorical: Sequence[str], source: str) -> None:
        """Refuses an entry of `scale` or `fill_value` that is for no column of numbers."""
        scaled = self.scale if isinstance(self.scale, Mapping) else {}
        for argument, given, names in (
            ("scale", [name for name in scaled if scaled[name]], roles.dynamic + roles.static),
            ("fill_value", list(self.fill_value), roles.dynamic),
        ):
            known = [name for name in names if name not in categorical]
            if unknown := set(given) - set(known):
                name = min(unknown)
                raise DataError(
                    f"{source}: `{argument}` names {quote(name)}, which is none of the numeric "
                    f"channels: {', '.join(map(quote, known[:10]))}.{suggest(name, known)}"
                )


def refuse_times_as_sizes(options: Mapping[str, Any]) -> None:
    """Says where a time goes, before the base class refuses it as a size."""
    for split in ("eval", "test"):
        if isinstance(size := options.get(f"{split}_size"), str | datetime.date | np.datetime64):
            what = f"a number of steps or a share; a time goes in `{split}_start`"
            raise ValueError(checks.expected(f"{split}_size", what, size))


def _fills(fills: Any, missing: str) -> dict[str, float]:
    if fills is None:
        return {}
    if not isinstance(fills, Mapping) or not all(map(checks.is_number, fills.values())):
        raise TypeError(checks.expected("fill_value", 'numbers by column, as {"sales": 0}', fills))
    if fills and missing != "fill":
        raise ValueError('`fill_value` needs missing="fill".')
    return {name: float(value) for name, value in fills.items()}


def _moment(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str | datetime.date | np.datetime64):
        return value
    if not checks.is_number(value):
        raise TypeError(checks.expected(name, 'a time such as "2024-01-31", or a number', value))
    return value.item() if isinstance(value, np.generic) else value
