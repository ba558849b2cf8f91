"""Tokenizers that split by a rule and look each token up: words, whitespace, characters."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import polars as pl

from keras_datamodule.engine.arrays import Ragged, concatenated
from keras_datamodule.engine.store import pooling
from keras_datamodule.features.tokenizer import (
    SPELLINGS,
    SpecialIds,
    Tokenizer,
    flat,
    in_parts,
)
from keras_datamodule.features.vocabulary import Counts, Vocabulary
from keras_datamodule.readers.overlap import map_ahead, parse_ahead

# `\w` is Unicode's here, which holds combining marks and joiners: Python's would cut Hindi words
# at every vowel sign. A symbol keeps its modifiers, so that an emoji is one token.
_SYMBOL = r"[^\w\s][\p{M}\p{Emoji_Modifier}]*"
_PATTERNS = {
    "word": rf"\w+(?:['’]\w+)*|{_SYMBOL}(?:\u200d{_SYMBOL})*",
    "whitespace": r"\S+",
}
_MANY_TEXTS = 512  # Polars splits a column on one thread, so this many are shared between two.
RULES = (*_PATTERNS, "char")
RESERVED = [spellings[0] for spellings in SPELLINGS.values()]


def split(texts: pl.Series, rule: str, line_ends: bool) -> pl.Series:
    """Returns each text's tokens as a list."""
    if rule == "char":
        return texts.str.split("")
    return texts.str.extract_all(_PATTERNS[rule] + (r"|\n" if line_ends else ""))


def count(texts: pl.Series, rule: str) -> pl.Series:
    """The number of each text's tokens, line ends included."""
    if rule == "char":
        return texts.str.len_chars()
    return texts.str.count_matches(_PATTERNS[rule] + r"|\n")


def length_of_first(text: str, rule: str, tokens: int) -> int:
    """How many characters a text's first tokens take, with the spaces before them."""
    if rule == "char":
        return tokens
    spaced = pl.Series([text]).str.extract_all(rf"[^\S\n]*(?:{_PATTERNS[rule]}|\n)")
    return int(flat(spaced).head(tokens).str.len_chars().sum())


class WordTokenizer(Tokenizer):
    """Splits by `rule`; a token's id is its place in `tokens`.

    Args:
        reserved: How many of the first tokens are special ones, which text never maps to. So a
            literal "<pad>" in a document is a word like any other.
        line_ends: Whether a line end is a token rather than whitespace.
    """

    def __init__(
        self, tokens: Sequence[str], rule: str, lowercase: bool, line_ends: bool, reserved: int = 0
    ) -> None:
        self._tokens = list(tokens)
        self._rule, self._line_ends, self._reserved = rule, line_ends, reserved
        self._lookup = Vocabulary(self._tokens[reserved:], reserved)
        ids = {token: i for i, token in enumerate(self._tokens[: reserved or None])}
        super().__init__(len(tokens), SpecialIds.find(ids.get), lowercase)

    @classmethod
    def learn(
        cls,
        columns: Iterable[pl.Series],
        rule: str,
        lowercase: bool,
        line_ends: bool,
        vocab_size: int | None,
        min_count: int,
    ) -> Self:
        """Keeps the commonest tokens. Ties go by spelling, so the order of rows doesn't matter."""

        def count_words() -> Counts:
            counts = Counts()
            parts = (part for texts in columns for part in in_parts(texts, lowercase))
            for _, words in parse_ahead(lambda part: flat(split(part, rule, line_ends)), parts, 2):
                counts.add(words.result())
            return counts

        common = pooling.pooled(
            count_words, lambda pieces: pooling.merged(pieces).ranked(min_count, vocab_size)
        )
        # Some corpora come with their rare words already replaced by this spelling.
        ranked = [token for token in common if token != "<unk>"]
        tokens = [*RESERVED, *ranked][:vocab_size]
        if line_ends and "\n" not in tokens:  # Train may hold no line end, though eval does.
            tokens = [*tokens[: vocab_size and vocab_size - 1], "\n"]
        return cls(tokens, rule, lowercase, line_ends, len(RESERVED))

    @classmethod
    def given(cls, tokens: Sequence[str], rule: str, lowercase: bool, line_ends: bool) -> Self:
        """Keeps the given ids, and adds the special tokens that are missing after them."""
        ids = {token: i for i, token in enumerate(tokens)}
        found = dataclasses.asdict(SpecialIds.find(ids.get))
        missing = [SPELLINGS[role][0] for role, i in found.items() if i is None]
        if line_ends and "\n" not in ids:
            missing.append("\n")
        return cls([*tokens, *missing], rule, lowercase, line_ends)

    def _vocabulary(self) -> list[str]:
        return list(self._tokens)

    def _state(self) -> dict[str, Any]:
        return {
            "kind": "words",
            "tokens": self._tokens,
            "rule": self._rule,
            "lowercase": self._lowercase,
            "line_ends": self._line_ends,
            "reserved": self._reserved,
        }

    def _encode(self, texts: pl.Series) -> Ragged:
        if len(texts) < _MANY_TEXTS:
            return self._encode_here(texts)
        half = len(texts) // 2
        return concatenated(list(map_ahead(self._encode_here, [texts[:half], texts[half:]])))

    def _encode_here(self, texts: pl.Series) -> Ragged:
        tokens = split(texts, self._rule, self._line_ends)
        assert self.unknown_id is not None
        ids = self._lookup.lookup(flat(tokens), self.unknown_id)
        return Ragged.from_lengths(ids, tokens.list.len().to_numpy())

    def _decode(self, ids: list[int]) -> str:
        silent = self.pad_id, self.start_id, self.end_id
        tokens = [self._tokens[i] for i in ids if i not in silent]
        if self._rule == "char":
            return "".join(tokens)
        return re.sub(" ?\n ?", "\n", " ".join(tokens))
