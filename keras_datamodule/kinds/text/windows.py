"""Cuts streams of tokens into a language model's examples. No window is ever stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Batch, Ragged, offsets_of, pad_runs
from keras_datamodule.engine.plan.examples import Examples, Ids, Selection


class TokenWindows:
    """The windows over some stretches of a stream. None reaches from one stretch into another.

    Args:
        firsts: [stretches] Where each begins in the stream.
        sizes: [stretches] How many of its places have a target.
        whole: Whether a window must be full. If not, a last short one takes what is left.

    Attributes:
        counts: [stretches] How many windows each has. Their numbers run on across stretches.
    """

    def __init__(
        self, firsts: np.ndarray, sizes: np.ndarray, length: int, stride: int, whole: bool = False
    ) -> None:
        self._firsts, self._sizes, self.length, self._stride = firsts, sizes, length, stride
        if whole:
            counts = (sizes - length) // stride + 1
        else:
            # Enough windows to reach the end, but none that would start beyond it.
            counts = np.minimum(1 - np.minimum(length - sizes, 0) // stride, -(-sizes // stride))
        self.counts = np.maximum(counts, 0)
        self._numbers = offsets_of(self.counts)

    def __len__(self) -> int:
        return int(self._numbers[-1])

    def places(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[windows, length]` places in the stream, and the mask of the real ones."""
        stretches = np.searchsorted(self._numbers, numbers, side="right") - 1
        starts = (numbers - self._numbers[stretches]) * self._stride
        steps = np.arange(self.length)
        mask = steps < (self._sizes[stretches] - starts)[:, None]
        return (self._firsts[stretches] + starts)[:, None] + steps, mask


@dataclass(frozen=True)
class TokenStream:
    """A running text's ids.

    Attributes:
        shift: How far a target lies after its input.
        next_only: Whether only the last place has a target.
    """

    ids: np.ndarray
    pad_id: int
    shift: int
    next_only: bool

    def gather(self, places: np.ndarray, mask: np.ndarray) -> Batch:
        """The batch at these places."""
        x = {"token_ids": self._read(places, mask), "padding_mask": mask}
        if self.next_only:
            return Batch(x, self.ids[places[:, -1] + self.shift])
        return Batch(x, self._read(places + self.shift, mask), mask.astype(np.float32))

    def _read(self, places: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.where(mask, _read_ids(self.ids, places), self.pad_id)


class PackedDocuments:
    """Documents laid end to end, each with a place for every token and one for its end.

    A document's inputs are the start token and its own, so its first token is a target too. One
    that crosses a window's border goes on in the next as a new segment.

    Attributes:
        offsets: [documents + 1] Where each begins in that stream.
    """

    def __init__(
        self,
        ids: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        special: tuple[int, int, int],
        has_segments: bool,
    ) -> None:
        self._ids, self._starts, self._has_segments = ids, starts, has_segments
        self._pad_id, self._start_id, self._end_id = special
        self.offsets = offsets_of(lengths + 1)

    def gather(self, places: np.ndarray, mask: np.ndarray) -> Batch:
        """The batch at these places."""
        places = np.where(mask, places, places[:, :1])
        documents = np.searchsorted(self.offsets, places, side="right") - 1
        within = places - self.offsets[documents]
        stored = self._starts[documents] + within
        inputs = np.where(within == 0, self._start_id, _read_ids(self._ids, stored - 1))
        is_end = places + 1 == self.offsets[documents + 1]
        targets = np.where(is_end, self._end_id, _read_ids(self._ids, stored))
        x = {"token_ids": np.where(mask, inputs, self._pad_id), "padding_mask": mask}
        segments = {
            "segment_ids": ((documents - documents[:, :1] + 1) * mask).astype(np.int32),
            "positions": (np.minimum(within, np.arange(mask.shape[1])) * mask).astype(np.int32),
        }
        x |= segments if self._has_segments else {}
        return Batch(x, np.where(mask, targets, self._pad_id), mask.astype(np.float32))


def prompts(
    texts: Ragged, rows: Ids, keep: int, width: int, pad_id: int, has_segments: bool
) -> Examples:
    """Texts to continue: the last `keep` tokens of each, padded to `width` as in training."""

    def gather(selection: Selection) -> Batch:
        ends = texts.offsets[selection.ids + 1]
        starts = np.maximum(texts.offsets[selection.ids], ends - keep)
        token_ids, mask = pad_runs(texts.values, starts, ends - starts, width, pad_id)
        return Batch(one_segment(token_ids, mask, has_segments))

    notes = {"prompts cut to their last tokens": int((texts.lengths > keep).sum())}
    return Examples(rows, gather, notes=notes)


def one_segment(token_ids: np.ndarray, mask: np.ndarray, has_segments: bool) -> dict[str, Any]:
    """The `x` of rows that each hold one text."""
    x = {"token_ids": token_ids, "padding_mask": mask}
    if has_segments:
        x["segment_ids"] = mask.astype(np.int32)
        x["positions"] = np.arange(mask.shape[1], dtype=np.int32) * mask
    return x


def _read_ids(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`values[places]`. A place out of range gives an arbitrary id, which callers overwrite."""
    return values.take(places, mode="clip") if len(values) else np.zeros(places.shape, np.int32)
