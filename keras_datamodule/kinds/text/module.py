"""What the three text modules share: tokenizers, line files, and the options about length."""

import abc
import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples
from keras_datamodule.errors import DataError, NoSuchColumnError, NoSuchFileError, quote
from keras_datamodule.features.text import Text
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.features.tokenizer_files import restore_tokenizer
from keras_datamodule.kinds.text.lengths import Lengths, for_side
from keras_datamodule.module.kind import Job
from keras_datamodule.module.tabular import TableModule, TableModuleOptions
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files.access import file_size, read_head, unpacked_name
from keras_datamodule.readers.files.lines import read_lines
from keras_datamodule.readers.files.sources import LineFiles, Source
from keras_datamodule.readers.matching import fold
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.tables import Table

_TABLE_SUFFIXES = {".csv", ".tsv", ".psv", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx"}
_SAMPLE_VALUES = 1 << 20
_MANY_UNKNOWN = 0.05


class TextOptions(TableModuleOptions, total=False):
    """The keywords that every text module takes. `TextModule` describes those added here."""

    tokenizer: Any
    vocabulary: Any
    vocab_size: int | Mapping[str, int | None] | None
    min_count: int | Mapping[str, int]
    lowercase: bool | Mapping[str, bool]
    max_length: int | Sequence[int | None] | Mapping[str, int | None] | None
    too_long: Literal["truncate", "drop"]
    batch_tokens: int | None
    bucket_width: int | None
    bucket_boundaries: Sequence[int] | None
    batch_multiple: int


class TextModule(TableModule):
    """The base of the text modules. Text is tokenised once, and stored as ids without padding.

    Args:
        train: As for `DataModule`.
        tokenizer: One to learn from train: "word", "whitespace", "char", "bpe" or "unigram". Or a
            ready one: a vocabulary file, a sentencepiece model, a `tokenizer.json`, "hf://NAME".
        vocabulary: A file or a list of tokens, for "word", "whitespace" or "char" to use as it is.
        vocab_size: The most ids to learn, the four special ones included.
        min_count: Rarer words or characters are unknown.
        lowercase: Whether to lower-case the text first.
        max_length: The most positions of an example, markers included.
        too_long: "drop" leaves longer examples out of training. Other splits always truncate.
        batch_tokens: Replaces the batch size with a bound on rows times padded width.
        bucket_width: Batches lengths from 1 to this together, then up to twice this, and so on.
        bucket_boundaries: Or the greatest length of each bucket; longer examples share a last one.
        batch_multiple: Makes the rows of every training batch a multiple of this, with fillers of
            weight 0 or, under `drop_remainder`, by leaving out less than one multiple a bucket.
        **options: Those of `DataModule`, and the table options.
    """

    _VIEW_ARGUMENTS: ClassVar[tuple[str, ...]] = (
        *("max_length", "too_long", "batch_tokens", "batch_multiple"),
        *("bucket_width", "bucket_boundaries"),
    )
    _SIDES: ClassVar[tuple[str, ...]] = ("text",)  # Each may have its own tokenizer and length.

    def __init__(
        self,
        train: Any = None,
        *,
        tokenizer: Any = "word",
        vocabulary: Any = None,
        vocab_size: int | Mapping[str, int | None] | None = None,
        min_count: int | Mapping[str, int] = 1,
        lowercase: bool | Mapping[str, bool] = False,
        max_length: int | Sequence[int | None] | Mapping[str, int | None] | None = None,
        too_long: Literal["truncate", "drop"] = "truncate",
        batch_tokens: int | None = None,
        bucket_width: int | None = None,
        bucket_boundaries: Sequence[int] | None = None,
        batch_multiple: int = 1,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        super().__init__(train, **options)
        recipe = {
            "tokenizer": tokenizer,
            "vocabulary": vocabulary,
            "vocab_size": vocab_size,
            "min_count": min_count,
            "lowercase": lowercase,
            "max_length": max_length,
        }
        if isinstance(max_length, list | tuple) and len(max_length) == len(self._SIDES):
            recipe["max_length"] = dict(zip(self._SIDES, max_length, strict=True))
        self._recipes = {side: Text(**for_side(recipe, side, self._SIDES)) for side in self._SIDES}
        self._lengths = Lengths(
            too_long, batch_tokens, bucket_width, bucket_boundaries, batch_multiple
        )
        if batch_tokens is None and self.batch_size % batch_multiple:
            what = f"a multiple of batch_multiple={batch_multiple}"
            raise ValueError(checks.expected("batch_size", what, self.batch_size))
        if batch_tokens is not None and self.eval_batch_size is not None:
            raise ValueError(
                "Pass `batch_tokens` or `eval_batch_size`: the budget covers eval too."
            )
        self._tokenizers: dict[str, Tokenizer] = {}

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer, with its `vocabulary` and its special ids."""
        return self._tokenizer_of(self._SIDES[0])

    @property
    def vocab_size(self) -> int:
        """One more than the largest id: the size of an embedding table."""
        return max(self._tokenizer_of(side).vocab_size for side in self._SIDES)

    def encode(self, text: str | Sequence[str]) -> Any:
        """Returns a text's ids as a list, or one such list for each of several texts."""
        return self.tokenizer.encode(text)

    def decode(self, ids: Any) -> Any:
        """Returns the text of some ids, or of each row of a batch, without padding and markers."""
        return self.tokenizer.decode(ids)

    # Reading.

    @abc.abstractmethod
    def _only_column(self, split: str) -> str | None:
        """The text column, if a source of this split needs no other, so that bare lines will do."""

    def _is_table(self, path: str, split: str) -> bool:
        """Goes by the name: no look at the content can tell prose with commas from a table."""
        return suffix_of(path) in _TABLE_SUFFIXES

    def _line_column(self, path: str, split: str) -> str | None:
        """The column that this file's lines are, or None if it is a table."""
        return None if self._is_table(path, split) else self._only_column(split)

    def _resolve(self, name: str, source: Any) -> list[Source]:
        try:
            return super()._resolve(name, source)
        except NoSuchFileError as error:
            column = self._only_column("predict") or "text"
            hint = f'For text in memory, pass a list in a dict: {{{quote(column)}: ["..."]}}.'
            raise DataError(f"{error} {hint}") from error

    def _read_texts(self, job: Job, **wanted: Any) -> Table:
        """`_read_table`, for sources that may also be plain line files."""
        if not self._reads_by_hook(job):
            job = dataclasses.replace(job, sources=[self._lined(s, job.split) for s in job.sources])
        try:
            table = self._read_table(job, **wanted)
        except NoSuchColumnError as error:
            files = [path for source in job.sources for path in source.files]
            if all(self._is_table(path, job.split) for path in files):
                raise
            pairs = ", ".join(f"{quote(column)}: FILE" for column in wanted["columns"])
            hint = f"For files of one value per line, pass a dict: {{{pairs}}}."
            raise DataError(f"{error} {hint}") from error
        for path in (path for source in job.sources if not source.files for path in source.paths):
            if file_size(path) < 1024 and not read_head(path, 1):
                job.reading.ledger.fault(
                    DataError(f"{path}: the file is empty. Fill or remove it.")
                )
        return table

    def _report_unused(self, job: Job, named: Iterable[str], remedy: str) -> None:
        """A table may have columns to spare, but nobody lists a file that they don't want read."""
        if job.split == "predict":  # It may well be the dict that was trained on.
            return
        known = set(map(fold, named))
        dicts = [source.data for source in job.sources if isinstance(source.data, dict)]
        unused = {
            str(key): isinstance(column, LineFiles) or key == "weight"
            for columns in dicts
            for key, column in columns.items()
            if fold(str(key)) not in known
        }
        if unused:
            job.reading.ledger.detected["left out, as no argument names them"] = list(unused)
        if meant := [key for key, is_meant in unused.items() if is_meant]:
            warnings.warn(
                f"Left out {', '.join(map(quote, meant))} of `{job.split}`, which no argument "
                f"names. {remedy}",
                stacklevel=2,
            )

    def _read_file(self, sources: Sequence[Source], reading: Reading) -> Iterator[Chunk]:
        column = self._line_column(sources[0].files[0], "train")
        if column is None:
            return super()._read_file(sources, reading)
        return read_lines(sources[0].files, column, reading)

    def _lined(self, source: Source, split: str) -> Source:
        """Gives bare lines, or a bare array of strings, the name of the text column."""
        if len(getattr(source.data, "shape", ())) == 1:
            column = self._only_column(split)
            return dataclasses.replace(source, data={column: source.data}) if column else source
        columns = {self._line_column(path, split): path for path in source.files}
        if len(columns) > 1:
            raise DataError(
                f"`{source.name}` holds both tables ({columns.pop(None)}) and plain text "
                f"({columns.popitem()[1]}). Give it files of one kind."
            )
        if not (column := next(iter(columns), None)):
            return source
        return Source(source.name, data={column: LineFiles(source.files)}, index=source.index)

    # Tokenizers.

    def _learn_tokenizers(
        self, texts: Mapping[str, Iterable[pl.Series]], line_ends: bool = False
    ) -> dict[str, Any]:
        """The state of a tokenizer for each side of `texts`. A side left out shares the first's."""
        recipes = self._recipes
        return {s: recipes[s].make_tokenizer(own, line_ends).state() for s, own in texts.items()}

    def _restore(self, learnt: Mapping[str, Any]) -> None:
        own = {side: restore_tokenizer(state) for side, state in learnt["tokenizers"].items()}
        self._tokenizers = {side: own.get(side, own[self._SIDES[0]]) for side in self._SIDES}

    def _tokenizer_of(self, side: str) -> Tokenizer:
        self._ensure_learnt()
        return self._tokenizers[side]

    def _store_settings(self) -> dict[str, Any]:
        # Named here, a file that the hub has updated rebuilds a cached store, as any other does.
        recipes = self._recipes.values() if self._saved is None else ()
        return super()._store_settings() | {"files": [path for r in recipes for path in r.files()]}

    # Reports.

    def _tokenizer_for(self, key: str) -> Tokenizer:
        """The tokenizer of the ids under this key of `x`."""
        return self._tokenizers[self._SIDES[-1 if key == "decoder_token_ids" else 0]]

    def _unknown_share(self, examples: Examples) -> float:
        width = sum(array.size for array in examples.sample(1).x.values())
        x = examples.sample(1 + _SAMPLE_VALUES // width).x
        real = {key: x[key][x[mask]] for key, mask in id_keys(x).items()}
        unknown = [ids == self._tokenizer_for(key).unknown_id for key, ids in real.items()]
        return float(sum(map(np.sum, unknown)) / max(1, sum(map(len, unknown))))

    def _details(self) -> dict[str, Any]:
        details: dict[str, Any] = {}
        for side in (sides := self._ensure_learnt()["tokenizers"]):
            name, size = self._recipes[side].tokenizer, self._tokenizers[side].vocab_size
            details[f"{side} tokenizer" if len(sides) > 1 else "tokenizer"] = (
                f"{name}, {size:,} ids"
            )
        examples = self._stored().examples
        shares = {split: f"{self._unknown_share(own):.1%}" for split, own in examples.items()}
        return details | {"unknown tokens, in a sample": shares}

    def _concerns(self, examples: Mapping[str, Examples]) -> list[str]:
        return [
            f"{share:.0%} of the tokens of {split} are unknown. Raise `vocab_size`, or try "
            'lowercase=True or tokenizer="bpe".'
            for split, own in examples.items()
            if (share := self._unknown_share(own)) > _MANY_UNKNOWN
        ]

    def _decode(self, batch: Batch) -> Batch:
        if self.transforms:  # They may have made anything of the ids.
            return batch
        x = dict(batch.x)
        for key, mask in id_keys(x).items():
            rows = [ids[real] for ids, real in zip(x[key], x.pop(mask), strict=True)]
            x[key] = np.array(self._tokenizer_for(key).decode(rows))
        return batch._replace(x=x, y=None if batch.y is None else self._decode_labels(batch.y))

    def _decode_labels(self, y: np.ndarray) -> np.ndarray:
        return np.array(self._tokenizers[self._SIDES[-1]].decode(y.reshape(len(y), -1)))


def id_keys(x: Mapping[str, Any]) -> dict[str, str]:
    """Each key of `x` that holds token ids, with the key of its mask."""
    masks = {key: key.removesuffix("token_ids") + "padding_mask" for key in x}
    return {key: mask for key, mask in masks.items() if key.endswith("token_ids") and mask in x}


def suffix_of(path: str) -> str:
    """The suffix that tells a file's format: ".csv" for "a.CSV.gz"."""
    return os.path.splitext(unpacked_name(path))[1].lower()
