"""The base of the built-in modules: table options, and a `read` that users can override."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from keras_datamodule.kind.arrays.kind import ArrayKind
from keras_datamodule.module.arguments import ModuleOptions
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by
from keras_datamodule.module.help import WholeSignature, spell_out
from keras_datamodule.module.watching import is_ours
from keras_datamodule.readers.files.sources import resolve
from keras_datamodule.readers.reading import TableOptions


class TableModuleOptions(ModuleOptions, total=False):
    """The keywords that every built-in module takes. `TableModule` describes those added here."""

    separator: str | None
    decimal: str | None
    encoding: str | None
    header: bool | int | Sequence[int] | None
    na_values: Sequence[str | float] | None
    time_format: str | None
    timezone: str | None
    skip_footer: int | None
    sheet: str | int | None


class TableModule(DataModule):
    """A module whose sources are columns. Each option is detected unless it is given.

    Args:
        train: As for `DataModule`.
        separator: What stands between cells, such as "," or "::". It is no pattern, except that
            r"\\s+" is any run of spaces and tabs. This and the table options below are detected
            unless they are given.
        decimal: "." or ",". The other one, a space or an apostrophe may group digits.
        encoding: Any text encoding that Python knows.
        header: Whether a row names the columns, or the number of lines above that row. For a header
            of several lines, such as names above units, their positions from 0: `[0, 1]`. Without a
            header, columns are `column_0`, `column_1` and so on.
        na_values: More spellings of a missing value. A number, such as -999, also matches "-999.0".
            With `[]`, "NA" is a value in a column of strings.
        time_format: A `strftime` pattern. Or what numbers mean: "number", "year", "excel",
            "epoch_s", "epoch_ms", "epoch_us" or "epoch_ns".
        timezone: The zone of times that carry no offset.
        skip_footer: The number of lines to leave out at the end of each file, not counting blank
            ones. 0 says that there is no footer.
        sheet: The name of a workbook's sheet, or its position from 0.
        **options: The shared arguments, except `batch_tokens`, `bucket_width` and
            `bucket_boundaries`.
    """

    __signature__ = WholeSignature()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_ours(cls):
            spell_out(cls)

    def __init__(
        self,
        train: Any = None,
        *,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        header: bool | int | Sequence[int] | None = None,
        na_values: Sequence[str | float] | None = None,
        time_format: str | None = None,
        timezone: str | None = None,
        skip_footer: int | None = None,
        sheet: str | int | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        # Text and ranking modules take `batch_tokens` and buckets as arguments of their own.
        if refused := options.keys() & ArrayKind.view_arguments:
            name = type(self).__name__
            raise TypeError(f"{name}() got an unexpected keyword argument {min(refused)!r}.")
        super().__init__(train, **options)
        held_by(self).table_options = TableOptions(
            separator=separator,
            decimal=decimal,
            encoding=encoding,
            header=header,
            na_values=na_values,
            time_format=time_format,
            timezone=timezone,
            skip_footer=skip_footer,
            sheet=sheet,
        )

    def read(self, path: str) -> Any:
        """Yields one file's rows as Polars frames.

        Override it to read another format, or to change what `super().read(path)` yields. Yield
        frames (Polars or pandas) or dicts of columns. Data in memory doesn't pass through it.
        """
        recipe, learnt = Core(self).recipe(), held_by(self).learnt
        with tempfile.TemporaryDirectory() as scratch:
            # As for "predict", no bad row is skipped here, where nobody would count it.
            reading = recipe.reading("predict", Path(scratch), learnt)
            sources = resolve("path", path)
            for chunk in recipe.kind.read_file(sources, reading, learnt and learnt.state):
                yield chunk.frame


spell_out(TableModule)
