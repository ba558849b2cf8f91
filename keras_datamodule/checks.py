"""Checks of constructor arguments. Each returns the value, or raises an error that names it."""

import math
import os
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from keras_datamodule import paths

T = TypeVar("T")


def expected(name: str, what: str, value: object) -> str:
    """Words a complaint about an argument as Keras does."""
    return f"Expected `{name}` to be {what}. Received: {name}={value!r}"


def integer(name: str, value: Any, minimum: int = 1) -> int:
    """Accepts a whole number from `minimum` up."""
    what = f"an integer of at least {minimum}"
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(expected(name, what, value))
    if int(value) < minimum:
        raise ValueError(expected(name, what, value))
    return int(value)


def optional_integer(name: str, value: Any, minimum: int = 1) -> int | None:
    """Accepts None too."""
    return None if value is None else integer(name, value, minimum)


def is_number(value: Any) -> bool:
    """Whether `value` is a finite number, and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def rate(name: str, value: Any) -> float | None:
    """Accepts None or a share in (0, 1]."""
    if value is None:
        return None
    if not is_number(value) or not 0 < value <= 1:
        raise ValueError(expected(name, "a number above 0 and at most 1", value))
    return float(value)


def size(name: str, value: Any) -> int | float | None:
    """Accepts None, a fraction (a float below 1) or a count (an int). Zero becomes None."""
    if value is None:
        return None
    is_count = isinstance(value, Integral)
    if not is_number(value) or value < 0 or (value >= 1 and not is_count):
        raise ValueError(expected(name, "a fraction (a float below 1) or a count (an int)", value))
    return (int(value) if is_count else float(value)) or None


def flag(name: str, value: Any) -> bool:
    """Accepts True or False, and not whatever else is truthy."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(expected(name, "True or False", value))
    return bool(value)


def choice(name: str, value: T, choices: Collection[Any]) -> T:
    """Accepts one of `choices`."""
    if not any(type(value) is type(option) and value == option for option in choices):
        raise ValueError(expected(name, "one of " + ", ".join(map(repr, choices)), value))
    return value


def column(name: str, value: Any) -> str | None:
    """Accepts None or one column name."""
    if value is not None and not (isinstance(value, str) and value):
        raise TypeError(expected(name, "a column name", value))
    return value


def buckets(width: Any, boundaries: Any) -> None:
    """Accepts `bucket_width`, rising `bucket_boundaries`, or neither."""
    optional_integer("bucket_width", width)
    if boundaries is None:
        return
    if not isinstance(boundaries, list | tuple | range | np.ndarray):
        raise TypeError(expected("bucket_boundaries", "a list of lengths", boundaries))
    edges = [integer("bucket_boundaries", edge) for edge in boundaries]
    if not edges or edges != sorted(set(edges)):
        raise ValueError(expected("bucket_boundaries", "rising lengths", boundaries))
    if width is not None:
        raise ValueError("Pass `bucket_width` or `bucket_boundaries`, not both.")


def names(name: str, value: Any) -> tuple[str, ...]:
    """Accepts None, one column name or several distinct ones."""
    if value is None:
        return ()
    listed = [value] if isinstance(value, str) else value
    if hasattr(listed, "tolist"):  # The `columns` of a pandas frame, say.
        listed = listed.tolist()
    if not isinstance(listed, Sequence) or not all(isinstance(item, str) for item in listed):
        raise TypeError(expected(name, "a column name or a list of them", value))
    if len(set(listed)) < len(listed):
        raise ValueError(expected(name, "a list that names each column once", value))
    return tuple(listed)


def local_folder(name: str, value: Any) -> Path | None:
    """Accepts None or a local path. Memory maps and atomic renames need a real file system."""
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or paths.is_remote(paths.spelled_out(value)):
        raise ValueError(expected(name, "a local folder", value))
    return Path(paths.spelled_out(value)).absolute()
