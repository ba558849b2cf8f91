"""The columns of words and of tags: reading them as lists, checking them, and numbering tags."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import quote, suggest
from keras_datamodule.features.text import refuse_other_types
from keras_datamodule.features.token_ids import as_lists, holds_ids, ids_of
from keras_datamodule.features.tokenizer import flat
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk

MOST_TAGS = 100_000


def lists_of(chunk: Chunk, name: str) -> pl.Series:
    """Each row's words or tags. A string is split at whitespace."""
    refuse_other_types(chunk, name)
    column = chunk.frame[name]
    if not column.dtype.is_nested():
        return column.cast(pl.String).fill_null("").str.extract_all(r"\S+")
    return as_lists(column, pl.Int64 if holds_ids(column.dtype) else pl.String)


def heads(lists: pl.Series, lengths: np.ndarray | pl.Series) -> pl.Series:
    """The first items of each list. [[a, b], [c, d]] and [1, 2] -> [[a], [c, d]]."""
    frame = pl.DataFrame({"lists": lists, "lengths": lengths})
    return frame.select(pl.col("lists").list.head(pl.col("lengths"))).to_series()


def screen_tags(
    words: str, tags: str, names: Sequence[str] | None, count: int, chunk: Chunk, ledger: Ledger
) -> Chunk:
    """Rejects the sentences whose tags don't match their words, or aren't among the classes.

    Args:
        names: The known tags. None accepts any.
        count: The number of class ids.
    """
    sizes = [lists_of(chunk, name).list.len() for name in (words, tags)]
    if (differs := sizes[0] != sizes[1]).any():
        row = differs.arg_true()[0]
        problem = f"there are {sizes[1][row]} tags for {sizes[0][row]} tokens. Give each one tag."
        chunk = chunk.reject(differs, tags, problem, ledger)
    lists, tag = lists_of(chunk, tags), pl.element()
    are_ids = holds_ids(lists.dtype)
    is_named = tag != "" if names is None else tag.is_in(list(names))
    is_known = tag < count if are_ids else is_named
    known = lists.list.eval(is_known.fill_null(False))
    if not (bad := ~known.list.all()).any():
        return chunk
    row = bad.arg_true()[0]
    place = known[row].arg_min()
    if (value := lists[row][place]) in (None, ""):
        problem = f"word {place + 1} has no tag. Fill it in."
    else:
        hint = "" if are_ids else suggest(value, names or ())
        problem = (
            f"the tag of word {place + 1}, {quote(value)}, is not among the {count:,} classes."
            f"{hint} Mend it, or list every tag in `class_names`."
        )
    return chunk.reject(bad, tags, problem, ledger)


def learn_tags(columns: Iterable[pl.Series], given: Sequence[str]) -> dict[str, Any]:
    """The classes: `class_names`, unless the tags are ids, and `num_classes`."""
    found = pooling.pooled(
        lambda: {tag for lists in columns for tag in flat(lists).unique()},
        lambda pieces: sorted(set().union(*pieces)),
    )
    if given or not found or isinstance(found[0], str):
        names = list(given) or found
        return {"class_names": names, "num_classes": len(names)}
    return {"class_names": None, "num_classes": max(2, found[-1] + 1)}


def tag_ids(lists: pl.Series, names: Sequence[str] | None) -> Ragged:
    """The class ids of screened tags."""
    if holds_ids(lists.dtype):
        return ids_of(lists.list.eval(pl.element().clip(-1)))
    ids = flat(lists).cast(pl.Enum(names or ())).to_physical().to_numpy().astype(np.int32)
    return Ragged.from_lengths(ids, lists.list.len().to_numpy())
