"""Reads text from tables and from plain files with a text on each line."""

import dataclasses
import os
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError, NoSuchColumnError, quote
from keras_datamodule.kind import Job
from keras_datamodule.readers.files.access import file_size, read_head, unpacked_name
from keras_datamodule.readers.files.sources import LineFiles, Source
from keras_datamodule.readers.formats import is_named_as_table
from keras_datamodule.readers.matching import fold
from keras_datamodule.readers.tables import Table

_FILES_TRIED = 8
_HEAD_BYTES = 1 << 14
_TAR_MARK = slice(257, 262)  # Where a tar archive has "ustar".
_JSON_OBJECTS = re.compile(rb'(?:\xef\xbb\xbf)?(?:\s*\{ *"[^\n]*\}[ \r]*\n)*\s*(?:\{ *"[^\n]*)?')


@dataclasses.dataclass(frozen=True)
class LineRule:
    """Which files are tables. It goes by their names, since prose with commas looks like one.

    Attributes:
        column: The text column, if a source needs no other, so that bare lines will do.
        table_suffixes: Those that mean a table beside the usual ones. None means all.
    """

    column: str | None
    table_suffixes: Collection[str] | None = ()

    def is_table(self, path: str) -> bool:
        """Whether the file is named as a table."""
        more = self.table_suffixes
        return more is None or is_named_as_table(path) or _suffix_of(path) in more

    def column_of(self, path: str) -> str | None:
        """The column that this file's lines are, or None if it is read as a table."""
        return None if self.is_table(path) else self.column


def read_texts(job: Job, rule: LineRule, **wanted: Any) -> Table:
    """`job.read_table`, for sources that may also be plain line files."""
    if not job.reads_by_hook:
        job = dataclasses.replace(job, sources=[_as_column(s, rule) for s in job.sources])
        for source in job.sources:
            if not source.files:
                _check_plain_text(source.paths, job)
    try:
        table = job.read_table(others=False, **wanted)
    except NoSuchColumnError as error:
        if all(rule.is_table(path) for source in job.sources for path in source.files):
            raise
        pairs = ", ".join(f"{quote(column)}: FILE" for column in wanted["columns"])
        hint = f"For files of one value per line, pass a dict: {{{pairs}}}."
        raise DataError(f"{error} {hint}") from error
    for path in (path for source in job.sources if not source.files for path in source.paths):
        if file_size(path) < 1024 and not read_head(path, 1):
            job.reading.ledger.fault(DataError(f"{path}: the file is empty. Fill or remove it."))
    return table


def suffixes_of_tables(job: Job, rule: LineRule) -> list[str]:
    """The suffixes of the files that were read as tables, so that later sources are read alike."""
    files = [path for source in job.sources for path in source.files]
    suffixes = {_suffix_of(path) for path in files if not rule.column_of(path)}
    return pooling.pooled(lambda: suffixes, lambda pieces: sorted(set().union(*pieces)))


def _check_plain_text(paths: Sequence[str], job: Job) -> None:
    """Refuses tar archives and notes JSON Lines: read as text, their markup would be learnt."""
    for index, path in enumerate(paths):
        head = read_head(path, _HEAD_BYTES) if index < _FILES_TRIED else b""
        if _suffix_of(path) in (".tar", ".tgz") or (head[_TAR_MARK] == b"ustar" and b"\0" in head):
            raise DataError(f"{path}: this is a tar archive. Unpack it, and pass the files.")
        if head.strip() and b'"' in head and _JSON_OBJECTS.fullmatch(head):
            note = 'files of JSON objects read as plain text (name them ".jsonl" to read a field)'
            job.reading.ledger.count(note, 1)


def report_unused(job: Job, named: Iterable[str], remedy: str) -> None:
    """Notes the keys of a dict source that no argument names.

    A spare column is ordinary. A key that holds files, or is "weight", was probably meant to be
    used, so it also gets a warning.
    """
    if job.split == "predict":  # It may well be the dict that was trained on.
        return
    known = set(map(fold, named))
    dicts = [source.data for source in job.sources if isinstance(source.data, dict)]
    unused = {
        str(key): isinstance(column, LineFiles) or key == "weight"
        for columns in dicts
        for key, column in columns.items()
        if fold(str(key)) not in known
    }
    if unused:
        job.reading.ledger.detected["left out, as no argument names them"] = list(unused)
    if meant := [key for key, is_meant in unused.items() if is_meant]:
        warnings.warn(
            f"Left out {', '.join(map(quote, meant))} of `{job.split}`, which no argument "
            f"names. {remedy}",
            stacklevel=2,
        )


def _as_column(source: Source, rule: LineRule) -> Source:
    """Gives bare lines, or a bare array of strings or of ids, the name of the text column."""
    if len(getattr(source.data, "shape", ())) == 1 or is_id_array(source.data):
        column = rule.column
        return dataclasses.replace(source, data={column: source.data}) if column else source
    columns = {rule.column_of(path): path for path in source.files}
    if len(columns) > 1:
        raise DataError(
            f"`{source.name}` holds both tables ({columns.pop(None)}) and plain text "
            f"({columns.popitem()[1]}). Give it files of one kind."
        )
    if not (column := next(iter(columns), None)):
        return source
    return Source(source.name, data={column: LineFiles(source.files)}, index=source.index)


def is_id_array(data: Any) -> bool:
    """Whether it is a NumPy array of integers."""
    return isinstance(data, np.ndarray) and data.dtype.kind in "iu"


def _suffix_of(path: str) -> str:
    """The suffix that tells a file's format: ".csv" for "a.CSV.gz"."""
    return os.path.splitext(unpacked_name(path))[1].lower()
