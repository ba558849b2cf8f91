"""Cuts stored conversations to length, and lays them out in batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Ragged, offsets_of, pad_runs, spans
from keras_datamodule.engine.plan.examples import Ids, as_array


@dataclass(frozen=True)
class StoredConversations:
    """The stored conversations, each cut to `length` inputs and the token after them.

    Attributes:
        is_answer: For each of `ids.values`, whether it is a target.
        keeps_end: Whether a long conversation loses its start.
    """

    ids: Ragged
    is_answer: np.ndarray
    length: int
    keeps_end: bool

    def cut(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each one's inputs begin among the stored ids, and how many they are."""
        starts, stops = self.ids.offsets[rows], self.ids.offsets[rows + 1]
        lengths = (stops - starts - 1).clip(0, self.length)
        return np.maximum(starts, stops - 1 - lengths) if self.keeps_end else starts, lengths

    def admit(
        self, units: Ids, is_train: bool, drops_long: bool
    ) -> tuple[np.ndarray, dict[str, int]]:
        """The conversations to use, and what was done to them. Only training leaves any out."""
        rows = as_array(units)
        is_long = self.ids.offsets[rows + 1] - self.ids.offsets[rows] - 1 > self.length
        starts, lengths = self.cut(rows[is_long])
        has_answer = self.is_answer[spans(starts + 1, lengths)]
        is_cut_off = is_long.copy()  # Whether truncation leaves no token of any answer.
        is_cut_off[is_long] = ~np.logical_or.reduceat(has_answer, offsets_of(lengths)[:-1])
        notes, keep, cut_off = {}, np.ones(len(rows), bool), int(is_cut_off.sum())
        if not is_train:
            notes["conversations of weight 0, as their answer is wholly cut off"] = cut_off
        elif drops_long:
            notes["conversations dropped as too long"] = int(is_long.sum())
            keep = ~is_long
        else:
            notes["conversations dropped, as their answer is wholly cut off"] = cut_off
            keep = ~is_cut_off
        notes["conversations truncated"] = int((keep & is_long).sum())
        return rows[keep], notes

    def gather(
        self, members: Ragged, width: int, pad_id: int, has_segments: bool
    ) -> tuple[dict[str, Any], np.ndarray, np.ndarray, np.ndarray]:
        """Lays out a batch. Each row of `members` lists the conversations that share a row.

        Returns `x`, `y`, which targets are answers, and which of `members.values` each place is in.
        """
        starts, lengths = self.cut(members.values)
        places, bounds = spans(starts, lengths), offsets_of(lengths)[members.offsets]
        owners = np.repeat(np.arange(len(lengths)), lengths)

        def rows_of(values: np.ndarray, fill: Any = 0) -> np.ndarray:
            return pad_runs(values, bounds[:-1], np.diff(bounds), width, fill)[0]

        mask = np.arange(width) < np.diff(bounds)[:, None]
        x = {"token_ids": rows_of(self.ids.values[places], pad_id), "padding_mask": mask}
        if has_segments:
            segments = (rows_of(owners) - members.offsets[:-1, None] + 1) * mask
            x["segment_ids"] = segments.astype(np.int32)
            x["positions"] = rows_of(places - starts[owners]).astype(np.int32)
        y = rows_of(self.ids.values[places + 1], pad_id)
        return x, y, rows_of(self.is_answer[places + 1]), rows_of(owners)
