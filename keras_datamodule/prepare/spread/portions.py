"""Divides sources into pieces, and gives a kind the job of reading one."""

import dataclasses
import math
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError
from keras_datamodule.kind import HoldOut, Job
from keras_datamodule.kind.job import MARKS, WantedColumns
from keras_datamodule.prepare.recipe import Recipe
from keras_datamodule.readers import pieces
from keras_datamodule.readers.agreement import Types, agreed_table
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.class_names import with_names
from keras_datamodule.readers.files.access import is_remote
from keras_datamodule.readers.files.sources import LineFiles, Source
from keras_datamodule.readers.formats import read_raw
from keras_datamodule.readers.matching import ColumnChoice, select
from keras_datamodule.readers.memory.frames import normalize, to_frame
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table
from keras_datamodule.readers.types.cells import RawChunk
from keras_datamodule.readers.types.survey import Survey

# How a source is cut depends only on its files, so a rerun with other workers reuses the pieces.
PIECES = 16  # A small source has about this many. A large one has pieces of `MOST_BYTES`.
MOST_BYTES = 128 << 20
LEAST_SPAN_BYTES = 8 << 20


@dataclass(frozen=True)
class Portion:
    """What one piece reads.

    Attributes:
        source: Its files. Its `index` is that of its source in a mixture.
        span: The bytes to read, if one of those files is cut into several pieces.
        is_last: Whether its source ends with it.
    """

    source: Source
    span: pieces.FilePiece | None = None
    is_last: bool = False

    def seen_from(self, folder: str) -> "Portion":
        """The same for a worker, if its relative paths start in another folder than its own."""
        if os.getcwd() == folder:
            return self

        def whole(path: str) -> str:
            return path if is_remote(path) else os.path.join(folder, path)

        span = self.span and dataclasses.replace(self.span, path=whole(self.span.path))
        return Portion(_with_paths(self.source, whole), span, self.is_last)


def divide(
    recipe: Recipe, source: Source, sizes: Mapping[str, int], run: Callable[..., list[Any]]
) -> list[Portion]:
    """Joins small files and cuts large ones. `run` has the workers find the places to cut."""
    if not source.files:
        warnings.warn(
            f"`{source.name}` is not a list of files, so it can't be spread: one worker "
            "prepares all of it.",
            stacklevel=2,
        )
        return [Portion(source, is_last=True)]
    wanted = max(1, min(MOST_BYTES, sum(sizes[path] for path in source.files) // PIECES))
    span_bytes = max(wanted, LEAST_SPAN_BYTES)
    large = [path for path in source.files if sizes[path] >= 2 * span_bytes]
    spans = _spans(recipe, {path: math.ceil(sizes[path] / span_bytes) for path in large}, run)
    groups: list[tuple[list[str], pieces.FilePiece | None]] = []
    filled = math.inf
    for path in source.files:
        # An empty file joins a neighbour, as a piece of nothing else would be an error.
        starts = bool(sizes[path] and filled and (filled >= wanted or path in spans))
        files = [path] if starts or not groups else [*groups[-1][0], path]
        span = None if starts or not groups else groups.pop()[1]
        first, *others = spans.get(path, [span])
        groups += [(files, first), *(([path], other) for other in others)]
        filled = math.inf if first else sum(sizes[file] for file in files)
    return [
        Portion(dataclasses.replace(source, files=tuple(files)), span, index == len(groups))
        for index, (files, span) in enumerate(groups, 1)
    ]


def _spans(
    recipe: Recipe, counts: Mapping[str, int], run: Callable[..., list[Any]]
) -> dict[str, list[pieces.FilePiece]]:
    calls = []
    for path, count in counts.items():
        unit = "file" if recipe.read else recipe.kind.cut_at(path)
        if unit != "file" and (form := pieces.form_of(path, unit == "line", recipe.table_options)):
            whole = path if is_remote(path) else os.path.abspath(path)
            calls += [(path, (whole, form, index, count)) for index in range(count)]
    found: dict[str, list[Any]] = {}
    for (path, _), span in zip(calls, run(pieces.find_span, [c for _, c in calls]), strict=True):
        found.setdefault(path, []).append(span and dataclasses.replace(span, path=path))
    spans = {path: cut for path, own in found.items() if all(own) and (cut := pieces.numbered(own))}
    if whole_files := [p for p in counts if p not in spans and counts[p] > PIECES // 2]:
        warnings.warn(
            f"{whole_files[0]} can't be cut into pieces, so one worker reads all of it. To spread "
            "it, write it as several files.",
            stacklevel=2,
        )
    return spans


def _with_paths(source: Source, new: Callable[[str], str]) -> Source:
    data = source.data
    if isinstance(data, dict):
        data = {
            name: LineFiles(tuple(map(new, own.paths))) if isinstance(own, LineFiles) else own
            for name, own in data.items()
        }
    return dataclasses.replace(source, files=tuple(map(new, source.files)), data=data)


class PooledHoldOut(HoldOut):
    """Holds out of a piece the units that would be held out of the whole source."""

    def at_random(self, total: int, unit: str = "examples") -> np.ndarray:
        whole = super().at_random
        return pooling.shared_out(
            lambda: total, lambda totals: pooling.cut_like(whole(sum(totals), unit), totals)
        )

    def stratified(self, classes: np.ndarray) -> np.ndarray:
        _refuse_in_piece("stratified")
        return super().stratified(classes)

    def by_group(self, groups: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
        _refuse_in_piece("by_group")
        return super().by_group(groups, classes)

    def by_time(self, times: np.ndarray) -> np.ndarray:
        _refuse_in_piece("by_time")
        return super().by_time(times)


def _refuse_in_piece(method: str) -> None:
    if pooling.current():
        raise ValueError(
            f"`sizes.{method}` needs the keys of all the units, and this is one piece of them. "
            "Call it in the `merge` of `pooled`, or prepare without `executor`."
        )


@dataclass(frozen=True)
class PortionJob(Job):
    """The job of one piece. Its tables have the types of the whole source."""

    span: pieces.FilePiece | None = None

    def read_table(self, **options: Any) -> Table:
        wanted = WantedColumns(**options)
        types = wanted.types

        def choice() -> ColumnChoice:
            return ColumnChoice(*wanted, self.reading.limits)

        def agreed(job: Job) -> Table:
            def read(reading: Reading, given: Types) -> Table:
                own = dataclasses.replace(job, reading=reading)
                return own.read_table(**wanted._replace(types=given)._asdict())

            def cells(reading: Reading, survey: Survey) -> Iterator[RawChunk]:
                found = _cells(dataclasses.replace(job, reading=reading), choice(), survey)
                return (with_names(raw, types, {}) for raw in found)

            return agreed_table(read, cells, job.reading, types, str(self.sources[0]))

        plain = Job(*(getattr(self, field.name) for field in dataclasses.fields(Job)))
        table = agreed(plain) if self.span is None else self._read_span(plain, agreed, choice())
        self.part.info[MARKS] = table.marks.state
        return table

    def _read_span(self, job: Job, read: Callable[[Job], Table], choice: ColumnChoice) -> Table:
        assert self.span is not None
        span, reading, ledger = self.span, job.reading, job.reading.ledger
        with tempfile.TemporaryDirectory() as folder:
            copy = pieces.SpanCopy(span, Path(folder), reading.options, choice)
            source = _with_paths(job.sources[0], lambda p: copy.path if p == span.path else p)
            if not span.is_last:  # Its last line is no footer, whatever it looks like.
                options = dataclasses.replace(reading.options, skip_footer=0)
                reading = dataclasses.replace(reading, options=options)
            try:
                table = read(dataclasses.replace(job, sources=[source], reading=reading))
            except DataError as error:
                raise type(error)(copy.reworded(str(error))) from None
            finally:
                ledger.first_fault = ledger.first_fault and copy.reworded(ledger.first_fault)
        chunks = Spool(map(copy.relocated, table.chunks), reading.scratch)
        chunks.class_names = table.chunks.class_names
        return dataclasses.replace(table, chunks=chunks)


def _cells(job: Job, choice: ColumnChoice, survey: Survey) -> Iterator[RawChunk]:
    """A piece's table, before its columns have types."""
    [source] = job.sources
    if not job.reads_by_hook:
        yield from read_raw(source, job.reading, choice, survey.hints)
        return
    for path in source.files:
        for columns in job.call_read(path, path):
            if (frame := normalize(to_frame(columns, path), path)).height:
                kept = select(frame, choice.match(frame.columns, path))
                yield RawChunk(Chunk.at(kept, path, "row", 1))
