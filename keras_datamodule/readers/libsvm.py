"""Reads LibSVM and LETOR files: `label qid:Q index:value ... # comment`.

The pairs are nearly all of such a file. Those of many lines are joined into one text and
parsed as a CSV of two columns whose rows end at spaces, so no Python runs per pair or per line.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, offsets_of
from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk, batches
from keras_datamodule.readers.files.access import is_file, unpacked_name
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.overlap import parse_ahead
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types import precision
from keras_datamodule.readers.types.columns import as_lists

NO_WEIGHTS = (
    "Weights are not read from LibSVM. Remove them, or pass the data as a table and name a "
    "`weight` column."
)

_RUN_BYTES = 3 << 20  # With less text at a time, Polars's cost for each call shows.
_SIDE_SUFFIXES = (".query", ".group")  # LightGBM's name and XGBoost's.
_WEIGHT_SUFFIXES = (".weight",)
_SIZE = re.compile(r"\s*([0-9]{1,12})(\.0*)?\s*")

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_PAIR = rf"\+?[0-9]{{1,18}}:{_NUMBER}"
_HEAD = r"^(?<head>(?:(?<label>[^ :]+)(?: |$))?(?:qid:(?<query>[^ ]*) ?)?)"
_DOCUMENT_ID = r"(?i)\bdoc_?id\s*[=:]\s*(\S+)"
_LINE_MARK = "-1:0"  # Stands between the lines in the joined text. No real index is negative.


def looks_like_libsvm(head: bytes) -> bool:
    """Whether the first line with data in it goes on with `qid:` or with `index:value` pairs."""
    utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    start = rf"([^\s,;|]+[ \t]+)?(qid:[^\s,]*|{_PAIR})(\s|$)"
    lines = (line.partition("#")[0].strip() for line in text.split("\n"))
    # A document whose features are all 0 is a bare label, and tells nothing.
    first = next((line for line in lines if line and not re.fullmatch(_NUMBER, line)), "")
    # Later lines count too, so that a bad first line gets this reader's error and not a table's.
    return bool(re.match(start, first) or re.search(rf"(?m)^\S+[ \t]+qid:\S+[ \t]+{_PAIR}", text))


def side_file(path: str) -> str | None:
    """The file beside `path` that holds its list sizes, if there is one."""
    return next(filter(is_file, _side_names(path)), None)


def weight_file(path: str) -> str | None:
    """The file beside `path` that holds weights for LightGBM or XGBoost, if there is one."""
    return next(filter(is_file, _side_names(path, _WEIGHT_SUFFIXES)), None)


def data_files(paths: Sequence[str]) -> list[str]:
    """`paths` without the side files of the others, which a folder or a glob matches too."""
    sides = {
        name for path in paths for name in _side_names(path, _SIDE_SUFFIXES + _WEIGHT_SUFFIXES)
    }
    return [path for path in paths if path not in sides]


def _side_names(path: str, suffixes: Sequence[str] = _SIDE_SUFFIXES) -> list[str]:
    stems = dict.fromkeys([path, unpacked_name(path)])
    names = [stem + suffix for stem in stems for suffix in suffixes]
    return names + [f"{name}.gz" for name in names]


def read_libsvm(
    paths: Sequence[str], reading: Reading, source: int = 0, exact: bool = False
) -> Iterator[Chunk]:
    """Yields one row for each document.

    The columns are `label` (null where a line has none), `query`, `docid` (from a LETOR comment,
    or null), and the lists `indices` and `values`. Indices are as written, ascending and distinct.
    `query` is the text after `qid:`. Lists from side files are numbered from 0, over all `paths`.
    Values are float32, or float64 if `exact`: scaling needs the digits that rounding would lose.
    """
    ledger = reading.ledger
    lines = filter(len, map(_split_lines, _read_runs(paths, reading, source)))
    heads = (
        _parse_labels(chunk, ledger)
        for chunk in _with_queries(map(_without_weights, lines), paths, reading)
    )
    # A second thread parses each chunk's pairs, while this one reads and splits the next.
    parses = parse_ahead(lambda chunk: _pair_columns(chunk, exact), filter(len, heads), 1)
    for chunk, parsed in parses:
        if (pairs := parsed.result()) is None:
            chunk = _reject_malformed(chunk, ledger)
            pairs = _pair_columns(chunk, exact) if len(chunk) else None
        if len(chunk):
            assert pairs is not None, "Pairs that match the pattern always parse."
            columns, losses = pairs
            for what, number in losses.counts.items():
                ledger.count(what, number)
            yield chunk.with_frame(chunk.frame["label", "query", "docid"].hstack(columns))


def _read_runs(paths: Sequence[str], reading: Reading, source: int) -> Iterator[Chunk]:
    """Yields a few megabytes of lines at a time, with each one's index in `paths` as `file`."""
    chunks = (
        chunk.with_frame(chunk.frame.hstack([pl.Series("file", np.full(len(chunk), file))]))
        for file, path in enumerate(paths)
        for chunk in read_lines([path], "line", reading, source)
    )
    for run in batches(chunks, _RUN_BYTES, lambda chunk: chunk.frame["line"].estimated_size()):
        yield Chunk.concat(run).rechunk()


def _split_lines(chunk: Chunk) -> Chunk:
    """Keeps the lines that hold data, cut into the texts `label`, `query`, `docid` and `pairs`."""
    data, docid = chunk.frame["line"], pl.lit(None, pl.String)
    # A file with CR line ends is one long line, in which a # would comment out all the rest.
    if (stray := data.str.contains(r"\r\s*\S")).any():
        problem = "the line has a carriage return inside. Save the file with LF or CRLF."
        raise chunk.error(stray.arg_true()[0], None, problem)
    if data.str.contains("#", literal=True).any():
        data, comment = data.str.splitn("#", 2).struct.unnest()
        docid = pl.lit(comment.str.extract(_DOCUMENT_ID))
    data = data.str.strip_chars()
    if any(data.str.contains(gap, literal=True).any() for gap in ("\t", "  ")):
        data = data.str.replace_all("[ \t]{2,}|\t", " ")
    heads = data.str.extract_groups(_HEAD).struct.unnest()
    pairs = data.str.slice(heads["head"].str.len_chars())
    frame = heads.with_columns(chunk.frame["file"], docid=docid, pairs=pairs)
    return chunk.with_frame(frame).filter(data.ne_missing(""))


def _without_weights(chunk: Chunk) -> Chunk:
    """Refuses XGBoost's `2:0.5 1:7.1`, which would pass for a line of pairs with no label.

    What gives it away is a `qid:` after the first pair, or a second index that is no greater.
    """
    bare = chunk.filter(chunk.frame["head"] == "")
    start = r"^(?<first>[0-9.]+):\S+ (?<second>[0-9]+|qid):"
    first, second = bare.frame["pairs"].str.extract_groups(start).struct.unnest()
    falls = first.cast(pl.Float64, strict=False) >= second.cast(pl.Float64, strict=False)
    if (weighted := (second == "qid") | falls).any():
        problem = f"the line seems to start with label:weight. {NO_WEIGHTS}"
        raise bare.error(weighted.arg_true()[0], None, problem)
    return chunk


def _with_queries(
    chunks: Iterable[Chunk], paths: Sequence[str], reading: Reading
) -> Iterator[Chunk]:
    """Gives every line a query. Either all lines have `qid:`, or side files give all queries."""
    has_ids, sides = None, _SideFiles(paths, reading)
    for chunk in chunks:
        query = chunk.frame["query"]
        has_ids = query.is_not_null().any() if has_ids is None else has_ids
        if not has_ids:
            if query.is_not_null().any():
                problem = "the line has a qid:, though those before it have none. Write all alike."
                raise chunk.error(query.is_not_null().arg_true()[0], None, problem)
            # Before any line is skipped, or the later ones would slide into the wrong lists.
            chunk = chunk.with_frame(chunk.frame.with_columns(query=sides.queries(chunk)))
        chunk = chunk.filter(chunk.frame["pairs"].is_not_null())  # Null if it didn't decode.
        problem = "the line has no qid:Q after its label, though others have. Add it."
        yield chunk.reject(chunk.frame["query"].fill_null("") == "", None, problem, reading.ledger)
    sides.finish_file()


class _SideFiles:
    """Numbers the queries of lines without `qid:`. Sizes 2 and 3 give 0, 0, 1, 1, 1."""

    def __init__(self, paths: Sequence[str], reading: Reading) -> None:
        self._paths = paths
        # A size is never skipped: every later list would start on the wrong line.
        self._reading = dataclasses.replace(reading, ledger=Ledger())
        self._file, self._side = -1, ""
        self._offsets = np.zeros(1, np.int64)
        self._documents = self._first_query = 0

    def queries(self, chunk: Chunk) -> pl.Series:
        """The number of each line's list. Chunks must come in order."""
        numbers = []
        files = np.unique(chunk.frame["file"].to_numpy(), return_index=True, return_counts=True)
        for file, row, count in zip(*files, strict=True):
            if file != self._file:
                self.finish_file()
                self._start_file(file, chunk.where(row))
            rows = self._documents + np.arange(count)
            numbers.append(self._first_query + np.searchsorted(self._offsets, rows, "right") - 1)
            self._documents += count
        return pl.Series(np.concatenate(numbers)).cast(pl.String)

    def finish_file(self) -> None:
        """Checks the sizes against the whole of the current file."""
        lists = len(self._offsets) - 1
        if self._documents != self._offsets[-1]:
            raise DataError(
                f"{self._side}, line {max(lists, 1)}: the list sizes add up to "
                f"{self._offsets[-1]}, but {self._paths[self._file]} holds {self._documents} "
                "documents. Write the side file again."
            )
        self._first_query += lists

    def _start_file(self, file: int, where: str) -> None:
        path = self._paths[file]
        if not (side := side_file(path)):
            raise DataError(
                f"{where}: nothing says which query a document belongs to. Write qid:Q after each "
                f"label, or put the size of each list, one a line, in {path}.query."
            )
        sizes = []
        for chunk in read_lines([side], "size", self._reading):
            for row, line in enumerate(chunk.frame["size"].to_list()):
                if size := _SIZE.fullmatch(line):
                    sizes.append(int(size[1]))
                elif line.strip():
                    problem = f"{quote(line)} is not a list size. Write one whole number a line."
                    raise chunk.error(row, None, problem)
        self._file, self._side, self._documents = file, side, 0
        self._offsets = offsets_of(np.array(sizes, np.int64))


def _pair_columns(chunk: Chunk, exact: bool) -> tuple[list[pl.Series], Ledger] | None:
    """The columns `indices` and `values` and what rounding lost, or None for a malformed pair."""
    if (parsed := _parse_pairs(chunk.frame["pairs"])) is None:
        return None
    indices, values = _in_order(*parsed)
    losses = Ledger()  # This runs in a second thread, which must leave the source's ledger alone.
    rounded = precision.narrow(values, np.float32, "features", Ledger() if exact else losses)
    if not np.isfinite(rounded).all():
        return None
    # The narrowest type that fits, since indices would be most of what is spooled to disk.
    narrow = indices.values.astype(np.min_scalar_type(indices.values.max(initial=0)))
    columns = pl.Series("indices", narrow), pl.Series("values", values if exact else rounded)
    return [as_lists(column, indices.lengths).fill_null([]) for column in columns], losses


def _parse_labels(chunk: Chunk, ledger: Ledger) -> Chunk:
    labels = pl.col("label").cast(pl.Float32, strict=False)
    bad = pl.col("label").is_not_null() & ~labels.is_finite().fill_null(False)
    problem = "{value} is not a number. Start the line with the document's relevance."
    chunk = chunk.reject(chunk.frame.select(bad).to_series(), "label", problem, ledger)
    return chunk.with_frame(chunk.frame.with_columns(labels))


def _parse_pairs(pairs: pl.Series) -> tuple[Ragged, np.ndarray] | None:
    """Returns each line's indices and all the values, or None if any pair is malformed."""
    ends = pl.Series([_LINE_MARK])
    joined = pl.concat([ends, pairs, ends]).str.join(f" {_LINE_MARK} ")
    try:
        table = pl.read_csv(
            joined.cast(pl.Binary).item(),
            has_header=False,
            separator=":",
            eol_char=" ",
            quote_char=None,
            schema={"index": pl.Int64, "value": pl.Float64},
        )
    except pl.exceptions.PolarsError:
        return None
    empty = (pairs == "").sum()  # A line without pairs leaves an empty row. Any other is a fault.
    if table.null_count().row(0) != (empty, empty):
        return None
    table = table.drop_nulls()
    indices, values = table["index"].to_numpy(), table["value"].to_numpy()
    real = indices >= 0
    marks = np.flatnonzero(~real)
    if len(marks) != len(pairs) + 3 or not np.isfinite(values).all():
        return None
    offsets = (marks - np.arange(len(marks)))[1:-1]  # The text starts and ends with two marks.
    return Ragged(indices[real], offsets), values[real]


def _reject_malformed(chunk: Chunk, ledger: Ledger) -> Chunk:
    """Checks pair by pair. That is slow, so it is only for a chunk that failed to parse."""
    pair = pl.element()
    value = pair.str.splitn(":", 2).struct[1].cast(pl.Float32, strict=False)
    good = pair.str.contains(f"^{_PAIR}$") & value.is_finite().fill_null(False)
    wrong = chunk.frame["pairs"].str.split(" ").list.filter(~good & (pair != "")).list.first()
    problem = (
        f"{quote(wrong.drop_nulls().first())} is not index:value, with a whole number from 0 up "
        'and a finite float32. Fix it, or pass on_error="skip".'
    )
    return chunk.reject(wrong.is_not_null(), None, problem, ledger)


def _in_order(indices: Ragged, values: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """Sorts each line's pairs by index. Of a repeated index, the last value stays."""
    flat = indices.values
    falls = np.flatnonzero(flat[1:] <= flat[:-1]) + 1
    if np.isin(falls, indices.offsets).all():
        return indices, values
    lines = np.repeat(np.arange(len(indices)), indices.lengths)
    order = np.lexsort((flat, lines))
    flat = flat[order]
    last = np.append((flat[1:] != flat[:-1]) | (lines[1:] != lines[:-1]), True)
    lengths = np.bincount(lines[last], minlength=len(indices))
    return Ragged.from_lengths(flat[last], lengths), values[order[last]]
