"""The options about length: what is too long, and how examples are bucketed and budgeted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keras_datamodule import checks
from keras_datamodule.engine.plan.buckets import Buckets


@dataclass(frozen=True)
class Lengths:
    """The modules' arguments by these names, checked."""

    batch_tokens: int | None = None
    bucket_width: int | None = None
    bucket_boundaries: Sequence[int] | None = None
    too_long: str = "truncate"
    batch_multiple: int = 1

    def __post_init__(self) -> None:
        checks.choice("too_long", self.too_long, ("truncate", "drop"))
        checks.optional_integer("batch_tokens", self.batch_tokens)
        checks.integer("batch_multiple", self.batch_multiple)
        checks.buckets(self.bucket_width, self.bucket_boundaries)

    @property
    def sets_buckets(self) -> bool:
        """Whether the user placed the buckets."""
        return self.bucket_width is not None or self.bucket_boundaries is not None

    def buckets(self, lengths: Mapping[str, np.ndarray], in_order: bool) -> Buckets:
        """Groups by length only on request, since like lengths often have like labels.

        Ungrouped batches are still padded to a bucket's width, which keeps the shapes few.
        """
        grouped = not in_order and (self.sets_buckets or self.batch_tokens is not None)
        return Buckets.by_length(
            lengths, width=self.bucket_width, boundaries=self.bucket_boundaries, grouped=grouped
        )

    def room(self, split: str) -> int | None:
        """The greatest length that fits the budget."""
        rows = self.batch_multiple if split == "train" else 1
        return None if self.batch_tokens is None else self.batch_tokens // rows

    def rows_for(self, width: int, name: str) -> int | None:
        """The rows that the budget holds at the fixed width called `name`."""
        if self.batch_tokens is None:
            return None
        if self.batch_tokens < (needed := width * self.batch_multiple):
            what = f"at least {needed}, for {self.batch_multiple} row(s) of {name}={width}"
            raise ValueError(checks.expected("batch_tokens", what, self.batch_tokens))
        return self.batch_tokens // width
