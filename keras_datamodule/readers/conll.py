"""Reads CoNLL files: a word and its tag on each line, and a blank line after each sentence."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from keras_datamodule.errors import DataError
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.access import unpacked_name
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.reading import Reading

_DOCUMENT_START = "-DOCSTART-"  # CoNLL-2003 puts this line between its articles.


def read_conll(
    paths: Iterable[str], names: Sequence[str], reading: Reading, source: int = 0
) -> Iterator[Chunk]:
    """Yields a row for each sentence, placed at its first line.

    Nothing is a comment or a quotation: words such as `#nlp` and `"` are common.

    Args:
        names: For the list of a sentence's first column, and then, if wanted, of its last.
    """
    for path in paths:
        if unpacked_name(path).lower().endswith(".conllu"):
            raise DataError(
                f"{path}: CoNLL-U has its words and tags in other columns. Write the two to a "
                "file of their own, or pass them as lists in a table."
            )
        width = None
        for lines in _whole_sentences(path, reading):
            if width is None:
                _refuse_numbering(lines, path)
                width = lines["cells"].list.len().drop_nulls().first()
            if len(names) == 1:  # Tags are harmless here, but a sentence on a line would be lost.
                spare = (lines["cells"].list.len() > 1).sum()
                reading.ledger.count("CoNLL lines of which only the first word is read", int(spare))
            yield _sentences(lines, path, names, width, reading, source)


def _refuse_numbering(lines: pl.DataFrame, path: str) -> None:
    """Some corpora begin each line with the word's number, which would be taken for the word."""
    cells, place = pl.col("cells").list, pl.int_range(1, pl.len() + 1).over("sentence")
    is_numbered = (cells.len() > 2) & (cells.first() == place.cast(pl.String))
    if lines.height > 1 and lines.select(is_numbered.all()).item():
        raise DataError(
            f"{path}, line {lines['number'][0]}: the first column counts the words, and must hold "
            "the words themselves. Take that column out."
        )


def _whole_sentences(path: str, reading: Reading) -> Iterator[pl.DataFrame]:
    """Yields lines as their `number`, their `cells` and a number for their `sentence`."""
    line = pl.col("line").str.strip_chars_end(" \t")
    by_tab, by_space = line.str.split("\t"), line.str.extract_all(r"[^ ]+")
    is_break = ((line == "") | line.str.starts_with(_DOCUMENT_START)).fill_null(False)
    waiting: list[pl.DataFrame] = []  # The lines of a sentence that the next chunk may continue.

    def words(frames: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        lines = pl.concat(frames).with_columns(sentence=is_break.cum_sum()).filter(~is_break)
        cells = pl.when(line.str.contains("\t")).then(by_tab).otherwise(by_space)
        if lines.height:
            yield lines.select("number", "sentence", cells=cells)

    for chunk in read_lines([path], "line", reading):
        lines = chunk.frame.with_columns(chunk.places["number"])
        if len(breaks := lines.select(is_break).to_series().arg_true()):
            yield from words([*waiting, lines[: breaks[-1]]])
            waiting, lines = [], lines[breaks[-1] :]
        waiting.append(lines)
    if waiting:
        yield from words(waiting)


def _sentences(
    lines: pl.DataFrame,
    path: str,
    names: Sequence[str],
    width: object,
    reading: Reading,
    source: int,
) -> Chunk:
    """Under `on_error="skip"`, a bad line takes its whole sentence with it."""
    sizes = lines["cells"].list.len()
    is_bad = (sizes != width) | (sizes < len(names))
    if is_bad.any():  # `read_lines` has counted the lines that are null.
        row = is_bad.arg_true()[0]
        wanted = "a word and its tag" if sizes[row] < len(names) else f"{width}, as on the first"
        error = DataError(
            f"{path}, line {lines['number'][row]}: the line has {sizes[row]} column(s), and needs "
            f"{wanted}. Put one word on each line, with a blank line after each sentence."
        )
        reading.ledger.fault(error, lines["sentence"].filter(is_bad).n_unique())
    cells = pl.col("cells").list
    columns = [cell.alias(f"{i}") for i, cell in enumerate([cells.first(), cells.last()])]
    found = (
        lines.with_columns(is_bad=is_bad.fill_null(True))
        .group_by("sentence", maintain_order=True)
        .agg(pl.col("number").first(), pl.col("is_bad").any(), *columns)
        .filter(~pl.col("is_bad"))
    )
    frame = pl.DataFrame({name: found[f"{i}"] for i, name in enumerate(names)})
    return Chunk.at(frame, path, "line", found["number"].to_numpy(), source)
