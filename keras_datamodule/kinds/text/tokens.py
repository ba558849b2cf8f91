"""The options about special tokens, and turning a column of text or of ids into stored ids."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Ragged, offsets_of
from keras_datamodule.errors import DataError, suggest
from keras_datamodule.features import token_ids
from keras_datamodule.features.text import texts_of
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk

CONTROLS = "special tokens written in the text (split_special_tokens=True keeps them text)"

# Two Unicode noncharacters, which real text doesn't hold. `encode_around` takes a special token
# with `ESCAPE` inside it for plain text, and puts `_BORDER` where it splits a text.
ESCAPE, _BORDER = "\ufdd1", "\ufdd2"


@dataclass(frozen=True)
class TokenOptions:
    """The text modules' arguments by these names, checked."""

    truncate: str = "end"
    end_token: str | int | None = None
    pad_token: str | int | None = None
    split_special_tokens: bool = False

    def __post_init__(self) -> None:
        checks.choice("truncate", self.truncate, ("end", "start"))
        checks.flag("split_special_tokens", self.split_special_tokens)
        check_token("end_token", self.end_token)
        check_token("pad_token", self.pad_token)

    @property
    def keeps_end(self) -> bool:
        """Whether a long text loses its start."""
        return self.truncate == "start"

    @property
    def named(self) -> dict[str, str | int]:
        """The token that the user gave for each role."""
        given = {"end": self.end_token, "pad": self.pad_token}
        return {role: token for role, token in given.items() if token is not None}

    def apply(self, tokenizer: Tokenizer) -> Tokenizer:
        """Gives the tokenizer these special tokens."""
        ids = {r: id_of(f"{r}_token", token, tokenizer) for r, token in self.named.items()}
        return tokenizer.declare(**ids, **({"split": True} if self.split_special_tokens else {}))


def check_token(argument: str, token: object) -> None:
    """Accepts None, a token or an id."""
    if token is not None and not isinstance(token, str):
        checks.integer(argument, token, minimum=0)


def id_of(argument: str, token: str | int, tokenizer: Tokenizer) -> int:
    """The id of a token that the user named, or gave by its id."""
    if not isinstance(token, str):
        if token < len(tokenizer):
            return int(token)
        raise ValueError(checks.expected(argument, f"an id below {len(tokenizer):,}", token))
    if token in tokenizer.vocabulary:
        return tokenizer.vocabulary.index(token)
    hint = suggest(token, [tokenizer.vocabulary[i] for i in tokenizer.control_ids])
    raise ValueError(checks.expected(argument, "a token of the vocabulary", token) + hint)


def start_and_end(tokenizer: Tokenizer) -> tuple[int, int]:
    """The ids that open and close a text. T5 opens with its padding, and GPT-2 with its end."""
    if tokenizer.end_id is None:
        raise DataError(
            "The tokenizer has no end token, such as </s> or [SEP], and texts must be marked with "
            "one here. Name one with `end_token`, or use another `tokenizer`."
        )
    return tokenizer.pad_id if tokenizer.start_id is None else tokenizer.start_id, tokenizer.end_id


def stand_in_id(tokenizer: Tokenizer) -> int:
    """The id that stands in for a word: the unknown token, or padding if there is none."""
    return tokenizer.pad_id if tokenizer.unknown_id is None else tokenizer.unknown_id


def bare_ids(chunk: Chunk, column: str, tokenizer: Tokenizer, adds_end: bool) -> Ragged:
    """Reads a column that holds ids already, without the padding at each row's end.

    Args:
        adds_end: Whether batches add an end token. One that the row has already is then left out.
    """
    ids = token_ids.ids_of(chunk.frame[column])
    if tokenizer.has_pad:
        ids = token_ids.without_trailing(ids, tokenizer.pad_id)
    if adds_end and tokenizer.end_id is not None:
        ids = token_ids.without_trailing(ids, tokenizer.end_id)
    return ids


def encode_texts(chunk: Chunk, column: str, tokenizer: Tokenizer, ledger: Ledger) -> Ragged:
    """Tokenises a column of text."""
    ids = tokenizer.encode_column(texts_of(chunk, column))
    count_controls(ids.values, tokenizer, ledger)
    return ids


def encode_around(texts: pl.Series, special: Sequence[int], tokenizer: Tokenizer) -> Ragged:
    """Tokenises texts in which the `special` tokens are written out, as in "a cat</s>".

    Most tokenizers would cut "</s>" into pieces, so only the text around it is given to them.
    """
    ids = {tokenizer.vocabulary[i]: i for i in special if tokenizer.vocabulary[i]}
    pattern = "|".join(map(pl.escape_regex, sorted(ids, key=len, reverse=True)))
    # "a</s>b" -> ["a", "</s>", "b"]: every second piece is a special token.
    lists = texts.str.replace_all(f"({pattern})", f"{_BORDER}${{1}}{_BORDER}").str.split(_BORDER)
    pieces = lists.explode(empty_as_null=False)
    found = pieces.replace_strict(ids, default=-1, return_dtype=pl.Int32).to_numpy()
    is_special = found >= 0
    plain = pieces.set(pl.Series(is_special), "").str.replace_all(ESCAPE, "", literal=True)
    encoded = tokenizer.encode_column(plain)
    values = np.insert(encoded.values, encoded.offsets[:-1][is_special], found[is_special])
    offsets = offsets_of(encoded.lengths + is_special)[offsets_of(lists.list.len().to_numpy())]
    return Ragged(values, offsets)


def count_controls(ids: np.ndarray, tokenizer: Tokenizer, ledger: Ledger) -> None:
    """Counts tokens such as [SEP] that a text held, as they steer the model."""
    ledger.count(CONTROLS, int(np.count_nonzero(tokenizer.is_control[ids])))
