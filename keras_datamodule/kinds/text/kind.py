"""`TextKind`: what the kinds of text share, which is tokenizers and files of lines."""

import abc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from keras_datamodule.errors import DataError, NoSuchFileError, quote
from keras_datamodule.features.text import Text
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.features.tokenizer_files import restore_tokenizer
from keras_datamodule.kind import Json, Kind
from keras_datamodule.kind.lengths import Lengths
from keras_datamodule.kinds.text.reading import LineRule
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading


@dataclass(frozen=True, kw_only=True)
class TextKind(Kind):
    """Text is tokenised once, and stored as ids without padding. The state has `tokenizers`.

    Attributes:
        recipes: How to tokenise each side: "text", or "source" and "target".
    """

    recipes: Mapping[str, Text]
    lengths: Lengths

    view_arguments: ClassVar[tuple[str, ...]] = (
        *("max_length", "too_long", "batch_tokens", "batch_multiple"),
        *("bucket_width", "bucket_boundaries"),
    )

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

    def setting_files(self) -> list[str]:
        return [path for recipe in self.recipes.values() for path in recipe.files()]

    def read_file(self, sources: Sequence[Source], reading: Reading, state: Any) -> Iterator[Chunk]:
        if column := self.line_rule("train", state).column_of(sources[0].files[0]):
            return read_lines(sources[0].files, column, reading)
        return super().read_file(sources, reading, state)

    def learn_tokenizers(
        self, texts: Mapping[str, Iterable[pl.Series]], line_ends: bool = False
    ) -> Json:
        """Learns a tokenizer for each side of `texts`. A side left out shares the first's."""
        learnt = {s: self.recipes[s].make_tokenizer(own, line_ends) for s, own in texts.items()}
        return {"tokenizers": {side: tokenizer.state() for side, tokenizer in learnt.items()}}

    def restore_tokenizers(self, learnt: Json) -> dict[str, Tokenizer]:
        """The tokenizer of each side."""
        own = {side: restore_tokenizer(state) for side, state in learnt["tokenizers"].items()}
        return {side: own.get(side, own[next(iter(self.recipes))]) for side in self.recipes}
