"""What every tokenizer provides, whether it was learnt from the data or loaded from a file."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Ragged, offsets_of, spans

# A token costs tens of bytes until it is an id, so a column is tokenised in parts of this size.
_PART_BYTES = 1 << 20

# How vocabularies spell their special tokens. The first spelling is ours.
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
        found = {role: map(id_of, spellings) for role, spellings in SPELLINGS.items()}
        return cls(**{r: next((i for i in ids if i is not None), None) for r, ids in found.items()})


class Tokenizer(abc.ABC):
    """Turns text into ids and back. Modules make it; reach it as `data.tokenizer`.

    Attributes:
        vocab_size: One more than the largest id: the size of an embedding table.
        pad_id: What batches are padded with. A tokenizer with no such token pads with its end
            token, or else with 0, so take masks from `padding_mask` and not from the ids.
        unknown_id, start_id, end_id: None if a pretrained tokenizer has no such token.
        markers: What the tokenizer itself puts around a text, such as BERT's [CLS] and [SEP].

    Example:
        >>> data.tokenizer.decode(data.tokenizer.encode("a cat sat"))
        'a cat sat'
    """

    markers = Markers()

    def __init__(self, vocab_size: int, special: SpecialIds, lowercase: bool) -> None:
        self.vocab_size = vocab_size
        self.pad_id = (special.end or 0) if special.pad is None else special.pad
        self.unknown_id = special.unknown
        self.start_id = special.start
        self.end_id = special.end
        self._lowercase = lowercase

    def encode(self, text: str | Sequence[str], markers: Markers | None = None) -> Any:
        """Returns a text's ids as a list, or one such list for each of several texts."""
        texts = [text] if isinstance(text, str) else list(text)
        if not all(isinstance(item, str) for item in texts):
            raise TypeError(checks.expected("text", "a string or a list of strings", text))
        ids = self.encode_column(pl.Series(texts, dtype=pl.String))
        ids = (self.markers if markers is None else markers).around(ids)
        rows = [row.tolist() for row in np.split(ids.values, ids.offsets[1:])[:-1]]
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
        return self._decode(row.tolist())

    def encode_column(self, texts: pl.Series) -> Ragged:
        """Tokenises in bulk, to int32 ids without markers."""
        encoded = [self._encode(part) for part in in_parts(texts, self._lowercase)]
        values = np.concatenate([np.empty(0, np.int32), *(ids.values for ids in encoded)])
        lengths = np.concatenate([np.empty(0, np.int64), *(ids.lengths for ids in encoded)])
        return Ragged.from_lengths(values, lengths)

    def __len__(self) -> int:
        return self.vocab_size

    @functools.cached_property
    def opens_word(self) -> np.ndarray:
        """[vocab_size] Whether each id begins a word. Without subwords, all do."""
        return np.ones(self.vocab_size, bool)

    @property
    @abc.abstractmethod
    def vocabulary(self) -> list[str]:
        """Every id's token."""

    @abc.abstractmethod
    def state(self) -> dict[str, Any]:
        """The whole tokenizer as JSON: its `kind`, and the arguments of that kind's constructor."""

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
