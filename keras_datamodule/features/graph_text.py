"""The tokenizers that split by a rule, in TensorFlow ops.

TensorFlow's patterns know `\\w` and `\\s` for ASCII only, and it has another version of Unicode
than Polars. So each class of characters is written out as the code points that Polars matches.
"""

import functools
from collections.abc import Callable

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule.errors import quote
from keras_datamodule.features import graph
from keras_datamodule.features.text import TextEncoder
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.features.words import WordTokenizer

Tokenize = Callable[[tf.Tensor], tf.RaggedTensor]


def tokenizing(tokenizer: Tokenizer, name: str) -> Tokenize:
    """`tokenizer.encode_column`, from `[rows]` strings to int32 ids without markers."""
    if not isinstance(tokenizer, WordTokenizer):
        raise ValueError(
            f"The tokenizer of {quote(name)}, a {type(tokenizer).__name__}, can't be exported: "
            'only "word", "whitespace", "char" and vocabularies of words are TensorFlow ops. '
            "Serve it with kdm.Predictor."
        )
    state = tokenizer.state()
    words = Vocabulary(state["tokens"][state["reserved"] :], state["reserved"])
    lookup = graph.lookup_in(words, tokenizer.unknown_id or 0)

    def tokenize(texts: tf.Tensor) -> tf.RaggedTensor:
        mended = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        graph.refuse(tf.not_equal(mended, texts), name, "a value is not UTF-8 text.")
        tokens = _split(_lowercase(mended) if state["lowercase"] else mended, state["rule"])
        return tokens.with_values(lookup(tokens.values))

    return tokenize


def text_feature(encoder: TextEncoder, name: str) -> graph.Encode:
    """A `Text` feature, from a field of one string for each row."""
    tokenize, tokenizer = tokenizing(encoder.tokenizer, name), encoder.tokenizer

    def encode(fields: graph.Fields) -> tf.Tensor:
        ids = marked(tokenize(fields[name]), tokenizer.markers, encoder.max_length)
        return graph.pad(ids, encoder.max_length, tokenizer.pad_id)

    return encode


def marked(
    ids: tf.RaggedTensor, markers: Markers, max_length: int | None, keeps_end: bool = False
) -> tf.RaggedTensor:
    """Adds the markers to every row. To fit `max_length`, it cuts tokens, never a marker."""
    if max_length:
        ids = cut(ids, tf.minimum(ids.row_lengths(), max_length - markers.size), keeps_end)
    before, after = (in_every_row(side, ids.nrows()) for side in markers)
    return tf.concat([before, ids, after], axis=1) if markers.size else ids


def cut(ids: tf.RaggedTensor, lengths: tf.Tensor, keeps_end: bool) -> tf.RaggedTensor:
    """The first `lengths` ids of each row, or the last."""
    starts = ids.row_limits() - lengths if keeps_end else ids.row_starts()
    places = tf.ragged.range(starts, starts + lengths)
    return places.with_values(tf.gather(ids.values, places.values))


def in_every_row(ids: tuple[int, ...], rows: tf.Tensor) -> tf.RaggedTensor:
    """Repeats the ids in each row: (2, 3) and 2 rows -> [[2, 3], [2, 3]]."""
    values = tf.tile(tf.constant(ids, tf.int32, [len(ids)]), [rows])
    return tf.RaggedTensor.from_row_splits(values, tf.range(rows + 1) * len(ids), validate=False)


def _split(texts: tf.Tensor, rule: str) -> tf.RaggedTensor:
    if rule == "char":
        return tf.strings.unicode_split(texts, "UTF-8")
    spaces, letters = _spelled_out(r"\s"), _spelled_out(r"\w")
    texts = tf.strings.regex_replace(texts, f"[{spaces}]+", " ")
    if rule == "word":  # The pattern of `words.py`. Every character but a space is in some token.
        modifiers = _spelled_out(r"[\p{M}\p{Emoji_Modifier}]")
        word, symbol = f"[{letters}]+", f"[^{letters} ][{modifiers}]*"
        token = rf"{word}(?:['’]{word})*|{symbol}(?:\x{{200d}}{symbol})*"
        texts = tf.strings.regex_replace(texts, token, r"\0 ")
    pieces = tf.strings.split(texts, " ")
    return tf.ragged.boolean_mask(pieces, tf.not_equal(pieces, ""))


def _lowercase(texts: tf.Tensor) -> tf.Tensor:
    # "İ" becomes two characters, and "Σ" depends on its neighbours, so the table has neither.
    points = tf.strings.unicode_decode(tf.strings.regex_replace(texts, "İ", "i\u0307"), "UTF-8")
    upper, lower = _cases()
    places = tf.minimum(tf.searchsorted(upper, points.values), len(upper) - 1)
    is_upper = tf.equal(tf.gather(upper, places), points.values)
    lowered = points.with_values(tf.where(is_upper, tf.gather(lower, places), points.values))
    # TensorFlow's own lower-casing handles "Σ". It stops at a NUL, so texts are split there first.
    pieces = tf.strings.split(tf.strings.unicode_encode(lowered, "UTF-8"), "\0")
    ended = pieces.with_values(tf.strings.lower(pieces.values, "utf-8") + "\0")
    joined = tf.strings.reduce_join(ended, 1)  # Its `separator` can't be a NUL either.
    lengths = tf.maximum(tf.strings.length(joined) - 1, 0)
    return tf.strings.substr(joined, tf.zeros_like(lengths), lengths)


@functools.cache
def _characters() -> tuple[np.ndarray, pl.Series]:
    """Every code point of the planes that are in use, as a number and as a string."""
    points = np.r_[:0xD800, 0xE000:0x40000, 0xE0000:0xF0000].astype(np.int32)
    return points, pl.Series(list(map(chr, points.tolist())))


@functools.cache
def _spelled_out(pattern: str) -> str:
    """The characters that match, as the inside of a class: `\\x{30}-\\x{39}...`."""
    points, characters = _characters()
    matching = points[characters.str.contains(pattern).to_numpy()]
    runs = np.split(matching, np.flatnonzero(np.diff(matching) > 1) + 1)
    return "".join(rf"\x{{{run[0]:x}}}-\x{{{run[-1]:x}}}" for run in runs)


@functools.cache
def _cases() -> tuple[np.ndarray, np.ndarray]:
    points, characters = _characters()
    lowered = characters.str.to_lowercase()
    changes = (lowered != characters) & ~characters.is_in(["İ", "Σ"])
    return points[changes.to_numpy()], np.array([*map(ord, lowered.filter(changes))], np.int32)
