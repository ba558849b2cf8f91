"""`StreamKind`: a language model's text as one stream of tokens, cut into windows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch, Ragged, offsets_of
from keras_datamodule.engine.plan.examples import Examples, Ids, Selection, as_array, pick
from keras_datamodule.engine.plan.split import TRAIN, HoldOut
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.errors import DataError
from keras_datamodule.features.text import Text, texts_of
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.features.words import RULES
from keras_datamodule.kind import Job, Json, Overview, Request
from keras_datamodule.kind.frames import beside_ids
from keras_datamodule.kinds.text import decoding
from keras_datamodule.kinds.text.fields import start_and_end
from keras_datamodule.kinds.text.kind import TextKind
from keras_datamodule.kinds.text.reading import LineRule, read_texts, report_unused
from keras_datamodule.kinds.text.reports import StreamReport
from keras_datamodule.kinds.text.running import RunningText, stream_ids
from keras_datamodule.kinds.text.windows import PackedDocuments, TokenStream, TokenWindows, prompts
from keras_datamodule.readers.files.lines import ends_its_last_line
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.spool import Spool

Notes = dict[str, int]


class StreamState(NamedTuple):
    """All that a language model learns."""

    tokenizers: Mapping[str, Tokenizer]


@dataclass(frozen=True, kw_only=True)
class StreamKind(TextKind):
    """The units are documents, prompts, or the runs of a `RunningText`.

    `LanguageModelDataModule` describes the settings.
    """

    sequence_length: int
    stride: int
    target_mode: str
    lead: int
    pack: bool
    text: str | None

    view_arguments = (*TextKind.view_arguments, "sequence_length", "stride", "target_mode", "lead")

    @property
    def _column(self) -> str:
        return self.text or "text"

    @property
    def _recipe(self) -> Text:
        return self.recipes["text"]

    @property
    def _rows(self) -> int | None:
        return self.lengths.rows_for(self.sequence_length, "sequence_length")

    def line_rule(self, split: str, state: StreamState | None) -> LineRule:
        return LineRule(self._column, None if self.text and split != "predict" else ())

    def load(self, job: Job, state: StreamState | None) -> Spool | RunningText:
        column, sources, rule = self._column, len(job.sources), self.line_rule(job.split, state)
        chunks = read_texts(job, rule, columns=[column], types={column: "text"}).chunks
        report_unused(job, [column], "A language model reads only its `text`.")
        if self.pack or job.split == "predict":
            job.count_units(chunks.sources())
            return chunks
        cut_by = str(self._recipe.tokenizer) if self._recipe.tokenizer in RULES else "whitespace"
        ended = [self._ends_its_last_line(source, job, rule) for source in job.sources]
        running = RunningText(chunks, column, ended, cut_by, job.sizes)
        job.part.info["units"] = [len(running.splits) // sources] * sources
        return running

    def _ends_its_last_line(self, source: Source, job: Job, rule: LineRule) -> bool:
        """Every row is a whole line, but a text file may stop short of a line end."""
        if not source.paths or job.reads_by_hook:
            return True
        last = source.paths[-1]
        is_table = bool(source.files) and rule.is_table(last)
        return is_table or ends_its_last_line(last, job.reading)

    def hold_out(self, loaded: Any, sizes: HoldOut, units: int) -> np.ndarray | None:
        if isinstance(loaded, RunningText):
            return loaded.splits if sizes else None
        return sizes.at_random(units, "documents") if sizes else None

    def learn(self, loaded: Any, is_train: np.ndarray | None) -> Json:
        if isinstance(loaded, RunningText):
            texts = (lines for run, lines in loaded if loaded.splits[run] == TRAIN)
        else:
            texts = (texts_of(chunk, self._column) for chunk in loaded.select(keep=is_train))
        return self.learn_tokenizers({"text": texts}, line_ends=not self.pack)

    def restore(self, learnt: Json) -> StreamState:
        return StreamState(self.restore_tokenizers(learnt))

    def encode(self, loaded: Any, state: StreamState, job: Job) -> None:
        tokenizer = state.tokenizers["text"]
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

    def examples(self, part: Part, state: StreamState, split: str, units: Ids) -> Examples:
        if split == "predict":
            return self._prompts(part["texts"], units, state.tokenizers["text"].pad_id)
        cut = self._packed if self.pack else self._running
        windows, stream, notes = cut(part, split, units, state.tokenizers["text"])
        return Examples(
            range(len(windows)),
            lambda selection: stream.gather(*windows.places(selection.ids)),
            batch_tokens=self._rows,  # With no free axis, the plan's budget is one of rows.
            multiple=self.lengths.batch_multiple,
            sources=tuple(windows.counts.tolist()) if split == "train" else None,
            token_weights=self.target_mode == "sequence",
            notes=notes,
        )

    def _running(
        self, part: Part, split: str, runs: Ids, tokenizer: Tokenizer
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
        return windows, TokenStream(part["stream"], tokenizer.pad_id, shift, next_only), {}

    def _packed(
        self, part: Part, split: str, units: Ids, tokenizer: Tokenizer
    ) -> tuple[TokenWindows, PackedDocuments, Notes]:
        texts, rows, notes = part["texts"], as_array(units), {}
        lengths = texts.offsets[rows + 1] - texts.offsets[rows]
        most = (self._recipe.max_length or np.inf) - 1  # The end token takes a place.
        if split == "train":
            dropped = (lengths > most) & (self.lengths.too_long == "drop")
            notes["empty documents dropped"] = int((lengths == 0).sum())
            notes["documents dropped as too long"] = int(dropped.sum())
            keep = (lengths > 0) & ~dropped
            rows, lengths = rows[keep], lengths[keep]
        notes["documents truncated"] = int((lengths > most).sum())
        lengths = np.minimum(lengths, most).astype(np.int64)
        special = tokenizer.pad_id, *start_and_end(tokenizer)
        documents = PackedDocuments(texts.values, texts.offsets[rows], lengths, special)
        # Each source of a mixture is packed by itself, so that its windows can be weighed.
        bounds = documents.offsets[np.searchsorted(rows, offsets_of(np.array(part.info["units"])))]
        length = self.sequence_length
        return TokenWindows(bounds[:-1], np.diff(bounds), length, length), documents, notes

    def _prompts(self, texts: Ragged, rows: Ids, pad_id: int) -> Examples:
        length = self.sequence_length

        def gather(selection: Selection) -> Batch:
            return prompts(texts, selection.ids, length, pad_id, self.pack)

        notes = {"prompts cut to their last tokens": int((texts.lengths > length).sum())}
        return Examples(rows, gather, batch_tokens=self._rows, notes=notes)

    def predict(self, model: Any, request: Request, state: StreamState) -> pl.DataFrame:
        tokenizer = state.tokenizers["text"]

        def next_tokens(x: Any) -> tuple[np.ndarray, np.ndarray]:
            return decoding.next_tokens(model, x, (x["padding_mask"].sum(1) - 1).clip(0), tokenizer)

        ids, chances = request.map(next_tokens)
        texts = {token: tokenizer.decode([token]) for token in np.unique(ids).tolist()}
        prediction = pl.Series(ids).replace_strict(texts, return_dtype=pl.String)
        columns = {"prediction": prediction, "token_id": ids, "probability": chances}
        return beside_ids(request.ids(), columns)

    def report(self, overview: Overview, state: StreamState) -> StreamReport:
        return StreamReport(overview, state, self.recipes)
