"""Bounds on what a reader accepts, so that a wrong or hostile file is refused quickly."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from keras_datamodule import checks
from keras_datamodule.errors import DataError

_FREE_EXPANSION = 64 << 20  # Any file may unpack to this size, however small it is.


@dataclass(frozen=True)
class Limits:
    """Bounds on input, well above real use. Pass `limits=kdm.Limits(...)` to move one.

    Args:
        line_bytes: The longest line of a text file, row of a table with its quoted line breaks, or
            item of a JSON array.
        record_bytes: The longest TFRecord record.
        columns: The most columns of a table, or features of a record.
        nesting: The deepest nesting of a JSON value.
        expansion: How many times its own size a compressed file or a workbook may unpack to. In
            Parquet and Arrow files, a number in use counts as two bytes and a string as its length.
            The first 64 MiB are always allowed.
        dense_bytes: The largest dense matrix to build from sparse input, or grid of a sheet.
    """

    line_bytes: int = 64 << 20
    record_bytes: int = 256 << 20
    columns: int = 100_000
    nesting: int = 32
    expansion: int = 500
    dense_bytes: int = 64 << 30

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            checks.integer(name, value)

    @classmethod
    def of(cls, value: Any) -> "Limits":
        """Accepts a `Limits`, None for the defaults, or a dict of them, as configs give."""
        if isinstance(value, cls):
            return value
        try:
            return cls(**(value or {}))
        except TypeError as error:
            raise TypeError(checks.expected("limits", "a kdm.Limits", value)) from error

    def check_expansion(self, path: str, packed: int, unpacked: int) -> None:
        """Refuses a file of `packed` bytes that has unpacked to too many."""
        if unpacked > max(_FREE_EXPANSION, self.expansion * packed):
            raise self.exceeded("expansion", path, "unpacks to too many times its size")

    def exceeded(self, name: str, where: str, what: str) -> DataError:
        """The error for input beyond the limit called `name`."""
        return DataError(
            f"{where}: {what}, beyond the limit of {getattr(self, name):,}. "
            f"If the file is right, pass limits=kdm.Limits({name}=...)."
        )
