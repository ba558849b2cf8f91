"""Reads one sheet of an Excel workbook. Its cells are typed by their content, like a CSV's."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import polars as pl

from keras_datamodule.errors import DataError, import_extra, quote, suggest
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.access import read_blocks
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.matching import ColumnChoice
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.sheets.blanks import rows_of_data
from keras_datamodule.readers.sheets.footers import footer_size, tail_size
from keras_datamodule.readers.sheets.layout import HEAD_ROWS, TableLayout, as_row, find_layout
from keras_datamodule.readers.types.cells import RawChunk

_CELL_BYTES = 100  # The memory to allow for each cell of a loaded sheet.
_LAST_CELL = re.compile(rb'<dimension ref="[A-Z0-9]+:([A-Z]{1,3})([0-9]{1,7})"')
_ROUNDED = r"^-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?$"
_DAY_ZERO = "1899-12-31 "  # The date that Excel gives a cell with only a time of day.


def read_workbook(
    path: str, source: int, reading: Reading, selection: ColumnChoice
) -> Iterator[RawChunk]:
    """Yields the selected columns of the first visible sheet that has them, or of `sheet`."""
    content = b"".join(read_blocks(path, reading.limits))
    _check_archive(content, path, reading.limits)
    fastexcel = import_extra("fastexcel", "excel")
    try:
        book = fastexcel.read_excel(content)
        sheet, chunk, layout = _choose_sheet(book, path, source, reading, selection)
        exact = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        reason = str(error).splitlines()[0]
        raise DataError(f"{path}: the workbook is damaged ({reason}). Save it again.") from error
    kept = layout.keep(selection, chunk.where(layout.top))
    origin, line, _ = chunk.places.row(layout.top)
    layout.report(line, reading, origin)
    if reading.options.sheet is None:
        reading.detect("sheet", sheet)
    chunk = _without_footer(chunk.take(slice(layout.start, None)), layout, reading)
    for extra in chunk.frame.columns[len(layout.names) :]:
        problem = "the row has too many cells: {value} has no column name. Add one, or clear it."
        filled = chunk.frame[extra].str.strip_chars().fill_null("") != ""
        chunk = chunk.reject(filled, extra, problem, reading.ledger)
    chunk = rows_of_data(chunk, layout, reading)
    exact = exact[chunk.places["number"] - 1]
    columns = [
        _as_written(chunk.frame.to_series(i), exact.to_series(i), reading).alias(name)
        for i, name in kept.items()
    ]
    yield RawChunk(chunk.with_frame(pl.DataFrame(columns)), set(kept.values()), ",")


def _check_archive(content: bytes, path: str, limits: Limits) -> None:
    """Refuses a damaged or huge workbook early, since a sheet is loaded whole as a dense grid."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        members = archive.infolist()
        sheets = [member for member in members if member.filename.startswith("xl/worksheets/")]
        heads = [archive.open(sheet).read(4096) for sheet in sheets]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise DataError(
            f"{path}: the workbook or archive is damaged ({error}). Save it again."
        ) from error
    if not any(member.filename.startswith("xl/") for member in members):
        raise DataError(
            f"{path}: this is a zip archive of several files, and no .xlsx workbook. "
            "Unpack it, and pass the files that you want."
        )
    limits.check_expansion(path, len(content), sum(member.file_size for member in members))
    for letters, rows in _LAST_CELL.findall(b"".join(heads)):
        columns = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters)))
        if _CELL_BYTES * columns * int(rows) > limits.dense_bytes:
            what = f"a sheet reaches to cell {(letters + rows).decode()}, and takes too many bytes"
            raise limits.exceeded("dense_bytes", path, what)


def _choose_sheet(
    book: Any, path: str, source: int, reading: Reading, selection: ColumnChoice
) -> tuple[str, Chunk, TableLayout]:
    """The first sheet with the wanted columns (with any table, if none is), or else the longest."""
    wanted, skipped = reading.options.sheet, reading.options.lines_above
    names: list[str] = book.sheet_names
    if wanted is not None:
        chosen = [name for i, name in enumerate(names) if wanted in (i, name)]
        if not chosen:
            raise DataError(
                f"{path}: there is no sheet {quote(wanted)}.{suggest(str(wanted), names)} "
                f"The sheets are {', '.join(map(quote, names))}."
            )
        names = chosen
    found = []
    for name in names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if not sheet.width or (wanted is None and sheet.visible != "visible"):
            continue
        frame = sheet.to_polars()
        frame.columns = [str(i + 1) for i in range(frame.width)]
        chunk = Chunk.at(frame, f"{path}, sheet {quote(name)}", "row", 1, source)
        chunk = chunk.take(slice(skipped, None))
        rows = [as_row(cells) for cells in chunk.frame.head(HEAD_ROWS).rows()]
        if any(rows):
            layout = find_layout(rows, reading.options, selection)
            if layout.matches or (not selection.columns and len(layout.names) > 1):
                return name, chunk, layout
            found.append((name, chunk, layout))
    if not found:
        raise DataError(f"{path}: the sheet is empty. Check the file, or choose one with sheet=.")
    return max(found, key=lambda candidate: len(candidate[1]))


def _without_footer(chunk: Chunk, layout: TableLayout, reading: Reading) -> Chunk:
    tail = [as_row(cells) for cells in chunk.frame.tail(tail_size(reading)).rows()]
    cut = footer_size(tail, layout, reading, lambda row, problem: chunk.error(row, None, problem))
    return chunk.take(slice(len(chunk) - cut))


def _as_written(text: pl.Series, exact: pl.Series, reading: Reading) -> pl.Series:
    """Undoes what fastexcel does to cells as text: it rounds numbers, and gives times a date.

    `text` and `exact` are one column, loaded as strings and as floats. A column of midnights
    becomes dates: "2024-01-31 00:00:00" -> "2024-01-31". "1899-12-31 09:30:00" -> "09:30:00".
    """
    cell, number = pl.col("cell"), pl.col("number")
    is_number = cell.str.contains(_ROUNDED) & number.is_not_null()
    was_rounded = is_number & (cell.cast(pl.Float64, strict=False) != number)
    digits = pl.when(was_rounded).then(number.cast(pl.String)).otherwise(cell)
    if reading.options.decimal == ",":
        digits = digits.str.replace(".", ",", literal=True)
    is_midnight = cell.str.ends_with(" 00:00:00") & ~cell.str.starts_with(_DAY_ZERO)
    all_dates = (is_midnight == cell.str.contains(r" \d\d:\d\d")).all()
    times = pl.when(all_dates).then(cell.str.strip_suffix(" 00:00:00")).otherwise(cell)
    written = pl.when(is_number).then(digits).otherwise(times.str.strip_prefix(_DAY_ZERO))
    return pl.DataFrame({"cell": text, "number": exact}).select(written).to_series()
