"""Writes a frame as CSV, TSV or Parquet."""

from pathlib import Path

import polars as pl

from keras_datamodule import paths
from keras_datamodule.errors import quote
from keras_datamodule.writing import replacing

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^[\t\r]|^\s*[=+\-@]"


def check_suffix(flag: str, path: str) -> None:
    """Refuses a format or a scheme that can't be written, before any work is done."""
    paths.checked(path)
    if Path(path).suffix.lower() not in (*_SEPARATORS, ".parquet"):
        raise ValueError(f"--{flag}={path} must end in .csv, .tsv or .parquet.")


def write_frame(frame: pl.DataFrame, path: str) -> None:
    """Writes the file whole or not at all, and says so."""
    with replacing(path) as file:
        if separator := _SEPARATORS.get(Path(path).suffix.lower()):
            for_spreadsheets(frame).write_csv(file, separator=separator)
        else:
            frame.write_parquet(file)
    print(f"Wrote {frame.height:,} rows to {path}")


def for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """Spreads vectors over columns, and puts `'` before text that would be run as a formula."""
    columns: list[pl.Series] = []
    for column in frame:
        if isinstance(column.dtype, pl.Array):
            flat = column.to_numpy().reshape(len(column), -1)
            columns += [pl.Series(f"{column.name}_{i}", part) for i, part in enumerate(flat.T)]
        elif isinstance(column.dtype, pl.List):
            columns.append(_as_text(_decoded(column, pl.List(pl.String)).list.join(" ")))
        elif column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
            columns.append(_as_text(_decoded(column, pl.String())))
        else:
            columns.append(column)
    names = _as_text(pl.Series([column.name for column in columns]))
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])


def _decoded(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    try:
        return column.cast(dtype)
    except (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError) as error:
        raise ValueError(
            f"The column {quote(column.name)} has values that aren't UTF-8 text, which CSV and TSV "
            "can't hold. Give --output a name that ends in .parquet."
        ) from error


def _as_text(cells: pl.Series) -> pl.Series:
    is_formula = cells.str.contains(_FORMULA) & cells.cast(pl.Float64, strict=False).is_null()
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)
