"""Text to continue: a running text cut into windows, or documents packed into rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch, Ragged, offsets_of
from keras_datamodule.engine.plan.examples import Examples, Ids, Selection, as_array, pick
from keras_datamodule.engine.plan.split import TRAIN, HoldOut
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.errors import DataError
from keras_datamodule.features.text import check_room, texts_of
from keras_datamodule.features.tokenizer import Markers
from keras_datamodule.features.words import RULES
from keras_datamodule.kinds.text import decoding, pictures
from keras_datamodule.kinds.text.fields import start_and_end
from keras_datamodule.kinds.text.module import TextModule, TextOptions
from keras_datamodule.kinds.text.running import RunningText, stream_ids
from keras_datamodule.kinds.text.windows import PackedDocuments, TokenStream, TokenWindows, prompts
from keras_datamodule.module.kind import Job
from keras_datamodule.readers.files.lines import ends_its_last_line
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.spool import Spool

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Notes = dict[str, int]


class LanguageModelDataModule(TextModule):
    """Text whose next tokens are the targets.

    `x` is `{"token_ids", "padding_mask"}`, both `[B, sequence_length]`. `y` is each place's next
    token, with weights of 1 for real tokens and 0 for padding; or one next token, `[B]`.

    The files are one running text, with line ends as tokens, and `eval_size` and `test_size` hold
    out its end, counted in tokens. In prediction, each line or row is a prompt.

    Args:
        train: Text files, a dict of strings, or tables (known by a suffix such as .csv or .jsonl).
        sequence_length: The tokens in a window.
        stride: The tokens from one window's start to the next's. By default, the one that makes
            every token a target once.
        target_mode: "sequence", or "next" for the one token after the window.
        lead: The label offset: this many tokens are skipped between an input and its target.
        pack: Whether each line or row is a document instead. Documents are laid end to end with
            start and end tokens, and `x` gains `"segment_ids"` (from 1 in each row, 0 for padding)
            and `"positions"` (from 0 in each segment). Whole documents are held out, at random.
        text: The column of text, if not "text". Giving it makes any file a table.
        **options: Those of `TextModule` and `DataModule`. `max_length` bounds a packed document.

    Example:
        >>> data = kdm.LanguageModelDataModule(
        ...     "book.txt", sequence_length=128, tokenizer="char", eval_size=0.1
        ... )
    """

    _VIEW_ARGUMENTS: ClassVar[tuple[str, ...]] = (
        "sequence_length",
        "stride",
        "target_mode",
        "lead",
    )

    def __init__(
        self,
        train: Any = None,
        *,
        sequence_length: int,
        stride: int | None = None,
        target_mode: Literal["sequence", "next"] = "sequence",
        lead: int = 0,
        pack: bool = False,
        text: str | None = None,
        **options: Unpack[TextOptions],
    ) -> None:
        super().__init__(train, **options)
        self.sequence_length = checks.integer("sequence_length", sequence_length)
        self.target_mode = checks.choice("target_mode", target_mode, ("sequence", "next"))
        once = 1 if target_mode == "next" else self.sequence_length
        self.stride = checks.optional_integer("stride", stride) or once
        self.lead = checks.integer("lead", lead, 0)
        self.pack = checks.flag("pack", pack)
        self._has_tables = checks.column("text", text) is not None
        self._column, self._recipe = text or "text", self._recipes["text"]
        self._rows = self._lengths.rows_for(self.sequence_length, "sequence_length")
        if pack and (target_mode == "next" or self.stride != once or lead):
            raise ValueError('`pack` can\'t go with `stride`, `lead` or target_mode="next".')
        if self._lengths.sets_buckets:
            raise ValueError(
                "Windows have one length: leave out `bucket_width`, `bucket_boundaries`."
            )
        if not pack and self._recipe.max_length:
            raise ValueError("`max_length` needs pack=True. A window's is `sequence_length`.")
        if self._lengths.too_long == "drop" and not self._recipe.max_length:
            raise ValueError('too_long="drop" needs `max_length` to say what is too long.')
        check_room(self._recipe.max_length, Markers(after=(0,)))

    # Preparing. The units are documents, prompts, or the runs of a `RunningText`.

    def _only_column(self, split: str) -> str:
        return self._column

    def _is_table(self, path: str, split: str) -> bool:
        return super()._is_table(path, split) or (self._has_tables and split != "predict")

    def _load(self, job: Job) -> Spool | RunningText:
        column, sources = self._column, len(job.sources)
        chunks = self._read_texts(
            job, columns=[column], others=False, types={column: "text"}
        ).chunks
        self._report_unused(job, [column], "A language model reads only its `text`.")
        if self.pack or job.split == "predict":
            job.count_units(chunks.sources())
            return chunks
        rule = str(self._recipe.tokenizer) if self._recipe.tokenizer in RULES else "whitespace"
        hold_out = self._held_out if job.split == "train" else HoldOut()
        ended = [self._ends_its_last_line(source, job) for source in job.sources]
        running = RunningText(chunks, column, ended, rule, hold_out)
        job.part.info["units"] = [len(running.splits) // sources] * sources
        return running

    def _ends_its_last_line(self, source: Source, job: Job) -> bool:
        """Every row is a whole line, but a text file may stop short of a line end."""
        if not source.paths or self._reads_by_hook(job):
            return True
        last = source.paths[-1]
        is_table = bool(source.files) and self._is_table(last, job.split)
        return is_table or ends_its_last_line(last, job.reading)

    def _hold_out(self, loaded: Any, hold_out: HoldOut, units: int) -> np.ndarray | None:
        if isinstance(loaded, RunningText):
            return loaded.splits if hold_out else None
        return hold_out.at_random(units, "documents") if hold_out else None

    def _learn(self, loaded: Any, is_train: np.ndarray | None) -> dict[str, Any]:
        if isinstance(loaded, RunningText):
            texts = (lines for run, lines in loaded if loaded.splits[run] == TRAIN)
        else:
            texts = (texts_of(chunk, self._column) for chunk in loaded.select(keep=is_train))
        return {"tokenizers": self._learn_tokenizers({"text": texts}, line_ends=not self.pack)}

    def _encode(self, loaded: Any, job: Job) -> None:
        tokenizer = self._tokenizers["text"]
        if isinstance(loaded, RunningText):
            job.part.info["run_lengths"] = lengths = [0] * len(loaded.splits)
            for run, lines in loaded:
                ids = stream_ids(tokenizer, lines, not self._recipe.learns)
                job.part.append({"stream": ids})
                lengths[run] += len(ids)
            return
        opens = self.pack and job.split == "predict"
        markers = Markers(before=start_and_end(tokenizer)[:1] if opens else ())
        for chunk in loaded:
            texts = tokenizer.encode_column(texts_of(chunk, self._column))
            job.part.append({"texts": markers.around(texts)})

    # Batching.

    def _examples(self, part: Part, split: str, units: Ids) -> Examples:
        if split == "predict":
            return self._prompts(part["texts"], units)
        cut = self._packed if self.pack else self._running
        windows, stream, notes = cut(part, split, units)
        return Examples(
            range(len(windows)),
            lambda selection: stream.gather(*windows.places(selection.ids)),
            batch_tokens=self._rows,  # With no free axis, the plan's budget is one of rows.
            multiple=self._lengths.batch_multiple,
            sources=tuple(windows.counts.tolist()) if split == "train" else None,
            token_weights=self.target_mode == "sequence",
            notes=notes,
        )

    def _running(
        self, part: Part, split: str, runs: Ids
    ) -> tuple[TokenWindows, TokenStream, Notes]:
        lengths, shift = np.array(part.info["run_lengths"]), 1 + self.lead
        firsts, lengths = pick(offsets_of(lengths), runs), pick(lengths, runs)
        next_only = self.target_mode == "next"
        windows = TokenWindows(
            firsts, lengths - shift, self.sequence_length, self.stride, next_only
        )
        if not len(windows):
            needed = shift + (self.sequence_length if next_only else 1)
            raise DataError(
                f"The {split} split has {lengths.max():,} token(s), and a window needs {needed:,}. "
                "Give it more text, or lower `sequence_length`."
            )
        return (
            windows,
            TokenStream(part["stream"], self._tokenizers["text"].pad_id, shift, next_only),
            {},
        )

    def _packed(
        self, part: Part, split: str, units: Ids
    ) -> tuple[TokenWindows, PackedDocuments, Notes]:
        texts, rows, notes = part["texts"], as_array(units), {}
        lengths = texts.offsets[rows + 1] - texts.offsets[rows]
        most = (self._recipe.max_length or np.inf) - 1  # The end token takes a place.
        if split == "train":
            dropped = (lengths > most) & (self._lengths.too_long == "drop")
            notes["empty documents dropped"] = int((lengths == 0).sum())
            notes["documents dropped as too long"] = int(dropped.sum())
            keep = (lengths > 0) & ~dropped
            rows, lengths = rows[keep], lengths[keep]
        notes["documents truncated"] = int((lengths > most).sum())
        lengths = np.minimum(lengths, most).astype(np.int64)
        tokenizer = self._tokenizers["text"]
        special = tokenizer.pad_id, *start_and_end(tokenizer)
        documents = PackedDocuments(texts.values, texts.offsets[rows], lengths, special)
        # Each source of a mixture is packed by itself, so that its windows can be weighed.
        bounds = documents.offsets[np.searchsorted(rows, offsets_of(np.array(part.info["units"])))]
        length = self.sequence_length
        return TokenWindows(bounds[:-1], np.diff(bounds), length, length), documents, notes

    def _prompts(self, texts: Ragged, rows: Ids) -> Examples:
        length, pad_id = self.sequence_length, self._tokenizers["text"].pad_id

        def gather(selection: Selection) -> Batch:
            return prompts(texts, selection.ids, length, pad_id, self.pack)

        notes = {"prompts cut to their last tokens": int((texts.lengths > length).sum())}
        return Examples(rows, gather, batch_tokens=self._rows, notes=notes)

    # Reports.

    def _run_model(self, model: Any, batches: tf.data.Dataset) -> Any:
        found = [
            decoding.next_tokens(model, x, (x["padding_mask"].sum(1) - 1).clip(0), self.tokenizer)
            for x in batches.as_numpy_iterator()
        ]
        ids, chances = map(np.concatenate, zip(*found, strict=True))
        return {"token_id": ids, "probability": chances}

    def _predictions(self, part: Part, examples: Examples, outputs: Any) -> pl.DataFrame:
        ids = outputs["token_id"]
        texts = {token: self.decode([token]) for token in np.unique(ids).tolist()}
        prediction = pl.Series(ids).replace_strict(texts, return_dtype=pl.String)
        columns = {"prediction": prediction, "token_id": ids, "probability": outputs["probability"]}
        return pl.DataFrame({"row": np.arange(len(ids)), **columns})

    def _tokens(self) -> Mapping[str, int]:
        """The size of each split, markers apart."""
        stored = self._stored()
        return {split: int(self._unit_lengths(split).sum()) for split in stored.splits}

    def _unit_lengths(self, split: str) -> np.ndarray:
        part = self._stored().parts[split]
        lengths = part["texts"].lengths if self.pack else np.array(part.info["run_lengths"])
        return pick(lengths, part.get(f"units of {split}", range(len(lengths))))

    def _details(self) -> dict[str, Any]:
        return super()._details() | {"tokens": self._tokens()}

    def _draw(self, figure: "Figure") -> None:
        figure.set_size_inches(10, 3.5)
        left, right = figure.subplots(1, 2)
        if self.pack:
            lengths = {split: self._unit_lengths(split) for split in self._stored().splits}
            pictures.draw_lengths(left, "Documents", lengths, np.array([self.sequence_length]))
        else:
            pictures.draw_sizes(left, self._tokens())
        x = self._stored().examples["train"].sample(1 + 500_000 // self.sequence_length).x
        pictures.draw_frequencies(right, x["token_ids"][x["padding_mask"]], self.tokenizer)
