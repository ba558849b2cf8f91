"""A stored column of token ids, on its way into a batch: marked, truncated and padded."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_datamodule.engine.arrays import Ragged, offsets_of, pad_runs, spans
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.text import check_room
from keras_datamodule.features.tokenizer import Markers, PairMarkers, Tokenizer
from keras_datamodule.kind.rows.state import RowState
from keras_datamodule.kinds.text.kind import TAKES_IDS

UNMARKED = "ids as given"  # In a part's `info`: the columns of ids that get no markers.


@dataclass(frozen=True)
class TokenField:
    """One text column. Its ids are stored whole and unmarked, so these options need no new store.

    Attributes:
        column: Its name in the source.
        prefix: Starts its keys in `x`: "encoder_" makes "encoder_token_ids".
        keeps_end: Whether a long text loses its start.
        has_segments: Whether `x` has its `segment_ids`.
    """

    column: str
    prefix: str
    tokenizer: Tokenizer
    markers: Markers
    max_length: int | None
    keeps_end: bool = False
    has_segments: bool = False

    def __post_init__(self) -> None:
        check_room(self.max_length, self.marker_count)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that its row of ids is made of."""
        return (self.column,)

    @property
    def marker_count(self) -> int:
        """The positions that a row takes beside its text."""
        return self.markers.size

    @property
    def stored(self) -> str:
        """Its name in the store."""
        return stored_name(self.column)

    def pad(self, texts: Ragged, rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[rows, width]` ids and their mask. A longer row keeps its markers."""
        before, after = self.markers
        starts, stops = texts.offsets[rows], texts.offsets[rows + 1]
        ends = np.minimum(stops - starts + len(before), width - len(after))
        # Each run starts early by the markers in front, which then overwrite those places.
        firsts = stops - ends if self.keeps_end else starts - len(before)
        ids, mask = pad_runs(texts.values, firsts, ends + len(after), width, self.tokenizer.pad_id)
        if before:
            ids[:, : len(before)] = before
        for place, marker in enumerate(after):
            ids[np.arange(len(rows)), ends + place] = marker
        return ids, mask

    def gather(self, texts: Sequence[Ragged], rows: np.ndarray, width: int) -> dict[str, Any]:
        """Its part of `x`, from these rows of each of its `columns`."""
        return self.inputs(*self.pad(texts[0], rows, width))

    def inputs(self, ids: np.ndarray, mask: np.ndarray, segments: Any = None) -> dict[str, Any]:
        """Names the arrays: "token_ids", "padding_mask" and perhaps "segment_ids"."""
        x = {f"{self.prefix}token_ids": ids, f"{self.prefix}padding_mask": mask}
        if self.has_segments:
            x[f"{self.prefix}segment_ids"] = np.zeros_like(ids) if segments is None else segments
        return x


@dataclass(frozen=True, kw_only=True)
class PairField(TokenField):
    """Two text columns in one row of ids: [CLS] first [SEP] second [SEP]."""

    second: str
    joint: PairMarkers

    @property
    def columns(self) -> tuple[str, ...]:
        return self.column, self.second

    @property
    def marker_count(self) -> int:
        return self.joint.size

    def gather(self, texts: Sequence[Ragged], rows: np.ndarray, width: int) -> dict[str, Any]:
        joint = self.joint
        whole = [text.offsets[rows + 1] - text.offsets[rows] for text in texts]
        kept = longest_first(whole[0], whole[1], width - joint.size)
        # A row is a series of pieces, each a marker or a text. `starts` is where each one begins.
        sizes = np.ones((len(rows), len(joint.segments)), np.int64)
        slots = [len(joint.before), len(joint.before) + 1 + len(joint.between)]
        sizes[:, slots] = np.column_stack(kept)
        starts = (offsets_of(sizes.ravel())[:-1]).reshape(sizes.shape)
        pieces = np.array([*joint.before, 0, *joint.between, 0, *joint.after], np.int32)
        values = np.repeat(np.tile(pieces, len(rows)), sizes.ravel())
        for text, slot, length in zip(texts, slots, kept, strict=True):
            first = text.offsets[rows + 1] - length if self.keeps_end else text.offsets[rows]
            values[spans(starts[:, slot], length)] = text.values[spans(first, length)]
        segments = np.repeat(np.tile(np.array(joint.segments, np.int32), len(rows)), sizes.ravel())
        runs = starts[:, 0], sizes.sum(axis=1), width
        return self.inputs(
            *pad_runs(values, *runs, self.tokenizer.pad_id), pad_runs(segments, *runs, 0)[0]
        )


def longest_first(first: np.ndarray, second: np.ndarray, room: int) -> list[np.ndarray]:
    """Cuts the longer of two texts until both fit, as Hugging Face's tokenizers do.

    With room for 7: (9, 2) -> (5, 2), (9, 8) -> (4, 3) and (9, 9) -> (3, 4).
    """
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    return [np.where(first > second, longer, shorter), np.where(first > second, shorter, longer)]


def stored_name(column: str) -> str:
    """The name of a text column's ids in the store."""
    return f"ids of {column}"


class TextRowState(RowState):
    """The feature sets, with each side's tokenizer and the columns that it tokenises."""

    def __init__(
        self,
        learnt: Mapping[str, Any],
        tokenizers: Mapping[str, Tokenizer],
        inputs: Sequence[TokenField],
        targets: Sequence[TokenField] = (),
    ) -> None:
        super().__init__(learnt, labels_by_name=False)
        self.tokenizers, self.inputs, self.targets = tokenizers, inputs, targets
        self.table_suffixes = learnt.get("table_suffixes", ())
        self.takes_ids = learnt.get(TAKES_IDS, False)

    def for_part(self, part: Part) -> Self:
        """The state for one source. Columns that came as ids get no markers unless asked for."""
        state, given = copy.copy(self), part.info.get(UNMARKED, ())
        state.inputs = [
            replace(field, markers=Markers()) if field.column in given else field
            for field in self.inputs
        ]
        return state

    def unweighted(self) -> Self:
        """The state without the column of weights, which scores don't heed."""
        state = copy.copy(self)
        state.weight = FeatureSet({}, {})
        return state

    def token_weights(self, is_target: np.ndarray, part: Part, rows: np.ndarray) -> np.ndarray:
        """`[rows, places]`: each row's weight where `is_target`, and 0 elsewhere."""
        weights = is_target.astype(np.float32)
        if self.weight.specs:
            [row_weights] = self.weight.gather(part, rows).values()
            weights *= row_weights[:, None]
        return weights

    def fields(self, labelled: bool) -> list[TokenField]:
        """The texts that a source has."""
        return [*self.inputs, *(self.targets if labelled else ())]
