"""Columns that hold token ids already, and the stand-in for the tokenizer that made them."""

from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, spans
from keras_datamodule.errors import DataError
from keras_datamodule.features.tokenizer import SpecialIds, Tokenizer
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk

MOST_IDS = 1 << 24  # Far beyond any vocabulary. A larger number is a hash or a key, not an id.


class IdTokenizer(Tokenizer):
    """Knows only how many ids there are. An id's token is its number."""

    def __init__(self, size: int) -> None:
        super().__init__(size, SpecialIds(), lowercase=False)

    def _vocabulary(self) -> list[str]:
        return list(map(str, range(self.own_size)))

    def _state(self) -> dict[str, Any]:
        return {"kind": "ids", "size": self.own_size}

    def _encode(self, texts: pl.Series) -> Ragged:
        raise DataError(
            "Train holds token ids, and there is no tokenizer to turn text into the same ids. "
            "Give ids here too, or name the `tokenizer` that made them."
        )

    def _decode(self, ids: list[int]) -> str:
        return " ".join(map(str, ids))


def holds_ids(dtype: Any) -> bool:
    """Whether a column of this type holds integers, or a list of them in each row."""
    return (dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype).is_integer()


def as_lists(column: pl.Series, item: Any) -> pl.Series:
    """Each cell as a list of `item`. A missing cell is an empty list."""
    return column.cast(pl.List(item), strict=False).fill_null([])


def screen_ids(name: str, size: int | None, chunk: Chunk, ledger: Ledger) -> Chunk:
    """Rejects the rows that hold an id beyond a vocabulary of this size."""
    size, column = size or MOST_IDS, chunk.frame[name]
    if column.dtype.is_nested():
        is_inside = pl.element().is_between(0, size - 1).fill_null(False)
        good = as_lists(column, pl.Int64).list.eval(is_inside).list.all()
    else:
        good = column.cast(pl.Int64, strict=False).is_between(0, size - 1).fill_null(False)
    if good.all():
        return chunk
    ids = column[good.arg_min() : good.arg_min() + 1].explode(empty_as_null=False)  # type: ignore[operator]
    first = next(i for i in ids if i is None or not 0 <= i < size)
    problem = (
        f"{'a missing value' if first is None else first} is not a token id: those run from 0 to "
        f"{size - 1:,}. Check that `tokenizer` made these ids or, without one, set `vocab_size`."
    )
    return chunk.reject(~good, name, problem, ledger)


def ids_of(column: pl.Series) -> Ragged:
    """A screened column's ids."""
    lists = as_lists(column, pl.Int32)
    values = lists.explode(empty_as_null=False).to_numpy().astype(np.int32)
    return Ragged.from_lengths(values, lists.list.len().to_numpy())


def without_trailing(ids: Ragged, token: int) -> Ragged:
    """Takes the run of `token` off each row's end. For 0: [5, 0, 6, 0, 0] -> [5, 0, 6]."""
    others = np.append(-1, np.flatnonzero(ids.values != token))
    last = others[np.searchsorted(others, ids.offsets[1:]) - 1]
    return ids_from(ids, ids.offsets[:-1], (last + 1 - ids.offsets[:-1]).clip(0))


def ids_from(ids: Ragged, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """Makes a row of each run of `ids.values`, given where it starts and how long it is."""
    return Ragged.from_lengths(ids.values[spans(starts, lengths)], lengths)
