"""The frame of `kdm.predict`: how a model's outputs are named, and how ids are joined to them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

Columns = Mapping[str, Any]
Decode = Callable[[str, np.ndarray], Columns]  # From a label's name and its output to columns.


def prediction_frame(
    ids: pl.DataFrame, outputs: Any, labels: Sequence[str] = (), decode: Decode | None = None
) -> pl.DataFrame:
    """Puts the ids beside a model's outputs.

    `decode` turns each output into columns, such as `prediction` and `probability`. Where there
    are several outputs, each one's name comes first: `age_prediction`. Without `decode`, an output
    is one column: `prediction`, its key in a dict, or `prediction_0` for the first of a list.
    """
    if decode is not None:
        named = by_label(outputs, labels)
        columns = {
            f"{name}_{column}" if len(named) > 1 else column: values
            for name, output in named.items()
            for column, values in decode(name, output).items()
        }
        return beside_ids(ids, columns)
    if isinstance(outputs, list | tuple):
        outputs = {f"prediction_{index}": output for index, output in enumerate(outputs)}
    named = outputs if isinstance(outputs, Mapping) else {"prediction": outputs}
    return beside_ids(ids, {n: o[:, 0] if o.shape[1:] == (1,) else o for n, o in named.items()})


def by_label(outputs: Any, labels: Sequence[str]) -> Mapping[str, Any]:
    """Names each output after its label where that is clear, and else by its key or position."""
    if not isinstance(outputs, Mapping):
        listed = outputs if isinstance(outputs, list | tuple) else [outputs]
        names = labels if len(labels) == len(listed) else map(str, range(len(listed)))
        return dict(zip(names, listed, strict=True))
    if len(outputs) == len(labels) == 1:
        return dict(zip(labels, outputs.values(), strict=True))
    return outputs


def beside_ids(ids: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """An id that shares its name with one of `columns` is renamed: `input_prediction`."""
    keys = [key.alias(f"input_{key.name}") if key.name in columns else key for key in ids]
    return pl.DataFrame([*keys, *(pl.Series(name, values) for name, values in columns.items())])
