"""Cuts a JSON array into its items, which are then read just as the lines of JSON Lines are."""

import dataclasses
import json
import re
import sys
from collections.abc import Iterator

import numpy as np

from keras_datamodule.errors import DataError
from keras_datamodule.readers.chunk import batches
from keras_datamodule.readers.delimited.rows import TextRows
from keras_datamodule.readers.files.decoding import read_text
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.reading import Reading

_RUN_BYTES = 1 << 20
_MARK = re.compile(r"\s*(\S?)\s*")  # The bracket or comma between two items, or "" at the end.


def array_rows(path: str, reading: Reading) -> Iterator[TextRows]:
    """Yields each item as a row, numbered by its line or, if there is only one, by its position."""
    limits = reading.limits
    any_line = dataclasses.replace(limits, line_bytes=sys.maxsize)  # It bounds an item instead.
    texts = read_text(path, dataclasses.replace(reading, limits=any_line))
    text = b"".join(texts).decode(errors="surrogateescape").rstrip()
    unit = "line" if "\n" in text else "item"
    items = _items(text, path, unit, limits)
    for run in batches(items, _RUN_BYTES, lambda item: len(item[1])):
        numbers, rows = zip(*run, strict=True)
        yield TextRows(path, b"\n".join(rows) + b"\n", np.array(numbers), quoted=False, unit=unit)


def _items(text: str, path: str, unit: str, limits: Limits) -> Iterator[tuple[int, bytes]]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)  # Only an item's end is wanted.
    number, counted = int(unit == "line"), 0
    try:
        mark, start = _expect(text, 0, "[")
        if text.startswith("]", start):
            mark, start = _expect(text, start, "]")
        while mark != "]":
            number += text.count("\n", counted, start) if unit == "line" else 1
            counted, end = start, decoder.raw_decode(text, start)[1]
            row = text[start:end].replace("\n", " ").encode(errors="surrogateescape")
            if len(row) > limits.line_bytes:
                where = f"{path}, {unit} {number}"
                raise limits.exceeded("line_bytes", where, "the item has too many bytes")
            yield number, row
            mark, start = _expect(text, end, ",", "]")
        if start < len(text):
            raise json.JSONDecodeError("More follows its closing bracket", text, start)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {error.lineno}, character {error.colno}: the JSON array is broken "
            f"({error.msg.removesuffix(' at')}). Fix it, or copy or write the file again."
        ) from error
    except RecursionError as error:
        where = f"{path}, {unit} {number}"
        raise limits.exceeded("nesting", where, "the value is nested too deeply") from error


def _expect(text: str, place: int, *marks: str) -> tuple[str, int]:
    """The one of `marks` that comes next, and where the text goes on after it."""
    found = _MARK.match(text, place)
    assert found is not None, "The pattern also matches nothing."
    if found[1] not in marks:
        expected = " or ".join(map(repr, marks))
        raise json.JSONDecodeError(f"Expecting {expected}", text, found.start(1))
    return found[1], found.end()
