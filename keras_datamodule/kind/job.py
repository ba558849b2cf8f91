"""`Job`: what a kind is given to prepare one source, and the calling of a user's `read`."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.engine.store.columns import PartWriter
from keras_datamodule.errors import DataError
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.access import file_size, is_file
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.memory.frames import to_frame
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tables import ColumnType, Table, read_table, table_from

# The key, in a part's `info` and in what is learnt, of the decimal marks that train's cells showed.
MARKS = "decimal_marks"


class WantedColumns(NamedTuple):
    """The arguments of `Job.read_table`, for the jobs that read in a way of their own."""

    columns: Sequence[str] = ()
    optional: Sequence[str] = ()
    others: bool = True
    types: Mapping[str, ColumnType] = {}


@dataclass(frozen=True)
class Job:
    """The preparation of one source.

    Attributes:
        split: "train", "eval", "test" or "predict". A predict source needs no labels and may lose
            no row, so its ledger never skips.
        sources: One, or a mixture's several. Each has `files`, or else `data` in memory.
        reading: The options for readers. Its `ledger` counts what `describe()` reports.
        part: Where the encoded columns go: `part.append({"name": array})`.
        sizes: What is to be held out of this source.
        read: The module's `read`, if a subclass overrides it.
    """

    split: str
    sources: Sequence[Source]
    reading: Reading
    part: PartWriter
    sizes: HoldOut
    read: Callable[[Any], Any] | None

    @property
    def reads_by_hook(self) -> bool:
        """Whether a user's `read` takes the place of the built-in readers."""
        return self.read is not None and any(source.files for source in self.sources)

    def count_units(self, units: int | np.ndarray) -> None:
        """Records how many units there are.

        For a mixture, give the index of each unit's source instead, in ascending order, as
        `table.chunks.sources()` does.
        """
        if np.ndim(units) == 0 and len(self.sources) > 1:
            raise ValueError("For a Mixture, `count_units` needs the index of each unit's source.")
        counts = np.bincount(units, minlength=len(self.sources)) if np.ndim(units) else [units]
        self.part.info["units"] = list(map(int, counts))

    def read_table(
        self,
        *,
        columns: Sequence[str] = (),
        optional: Sequence[str] = (),
        others: bool = True,
        types: Mapping[str, ColumnType] = {},
    ) -> Table:
        """Reads the sources as one table, from any table format or through the user's `read`.

        Args:
            columns: Names that must exist.
            optional: Names that may exist.
            others: Whether to keep the remaining columns.
            types: Such as "float" or "string", for the columns whose type isn't to be inferred.
        """
        wanted = WantedColumns(columns, optional, others, types)._asdict()
        if self.read is not None and not all(source.files for source in self.sources):
            warnings.warn(
                f"`{self.split}` holds data in memory or a dict, which doesn't pass through your "
                "`read`. Apply the same changes to it yourself, or pass a file.",
                stacklevel=2,
            )
        if not self.reads_by_hook:
            table = read_table(self.sources, self.reading, **wanted)
        elif not (table := table_from(self._hook_chunks(), self.reading, **wanted)).chunks.rows:
            raise no_examples(self.sources[0], self.reading.ledger, "`read` yielded no rows")
        self.part.info[MARKS] = table.marks.state
        return table

    def call_read(self, argument: Any, name: str) -> Iterator[Any]:
        """Yields what the user's `read` yields or returns, and names the file in its errors."""
        assert self.read is not None
        with self.skipping_file():
            try:
                chunks = self.read(argument)
                is_one = isinstance(chunks, Mapping | pl.LazyFrame) or hasattr(chunks, "shape")
                yield from [chunks] if is_one else chunks or ()
            except Exception as error:
                if isinstance(argument, str) and is_file(argument) and not file_size(argument):
                    raise DataError(f"{name} is empty. Fill it or remove it.") from error
                cause = str(error) if isinstance(error, ValueError) else repr(error)
                message = cause if name in cause else f"{name}: {cause}"
                if isinstance(error, ValueError) or self.reading.ledger.skip_faults:
                    raise DataError(message) from error
                error.args = (f"{name}: {error}",)  # It keeps its type, for callers who catch it.
                error.add_note(f"Raised by `read` for {name}.")
                raise

    @contextlib.contextmanager
    def skipping_file(self) -> Iterator[None]:
        """Under `on_error="skip"`, a `DataError` inside leaves the rest of one file out."""
        try:
            yield
        except DataError as fault:
            self.reading.ledger.fault(fault)
            self.reading.ledger.count("files left unfinished", 1)

    def _hook_chunks(self) -> Iterator[Chunk]:
        for source in self.sources:
            if not source.files:
                yield from read_table([source], self.reading).chunks
            for path in source.files:
                row = 1
                for columns in self.call_read(path, path):
                    frame = to_frame(columns, path)
                    yield Chunk.at(frame, path, "row", row, source.index)
                    row += frame.height


def no_examples(source: Source, ledger: Ledger, problem: str = "") -> DataError:
    """The error for a source with no good record."""
    cause = f" Bad records were skipped: {ledger.first_fault}" if ledger.first_fault else ""
    problem = problem or f"no examples for `{source.name}`"
    return DataError(f"{source}: {problem}. Check the source.{cause}")
