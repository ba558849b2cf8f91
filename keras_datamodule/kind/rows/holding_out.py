"""Numbers the classes or the groups that a hold-out must respect."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.features.categorical import keys_of
from keras_datamodule.features.cells import Cells
from keras_datamodule.features.labels import Classes, Target
from keras_datamodule.features.spec import Spec
from keras_datamodule.readers.spool import Spool

_BANDS = 10  # A numeric label with more than `_LEVELS` values is stratified by its deciles.
_LEVELS = 100


def groups(keys: pl.DataFrame) -> np.ndarray:
    """Each row's group, counted from 0 in order of first appearance."""
    groups = numbered(keys.to_struct()) - 1
    firsts = np.unique(groups, return_index=True)[1]  # So that "10" and 10 are split alike.
    return np.argsort(np.argsort(firsts))[groups]


def strata(chunks: Spool, labels: Mapping[str, Spec], stratify: bool | None) -> np.ndarray | None:
    """Each row's class under the first label that can stratify, or None if none is to."""
    for name, spec in labels.items():
        if stratify is not False and isinstance(spec, Classes) and not spec.several:
            return numbered(keys_of(Cells.of(chunks.column(name)).values))
        if stratify and isinstance(spec, Target) and not spec.shape:
            values = chunks.column(name).fill_null(0)
            if values.n_unique() <= _LEVELS or spec.dtype.startswith("int"):
                return numbered(values)
            return numbered(values.rank("min").cast(pl.Int64) * _BANDS // (len(values) + 1))
    if stratify:
        names = ", ".join(map(quote, labels))
        raise ValueError(
            f"`stratify=True` needs a label of one value for each row, unlike {names}."
        )
    return None


def numbered(values: pl.Series) -> np.ndarray:
    """["b", "a", "b"] -> [2, 1, 2]. A missing value gets 0."""
    return values.rank("dense").fill_null(0).to_numpy().astype(np.int64)
