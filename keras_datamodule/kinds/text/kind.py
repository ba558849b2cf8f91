"""`TextKind`: what the kinds of text share, which is tokenizers and files of lines."""

import abc
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from keras_datamodule.engine.store import pooling
from keras_datamodule.errors import DataError, NoSuchFileError, quote
from keras_datamodule.features.text import Text
from keras_datamodule.features.token_ids import IdTokenizer, holds_ids, screen_ids
from keras_datamodule.features.tokenizer import Tokenizer, flat
from keras_datamodule.features.tokenizer_files import restore_tokenizer
from keras_datamodule.kind import Json, Kind
from keras_datamodule.kind.lengths import Lengths
from keras_datamodule.kind.screening import Screen
from keras_datamodule.kinds.text.reading import LineRule
from keras_datamodule.kinds.text.tokens import TokenOptions
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool

# A key of what is learnt. Older saved modules lack it: they read a column of integers as text.
TAKES_IDS = "takes_ids"

# What a CSV file keeps of a list of ids or of words: [101, 5], [101 5] or ['EU', 'rejects'].
_PRINTED_LIST = r"""^\[\s*(\d[\d,\s]*|['"](?s:.*)['"])\]$"""


@dataclass(frozen=True, kw_only=True)
class TextKind(Kind):
    """Text is tokenised once, and stored as ids without padding.

    A side is the text that one tokenizer and one `max_length` apply to. Parallel text has the sides
    "source" and "target"; every other kind has only "text". A subclass's state must have the
    attributes `tokenizers`, by side, and `takes_ids`.

    Attributes:
        text_specs: How to tokenise each side.
    """

    text_specs: Mapping[str, Text]
    lengths: Lengths
    tokens: TokenOptions

    view_arguments: ClassVar[tuple[str, ...]] = (
        *("max_length", "too_long", "truncate", "batch_tokens", "batch_multiple"),
        *("bucket_width", "bucket_boundaries"),
    )

    @property
    def input_side(self) -> str:
        """The side of the model's input: "text" or "source"."""
        return next(iter(self.text_specs))

    @property
    def input_spec(self) -> Text:
        """How that side is tokenised."""
        return self.text_specs[self.input_side]

    @abc.abstractmethod
    def line_rule(self, split: str, state: Any) -> LineRule:
        """Which files of a split are plain lines, and which column those lines are."""

    def find(self, name: str, source: Any) -> list[Source]:
        try:
            return super().find(name, source)
        except NoSuchFileError as error:
            column = self.line_rule("predict", None).column or "text"
            hint = f'For text in memory, pass a list in a dict: {{{quote(column)}: ["..."]}}.'
            raise DataError(f"{error} {hint}") from error

    def cut_at(self, path: str) -> Any:
        return "line" if self.line_rule("train", None).column_of(path) else "row"

    def setting_files(self) -> list[str]:
        return [path for spec in self.text_specs.values() for path in spec.files()]

    def read_file(self, sources: Sequence[Source], reading: Reading, state: Any) -> Iterator[Chunk]:
        if column := self.line_rule("train", state).column_of(sources[0].files[0]):
            return read_lines(sources[0].files, column, reading)
        return super().read_file(sources, reading, state)

    def id_columns(self, chunks: Spool, columns: Sequence[str], state: Any) -> list[str]:
        """Those of `columns` that hold token ids. In train, it warns of lists saved as text."""
        if state is not None and not state.takes_ids:
            return []
        if state is None:
            for name in columns:
                _warn_of_printed_lists(chunks, name)
        return [name for name in columns if holds_ids(chunks.schema.get(name, pl.String))]

    def id_screen(self, column: str, side: str, state: Any) -> Screen:
        """Rejects ids beyond the vocabulary. It runs before anything is learnt."""
        spec = self.text_specs[side]
        if state is not None:
            size = state.tokenizers[side].vocab_size
        else:
            size = spec.vocab_size if spec.learns else len(spec.make_tokenizer(()))
        return functools.partial(screen_ids, column, size)

    def make_tokenizer(
        self,
        side: str,
        chunks: Spool,
        columns: Sequence[str],
        texts: Iterable[pl.Series],
        line_ends: bool = False,
    ) -> Tokenizer:
        """A side's tokenizer, which may be learnt from `texts`: the training rows of `columns`."""
        spec, given = self.text_specs[side], self.id_columns(chunks, columns, None)
        if not (given and spec.learns):
            return self.declare_tokens(spec.make_tokenizer(texts, line_ends))
        if others := [name for name in columns if name not in given]:
            raise DataError(
                f"{quote(given[0])} holds token ids and {quote(others[0])} holds text, so one "
                "vocabulary can't be learnt for both. Name the `tokenizer` that made the ids."
            )
        # The vocabulary must reach the greatest id, in held-out rows and named tokens too.
        found = (flat(chunk.frame[name]).max() for chunk in chunks for name in given)
        named = [token for token in self.tokens.named.values() if not isinstance(token, str)]
        greatest: Any = pooling.pooled(lambda: max([0, *filter(None, found), *named]), max)
        return self.declare_tokens(IdTokenizer(spec.vocab_size or int(greatest) + 1))

    def declare_tokens(self, tokenizer: Tokenizer) -> Tokenizer:
        """Gives a new tokenizer the special tokens that the user named."""
        return self.tokens.apply(tokenizer)

    def saved_tokenizers(self, tokenizers: Mapping[str, Tokenizer]) -> Json:
        """The tokenizers as JSON. A side that is left out shares the input side's."""
        states = {side: tokenizer.state() for side, tokenizer in tokenizers.items()}
        return {"tokenizers": states, TAKES_IDS: True}

    def restore_tokenizers(self, learnt: Json) -> dict[str, Tokenizer]:
        """The tokenizer of each side."""
        saved = {side: restore_tokenizer(state) for side, state in learnt["tokenizers"].items()}
        return {side: saved.get(side, saved[self.input_side]) for side in self.text_specs}


def _warn_of_printed_lists(chunks: Spool, name: str) -> None:
    """Warns of cells such as "[101, 5]". It is no error: a model may be learning to sort lists."""
    if chunks.rows and chunks.schema.get(name) == pl.String:
        cells = next(chunks.select([name])).frame[name].head(100).drop_nulls()
        if len(cells) and cells.str.contains(_PRINTED_LIST).all():
            warnings.warn(
                f"{quote(name)} holds lists written as text, such as {quote(cells[0])}, so their "
                "brackets and digits are tokenised. To keep lists of ids or of words, save the "
                "table as JSON Lines or Parquet.",
                stacklevel=2,
            )
