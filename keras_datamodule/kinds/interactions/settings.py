"""The arguments of `InteractionDataModule`, which describes them, and the keys of its batches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from keras_datamodule import checks
from keras_datamodule.features.spec import Spec

USER, ITEM, HISTORY, HISTORY_MASK = "user", "item", "history", "history_mask"
CANDIDATES, LOG_PROBABILITY = "candidates", "candidate_log_probability"
OF_HISTORY, OF_CANDIDATE = "history_", "candidate_"  # These start the keys of item features.


@dataclass(frozen=True)
class LogColumns:
    """What to read. A feature whose spec is None has it inferred."""

    user: str
    item: str
    time: str | None
    weight: str | None
    user_features: Mapping[str, Spec | None]
    item_features: Mapping[str, Spec | None] | None
    items: Any
    items_key: str

    def __post_init__(self) -> None:
        roles = {"user": self.user, "item": self.item, "time": self.time, "weight": self.weight}
        for role, name in roles.items():
            if checks.column(role, name) is None and role in (USER, ITEM):
                raise TypeError(checks.expected(role, "a column name", name))
        if len(set(named := [name for name in roles.values() if name])) < len(named):
            raise ValueError(f"Expected a different column for each role. Received: {roles}")
        if self.item in self.user_features:
            raise ValueError(
                f"`user_features` names {self.item!r}, the item to predict. Leave it out."
            )
        check_keys(self.user_features, self.item_features or ())


@dataclass(frozen=True)
class CandidateOptions:
    """How examples are gathered. None of these changes what is stored.

    Attributes:
        seed: Decides the fixed negatives of eval and test.
    """

    history: int
    negatives: int
    eval_negatives: int | None
    negative_sampling: str
    seed: int

    def __post_init__(self) -> None:
        checks.integer("history", self.history)
        checks.integer("negatives", self.negatives, 0)
        checks.optional_integer("eval_negatives", self.eval_negatives)
        checks.choice("negative_sampling", self.negative_sampling, ("uniform", "popularity"))


def check_keys(user_features: Iterable[str], item_features: Iterable[str]) -> None:
    """Refuses a feature whose key in a batch would be taken already."""
    taken = {USER, ITEM, HISTORY, HISTORY_MASK, CANDIDATES, LOG_PROBABILITY}
    keys = [(name, start + name) for name in item_features for start in (OF_HISTORY, OF_CANDIDATE)]
    keys += [(name, name) for name in item_features if name == ITEM]
    for name, key in (*keys, *((name, name) for name in user_features)):
        if key in taken:
            raise ValueError(
                f"The feature {name!r} would be {key!r} in a batch, and that key is taken. Rename "
                "the column, or leave it out of the features."
            )
        taken.add(key)
