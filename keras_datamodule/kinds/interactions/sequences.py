"""How a log is stored: its rows in file order, and each user's items once, in order of time.

For the rows (ann, 7), (bob, 5), (ann, 9):

    OWNERS [0, 1, 0]    ITEMS [7, 5, 9]    PLACES [0, 2, 1]    SEQUENCES [[7, 9], [5]]

A row's history is the stretch of its user's sequence that ends at its place, so none is stored.
An owner is a user's number within one source. Users that train lacks all share the unknown id,
but each is a different owner, and so has a history of its own.
"""

from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, concatenated, spans, take_runs
from keras_datamodule.features.categorical import UNKNOWN
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.kind import Part
from keras_datamodule.kinds.interactions.negatives import index_pairs
from keras_datamodule.kinds.interactions.state import USER_FEATURES, InteractionState

# With a value for each row.
OWNERS, ITEMS, TIMES, WEIGHTS, PLACES = "owners", "items", "times", "weights", "places"
# With one for each owner.
SEQUENCES, USER_IDS, LAST_ROWS = "sequences", "user ids", "last rows"
# Frames: each owner's name; and `row` and `item` for the rows whose item has no id.
USER_NAMES, NEW_ITEMS = "user names", "new items"
# In `Part.info`.
USERS_ARE_TEXT, FIRST_ROW = "users are text", "first row"


def time_order(owners: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """The rows by owner, then by time, then in file order, as int32."""
    by_time = None if times is None else np.argsort(times, kind="stable").astype(np.int32)
    # Sorting the owner and the position as one number is several times faster than a stable sort.
    keys = (owners if by_time is None else owners[by_time]).astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    order = keys.astype(np.int32)  # Keeps the low 32 bits.
    return order if by_time is None else by_time[order]


def inverse(order: np.ndarray) -> np.ndarray:
    """Where each row stands in `order`: [2, 0, 1] -> [1, 2, 0]."""
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def arranged(
    owners: np.ndarray, items: np.ndarray, order: np.ndarray, item_ids: int
) -> dict[str, Any]:
    """The columns that histories and negatives are gathered from. `order` is the `time_order`."""
    sequences = Ragged.from_lengths(items[order], np.bincount(owners))
    return {
        OWNERS: owners,
        ITEMS: items,
        SEQUENCES: sequences,
        LAST_ROWS: order[sequences.offsets[1:] - 1],
        PLACES: inverse(order),
        **index_pairs(sequences, item_ids),
    }


def continued(part: Part, earlier: Part, state: InteractionState) -> Part:
    """Puts the earlier source's rows before this one's, in memory, so histories reach back."""
    names = pl.concat([user_names(earlier), own := user_names(part)]).unique(maintain_order=True)
    renumbered = Vocabulary(names.to_list()).lookup(own, -1)
    owners = np.concatenate([earlier[OWNERS], renumbered[part[OWNERS]]])
    by_row = [n for n in part if n in (ITEMS, TIMES, WEIGHTS) or n.startswith(USER_FEATURES)]
    columns = {name: concatenated([earlier[name], part[name]]) for name in by_row}
    order = time_order(owners, columns.get(TIMES))
    columns |= arranged(owners, columns[ITEMS], order, state.item_ids)
    columns[USER_IDS] = state.users.lookup(names, UNKNOWN)
    columns[USER_NAMES] = concatenated([earlier[USER_NAMES], part[USER_NAMES]])
    return Part(part | columns, part.info | {FIRST_ROW: len(earlier[OWNERS])})


def stored_rows(part: Part, rows: np.ndarray) -> np.ndarray:
    """Where a source's rows are in its part. In a `continued` one, they follow the earlier rows."""
    return rows + part.info.get(FIRST_ROW, 0)


def user_names(part: Part) -> pl.Series:
    """Each owner as text. A continued part lists the users of each of its sources."""
    return part.frame(USER_NAMES).to_series().unique(maintain_order=True)


def histories(
    sequences: Ragged, owners: np.ndarray, ends: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The owners' last `width` items before the places `ends`, padded on the left, and the mask."""
    starts = ends.astype(np.int64) - width
    padding = (sequences.offsets[owners] - starts).clip(0).astype(np.int32)
    mask = np.arange(width, dtype=np.int32) >= padding[:, None]
    if starts.min(initial=0) >= 0:
        items = take_runs(sequences.values, starts, width)
    else:
        items = sequences.values.take(starts[:, None] + np.arange(width), mode="clip")
    items *= mask
    return items, mask


def seen_before(
    sequences: Ragged, owners: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The owners' items before the places `ends`: each one's index in `owners`, and the item."""
    starts = sequences.offsets[owners]
    lengths = ends - starts
    return np.repeat(np.arange(len(owners)), lengths), sequences.values[spans(starts, lengths)]
