"""The error for faults in data, and the phrases that error messages share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class DataError(ValueError):
    """A fault in the data. The message says where it is, what it is and how to mend it."""

    def __str__(self) -> str:
        # Messages hold file names and cells, whose control characters a terminal would act on.
        return "\n".join(map(printable, super().__str__().split("\n")))


class NoSuchFileError(DataError):
    """A path names no file."""


class NoSuchColumnError(DataError):
    """A source lacks a column that was asked for."""


class NewerFormatError(ValueError):
    """A later release wrote a saved module, a checkpoint or a run's folder."""


class MissingExtraError(ImportError):
    """An optional dependency is needed and not installed."""


def quote(value: object, limit: int = 60) -> str:
    """Shows a user's value in a message: quoted, short, and with control characters escaped."""
    text = str(value)
    if len(text) > limit:
        text = text[:limit] + "..."
    return f'"{printable(text)}"'


def printable(text: str) -> str:
    """Escapes the characters that a terminal would act on instead of showing."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns ` Did you mean "x"?` for the known name nearest to `name`, or an empty string."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {quote(by_folded[nearest[0]])}?" if nearest else ""


def refuse_newer_format(path: object, version: int, newest: int) -> None:
    """Raises if what is stored at `path` has a format version beyond the `newest` we know."""
    if version > newest:
        raise NewerFormatError(
            f"{path} has format version {version}, and this release reads up to {newest}. "
            "Upgrade keras_datamodule."
        )


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or names the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs {module.partition(".")[0]}, which comes with the "{extra}" extra '
            f'(keras-datamodule[{extra}]). In a clone of the project: pip install ".[{extra}]"'
        ) from error
