"""A stored column of token ids, on its way into a batch: marked, truncated and padded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Ragged, pad_runs
from keras_datamodule.errors import DataError
from keras_datamodule.features.text import check_room
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.kind.rows.state import RowState


@dataclass(frozen=True)
class TokenField:
    """One text column. The store has its ids bare, so no option here causes a rebuild.

    Attributes:
        column: Its name in the source.
        prefix: Starts its keys in `x`.
    """

    column: str
    prefix: str
    tokenizer: Tokenizer
    markers: Markers
    max_length: int | None

    def __post_init__(self) -> None:
        check_room(self.max_length, self.markers)

    @property
    def stored(self) -> str:
        """Its name in the store."""
        return f"ids of {self.column}"

    def pad(self, texts: Ragged, rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[rows, width]` ids and their mask. A longer row keeps its markers."""
        before, after = self.markers
        starts = texts.offsets[rows]
        ends = np.minimum(texts.offsets[rows + 1] - starts + len(before), width - len(after))
        pad_id = self.tokenizer.pad_id
        ids, mask = pad_runs(texts.values, starts - len(before), ends + len(after), width, pad_id)
        if before:
            ids[:, : len(before)] = before
        for place, marker in enumerate(after):
            ids[np.arange(len(rows)), ends + place] = marker
        return ids, mask

    def inputs(self, ids: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
        """Its part of `x`."""
        return {f"{self.prefix}token_ids": ids, f"{self.prefix}padding_mask": mask}


class TextRowState(RowState):
    """The feature sets, with each side's tokenizer and the columns that it tokenises."""

    def __init__(
        self,
        learnt: Mapping[str, Any],
        tokenizers: Mapping[str, Tokenizer],
        inputs: Sequence[TokenField],
        targets: Sequence[TokenField],
    ) -> None:
        super().__init__(learnt, labels_by_name=False)
        self.tokenizers, self.inputs, self.targets = tokenizers, inputs, targets
        self.table_suffixes = learnt.get("table_suffixes", ())

    def fields(self, labelled: bool) -> list[TokenField]:
        """The texts that a source has."""
        return [*self.inputs, *(self.targets if labelled else ())]


def read_ids(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`values[places]`, with anything at all for the places outside, which callers overwrite."""
    return values.take(places, mode="clip") if len(values) else np.zeros(places.shape, np.int32)


def start_and_end(tokenizer: Tokenizer) -> tuple[int, int]:
    """The ids that open and close a text. T5 opens with its padding, and GPT-2 with its end."""
    if tokenizer.end_id is None:
        raise DataError(
            "The tokenizer has no end token, such as </s> or [SEP], and texts must be marked with "
            "one here. Add one to its file, or use another `tokenizer`."
        )
    return tokenizer.pad_id if tokenizer.start_id is None else tokenizer.start_id, tokenizer.end_id
