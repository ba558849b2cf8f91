"""The `Text` feature: how a column of text becomes token ids."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError, quote, suggest
from keras_datamodule.features import tokenizer_config, tokenizer_files
from keras_datamodule.features.categorical import check_distinct, screen_text
from keras_datamodule.features.cells import leaf_of
from keras_datamodule.features.spec import Columns, Encoder, Spec
from keras_datamodule.features.subwords import ALGORITHMS, SentencePieceTokenizer
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.features.words import RESERVED, RULES, WordTokenizer
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.access import is_file, is_remote
from keras_datamodule.readers.files.sources import is_path

NAMES = (*RULES, *ALGORITHMS)


@dataclass(frozen=True)
class Text(Spec):
    """A text, as int32 token ids padded with the tokenizer's `pad_id` (0 for a learnt one).

    Args:
        tokenizer: One to learn from the training rows: "word", "whitespace", "char", "bpe" or
            "unigram". Or a ready one: the path of a vocabulary, a sentencepiece model or a
            `tokenizer.json`; or a model's folder or "hf://NAME", whose config is heeded too.
        max_length: The width to cut and pad to. Without it, the longest text decides.
        vocab_size: The most ids to learn, the four special ones included.
        min_count: Rarer words or characters are unknown.
        lowercase: Whether to lower-case the text first.
        vocabulary: A file or a list of tokens for "word", "whitespace" or "char" to use instead of
            learning one. A token's id is its place.

    Example:
        >>> features = {"title": kdm.Text("bpe", max_length=32, vocab_size=4000)}
    """

    tokenizer: str | os.PathLike[str] = "word"
    max_length: int | None = None
    vocab_size: int | None = None
    min_count: int = 1
    lowercase: bool = False
    vocabulary: str | os.PathLike[str] | Sequence[str] | None = None

    def __post_init__(self) -> None:
        self._check_tokenizer()
        checked = {
            "tokenizer": os.fspath(self.tokenizer),
            "max_length": checks.optional_integer("max_length", self.max_length),
            "vocab_size": checks.optional_integer("vocab_size", self.vocab_size, len(RESERVED) + 1),
            "min_count": checks.integer("min_count", self.min_count),
            "lowercase": checks.flag("lowercase", self.lowercase),
            "vocabulary": self._checked_vocabulary(),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.vocab_size and not self.learns:
            what = "None, as the vocabulary is given"
            raise ValueError(checks.expected("vocab_size", what, self.vocab_size))
        if self.min_count > 1 and not (self.learns and self.tokenizer in RULES):
            what = "1, unless a vocabulary of words or characters is learnt"
            raise ValueError(checks.expected("min_count", what, self.min_count))

    def _check_tokenizer(self) -> None:
        given = self.tokenizer
        what = f'one of {", ".join(map(repr, NAMES))}, a file or "hf://NAME"'
        if not is_path(given):
            raise TypeError(checks.expected("tokenizer", what, given))
        is_name = isinstance(given, str) and not any(mark in given for mark in "./\\")
        if is_name and given not in NAMES and not os.path.exists(given):
            raise ValueError(checks.expected("tokenizer", what, given) + suggest(str(given), NAMES))

    def _checked_vocabulary(self) -> str | tuple[str, ...] | None:
        given: Any = self.vocabulary
        if given is None:
            return None
        if self.tokenizer not in RULES:
            what = f"None, unless `tokenizer` is one of {', '.join(map(repr, RULES))}"
            raise ValueError(checks.expected("vocabulary", what, given))
        if is_path(given):
            return os.fspath(given)
        if not isinstance(given, Sequence) or not all(isinstance(token, str) for token in given):
            raise TypeError(checks.expected("vocabulary", "a file or a list of tokens", given))
        if not given:
            raise ValueError(checks.expected("vocabulary", "at least one token", given))
        check_distinct(given)
        return tuple(given)

    @property
    def learns(self) -> bool:
        """Whether the vocabulary comes from the training text."""
        return self.tokenizer in NAMES and self.vocabulary is None

    def files(self) -> tuple[str, ...]:
        """The files that fitting reads, which a cached store depends on."""
        path = self.vocabulary if self.tokenizer in NAMES else self.tokenizer
        if not isinstance(path, str):
            return ()
        if self.tokenizer not in NAMES and tokenizer_config.is_model(path):
            main = tokenizer_config.model_file(path, "tokenizer.json")
            config = tokenizer_config.optional_file(path, tokenizer_config.CONFIG)
            return (main, config) if config else (main,)
        path = path if is_remote(path) else os.path.expanduser(path)
        if not is_file(path):
            raise DataError(
                f"{path}: no such tokenizer or vocabulary file. Check the path. For the Hugging "
                'Face hub, write "hf://NAME".'
            )
        return (path,)

    def make_tokenizer(self, columns: Iterable[pl.Series], line_ends: bool = False) -> Tokenizer:
        """Learns the tokenizer from `columns`, or loads it and leaves them unread."""
        name, lower = str(self.tokenizer), self.lowercase
        if name in ALGORITHMS:
            state = pooling.in_one_pass(
                columns,
                lambda texts: SentencePieceTokenizer.learn(
                    texts, name, lower, line_ends, self.vocab_size
                ).state(),
                f'Learning a "{name}" tokenizer',
            )
            return tokenizer_files.restore_tokenizer(state)
        if self.learns:
            limits = self.vocab_size, self.min_count
            return WordTokenizer.learn(columns, name, lower, line_ends, *limits)
        if isinstance(self.vocabulary, tuple):
            return WordTokenizer.given(self.vocabulary, name, lower, line_ends)
        path, *config = self.files()
        if name in RULES:
            tokens = tokenizer_files.read_vocabulary(path)
            return WordTokenizer.given(tokens, name, lower, line_ends)
        tokenizer = tokenizer_files.load_tokenizer(path, lower, line_ends)
        declared = tokenizer_config.declared_ids(name, tokenizer) if config else {}
        return tokenizer.declare(**declared)

    def screen(self, name: str, chunk: Chunk, ledger: Ledger) -> Chunk:
        refuse_other_types(chunk, name)
        return screen_text(name, chunk, ledger)

    def fit(self, name: str, chunks: Iterable[Chunk]) -> "TextEncoder":
        tokenizer = self.make_tokenizer(texts_of(chunk, name) for chunk in chunks)
        return TextEncoder(name, tokenizer, self.max_length)

    def restore(self, name: str, state: Mapping[str, Any]) -> "TextEncoder":
        tokenizer = tokenizer_files.restore_tokenizer(state["tokenizer"])
        return TextEncoder(name, tokenizer, self.max_length)


class TextEncoder(Encoder):
    """Stores one column's token ids."""

    def __init__(self, name: str, tokenizer: Tokenizer, max_length: int | None) -> None:
        check_room(max_length, tokenizer.markers.size)
        self.name, self.tokenizer, self.max_length = name, tokenizer, max_length
        self.id_count = tokenizer.vocab_size

    def encode(self, chunk: Chunk, ledger: Ledger) -> Columns:
        ids = self.tokenizer.encode_column(texts_of(chunk, self.name))
        unknown = np.count_nonzero(ids.values == self.tokenizer.unknown_id)
        ledger.count(f"unknown tokens in {quote(self.name)}", int(unknown))
        markers = self.tokenizer.markers
        if self.max_length:
            cut = ids.lengths + markers.size > self.max_length
            ledger.count(f"texts truncated in {quote(self.name)}", cut.sum())
        return {"ids": markers.around(ids, self.max_length)}

    def gather(self, columns: Columns, rows: np.ndarray, width: int | None) -> np.ndarray:
        ids, pad_id = columns["ids"], self.tokenizer.pad_id
        assert isinstance(ids, Ragged) and width is not None
        padded, _ = ids.pad(np.maximum(rows, 0), width, pad_id)
        padded[rows < 0] = pad_id
        return padded

    def state(self) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer.state()}

    def summary(self) -> str:
        return f"text, {self.tokenizer.vocab_size:,} token ids"


def check_room(max_length: int | None, markers: int) -> None:
    """Refuses a length that the markers alone would fill."""
    if max_length is not None and max_length <= markers:
        what = f"above {markers}, to leave room beside the tokenizer's markers"
        raise ValueError(checks.expected("max_length", what, max_length))


def texts_of(chunk: Chunk, name: str) -> pl.Series:
    """A column as strings. A list of tokens is joined with spaces, and null becomes ""."""
    refuse_other_types(chunk, name)
    column = chunk.frame[name]
    if isinstance(column.dtype, pl.List | pl.Array):
        column = column.cast(pl.List(pl.String)).list.join(" ")
    return column.cast(pl.String).fill_null("")


def refuse_other_types(chunk: Chunk, name: str) -> None:
    """Refuses floats, structs and the like, which would turn into text such as "{1.5,2}"."""
    column = chunk.frame[name]
    dtype: Any = column.dtype
    item = dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype
    is_text = item in (pl.String, pl.Binary, pl.Categorical, pl.Enum, pl.Null) or item.is_integer()
    if not is_text and column.count():
        what = "objects" if leaf_of(dtype) == pl.Struct else str(dtype)
        problem = (
            f"the column holds {what}, not text. Name a column of strings, or turn each row into "
            "a string first."
        )
        raise chunk.error(column.is_not_null().arg_true()[0], name, problem)
