"""What every tokenizer provides, whether it was learnt from the data or loaded from a file."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Ragged, concatenated, offsets_of, spans

# A token takes tens of bytes as a string, so a column is tokenised in parts of this many bytes.
_PART_BYTES = 1 << 20

# How vocabularies spell their special tokens. Learnt vocabularies use the first spelling.
SPELLINGS = {
    "pad": ("<pad>", "[PAD]", "<PAD>", "<blank>", "<|pad|>", ""),
    "unknown": ("<unk>", "[UNK]", "<UNK>"),
    "start": ("<s>", "[CLS]", "<bos>", "<BOS>", "[BOS]", "[START]", "<|begin_of_text|>"),
    "end": (
        "</s>",
        "[SEP]",
        "<eos>",
        "<EOS>",
        "[EOS]",
        "[END]",
        "<|endoftext|>",
        "<|end_of_text|>",
    ),
}
MASKS = ("<mask>", "[MASK]", "<MASK>")


class Markers(NamedTuple):
    """The ids to put before and after a text's own."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        """How many positions they take."""
        return len(self.before) + len(self.after)

    def around(self, ids: Ragged, max_length: int | None = None) -> Ragged:
        """Adds the markers to every row. To fit `max_length`, it cuts tokens, never a marker."""
        lengths = ids.lengths
        if max_length is not None and (lengths > max_length - self.size).any():
            lengths = np.minimum(lengths, max_length - self.size)
            ids = Ragged.from_lengths(ids.values[spans(ids.offsets[:-1], lengths)], lengths)
        if not self.size:
            return ids
        offsets = offsets_of(lengths + self.size)
        values = np.empty(offsets[-1], np.int32)
        values[spans(offsets[:-1] + len(self.before), lengths)] = ids.values
        values[offsets[:-1, None] + np.arange(len(self.before))] = self.before
        values[offsets[1:, None] + np.arange(-len(self.after), 0)] = self.after
        return Ragged(values, offsets)


class PairMarkers(NamedTuple):
    """The ids to put around and between two texts.

    Attributes:
        segments: The segment id of each of `before`, of the first text, of each of `between`, of
            the second text, and of each of `after`. BERT's are (0, 0, 0, 1, 1).
    """

    before: tuple[int, ...]
    between: tuple[int, ...]
    after: tuple[int, ...]
    segments: tuple[int, ...]

    @property
    def size(self) -> int:
        """How many positions they take."""
        return len(self.before) + len(self.between) + len(self.after)


@dataclass(frozen=True)
class SpecialIds:
    """The ids with a role. A pretrained tokenizer may lack any of them."""

    pad: int | None = None
    unknown: int | None = None
    start: int | None = None
    end: int | None = None

    @classmethod
    def find(cls, id_of: Callable[[str], int | None]) -> "SpecialIds":
        """Recognises special tokens by their usual spellings."""
        found = {}
        for role, spellings in SPELLINGS.items():
            found[role] = next((i for i in map(id_of, spellings) if i is not None), None)
        return cls(**found)


class Tokenizer(abc.ABC):
    """Turns text into ids and back. Modules make it; reach it as `data.tokenizer`.

    Attributes:
        vocab_size: One more than the largest id: the size of an embedding table.
        pad_id: What batches are padded with. A tokenizer with no such token pads with its end
            token, or else with 0, so take masks from `padding_mask` and not from the ids.
        has_pad: Whether `pad_id` is a token for padding alone.
        unknown_id, start_id, end_id, mask_id: None if the tokenizer has no such token.
        parses_special_tokens: Whether it finds a special token anywhere in a text, as in "a[SEP]".
        own_size: The ids that text can give: all but a mask token that a module added.
        markers: What the tokenizer itself puts around a text, such as BERT's [CLS] and [SEP].

    Example:
        >>> data.tokenizer.decode(data.tokenizer.encode("a cat sat"))
        'a cat sat'
    """

    markers = Markers()
    parses_special_tokens = False

    def __init__(self, vocab_size: int, special: SpecialIds, lowercase: bool) -> None:
        self.vocab_size = self.own_size = vocab_size
        self.pad_id = (special.end or 0) if special.pad is None else special.pad
        self.unknown_id = special.unknown
        self.start_id = special.start
        self.end_id = special.end
        self.has_pad = special.pad not in (None, special.end)
        self.mask_id: int | None = None
        self._lowercase = lowercase
        self._declared: dict[str, Any] = {}

    def declare(self, **declared: Any) -> Self:
        """Overrules what the file or the spelling of tokens implies. `state()` keeps it.

        Args:
            declared: Ids under `pad`, `start`, `end` and `mask`; a mask id of `own_size` adds a
                token. With `split=True`, a special token that a text spells out is text.
        """
        self._declared |= declared
        ids = self._declared
        self.start_id, self.end_id = ids.get("start", self.start_id), ids.get("end", self.end_id)
        self.mask_id = ids.get("mask")
        self.pad_id = ids.get("pad", self.pad_id if self.has_pad else self.end_id or 0)
        self.has_pad = (self.has_pad or "pad" in ids) and self.pad_id != self.end_id
        self.vocab_size = self.own_size + (self.mask_id == self.own_size)
        for cached in ("vocabulary", "is_control"):
            vars(self).pop(cached, None)
        return self

    @property
    def splits_special_tokens(self) -> bool:
        """Whether "[SEP]" written in a text is tokenised as plain text."""
        return self._declared.get("split", False)

    @property
    def control_ids(self) -> list[int]:
        """The ids that steer a model and stand for no text, such as [SEP]."""
        ids = {self.start_id, self.end_id, self.mask_id, self.pad_id if self.has_pad else None}
        return sorted(i for i in {*ids, *self._special_ids()} - {self.unknown_id} if i is not None)

    @functools.cached_property
    def is_control(self) -> np.ndarray:
        """[vocab_size] Whether each id is among `control_ids`."""
        return np.isin(np.arange(self.vocab_size), self.control_ids)

    def pair_markers(self, markers: Markers) -> PairMarkers:
        """How two texts are joined, given the markers of one. The end token goes between them."""
        between = () if self.end_id is None else (self.end_id,)
        first = [0] * (len(markers.before) + 1 + len(between))
        segments = (*first, *[1] * (1 + len(markers.after)))
        return PairMarkers(markers.before, between, markers.after, segments)

    def encode_words(self, words: pl.Series) -> Ragged:
        """Tokenises each word as it would be inside a sentence."""
        return self.encode_column(words)

    def encode(self, text: str | Sequence[str], markers: Markers | None = None) -> Any:
        """Returns a text's ids as a list, or one such list for each of several texts."""
        texts = [text] if isinstance(text, str) else list(text)
        if not all(isinstance(item, str) for item in texts):
            raise TypeError(checks.expected("text", "a string or a list of strings", text))
        ids = self.encode_column(pl.Series(texts, dtype=pl.String))
        ids = (self.markers if markers is None else markers).around(ids)
        rows = [row.tolist() for row in ids]
        return rows[0] if isinstance(text, str) else rows

    def decode(self, ids: Any) -> Any:
        """Returns the text of some ids, or of each row of a batch, without padding and markers."""
        if not isinstance(ids, list | tuple):
            ids = np.atleast_1d(ids.cpu() if hasattr(ids, "detach") else ids)
        if len(ids) and np.ndim(ids[0]):
            return [self.decode(row) for row in ids]
        row = np.asarray(ids)
        if row.size and (row.dtype.kind not in "iu" or not 0 <= row.min() <= row.max() < len(self)):
            raise ValueError(checks.expected("ids", f"integers from 0 to {len(self) - 1}", ids))
        return self._decode(row[row < self.own_size].tolist())

    def encode_column(self, texts: pl.Series) -> Ragged:
        """Tokenises in bulk, to int32 ids without markers."""
        no_rows = Ragged(np.empty(0, np.int32), np.zeros(1, np.int64))  # For an empty column.
        ids = concatenated([no_rows, *map(self._encode, in_parts(texts, self._lowercase))])
        if self.splits_special_tokens and self.unknown_id is not None:
            # A vocabulary of whole words finds "[SEP]" in a text as it would any other word.
            ids.values[self.is_control[ids.values]] = self.unknown_id
        return ids

    def __len__(self) -> int:
        return self.vocab_size

    @functools.cached_property
    def opens_word(self) -> np.ndarray:
        """[vocab_size] Whether each id begins a word. Without subwords, all do."""
        return np.ones(self.vocab_size, bool)

    @functools.cached_property
    def vocabulary(self) -> list[str]:
        """Every id's token."""
        return [*self._vocabulary(), MASKS[0]][: self.vocab_size]

    def state(self) -> dict[str, Any]:
        """The whole tokenizer as JSON: its `kind`, its constructor's arguments, and `declared`."""
        return self._state() | ({"declared": self._declared} if self._declared else {})

    def _special_ids(self) -> list[int]:
        """Special tokens that have no role here, such as <|im_start|>."""
        return []

    @abc.abstractmethod
    def _vocabulary(self) -> list[str]: ...

    @abc.abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _encode(self, texts: pl.Series) -> Ragged: ...

    @abc.abstractmethod
    def _decode(self, ids: list[int]) -> str: ...


def in_parts(texts: pl.Series, lowercase: bool) -> Iterator[pl.Series]:
    """Cuts a column, between rows, into parts that are cheap to hold as tokens."""
    part_of_row = np.cumsum(texts.str.len_bytes().to_numpy(), dtype=np.int64) // _PART_BYTES
    starts = np.flatnonzero(np.diff(part_of_row, prepend=-1))
    for start, size in zip(starts, np.diff(starts, append=len(texts)), strict=True):
        part = texts.slice(int(start), int(size))
        yield part.str.to_lowercase() if lowercase else part


def flat(lists: pl.Series) -> pl.Series:
    """[[a, b], [], [c]] -> [a, b, c]."""
    return lists.explode(empty_as_null=False)
