"""Loads a tokenizer from a vocabulary, a sentencepiece model or a `tokenizer.json`."""

import base64
import codecs
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.errors import DataError, MissingExtraError, quote
from keras_datamodule.features.subwords import (
    HuggingFaceTokenizer,
    SentencePieceTokenizer,
    is_wordpiece,
)
from keras_datamodule.features.token_ids import IdTokenizer
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.features.words import WordTokenizer
from keras_datamodule.readers.files.access import read_blocks
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.limits import Limits
from keras_datamodule.readers.reading import Reading

_KINDS: dict[str, Any] = {
    "ids": IdTokenizer,
    "words": WordTokenizer,
    "sentencepiece": SentencePieceTokenizer,
    "huggingface": HuggingFaceTokenizer,
}


def restore_tokenizer(state: Mapping[str, Any]) -> Tokenizer:
    """Rebuilds a tokenizer from its `state()`, with no file and no network."""
    arguments = {key: state[key] for key in state if key not in ("kind", "declared")}
    tokenizer = _KINDS[state["kind"]](**arguments)
    return tokenizer.declare(**state["declared"]) if "declared" in state else tokenizer


def load_tokenizer(path: str, lowercase: bool, line_ends: bool) -> Tokenizer:
    """Loads a `tokenizer.json`, a sentencepiece model or a vocabulary, whichever the file holds."""
    content = b"".join(read_blocks(path, Limits())).removeprefix(codecs.BOM_UTF8)
    try:
        if content.lstrip()[:1] == b"{" and (path.endswith(".json") or _is_json(content)):
            return HuggingFaceTokenizer(content.decode(), lowercase)
        if path.endswith(".model") or _is_protobuf(content):
            return SentencePieceTokenizer(base64.b64encode(content).decode(), lowercase)
    except MissingExtraError:
        raise
    except Exception as error:  # tokenizers 0.23 raises nothing more specific.
        raise DataError(
            f"{path}: can't be loaded as a tokenizer ({quote(error, 200)}). Give a tokenizer.json, "
            "a sentencepiece model, or a vocabulary with one token per line."
        ) from error
    tokens = read_vocabulary(path)
    if is_wordpiece(tokens):
        return HuggingFaceTokenizer.wordpiece(tokens, lowercase)
    return WordTokenizer.given(tokens, "whitespace", lowercase, line_ends)


def read_vocabulary(path: str) -> list[str]:
    """Reads one token per line. A count or a score after every token is left out."""
    chunks = list(read_lines([path], "token", Reading(scratch=Path())))
    if not chunks:
        raise DataError(f"{path}: the vocabulary is empty. Give it one token per line.")
    tokens = pl.concat([chunk.frame["token"] for chunk in chunks])
    written = np.flatnonzero(tokens.ne("").to_numpy())
    tokens = tokens.head(int(written.max(initial=0)) + 1)  # Blank lines at the end are no tokens.
    bare = tokens.str.extract(r"^(\S+)[\t ]-?\d+(?:\.\d+)?(?:e[-+]?\d+)?$")
    if not bare.has_nulls():
        tokens = bare
    if (repeats := (~tokens.is_first_distinct()).arg_true()).len():
        token = tokens[repeats[0]]
        raise DataError(
            f"{path}, line {repeats[0] + 1}: {quote(token)} is a duplicate of line "
            f"{tokens.eq(token).arg_true()[0] + 1}. A token has one id: remove one of them."
        )
    return tokens.to_list()


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True


def _is_protobuf(content: bytes) -> bool:
    """Whether it starts as a sentencepiece model does: protobuf field 1, nested in a field 1."""
    return len(content) > 4 and content[0] == content[2] == 0x0A and content[3] < content[1] < 0x80
