"""The `predict` command."""

import os
from pathlib import Path
from typing import Any

import polars as pl

from keras_datamodule.cli.run_folder import read_run
from keras_datamodule.errors import quote
from keras_datamodule.evaluation.predict import predict
from keras_datamodule.module.arguments import import_name
from keras_datamodule.module.serialization import name_of
from keras_datamodule.readers.files.access import find_files
from keras_datamodule.writing import replacing

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^[\t\r]|^\s*[=+\-@]"


def main(workdir: str, input: list[str], output: str, custom: list[str]) -> None:
    """Writes the predictions of a saved run. With no `--input`, for the module's own source."""
    target = Path(output)
    if (suffix := target.suffix.lower()) not in (*_SEPARATORS, ".parquet"):
        raise ValueError(f"--output={output} must end in .csv, .tsv or .parquet.")
    source = _source(input)
    patterns = source.values() if isinstance(source, dict) else input
    paths = [path for text in patterns for path in find_files(text)] if target.exists() else input
    if any(target.resolve() == Path(path).resolve() for path in paths):
        raise ValueError(f"--output={output} would overwrite the input. Name another file.")
    objects = {name_of(found): found for found in map(import_name, custom)}
    model, data = read_run(Path(workdir), objects)
    frame = predict(model, data, source)
    with replacing(target) as file:
        if suffix == ".parquet":
            frame.write_parquet(file)
        else:
            for_spreadsheets(frame).write_csv(file, separator=_SEPARATORS[suffix])
    print(f"Wrote {frame.height:,} rows to {output}")


def _source(inputs: list[str]) -> Any:
    """Files, or `COLUMN=FILE` pairs for files of one value per line."""
    pairs = [text.partition("=") for text in inputs if not os.path.exists(text)]
    if inputs and len(pairs) == len(inputs) and all(n.isidentifier() and f for n, _, f in pairs):
        return {name: file for name, _, file in pairs}
    return inputs or None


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
