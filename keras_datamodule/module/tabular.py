"""The base of the built-in modules: table options, and a `read` that users can override."""

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from keras_datamodule.errors import DataError
from keras_datamodule.features.feature_set import FeatureSet, Pass
from keras_datamodule.features.labels import cover_classes
from keras_datamodule.ledger import Ledger
from keras_datamodule.module.arguments import ModuleOptions
from keras_datamodule.module.arrays import call_read
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.kind import Job
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.sources import Source, resolve
from keras_datamodule.readers.marks import Marks
from keras_datamodule.readers.memory.frames import to_frame
from keras_datamodule.readers.reading import Reading, TableOptions, declare_codes
from keras_datamodule.readers.tables import ColumnType, Table, read_table, table_from

_MARKS = "decimal_marks"  # Beside what the kind itself learns.


class TableModuleOptions(ModuleOptions, total=False):
    """The keywords that every built-in module takes. `TableModule` describes those added here."""

    separator: str | None
    decimal: str | None
    encoding: str | None
    header: bool | int | None
    na_values: Sequence[str | float] | None
    time_format: str | None
    timezone: str | None
    skip_footer: int | None
    sheet: str | int | None


class TableModule(DataModule):
    """A module whose sources are columns. Each option is detected unless it is given.

    Args:
        train: As for `DataModule`.
        separator: The character between cells.
        decimal: "." or ",". The other one, a space or an apostrophe may group digits.
        encoding: Any text encoding that Python knows.
        header: Whether a row names the columns, or the number of lines above that row.
        na_values: More spellings of a missing value.
        time_format: A `strftime` pattern.
        timezone: The zone of times that carry no offset.
        skip_footer: The number of lines to leave out at the end of each file.
        sheet: The name of a workbook's sheet, or its position from 0.
        **options: Those of `DataModule`.
    """

    _train_marks = Marks()  # From when train is read until `_adopt` keeps them.

    def __init__(
        self,
        train: Any = None,
        *,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        header: bool | int | None = None,
        na_values: Sequence[str | float] | None = None,
        time_format: str | None = None,
        timezone: str | None = None,
        skip_footer: int | None = None,
        sheet: str | int | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(train, **options)
        self._table_options = TableOptions(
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
        with tempfile.TemporaryDirectory() as scratch:
            reading = Reading(Path(scratch), self._table_options, self.limits)
            reading = self._informed(reading)
            for chunk in self._read_file(resolve("path", path), reading):
                yield chunk.frame

    def _read_file(self, sources: Sequence[Source], reading: Reading) -> Iterator[Chunk]:
        """What the default `read` yields. A kind that knows more formats extends it."""
        return iter(read_table(sources, reading).chunks)

    def _cover_classes(self, labels: FeatureSet, rows: Pass, ledger: Ledger) -> None:
        """Widens the labels, learnt as "y", to hold a split's. A saved module keeps the size that
        its model was built for.
        """
        cover_classes(labels, rows, ledger, widen=self._saved is None)
        self._learnt = self._ensure_learnt() | {"y": labels.state()}

    def _read_table(
        self,
        job: Job,
        *,
        columns: Sequence[str] = (),
        optional: Sequence[str] = (),
        others: bool = True,
        types: Mapping[str, ColumnType] = {},
    ) -> Table:
        """`read_table` on the job's sources, through the user's `read` if there is one."""
        wanted: Any = {"columns": columns, "optional": optional, "others": others, "types": types}
        job = dataclasses.replace(job, reading=self._informed(job.reading))
        if not self._reads_by_hook(job):
            table = read_table(job.sources, job.reading, **wanted)
        else:
            table = table_from(self._hook_chunks(job), job.reading, **wanted)
            if not table.chunks.rows:
                raise DataError(f"{job.sources[0]}: `{type(self).__name__}.read` yielded no rows.")
        if self._learnt is None:
            self._train_marks = table.marks
        return table

    def _informed(self, reading: Reading) -> Reading:
        """Adds what only the module knows."""
        marks = Marks((self._learnt or {}).get(_MARKS, {}))
        return dataclasses.replace(reading, marks=marks, remedy_for_codes=self._remedy_for_codes)

    def _remedy_for_codes(self, column: str) -> str:
        """What to do if a column that was taken for numbers holds codes. It may be empty."""
        return declare_codes(column)

    def _adopt(self, learnt: dict[str, Any]) -> None:
        marks, self._train_marks = self._train_marks, Marks()
        super()._adopt({_MARKS: marks.state} | learnt if marks.state else learnt)

    def _reads_by_hook(self, job: Job) -> bool:
        """Whether a user's `read` takes the place of the built-in readers."""
        return self._overrides("read") and any(source.files for source in job.sources)

    def _hook_chunks(self, job: Job) -> Iterator[Chunk]:
        for source in job.sources:
            if not source.files:
                yield from read_table([source], job.reading).chunks
            for path in source.files:
                row = 1
                for columns in call_read(self.read, path, path, job.reading.ledger):
                    frame = to_frame(columns, path)
                    yield Chunk.at(frame, path, "row", row, source.index)
                    row += frame.height
