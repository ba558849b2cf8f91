"""Noise for the input side of training examples: words dropped, replaced or moved a little."""

from dataclasses import dataclass

import numpy as np

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Ragged, spans
from keras_datamodule.engine.plan.randomness import key_of, uniform
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.kinds.text.tokens import stand_in_id


@dataclass(frozen=True)
class Noise:
    """The noise arguments, checked. A word's pieces stay together, and every text keeps a word."""

    word_dropout: float = 0.0
    word_replacement: float = 0.0
    word_shuffle: int = 0

    def __post_init__(self) -> None:
        for name in "word_dropout", "word_replacement":
            if not checks.is_number(value := getattr(self, name)) or not 0 <= value <= 1:
                raise ValueError(checks.expected(name, "a probability from 0 to 1", value))
        checks.integer("word_shuffle", self.word_shuffle, minimum=0)

    def __bool__(self) -> bool:
        return bool(self.word_dropout or self.word_replacement or self.word_shuffle)

    def apply(self, stored: Ragged, rows: np.ndarray, key: int, tokenizer: Tokenizer) -> Ragged:
        """Returns noisy copies of `rows`, none longer than it was.

        Every draw is keyed by a word's place in the store, so it is the same in any batch or shard.
        """
        texts = stored.take(rows)
        lengths = texts.lengths
        opens = tokenizer.opens_word[texts.values]
        opens[texts.offsets[:-1][lengths > 0]] = True
        firsts = np.flatnonzero(opens)  # [words] Each one's first token.
        sizes = np.diff(firsts, append=len(opens))
        row_of = np.searchsorted(texts.offsets, firsts, side="right") - 1
        places = firsts - texts.offsets[row_of] + stored.offsets[rows[row_of]]

        def draw(purpose: str) -> np.ndarray:
            return uniform(key_of(key, purpose), places)

        replaced = draw("replace") < self.word_replacement
        texts.values[firsts[replaced]] = stand_in_id(tokenizer)
        sizes[replaced] = 1

        # The word with the highest draw in its text is never dropped.
        draws = draw("drop")
        highest = np.zeros(len(rows))
        np.maximum.at(highest, row_of, draws)
        sizes[(draws < self.word_dropout) & (draws < highest[row_of])] = 0

        # A word passes another only if they are at most `word_shuffle` apart.
        numbers = np.arange(len(firsts)) - np.searchsorted(row_of, row_of)
        order = np.lexsort([numbers + draw("shuffle") * (self.word_shuffle + 1), row_of])
        values = texts.values[spans(firsts[order], sizes[order])]
        return Ragged.from_lengths(values, np.bincount(row_of, sizes, len(rows)).astype(np.int64))
