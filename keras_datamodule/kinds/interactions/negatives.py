"""Draws items that a user never touched, for many examples at once.

A draw depends on its key and its example alone. Changing a result breaks saved checkpoints.
"""

import itertools
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Ragged, offsets_of, spans
from keras_datamodule.engine.plan.randomness import key_of, random_bits
from keras_datamodule.features.categorical import FIRST_VALUE, NO_VALUE
from keras_datamodule.kind import Part

# Two stored columns tell whether a user has touched an item.
# `PAIRS` holds `owner * item_ids + item` for each distinct pair, ascending, for a binary search.
# `HINTS` is a Bloom filter with one hash, which spares most draws that search. A user has a 32-bit
# word for each of their rows, and each of their items sets one bit. If a drawn item's bit is clear,
# the user has certainly not touched it.
PAIRS, HINTS = "pairs", "hints"

_REDRAWS = 3
_ROWS_AT_ONCE = 1 << 20
_DRAWS_AT_ONCE = 1 << 15  # Few enough to stay in the processor's cache.


def index_pairs(sequences: Ragged, item_ids: int) -> dict[str, Any]:
    """The columns that tell whether a user has touched an item."""
    offsets, lengths = sequences.offsets, sequences.lengths
    pairs, hints = np.empty(offsets[-1], np.int64), np.zeros(offsets[-1], np.uint32)
    cuts = np.unique([*offsets.searchsorted(range(0, offsets[-1], _ROWS_AT_ONCE)), len(lengths)])
    count = 0
    for first, stop in itertools.pairwise(cuts):
        owners = np.repeat(np.arange(first, stop), lengths[first:stop])
        items = sequences.values[offsets[first] : offsets[stop]]
        np.bitwise_or.at(hints, *_hint_of(items, offsets[owners], lengths[owners]))
        own = np.sort(owners * item_ids + items)
        own = own[np.append(True, own[1:] != own[:-1])]
        pairs[count : count + len(own)] = own
        count += len(own)
    return {PAIRS: pairs[:count], HINTS: hints}


def _hint_of(
    items: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which word of `HINTS` an item has among its user's, and which bit of that word."""
    unsigned = items.view(np.uint32)
    return starts + (unsigned >> 5) % lengths.astype(np.uint32), np.uint32(1) << (unsigned & 31)


class NegativeSampler:
    """Draws with replacement, from all items alike or in proportion to their `counts`."""

    def __init__(self, part: Part, offsets: np.ndarray, counts: np.ndarray, uniform: bool) -> None:
        self._pairs, self._hints, self._offsets = part[PAIRS], part[HINTS], offsets
        self._uniform = uniform
        # A draw is a lottery in which each item holds as many tickets as its weight. With the
        # weights [2, 1], tickets 0 and 1 belong to the first item, and ticket 2 to the second.
        self._weights = np.arange(len(counts)) >= FIRST_VALUE if uniform else counts
        self._first_tickets = offsets_of(self._weights)
        self._tickets = int(self._first_tickets[-1])
        # An item without a training row counts as having one, as -inf would ruin a loss.
        self._logs = np.log(np.maximum(self._weights, 1) / self._tickets).astype(np.float32)
        self._logs[NO_VALUE] = 0

    def log_probabilities(self, items: np.ndarray) -> np.ndarray:
        """The log of each item's chance in one draw from the whole catalogue."""
        return self._logs.take(items)

    def fill(self, out: np.ndarray, owners: np.ndarray, ids: np.ndarray, key: int) -> None:
        """Draws a row of `out` for each example. An owner who has touched everything gets 0.

        A draw that hits a touched item is repeated a few times, and then left to `_draw_untouched`.
        """
        count = out.shape[1]
        step, suspects = max(1, _DRAWS_AT_ONCE // count), []
        for start in range(0, len(ids), step):
            own = slice(start, start + step)
            out[own] = items = self._draw(key, ids[own, None] * count + np.arange(count))
            suspects.append(
                start * count + np.flatnonzero(self._maybe_touched(owners[own, None], items))
            )
        rows, slots = np.divmod(np.concatenate(suspects), count)
        for attempt in range(1 + _REDRAWS):
            touched = self._touched(owners[rows], out[rows, slots])
            if not touched.any():
                return
            rows, slots = rows[touched], slots[touched]
            own_key, draws = key_of(key, attempt), ids[rows] * count + slots
            if attempt < _REDRAWS:
                out[rows, slots] = self._draw(own_key, draws)
            else:
                out[rows, slots] = self._draw_untouched(own_key, draws, owners[rows])

    def _draw(self, key: int, draws: np.ndarray) -> np.ndarray:
        return self._items_of(_below(self._tickets, key, draws))

    def _items_of(self, tickets: np.ndarray) -> np.ndarray:
        if self._uniform:
            return tickets.astype(np.int32) + np.int32(FIRST_VALUE)
        return (self._first_tickets.searchsorted(tickets, side="right") - 1).astype(np.int32)

    def _maybe_touched(self, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        starts = self._offsets[owners]
        words, bits = _hint_of(items, starts, self._offsets[owners + 1] - starts)
        return (self._hints.take(words) & bits) != 0

    def _touched(self, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = owners.astype(np.int64) * len(self._weights) + items
        return self._pairs.take(self._pairs.searchsorted(pairs), mode="clip") == pairs

    def _draw_untouched(self, key: int, draws: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Draws from the untouched items alone. It takes time for every item the owners touched.

        It draws a number n, and picks the n-th ticket that no touched item holds. That is n plus
        the taken tickets with at most n free ones before them. If tickets 1 and 2 are taken, each
        has one free ticket before it, so n = 0 gives ticket 0, and n = 1 gives ticket 3.
        """
        item_ids = len(self._weights)
        distinct, owner = np.unique(owners.astype(np.int64), return_inverse=True)
        starts, stops = (self._pairs.searchsorted((distinct + up) * item_ids) for up in (0, 1))
        items = self._pairs[spans(starts, stops - starts)] % item_ids
        bounds, taken = offsets_of(stops - starts), offsets_of(self._weights[items])
        # The owners' free tickets are numbered in one run, so that one search serves them all.
        index = np.repeat(np.arange(len(distinct)), stops - starts)
        free_before = index * self._tickets + self._first_tickets[items] - taken[:-1]
        first_free = np.arange(len(distinct) + 1) * self._tickets - taken[bounds]
        free = np.diff(first_free)[owner]
        chosen = first_free[owner] + _below(free, key, draws)
        tickets = chosen + taken[free_before.searchsorted(chosen, side="right")]
        return np.where(free > 0, self._items_of(tickets - owner * self._tickets), NO_VALUE)


def _below(bounds: int | np.ndarray, key: int, draws: np.ndarray) -> np.ndarray:
    """A random integer below each bound. Scaling random bits is faster than a remainder."""
    bits = random_bits(key, draws)
    bits >>= np.uint64(11)
    return (bits.view(np.int64) * (bounds * 2.0**-53)).astype(np.int64)
