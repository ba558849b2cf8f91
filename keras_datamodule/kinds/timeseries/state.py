"""Everything that is learnt from train, and its stored form."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from keras_datamodule import checks
from keras_datamodule.features.categorical import FIRST_VALUE
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.scalers import Scaler
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.kinds.timeseries.calendar import channel_names
from keras_datamodule.kinds.timeseries.frequency import Frequency
from keras_datamodule.kinds.timeseries.keys import KeyIndex, index_of
from keras_datamodule.kinds.timeseries.roles import SeriesRoles
from keras_datamodule.kinds.timeseries.scaling import Scaling, of_series
from keras_datamodule.readers.dates.times import TimeFormat
from keras_datamodule.readers.types.inference import ColumnType


@dataclass(frozen=True)
class SeriesState:
    """What turns any later source into the same inputs as train.

    Attributes:
        types: Of the targets and covariates.
        calendar: The calendar features.
        dynamic: For the columns of `roles.dynamic`.
        static: For the columns of `roles.static`.
        by_series: With `scale_per_series`, a scaler for each of `keys`.
        keys: The series that `by_series` is for, as `Keys.state` gives them.
        label: The label of windows that have one.
    """

    roles: SeriesRoles
    types: Mapping[str, ColumnType]
    format: TimeFormat
    frequency: Frequency
    calendar: tuple[str, ...]
    vocabularies: Mapping[str, Vocabulary]
    dynamic: Scaling
    static: Scaling
    by_series: Scaler | None
    keys: Mapping[str, list[str]]
    label: FeatureSet | None = None

    @functools.cached_property
    def key_index(self) -> KeyIndex:
        """The row of `by_series` for each key."""
        return index_of(self.keys, len(self.by_series.center) if self.by_series else 0)

    def channels(self, lags: Sequence[int] = ()) -> dict[str, list[str]]:
        """What lies along the last axis of each part of a batch."""
        roles = self.roles
        lagged = [f"{name}_lag_{lag}" for lag in lags for name in roles.targets]
        parts = {
            "past": [*roles.targets, *roles.past, *lagged],
            "future": [*roles.future, *channel_names(self.calendar)],
            "static": list(roles.static),
            "y": list(roles.targets),
        }
        return {part: names for part, names in parts.items() if names}

    def vocab_sizes(self) -> dict[str, int]:
        """How many ids each channel of categories has."""
        return {name: FIRST_VALUE + len(ids) for name, ids in self.vocabularies.items()}

    def vocabulary(self, name: str) -> list[str]:
        """What each id of a channel of categories stands for."""
        if name not in self.vocabularies:
            what = f"a channel of categories: {', '.join(self.vocabularies) or 'there is none'}"
            raise ValueError(checks.expected("name", what, name))
        return ["", "[UNK]", *self.vocabularies[name].values]

    def target_scaler(self, series: Any) -> Scaler | None:
        """The scaler of the targets of the training series that has this key."""
        scaler = self.by_series or self.dynamic.scaler
        if self.by_series:
            key = series if isinstance(series, tuple) else () if series is None else (series,)
            is_only = not key and len(self.by_series.center) == 1  # A lone series needs no key.
            row = 0 if is_only else self.key_index.get(tuple(map(str, key)))
            if row is None:
                what = "the key of one training series, since each has its own scale"
                raise ValueError(checks.expected("series", what, series))
            scaler = of_series(self.by_series, row)
        return scaler and scaler.select(slice(len(self.roles.targets)))

    def details(self, lags: Sequence[int] = ()) -> dict[str, Any]:
        """What `describe()` shows."""
        details: dict[str, Any] = {
            f"channels of {part}": names for part, names in self.channels(lags).items()
        }
        details |= {f"categories of {name}": len(ids) for name, ids in self.vocabularies.items()}
        if scaler := self.dynamic.scaler:
            method = scaler.method
            if not isinstance(method, str):
                pairs = zip(self.roles.dynamic, method, strict=True)
                method = ", ".join(f"{name}: {own}" for name, own in pairs if own)
            details["scale"] = method + ", for each series" * bool(self.by_series)
        if scaler and not self.by_series:
            for name, center, spread in zip(
                self.roles.targets[:10], scaler.center, scaler.spread, strict=False
            ):
                details[f"scale of {name}"] = {"center": float(center), "spread": float(spread)}
        return details

    def state(self) -> dict[str, Any]:
        """JSON for `from_state`. Saved modules hold it, so its layout is a stored format."""
        return {
            "roles": {role: list(names) for role, names in vars(self.roles).items()},
            "types": dict(self.types),
            "time_format": dataclasses.asdict(self.format),
            "frequency": dataclasses.asdict(self.frequency),
            "calendar": list(self.calendar),
            "vocabularies": {name: known.values for name, known in self.vocabularies.items()},
            "dynamic": self.dynamic.state(),
            "static": self.static.state(),
            "by_series": self.by_series and self.by_series.state(),
            "keys": dict(self.keys),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuilds it from its `state()`."""
        return cls(
            SeriesRoles(**{role: tuple(names) for role, names in state["roles"].items()}),
            state["types"],
            TimeFormat(**state["time_format"]),
            Frequency(**state["frequency"]),
            tuple(state["calendar"]),
            {name: Vocabulary(known, FIRST_VALUE) for name, known in state["vocabularies"].items()},
            Scaling.from_state(state["dynamic"]),
            Scaling.from_state(state["static"]),
            state["by_series"] and Scaler.from_state(state["by_series"]),
            state["keys"],
            FeatureSet.from_state(state["label"], "y") if state.get("label") else None,
        )
