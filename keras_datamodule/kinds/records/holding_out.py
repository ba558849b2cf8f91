"""Numbers the classes or the groups that a hold-out must respect."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import keys_of
from keras_datamodule.features.cells import Cells
from keras_datamodule.features.labels import Classes, Target
from keras_datamodule.features.spec import Spec
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool

_BANDS = 10  # A numeric label with more than `_LEVELS` values is stratified by its deciles.
_LEVELS = 100


def screen_groups(names: Sequence[str], chunk: Chunk, ledger: Ledger) -> Chunk:
    """Rejects the rows that belong to no group."""
    for name in names:
        problem = 'the group is missing. Fill it in, or pass on_error="skip".'
        chunk = chunk.reject(chunk.frame[name].is_null(), name, problem, ledger)
    return chunk


def groups(chunks: Spool, names: Sequence[str]) -> np.ndarray:
    """Each row's group, counted from 0 in order of first appearance."""
    keys = pl.concat([chunk.frame for chunk in chunks.select(names)])
    groups = _numbered(keys.to_struct())
    firsts = np.unique(groups, return_index=True)[1]  # So that "10" and 10 are split alike.
    return np.argsort(np.argsort(firsts))[groups]


def strata(chunks: Spool, labels: Mapping[str, Spec], stratify: bool | None) -> np.ndarray | None:
    """Each row's class under the first label that can stratify, or None if none is to."""
    for name, spec in labels.items():
        if stratify is not False and isinstance(spec, Classes) and not spec.several:
            return _numbered(keys_of(Cells.of(chunks.column(name)).values))
        if stratify and isinstance(spec, Target) and not spec.shape:
            values = chunks.column(name).fill_null(0)
            if values.n_unique() <= _LEVELS or spec.dtype.startswith("int"):
                return _numbered(values)
            return _numbered(values.rank("min").cast(pl.Int64) * _BANDS // (len(values) + 1))
    if stratify:
        names = ", ".join(map(quote, labels))
        raise ValueError(
            f"`stratify=True` needs a label of one value for each row, unlike {names}."
        )
    return None


def _numbered(values: pl.Series) -> np.ndarray:
    return values.rank("dense").to_numpy().astype(np.int64) - 1
