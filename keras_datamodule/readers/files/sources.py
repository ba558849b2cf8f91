"""What users pass as `train`, `eval`, `test` or `predict`, resolved to files or data."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.errors import DataError, printable, quote
from keras_datamodule.readers.files.access import find_files, is_file, is_remote, same_file_key


class Mixture:
    """Several sources as one `train`, sampled by weight and interleaved evenly.

    Args:
        sources: A list of sources with the same columns. One vocabulary and one scaler serve all.
        weights: Each source's share of the examples seen. By default, its share of all examples.
        epoch_size: Examples in an epoch. By default, as many as the sources hold together.

    Example:
        >>> old, new = {"x": np.zeros((90, 1))}, {"x": np.ones((10, 1))}
        >>> data = kdm.DataModule(kdm.Mixture([old, new], [1, 3]), batch_size=100)
        >>> int(next(data.train_dataset().as_numpy_iterator()).sum())
        75
    """

    def __init__(
        self,
        sources: Sequence[Any],
        weights: Sequence[float] | None = None,
        epoch_size: int | None = None,
    ) -> None:
        if not isinstance(sources, list | tuple) or not sources:
            raise ValueError(checks.expected("sources", "a list of sources", sources))
        for source in sources:
            check_source("sources", source)
        if weights is not None and not (
            isinstance(weights, list | tuple | np.ndarray)
            and len(weights) == len(sources)
            and all(checks.is_number(weight) and weight >= 0 for weight in weights)
            and sum(weights) > 0
        ):
            what = f"{len(sources)} numbers, none negative and not all 0"
            raise ValueError(checks.expected("weights", what, weights))
        self.sources = list(sources)
        self.weights = None if weights is None else [float(weight) for weight in weights]
        self.epoch_size = checks.optional_integer("epoch_size", epoch_size)

    def __repr__(self) -> str:
        return f"Mixture({self.sources!r}, weights={self.weights}, epoch_size={self.epoch_size})"


@dataclass(frozen=True)
class LineFiles:
    """A dict source's column that lives in files, one value per line."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """One resolved source: `files`, or else `data`.

    Attributes:
        name: What errors call it when there is no file to name: "train", or "train[1]".
        files: In reading order.
        data: An array, a frame, a dataset, a list of dicts, or a dict of columns and `LineFiles`.
        index: Its place in a mixture, for `Chunk.at`.
        is_request: Whether errors give a row's index from 0, as the caller's list has it.
    """

    name: str
    files: tuple[str, ...] = ()
    data: Any = None
    index: int = 0
    is_request: bool = False

    @property
    def paths(self) -> list[str]:
        """Every file that reading this source opens."""
        columns = self.data.values() if isinstance(self.data, dict) else ()
        aligned = [column.paths for column in columns if isinstance(column, LineFiles)]
        return [*self.files, *(path for paths in aligned for path in paths)]

    def __str__(self) -> str:
        first, *others = self.paths or [self.name]
        return f"{first} and {len(others)} more" if others else first


def is_path(value: object) -> bool:
    """Whether `value` is a `str` or a `Path`."""
    return isinstance(value, str | os.PathLike)


def is_paths(value: object) -> bool:
    """Whether `value` names files: a path or a list of paths."""
    return is_path(value) or (isinstance(value, list | tuple) and all(map(is_path, value)))


def is_dataset(value: object) -> bool:
    """Whether `value` is a `tf.data.Dataset`, without importing TensorFlow."""
    return hasattr(value, "element_spec") and hasattr(value, "as_numpy_iterator")


def is_rows(value: object) -> bool:
    """Whether `value` is a list of dicts, one for each row."""
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def is_hugging_face(value: object, kind: str = "Dataset") -> bool:
    """Whether `value` is of this class of the `datasets` library, without importing that."""
    found = getattr(sys.modules.get("datasets"), kind, None)  # The user's may have that name too.
    is_theirs = isinstance(found, type) and hasattr(found, "with_format")
    return is_theirs and isinstance(value, found)  # type: ignore[arg-type]


def check_source(name: str, source: Any) -> None:
    """Refuses what can't be a source. Touches no file."""
    is_data = isinstance(source, Mapping | pl.LazyFrame) or hasattr(source, "__array__")
    if is_hugging_face(source, "DatasetDict"):
        raise TypeError(
            f"`{name}` is a DatasetDict. Pass one of its splits: {', '.join(map(quote, source))}."
        )
    is_data = is_data or is_rows(source) or is_hugging_face(source)
    if not (is_paths(source) or is_data or is_dataset(source)):
        raise TypeError(
            f"Expected `{name}` to be a path, a list of paths, an array, a frame, a dict of "
            f"columns, a list of dicts, a Hugging Face Dataset or a tf.data.Dataset. "
            f"Received: {name}={quote(repr(source))}"
        )


def resolve(name: str, source: Any) -> list[Source]:
    """Finds a source's files. A mixture gives one `Source` for each of its own."""
    if isinstance(source, Mixture):
        return [_resolve(f"{name}[{i}]", one, i) for i, one in enumerate(source.sources)]
    return [_resolve(name, source, 0)]


def _resolve(name: str, source: Any, index: int) -> Source:
    check_source(name, source)
    if is_paths(source):
        return Source(name, files=_once_each(name, _expand(name, source)), index=index)
    for number, row in enumerate(source if is_rows(source) else (), 1):
        if not isinstance(row, Mapping):
            raise DataError(
                f"{name}, row {number}: {quote(repr(row))} is not a dict, unlike the rows above. "
                "Fix it, or leave it out."
            )
    if isinstance(source, Mapping):
        source = {key: _resolve_column(name, key, column) for key, column in source.items()}
    return Source(name, data=source, index=index)


def _expand(name: str, patterns: Any) -> tuple[str, ...]:
    patterns = [patterns] if is_path(patterns) else patterns
    if not patterns:
        raise DataError(f"`{name}` is an empty list. Give it at least one file.")
    return tuple(file for pattern in patterns for file in find_files(pattern))


def _once_each(name: str, files: tuple[str, ...]) -> tuple[str, ...]:
    """Drops a file's second match, whose rows could land in both train and eval."""
    if name == "predict" or len(files) == 1:
        return files
    first: dict[Any, str] = {}
    repeated = []
    for path in files:
        if (key := same_file_key(path)) in first:
            repeated.append(path)
        first.setdefault(key, path)
    if repeated:
        warnings.warn(
            f"`{name}` matches {len(repeated):,} file(s) again, such as {printable(repeated[0])}. "
            "Each is read once. To see some data more often, use a kdm.Mixture.",
            stacklevel=2,
        )
    return tuple(first.values())


def _resolve_column(name: str, key: str, column: Any) -> Any:
    if is_path(column):
        return LineFiles(_expand(name, column))
    if not isinstance(column, list | tuple) or not column:
        return column
    if any(isinstance(item, os.PathLike) for item in column[:1]) and is_paths(column):
        return LineFiles(_expand(name, column))
    # Only local names are tried: a column of URLs is data, and must not cause a request.
    if all(isinstance(item, str) and not is_remote(item) and is_file(item) for item in column):
        raise DataError(
            f"`{name}`, column {quote(key)}: every string in the list names a file, so it could "
            "mean the files or the strings. Pass `Path`s for files, or a NumPy array for strings."
        )
    return column
