"""Subword tokenizers, run by sentencepiece and by Hugging Face's tokenizers."""

import base64
import dataclasses
import functools
import io
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged
from keras_datamodule.errors import DataError, import_extra
from keras_datamodule.features.tokenizer import (
    Markers,
    PairMarkers,
    SpecialIds,
    Tokenizer,
    in_parts,
)

ALGORITHMS = ("bpe", "unigram")
_DEFAULT_SIZE = 8000
_SAMPLE_BYTES = 8 << 20  # The unigram trainer needs some 30 times its input.
_TRAINER_THREADS = 4  # Fixed, because the order of the trainer's sums depends on it.


class _SubwordTokenizer(Tokenizer):
    @functools.cached_property
    def opens_word(self) -> np.ndarray:
        """Most pieces mark a word's start ("▁cat", "Ġcat"). WordPiece marks the rest ("##s")."""
        pieces = pl.Series(self.vocabulary, dtype=pl.String)
        after_space = pieces.str.contains("^[▁Ġ]")
        is_marked = after_space.sum() > pieces.str.starts_with("##").sum()
        return (after_space if is_marked else ~pieces.str.starts_with("##")).to_numpy()


class SentencePieceTokenizer(_SubwordTokenizer):
    """A sentencepiece model, given as the base64 of its file."""

    def __init__(self, model: str, lowercase: bool) -> None:
        self._model = model
        library = import_extra("sentencepiece", "text")
        self._pieces = pieces = library.SentencePieceProcessor(model_proto=base64.b64decode(model))
        ids = pieces.pad_id(), pieces.unk_id(), pieces.bos_id(), pieces.eos_id()
        super().__init__(len(pieces), SpecialIds(*(i if i >= 0 else None for i in ids)), lowercase)

    @classmethod
    def learn(
        cls,
        columns: Iterable[pl.Series],
        algorithm: str,
        lowercase: bool,
        line_ends: bool,
        vocab_size: int | None,
    ) -> Self:
        """Trains a model that gives back the text it was given, spaces and all."""
        trainer = import_extra("sentencepiece", "text").SentencePieceTrainer
        sample, characters = _sample(p for texts in columns for p in in_parts(texts, lowercase))
        characters |= set("\n" if line_ends else "")
        # The trainer never makes a piece of these by itself.
        controls = sorted(characters & set("\t\n\r"))
        vocab_size = vocab_size or _DEFAULT_SIZE
        if vocab_size < (needed := len(characters | {" "}) + 4):
            raise DataError(
                f"The training text needs {needed} ids for its characters and the special tokens "
                f"alone, and `vocab_size` is {vocab_size}. Raise it."
            )
        model = io.BytesIO()
        try:
            trainer.train(
                sentence_iterator=itertools.chain(sample, sorted(characters - set("\0\t\n\r"))),
                model_writer=model,
                model_type=algorithm,
                vocab_size=vocab_size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                add_dummy_prefix=not line_ends,  # It would come back as a space in every line.
                user_defined_symbols=controls,
                pad_id=0,
                unk_id=1,
                bos_id=2,
                eos_id=3,
                unk_surface="<unk>",
                num_threads=_TRAINER_THREADS,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise DataError(
                f'No "{algorithm}" tokenizer can be learnt from the training text ({error}). '
                'Give it more text, or use tokenizer="char".'
            ) from error
        return cls(base64.b64encode(model.getvalue()).decode(), lowercase)

    def _vocabulary(self) -> list[str]:
        return self._pieces.id_to_piece(list(range(self.own_size)))

    def _state(self) -> dict[str, Any]:
        return {"kind": "sentencepiece", "model": self._model, "lowercase": self._lowercase}

    def _encode(self, texts: pl.Series) -> Ragged:
        return _ragged(self._pieces.encode(texts.to_list()))

    def _decode(self, ids: list[int]) -> str:
        return self._pieces.decode(ids)


class HuggingFaceTokenizer(_SubwordTokenizer):
    """A `tokenizer.json`, given as its text."""

    parses_special_tokens = True

    def __init__(self, definition: str, lowercase: bool) -> None:
        self._definition = definition
        parsed = json.loads(definition)
        # The module pads and cuts by itself. A file's own padding would pass for real tokens.
        bare = json.dumps(parsed | {"padding": None, "truncation": None})
        loaded = import_extra("tokenizers", "text").Tokenizer.from_str(bare)
        self._inner = loaded.compile() if hasattr(loaded, "compile") else loaded  # From 1.0 on.
        self._ids: dict[str, int] = self._inner.get_vocab()
        self._special = [t["id"] for t in parsed.get("added_tokens") or () if t.get("special")]
        self._is_byte_level = '"ByteLevel"' in json.dumps(parsed.get("pre_tokenizer"))
        self.markers, self._probe = self._find_markers()
        super().__init__(max(self._ids.values()) + 1, self._find_special(parsed), lowercase)

    @classmethod
    def wordpiece(cls, tokens: Sequence[str], lowercase: bool) -> Self:
        """BERT's tokenizer, from its `vocab.txt`."""
        ids = {token: i for i, token in enumerate(tokens)}
        special = [token for token in tokens if token in _BERT_SPECIAL]
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        uncased = all(token == token.lower() for token in ids if not token.startswith("["))
        definition = {
            "version": "1.0",
            "added_tokens": [
                {"id": ids[t], "content": t, "special": True} | flags for t in special
            ],
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": True,
                "strip_accents": None,
                "lowercase": lowercase or uncased,
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {
                "type": "WordPiece",
                "vocab": ids,
                "unk_token": "[UNK]",
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
            },
            "post_processor": {
                "type": "BertProcessing",
                "cls": ["[CLS]", ids["[CLS]"]],
                "sep": ["[SEP]", ids["[SEP]"]],
            },
            "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        }
        return cls(json.dumps(definition), lowercase=False)

    def _vocabulary(self) -> list[str]:
        tokens = {i: token for token, i in self._ids.items()}
        return [tokens.get(i, "") for i in range(self.own_size)]

    def _state(self) -> dict[str, Any]:
        return {"kind": "huggingface", "definition": self._definition, "lowercase": self._lowercase}

    def pair_markers(self, markers: Markers) -> PairMarkers:
        if markers != self.markers:  # The user asked for markers that this tokenizer doesn't add.
            return super().pair_markers(markers)
        # Encode the probe as both texts of a pair. Whatever surrounds its two copies is markers.
        bare = self._inner.encode(self._probe, add_special_tokens=False).ids
        [joined] = self._inner.encode_batch([(self._probe, self._probe)])
        ids, size = joined.ids, len(bare)
        first, second = [i for i in range(len(ids)) if ids[i : i + size] == bare][:2]
        parts = ids[:first], ids[first + size : second], ids[second + size :]
        # Each text has one entry among the segments, so all its tokens but the first are left out.
        inside = {*range(first + 1, first + size), *range(second + 1, second + size)}
        segments = [segment for i, segment in enumerate(joined.type_ids) if i not in inside]
        return PairMarkers._make(map(tuple, (*parts, segments)))

    def encode_words(self, words: pl.Series) -> Ragged:
        # Byte-level pieces hold the space before a word: "Ġcat" starts one, and "cat" doesn't.
        return self.encode_column(" " + words if self._is_byte_level else words)

    def _special_ids(self) -> list[int]:
        return self._special

    def _encode(self, texts: pl.Series) -> Ragged:
        options = {"add_special_tokens": False}
        if hasattr(self._inner, "encode_special_tokens"):  # Before 1.0, it is a setting.
            self._inner.encode_special_tokens = self.splits_special_tokens
        else:
            options["encode_special_tokens"] = self.splits_special_tokens
        encodings = self._inner.encode_batch(texts.to_list(), **options)
        if len(encodings) == 1 and hasattr(encodings[0], "ids_dlpack"):  # From 1.0 on.
            # A running text comes as one long row, which is slow to pass through a Python list.
            ids = np.from_dlpack(encodings[0].ids_dlpack).astype(np.int32)
            return Ragged.from_lengths(ids, np.array([len(ids)]))
        return _ragged([encoding.ids for encoding in encodings])

    def _decode(self, ids: list[int]) -> str:
        return self._inner.decode(ids)

    def _find_markers(self) -> tuple[Markers, str]:
        """Finds what the post-processor puts around a text, by encoding a short probe both ways.

        Returns the markers, and the probe that showed them.
        """
        markers = self._inner.encode("").ids
        for probe in itertools.chain("a", self._ids):
            try:
                marked = self._inner.encode(probe).ids
            except Exception:  # A vocabulary with no unknown token; the library's error is untyped.
                continue
            bare = self._inner.encode(probe, add_special_tokens=False).ids
            places = range(len(markers) + 1)
            cuts = [i for i in places if marked == markers[:i] + bare + markers[i:]]
            if len(cuts) == 1 and bare:
                return Markers(tuple(markers[: cuts[0]]), tuple(markers[cuts[0] :])), probe
        raise ValueError("its post-processor does more than put tokens around a text")

    def _find_special(self, parsed: dict[str, Any]) -> SpecialIds:
        # In a large vocabulary "<s>" can be ordinary HTML, so declared tokens are preferred.
        added = {token["content"]: token["id"] for token in parsed.get("added_tokens") or ()}
        model, (before, after) = parsed["model"], self.markers
        declared = {
            "pad": (parsed.get("padding") or {}).get("pad_id"),
            "unknown": model.get("unk_id", self._ids.get(model.get("unk_token"))),
            "start": before[0] if before else None,
            "end": after[-1] if after else None,
        }
        spelled = SpecialIds.find((added or self._ids).get)
        return dataclasses.replace(spelled, **{r: i for r, i in declared.items() if i is not None})


_BERT_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def is_wordpiece(tokens: Sequence[str]) -> bool:
    """Whether a vocabulary is BERT's kind, whose words must be cut into pieces to be found."""
    has_pieces = any(token.startswith("##") and token.strip("#") for token in tokens)
    return has_pieces and {"[UNK]", "[CLS]", "[SEP]"} <= set(tokens)


def _ragged(rows: list[list[int]]) -> Ragged:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    values = np.fromiter(itertools.chain.from_iterable(rows), np.int32, lengths.sum())
    return Ragged.from_lengths(values, lengths)


def _sample(parts: Iterable[pl.Series]) -> tuple[list[str], set[str]]:
    """Returns a bounded sample from all over the text, and every character of the whole."""
    kept = pl.Series(dtype=pl.String)
    characters: set[str] = set()
    # A sentence is kept if the hash of its number starts with this many zero bits. Each further bit
    # halves the sample, and one is added whenever the sample outgrows its bound.
    bits = 0
    keys, seen = np.empty(0, np.uint64), 0
    for part in parts:
        code_points = np.frombuffer(part.str.join().item().encode("utf-32-le"), np.uint32)
        characters.update(map(chr, np.flatnonzero(np.bincount(code_points))))
        # The trainer skips long sentences, and those that hold a NUL.
        sentences = part.str.extract_all(r"[^\n\x00]{1,500}").explode(empty_as_null=False)
        numbers = np.arange(seen, seen := seen + len(sentences), dtype=np.uint64)
        keys = np.concatenate([keys, numbers * np.uint64(0x9E3779B97F4A7C15)])
        kept = pl.concat([kept, sentences.alias("")])
        while True:
            chosen = keys <= np.uint64((1 << 64 - bits) - 1)
            kept, keys = kept.filter(chosen), keys[chosen]
            if kept.str.len_bytes().sum() <= _SAMPLE_BYTES:
                break
            bits += 1
        if bits:
            kept += ""  # A copy: views would keep every part that they were cut from alive.
    return kept.to_list(), characters
