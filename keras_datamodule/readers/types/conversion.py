"""Converts chunks to their columns' final types, and refuses the cells that don't fit."""

import contextlib
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, quote
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.types import cells
from keras_datamodule.readers.types.inference import NUMERIC, WORDS, ColumnType, Evidence

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NO_NUMBER = "{value} is not a number. Fix it, or pass na_values=[{value}]."


@dataclass(frozen=True)
class ColumnFormat:
    """What one column is to become.

    Attributes:
        decimal: The decimal mark of cells that are still text. None if nothing settles it.
        sentinels: Numbers that stand for a missing value.
        advice: More sentences for the error about a word in a column of numbers.
        may_have_footer: Whether its source is one that `skip_footer` applies to.
    """

    name: str
    type: ColumnType
    dtype: pl.DataType
    decimal: str | None = "."
    sentinels: tuple[float, ...] = ()
    advice: str = ""
    may_have_footer: bool = False


def dtype_of(kind: ColumnType, seen: Evidence) -> pl.DataType:
    """The one dtype for a column of this type, given the dtypes that its chunks have."""
    if kind in NUMERIC:
        is_whole = seen.dtypes and not (seen.fractions or seen.is_string)
        if kind == "int" or (kind == "number" and is_whole):
            return pl.Int64()
        return pl.Float32() if seen.dtypes == {pl.Float32()} else pl.Float64()
    if kind in ("string", "time") and seen.dtypes and all(d.is_temporal() for d in seen.dtypes):
        return _common(seen.dtypes) or pl.String()
    if kind in ("vector", "list"):
        inner = _common({d.inner for d in seen.dtypes if isinstance(d, pl.List | pl.Array)})
        if kind == "vector" and len(seen.lengths) == 1 and inner is not None:
            return pl.Array(inner, min(seen.lengths))
        return pl.List(pl.Float64() if inner is None or inner == pl.Null else inner)
    return {"bool": pl.Boolean(), "bytes": pl.Binary()}.get(kind, pl.String())


def _common(dtypes: set) -> pl.DataType | None:
    """The dtype that holds all of these, if there is one: Int64 and Float32 -> Float64."""
    frames = [pl.DataFrame(schema={"": dtype}) for dtype in sorted(dtypes, key=str)]
    with contextlib.suppress(pl.exceptions.PolarsError, ValueError):
        return pl.concat(frames, how="vertical_relaxed").dtypes[0]
    return None


def is_in_range(values: pl.Series) -> bool:
    """Whether a column has no float that is infinite, or beyond float32."""
    if not values.dtype.is_float() or values.null_count() == len(values):
        return True
    return all(abs(cast(float, end)) <= _FLOAT32_MAX for end in (values.min(), values.max()))


def convert(chunk: Chunk, targets: list[ColumnFormat], ledger: Ledger) -> Chunk:
    """Gives `chunk` exactly the targets' columns. Rows that can't have them are faults."""
    columns = []
    faults: list[tuple[pl.Series, str, str]] = []
    for target in targets:
        values = chunk.frame.get_column(target.name, default=None)
        if values is None or values.null_count() == len(values):
            converted = pl.Series(target.name, [], target.dtype).clear(len(chunk))
        elif target.type in NUMERIC and not values.dtype.is_nested():
            converted, problems = _to_number(chunk, values, target)
            faults += [(bad, target.name, problem) for bad, problem in problems if bad.any()]
        else:
            converted, bad, problem = _to_other(values, target)
            if bad.any():
                faults.append((bad, target.name, problem))
        columns.append(converted.fill_null("") if target.type == "text" else converted)
    result = chunk.with_frame(pl.DataFrame(columns))
    if not faults:
        return result
    masks = np.array([bad.fill_null(False).to_numpy() for bad, _, _ in faults])  # [faults, rows]
    bad_rows = np.asarray(masks.any(axis=0))
    row = int(bad_rows.argmax())
    _, name, problem = faults[int(masks[:, row].argmax())]
    value = chunk.frame[name].slice(row, 1).to_list()[0]
    if problem.startswith(_NO_NUMBER):
        target = next(target for target in targets if target.name == name)
        if cells.is_written_vector(value):
            problem = "{value} " + cells.WRITTEN_VECTOR
        elif target.may_have_footer and _ends_file(chunk, bad_rows, row):
            problem += " If the line is part of a footer, pass skip_footer=."
    error = chunk.error(row, name, problem.replace("{value}", quote(value)))
    ledger.fault(error, int(bad_rows.sum()))
    return result.filter(~bad_rows)


def _ends_file(chunk: Chunk, bad_rows: np.ndarray, row: int) -> bool:
    """Whether only bad rows follow `row` in its file, as far as this chunk shows."""
    origins = chunk.places["origin"]
    return bool(bad_rows[row:][(origins[row:] == origins[row]).to_numpy()].all())


def _to_number(
    chunk: Chunk, values: pl.Series, target: ColumnFormat
) -> tuple[pl.Series, list[tuple[pl.Series, str]]]:
    """Returns the numbers and, for each possible problem, the rows that have it and its message."""
    problems = []
    text = None
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        text = cells.tidy(_to_string(values), cells.MISSING)
        if target.decimal is None:
            _refuse_doubt(chunk, text)
        values = cells.to_numbers(text, target.decimal or ".")
        said_missing = text.to_frame().select(cells.is_no_number(pl.first())).to_series()
        problem = _NO_NUMBER + target.advice
        problems.append((values.is_null() & text.is_not_null() & ~said_missing, problem))
    if target.sentinels:
        values = values.set(values.cast(pl.Float64).is_in(target.sentinels), None)
    converted = values.cast(target.dtype, strict=False)
    if target.dtype == pl.Int64 and values.dtype != pl.Boolean:
        if values.dtype.is_float():
            problems.append((values != values.floor(), "{value} is not an integer. Fix it."))
            if text is not None:  # Beside one "3.0", the other integers must still be exact.
                digits = text.to_frame().select(cells.plain(pl.first(), target.decimal or "."))
                exact = digits.to_series().cast(pl.Int64, strict=False)
                converted = exact.zip_with(exact.is_not_null() & values.is_not_null(), converted)
        overflows = converted.is_null() & values.is_not_null()
        problems.append((overflows, "{value} is beyond the range of int64. Fix it."))
    elif not is_in_range(converted):
        remedy = "Fix it, or pass na_values=[{value}] to read it as missing."
        problems.append((converted.is_infinite(), "{value} is infinite. " + remedy))
        if target.type != "float64":
            beyond = converted.abs() > _FLOAT32_MAX
            problems.append((beyond, "{value} is beyond the range of float32. " + remedy))
    return converted, problems


def _refuse_doubt(chunk: Chunk, text: pl.Series) -> None:
    """Refuses "1,234" where no decimal mark is known. No row is to blame, so none is skipped."""
    point, comma = cells.to_numbers(text, "."), cells.to_numbers(text, ",")
    doubtful = (point != comma).arg_true()
    if len(doubtful):
        row = doubtful[0]
        raise chunk.error(
            row,
            text.name,
            f"{quote(text[row])} is ambiguous: it could mean {point[row]:g} or {comma[row]:g}, "
            'and no other cell settles it. Pass decimal="." or decimal=",".',
        )


def _to_other(values: pl.Series, target: ColumnFormat) -> tuple[pl.Series, pl.Series, str]:
    """Returns the converted values, the rows that couldn't be converted, and their message."""
    if values.dtype == target.dtype:
        return values, pl.Series([False]), ""
    problem = f"{{value}} does not fit the column's type, {target.type}. Fix it."
    if values.dtype.is_nested() != target.dtype.is_nested():
        converted = pl.Series(values.name, [], target.dtype).clear(len(values))
    elif target.type == "bool":
        spellings = cells.TRUTHS | {"1": True, "0": False, "yes": True, "no": False}
        values = _to_string(values).str.to_lowercase()
        converted = values.replace_strict(spellings, default=None, return_dtype=pl.Boolean)
        problem = "{value} is neither true nor false. Fix it, or pass na_values=[{value}]."
    elif target.type in WORDS or target.dtype in (pl.String, pl.Binary):
        converted = _to_string(values).cast(target.dtype)
        problem = "{value} is not UTF-8 text. Fix it."
    else:
        try:
            converted = values.cast(target.dtype, strict=False)
        except pl.exceptions.PolarsError as error:
            raise DataError(
                f"Column {quote(values.name)} holds both {values.dtype} and {target.dtype}. "
                "Give it one type."
            ) from error
    return converted, converted.is_null() & values.is_not_null(), problem


def _to_string(values: pl.Series) -> pl.Series:
    """Spells a key as a text file would: 7.0, which is how pandas keeps 7 beside a gap, is "7"."""
    if values.dtype.is_float():
        return values.cast(pl.String).str.strip_suffix(".0")
    if values.dtype == pl.Duration:
        return values.dt.to_string()
    try:
        return values.cast(pl.String)
    except pl.exceptions.PolarsError:  # Bytes that are not UTF-8.
        return pl.Series(values.name, [_decoded(value) for value in values], pl.String)


def _decoded(value: bytes | None) -> str | None:
    with contextlib.suppress(UnicodeDecodeError):
        return None if value is None else value.decode()
    return None
