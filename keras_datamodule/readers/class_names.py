"""Hugging Face stores a `ClassLabel` as ids. This gives such columns their names back."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.readers.files import access, saved_datasets
from keras_datamodule.readers.matching import fold
from keras_datamodule.readers.types.cells import RawChunk
from keras_datamodule.readers.types.inference import NUMERIC, ColumnType


def declared_in(features: Any, column: str = "") -> dict[str, list[str]]:
    """The class names of each column that has some, from a dataset's features as JSON."""
    if isinstance(features, list):  # How older versions spell a list.
        return declared_in(features[0], column)
    if not isinstance(kind := features.get("_type"), str):
        inner = (
            declared_in(one, f"{column}.{key}" if column else key) for key, one in features.items()
        )
        return {name: names for found in inner for name, names in found.items()}
    if kind == "ClassLabel":
        return {column: list(features["names"])}
    return declared_in(features["feature"], column) if "feature" in features else {}


def declared_beside(path: str) -> dict[str, list[str]]:
    """As `declared_in`, for an Arrow file in a folder that `save_to_disk` wrote."""
    if not ((info := saved_datasets.info_path(path)) and access.is_file(info)):
        return {}
    try:
        with access.open_raw(info) as file:
            return declared_in(json.loads(file.read())["features"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{info}: the file is damaged ({error!r}). Save it again.") from error


def with_names(
    raw: RawChunk, types: Mapping[str, ColumnType], met: dict[str, list[str]]
) -> RawChunk:
    """Replaces ids by names, and notes each column's names in `met`, in order.

    Ids stay where numbers are asked for, as for the grades of a ranking, and where two classes
    share a name. A negative id, which marks an unlabelled row, becomes a missing value.
    """
    if not raw.classes:
        return raw
    chunk, classes = raw.chunk, {fold(column): own for column, own in raw.classes.items()}
    columns = []
    for ids in chunk.frame:
        names = classes.get(fold(ids.name))
        is_list = isinstance(ids.dtype, pl.List | pl.Array)
        has_ids = getattr(ids.dtype, "inner", ids.dtype).is_integer()
        if (
            names
            and has_ids
            and types.get(ids.name) not in NUMERIC
            and len(set(names)) == len(names)
        ):
            ids = ids.cast(pl.List(pl.Int64)) if is_list else ids
            if len(beyond := ((ids.list.max() if is_list else ids) >= len(names)).arg_true()):
                problem = f"the id is beyond the {len(names)} names of its ClassLabel. Fix it."
                raise chunk.error(beyond[0], ids.name, problem)
            naming: Any = {"old": range(len(names)), "new": names, "default": None}
            if is_list:
                ids = ids.list.eval(pl.element().replace_strict(**naming))
            else:
                ids = ids.replace_strict(**naming)
            met[ids.name] = list(dict.fromkeys([*met.get(ids.name, ()), *names]))
        columns.append(ids)
    return dataclasses.replace(raw, chunk=chunk.with_frame(pl.DataFrame(columns)))
