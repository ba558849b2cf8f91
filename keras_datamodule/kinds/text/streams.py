"""`StreamKind`: a language model's text as one stream of tokens, cut into windows."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Batch, offsets_of
from keras_datamodule.engine.plan.examples import Examples, Ids, as_array, pick
from keras_datamodule.engine.plan.split import TRAIN, HoldOut
from keras_datamodule.engine.store import pooling
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.errors import DataError
from keras_datamodule.features.text import texts_of
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.features.words import RULES
from keras_datamodule.kind import Job, Json, Overview, Request, Task
from keras_datamodule.kind.frames import beside_ids
from keras_datamodule.kind.request import joined
from keras_datamodule.kind.screening import screened
from keras_datamodule.kinds.text import decoding, scoring
from keras_datamodule.kinds.text.kind import TAKES_IDS, TextKind
from keras_datamodule.kinds.text.parts import source_bounds, units_of
from keras_datamodule.kinds.text.reading import (
    LineRule,
    is_id_array,
    read_texts,
    report_unused,
)
from keras_datamodule.kinds.text.reports import StreamReport
from keras_datamodule.kinds.text.running import RunningIds, RunningText, stream_ids
from keras_datamodule.kinds.text.tokens import bare_ids, encode_texts, start_and_end
from keras_datamodule.kinds.text.windows import PackedDocuments, TokenStream, TokenWindows, prompts
from keras_datamodule.readers.files.lines import ends_its_last_line
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.types.ids import id_types

Notes = dict[str, int]


class StreamState(NamedTuple):
    """All that a language model learns."""

    tokenizers: Mapping[str, Tokenizer]
    takes_ids: bool


@dataclass(frozen=True, kw_only=True)
class StreamKind(TextKind):
    """A unit is a document with `pack`, a prompt in prediction, or else a run of `RunningText`.

    `LanguageModelDataModule` describes the settings.
    """

    sequence_length: int
    stride: int
    target_mode: str
    lead: int
    pack: bool
    has_segments: bool
    text: str | None

    view_arguments = (
        *TextKind.view_arguments,
        "sequence_length",
        "stride",
        "target_mode",
        "lead",
        "segment_ids",
    )

    @property
    def _column(self) -> str:
        return self.text or "text"

    def line_rule(self, split: str, state: StreamState | None) -> LineRule:
        return LineRule(self._column, None if self.text and split != "predict" else ())

    def load(self, job: Job, state: StreamState | None) -> Spool | RunningText:
        column, sources, rule = self._column, len(job.sources), self.line_rule(job.split, state)
        chunks = self._read(job, rule, state)
        report_unused(job, [column], "A language model reads only its `text`.")
        if are_ids := bool(self.id_columns(chunks, [column], state)):
            if (self.pack or job.split == "predict") and not chunks.schema[column].is_nested():
                raise DataError(
                    f"`{job.split}` is one stream of token ids, which has no documents or prompts. "
                    "Give a list of ids for each."
                )
            chunks = screened(chunks, [self.id_screen(column, "text", state)], job)
        if self.pack or job.split == "predict":
            job.count_units(chunks.sources() if chunks.rows else np.zeros(0, int))
            return chunks
        tokenizer = str(self.input_spec.tokenizer)
        cut_by = tokenizer if tokenizer in RULES else "whitespace"
        ended = [self._ends_its_last_line(source, job, rule) for source in job.sources]
        running = (RunningIds if are_ids else RunningText)(chunks, column, ended, cut_by, job.sizes)
        job.part.info["units"] = [len(running.splits) // sources] * sources
        return running

    def _read(self, job: Job, rule: LineRule, state: StreamState | None) -> Spool:
        """Reads the column as text, unless its source types it as integers."""
        column, takes_ids = self._column, state is None or state.takes_ids

        def read(**types: Any) -> Spool:
            return read_texts(job, rule, columns=[column], types=types).chunks

        if takes_ids and all(is_id_array(source.data) for source in job.sources):
            return read()
        chunks = read(**{column: "text"})
        # If the text is all digits, and the format has types, read it again to see its own type.
        is_typed = takes_ids and not job.reads_by_hook and not id_types([column], job.sources)
        has_digits = is_typed and chunks.schema[column] == pl.String
        if has_digits:
            first = next(chunks.select([column])).frame[column].head(64)
            has_digits = first.str.contains(r"^-?\d+$").all()
        if pooling.as_first(has_digits) and (typed := read()).schema[column].is_integer():
            return typed
        return chunks

    def _ends_its_last_line(self, source: Source, job: Job, rule: LineRule) -> bool:
        """Every row is a whole line, but a text file may stop short of a line end."""
        pool = pooling.current()
        if not source.paths or job.reads_by_hook or (pool and not pool.is_last):
            return True
        last = source.paths[-1]
        is_table = bool(source.files) and rule.is_table(last)
        return is_table or ends_its_last_line(last, job.reading)

    def hold_out(self, loaded: Any, sizes: HoldOut, units: int) -> np.ndarray | None:
        if isinstance(loaded, RunningText):
            loaded.divide(sizes)
            return loaded.splits if sizes else None
        return sizes.at_random(units, "documents") if sizes else None

    def learn(self, loaded: Any, is_train: np.ndarray | None) -> Json:
        if isinstance(loaded, RunningText):
            chunks = loaded.chunks
            texts = (lines for run, lines in loaded if loaded.splits[run] == TRAIN)
        else:
            chunks = loaded
            texts = (texts_of(chunk, self._column) for chunk in chunks.select(keep=is_train))
        tokenizer = self.make_tokenizer("text", chunks, [self._column], texts, not self.pack)
        return self.saved_tokenizers({"text": tokenizer})

    def restore(self, learnt: Json) -> StreamState:
        return StreamState(self.restore_tokenizers(learnt), learnt.get(TAKES_IDS, False))

    def encode(self, loaded: Any, state: StreamState, job: Job) -> None:
        tokenizer, ledger = state.tokenizers["text"], job.reading.ledger
        if isinstance(loaded, RunningText):
            lengths = np.zeros(len(loaded.splits), np.int64)
            for run, lines in loaded:
                ids = stream_ids(tokenizer, lines, not self.input_spec.learns, ledger)
                job.part.append({"stream": ids})
                lengths[run] += len(ids)
            job.part.append({"run_lengths": lengths})
            return
        # Packing adds the start token as it gathers, so only prompts are stored with it.
        is_prompt = job.split == "predict"
        markers = Markers(before=start_and_end(tokenizer)[:1] if self.pack and is_prompt else ())
        are_ids = bool(self.id_columns(loaded, [self._column], state))
        for chunk in loaded:
            if are_ids:
                texts = bare_ids(chunk, self._column, tokenizer, adds_end=not is_prompt)
            else:
                texts = encode_texts(chunk, self._column, tokenizer, ledger)
            job.part.append({"texts": markers.around(texts)})

    def examples(self, part: Part, state: StreamState, split: str, units: Ids) -> Examples:
        tokenizer, length = state.tokenizers["text"], self.sequence_length
        # Windows have no free axis, so the plan counts `batch_tokens` in rows.
        batch_rows = self.lengths.rows_for(length, "sequence_length")
        if split == "predict":
            pad_id = tokenizer.pad_id
            examples = prompts(part["texts"], units, length, length, pad_id, self.has_segments)
            return replace(examples, batch_tokens=batch_rows)
        cut = self._packed if self.pack else self._running
        windows, stream, notes = cut(part, split, units, tokenizer)
        return Examples(
            range(len(windows)),
            lambda selection: stream.gather(*windows.places(selection.ids)),
            batch_tokens=batch_rows,
            multiple=self.lengths.batch_multiple,
            sources=tuple(windows.counts.tolist()) if split == "train" else None,
            token_weights=self.target_mode == "sequence",
            notes=notes,
        )

    def _running(
        self, part: Part, split: str, runs: Ids, tokenizer: Tokenizer
    ) -> tuple[TokenWindows, TokenStream, Notes]:
        """The windows of a running text, with one stretch of the stream for each source."""
        # A source that was prepared in pieces has a run for each piece, and some may be empty. One
        # split's runs lie end to end, so its stretch begins at the first that has tokens.
        shift, all_lengths = 1 + self.lead, part["run_lengths"]
        sizes, starts = pick(all_lengths, runs), pick(offsets_of(all_lengths), runs)
        bounds = source_bounds(part, as_array(runs))
        lengths = np.diff(offsets_of(sizes)[bounds])
        pairs = itertools.pairwise(bounds)
        firsts = np.array([starts[a + np.argmax(sizes[a:b] > 0)] for a, b in pairs])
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
        room = (self.input_spec.max_length or np.inf) - 1  # The end token takes a place.
        if split == "train":
            dropped = (lengths > room) & (self.lengths.too_long == "drop")
            notes["empty documents dropped"] = int((lengths == 0).sum())
            notes["documents dropped as too long"] = int(dropped.sum())
            keep = (lengths > 0) & ~dropped
            rows, lengths = rows[keep], lengths[keep]
        notes["documents truncated"] = int((lengths > room).sum())
        lengths = np.minimum(lengths, room).astype(np.int64)
        special = tokenizer.pad_id, *start_and_end(tokenizer)
        starts = texts.offsets[rows + 1] - lengths if self.tokens.keeps_end else texts.offsets[rows]
        documents = PackedDocuments(texts.values, starts, lengths, special, self.has_segments)
        # Each source of a mixture is packed by itself, so that its windows can be weighed.
        bounds = documents.offsets[source_bounds(part, rows)]
        length = self.sequence_length
        return TokenWindows(bounds[:-1], np.diff(bounds), length, length), documents, notes

    def held_out(self, part: Part, state: StreamState, split: str, examples: Examples) -> Examples:
        """Windows in which every token is a target once, whatever the stride of training."""
        stride = 1 if self.target_mode == "next" else self.sequence_length
        if self.stride == stride:
            return examples
        return replace(self, stride=stride).examples(part, state, split, units_of(part, split))

    def predict(self, model: Any, request: Request, state: StreamState) -> pl.DataFrame:
        """Gives the token after each prompt or window, and a window's loss over all its targets."""
        tokenizer = state.tokenizers["text"]

        def next_tokens(x: Any) -> dict[str, np.ndarray]:
            last = (x["padding_mask"].sum(1) - 1).clip(0)
            ids, chances = decoding.next_tokens(model, x, last, tokenizer)
            return {"ids": ids, "chances": chances}

        def score(scores: Any, batch: Batch) -> dict[str, np.ndarray]:
            weights = np.ones(len(batch.y)) if batch.sample_weight is None else batch.sample_weight
            scored = scoring.score_tokens(scores, batch.y, weights, len(tokenizer))
            totals = scoring.totals(scored, len(batch.y))
            last = np.cumsum(totals["tokens"]) - 1
            by_token = {"ids": scored.best, "chances": scored.probability, "truth": scored.truth}
            return {name: values[last] for name, values in by_token.items()} | totals

        if request.has_truth:
            found = joined([score(*pair) for pair in scoring.with_batches(model, request)])
        else:
            found = request.map(next_tokens)
        columns = scoring.token_columns(found.pop("ids"), found.pop("chances"), tokenizer)
        if request.has_truth:
            columns |= {"truth": scoring.token_texts(found.pop("truth"), tokenizer), **found}
        return beside_ids(request.ids(), columns)

    def tasks(self, frame: pl.DataFrame, request: Request, state: StreamState) -> list[Task]:
        return [Task(("tokens", "classes") if self.target_mode == "next" else ("tokens",))]

    def report(self, overview: Overview, state: StreamState) -> StreamReport:
        return StreamReport(overview, state, self.text_specs)
