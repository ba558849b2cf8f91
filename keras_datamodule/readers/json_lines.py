"""Reads JSON Lines: one object on each line. A key that a line lacks is a missing value."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import quote
from keras_datamodule.readers.chunk import batches
from keras_datamodule.readers.delimited.rows import TextRows, cut_rows, place
from keras_datamodule.readers.files.decoding import read_text
from keras_datamodule.readers.matching import ColumnChoice, fold
from keras_datamodule.readers.memory.frames import normalize, to_frame_with_cells
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.types.cells import RawChunk, holds_decimals

_BATCH_BYTES = 4 << 20
_KEYS_TO_SUGGEST = 1000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def _line_rows(path: str, reading: Reading) -> Iterator[TextRows]:
    return cut_rows(read_text(path, reading), path, reading.limits)


def read_json_lines(
    paths: Iterable[str],
    source: int,
    reading: Reading,
    selection: ColumnChoice,
    rows_of: Callable[[str, Reading], Iterator[TextRows]] = _line_rows,
) -> Iterator[RawChunk]:
    """Yields the selected keys. Those of a nested object are named `outer.inner`.

    `rows_of` cuts a file into rows of one object each.
    """
    paths = list(paths)
    all_rows = (_screened(rows, reading) for path in paths for rows in rows_of(path, reading))
    keys: dict[str, None] = {}
    unused: dict[str, None] = {}  # Only for the message about a key that no line has.
    alike = itertools.groupby(filter(len, all_rows), lambda rows: rows.unit)
    for batch in (b for _, run in alike for b in batches(run, _BATCH_BYTES, TextRows.size)):
        where = f"{batch[0].path}, from {batch[0].unit} {batch[0].lines[0]}"
        parsed = _parse_quickly(batch, where, selection, unused)
        if parsed is None:
            records, batch = _load_each(batch, reading)
            parsed = _to_frame(records, batch, selection, unused)
        frame, cells = parsed
        kept = selection.rename(frame.columns, where)
        keys.update(dict.fromkeys(kept.get(key, key) for key in frame.columns))
        frame = _merge_spellings(frame, kept)
        yield RawChunk(
            place(frame, batch, source), {kept[key] for key in cells if key in kept}, ","
        )
    if keys or unused or not reading.ledger.first_fault:
        selection.match([*keys, *unused], paths[0])


def _merge_spellings(frame: pl.DataFrame, kept: dict[str, str]) -> pl.DataFrame:
    """Lines that spell a key "Label" where others have "label" fill the same column."""
    columns: dict[str, pl.Series] = {}
    first_of: dict[str, str] = {}
    for key in sorted(frame.columns, key=lambda key: key not in kept):
        values, twin = frame[key], first_of.get(fold(key))
        if twin is not None and (values.is_null() | columns[twin].is_null()).all():
            both = pl.DataFrame({"first": columns[twin], "other": values})
            with contextlib.suppress(pl.exceptions.PolarsError):
                columns[twin] = both.select(pl.coalesce("first", "other")).to_series()
                continue
        if key in kept:
            columns[kept[key]] = values
            first_of.setdefault(fold(key), kept[key])
    return pl.DataFrame(columns)


def _screened(rows: TextRows, reading: Reading) -> TextRows:
    """Drops blank lines, and refuses deep nesting before a recursive parser meets it."""
    limits = reading.limits
    data = np.frombuffer(rows.text, np.uint8)
    ends = rows.find("\n")
    starts = np.append(0, ends[:-1] + 1)
    openers = np.flatnonzero(data | 0x20 == ord("{"))  # Setting this bit turns "[" into "{".
    counts = np.diff(np.searchsorted(openers, ends), prepend=0)
    for row in np.flatnonzero(counts > limits.nesting):
        bare = np.frombuffer(_STRING.sub(b"", rows.text[starts[row] : ends[row]]), np.uint8) | 0x20
        depths = np.cumsum((bare == ord("{")).astype(int) - (bare == ord("}")))
        if depths.max(initial=0) > limits.nesting:
            raise limits.exceeded("nesting", rows.where(int(row)), "the value is nested too deeply")
    blank = counts == 0
    for row in np.flatnonzero(blank):
        blank[row] = not rows.text[starts[row] : ends[row]].strip()
    return rows.without(blank).decodable(reading.ledger)


def _parse_quickly(
    batch: list[TextRows], where: str, selection: ColumnChoice, unused: dict[str, None]
) -> tuple[pl.DataFrame, set[str]] | None:
    """Parses with Polars, or returns None if the lines need `_load_each`.

    Also returns the keys whose strings may be numbers: Polars reads 1 beside "x" as "1".
    """
    text = b"".join(rows.text for rows in batch)
    if not all(_hold_objects(rows) for rows in batch):
        return None
    try:
        found = pl.scan_ndjson(text, infer_schema_length=None).collect_schema()
        if not (schema := _in_use(found, selection, unused)):
            return None
        frame = normalize(pl.read_ndjson(text, schema=schema), where)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    if frame.height != sum(map(len, batch)):
        return None
    cells = {values.name for values in frame if holds_decimals(values)}
    for values in frame:
        if values.dtype != pl.String:
            continue
        leaf = values.name.rpartition(".")[2]
        if values.str.contains(r"^[\[{]").any():
            key = re.escape(json.dumps(leaf, ensure_ascii=False))
            if re.search(rf"{key}\s*:\s*[\[{{]".encode(), text):
                return None  # Polars prints a list or an object that stands beside strings.
        if values.cast(pl.Float64, strict=False).is_not_null().any():  # Was one written unquoted?
            spellings = {json.dumps(leaf, ensure_ascii=ascii)[1:] for ascii in (True, False)}
            if re.search(rf"(?:{'|'.join(map(re.escape, spellings))})\s*:\s*-?\d".encode(), text):
                cells.add(values.name)
    return frame, cells


def _in_use(
    schema: Mapping[str, Any], selection: ColumnChoice, unused: dict[str, None], prefix: str = ""
) -> dict[str, Any]:
    """The part of a schema that may be selected. Adds the other keys to `unused`.

    Each column takes room for every line. If n lines each had a key of their own, reading all the
    keys would take room for n * n values.
    """
    kept = {}
    for key, dtype in schema.items():
        if isinstance(dtype, pl.Struct):
            if inner := _in_use(dtype.to_schema(), selection, unused, f"{prefix}{key}."):
                kept[key] = pl.Struct(inner)
        elif selection.wants(prefix + key):
            kept[key] = dtype
        elif len(unused) < _KEYS_TO_SUGGEST:
            unused[prefix + key] = None
    return kept


def _hold_objects(rows: TextRows) -> bool:
    """Whether all lines start with "{". Polars would take the line `null` for an empty object."""
    starts = np.append(0, rows.find("\n")[:-1] + 1)
    return bool((np.frombuffer(rows.text, np.uint8)[starts] == ord("{")).all())


def _load_each(
    batch: list[TextRows], reading: Reading
) -> tuple[list[dict[str, Any]], list[TextRows]]:
    """Parses line by line. That is slow, but finds a bad line, and reads Python's NaN."""
    records, sound = [], []
    for rows in batch:
        bad = np.zeros(len(rows), bool)
        for row, text in enumerate(rows.split()):
            try:
                record = json.loads(text.decode())
            except ValueError as error:
                record, reason = None, getattr(error, "msg", "a number is too long")
            else:
                reason = "another kind of value"
            if isinstance(record, dict):
                records.append(_flat(record))
                continue
            bad[row] = True
            problem = f"{quote(text.decode())} is not a JSON object ({reason})."
            reading.ledger.fault(
                rows.error(
                    row, f"{problem} Write one whole object on each line, or an array of objects."
                )
            )
        sound.append(rows.without(bad))
    return records, sound


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": 1, "m": {"k": 2}} -> {"a": 1, "m.k": 2}."""
    flat = {}
    for key, value in record.items():
        name = prefix + key.encode(errors="replace").decode()
        flat.update(_flat(value, f"{name}.") if isinstance(value, dict) else {name: value})
    return flat


def _to_frame(
    records: list[dict[str, Any]],
    batch: list[TextRows],
    selection: ColumnChoice,
    unused: dict[str, None],
) -> tuple[pl.DataFrame, set[str]]:
    """Builds the columns that may be selected. The other keys may hold anything."""
    found = dict.fromkeys(key for record in records for key in record)
    keys = list(_in_use(found, selection, unused))
    selection.rename(keys, batch[0].path)  # Refuses too many, before they are built.
    columns = {key: [record.get(key) for record in records] for key in keys}
    for key, values in columns.items():
        is_list = np.array([isinstance(value, list) for value in values])
        is_single = ~is_list & np.array([value is not None and value == value for value in values])
        if is_list.any() and is_single.any():
            row = int(max(is_list.argmax(), is_single.argmax()))
            raise place(pl.DataFrame(), batch, 0).error(
                row,
                key,
                f"{quote(json.dumps(values[row]))} is {'a' if is_list[row] else 'not a'} list, "
                "unlike the values above. Give the key one kind of value.",
            )
    return to_frame_with_cells(columns, batch[0].path)
