"""`ChatKind`: conversations laid out by a template, with the answers as the targets."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, offsets_of, spans
from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features import tokenizer_config
from keras_datamodule.features.token_ids import ids_from
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.kind import (
    Batch,
    Examples,
    Ids,
    Job,
    Json,
    Overview,
    Part,
    Request,
    Selection,
    Task,
)
from keras_datamodule.kind.frames import beside_ids
from keras_datamodule.kind.request import in_order, joined
from keras_datamodule.kind.rows.kind import LoadedRows, Wanted
from keras_datamodule.kinds.text import conversations, decoding, scoring, templates, windows
from keras_datamodule.kinds.text.chat_batches import Dialogues
from keras_datamodule.kinds.text.fields import TextRowState, start_and_end, units_of
from keras_datamodule.kinds.text.packing import best_fit
from keras_datamodule.kinds.text.reading import screened
from keras_datamodule.kinds.text.reports import SequenceReport
from keras_datamodule.kinds.text.rows import TextRowKind
from keras_datamodule.kinds.text.templates import ChatTemplate, TemplateFault
from keras_datamodule.kinds.text.tokens import encode_texts
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool

_ROLE_OF = {"bos_token": "start", "eos_token": "end", "pad_token": "pad", "unk_token": "unknown"}


class ChatState(TextRowState):
    """Adds the template."""

    def __init__(self, learnt: Json, tokenizers: Any, inputs: Any) -> None:
        super().__init__(learnt, tokenizers, inputs, ())
        self.template = ChatTemplate(**learnt["template"])


@dataclass(frozen=True, kw_only=True)
class ChatKind(TextRowKind):
    """The input is the messages, or the prompt with the completion as the target.

    `ChatDataModule` describes the settings.
    """

    template: str | None
    pack: bool
    max_new_tokens: int | None

    view_arguments = (*TextRowKind.view_arguments, "sequence_length", "pack", "max_new_tokens")

    @property
    def _length(self) -> int:
        return self.recipes["text"].max_length or 0

    def _messages(self, chunk: Chunk, split: str) -> list[list[templates.Message]]:
        return conversations.messages_of(chunk, self.texts(split), bool(self.targets))

    def setting_files(self) -> list[str]:
        own = tokenizer_config.template_files(str(self.recipes["text"].tokenizer))
        return [*super().setting_files(), *(() if self.recipes["text"].learns else own)]

    def read(self, job: Job, specs: Wanted, state: Any) -> LoadedRows:
        rows, labelled = super().read(job, specs, state), job.split != "predict"

        def screen(chunk: Chunk, ledger: Ledger) -> Chunk:
            if self.targets:
                for name in self.texts(job.split):
                    problem = 'the text is missing. Fill it in, or pass on_error="skip".'
                    chunk = chunk.reject(chunk.frame[name].is_null(), name, problem, ledger)
                return chunk
            found = [
                conversations.problem_with(m, labelled) for m in self._messages(chunk, job.split)
            ]
            first = next(filter(None, found), "")
            return chunk.reject(np.array(list(map(bool, found))), self.inputs[0], first, ledger)

        return replace(rows, chunks=screened(rows.chunks, [screen], job))

    def given_ids(self, chunks: Spool, split: str, state: TextRowState | None) -> list[str]:
        given = super().given_ids(chunks, split, state) if self.targets else []
        if given and len(given) < len(self.texts(split)):
            raise DataError(
                f"Only {quote(given[0])} holds token ids. Give both as ids, or as text."
            )
        return given

    def learn(self, loaded: LoadedRows, is_train: np.ndarray | None) -> Json:
        recipe, columns = self.recipes["text"], self.texts("train")
        own = None if recipe.learns else tokenizer_config.chat_template
        source = self.template or (own and own(str(recipe.tokenizer))) or templates.PLAIN

        def texts() -> Iterator[pl.Series]:
            bare = ChatTemplate(source, dict.fromkeys(_ROLE_OF, ""))
            for chunk in loaded.chunks.select(columns, is_train):
                rendered = []
                for row, messages in enumerate(self._messages(chunk, "train")):
                    try:
                        rendered.append(bare.render(messages))
                    except TemplateFault as fault:
                        raise conversations.template_error(chunk, row, fault) from fault
                yield pl.Series(rendered, dtype=pl.String)

        tokenizer = self.make_tokenizer("text", loaded.chunks, columns, texts(), line_ends=True)
        ids = {name: getattr(tokenizer, f"{role}_id") for name, role in _ROLE_OF.items()}
        tokens = {name: "" if i is None else tokenizer.vocabulary[i] for name, i in ids.items()}
        if not self.given_ids(loaded.chunks, "train", None):
            self._settle_end(tokenizer, ChatTemplate(source, tokens))
        learnt = {"template": {"source": source, "tokens": tokens}}
        return (
            self.learn_features(loaded, is_train)
            | self.saved_tokenizers({"text": tokenizer})
            | learnt
        )

    def _settle_end(self, tokenizer: Tokenizer, template: ChatTemplate) -> None:
        """Makes the end token one that the template puts after an answer, as Gemma's isn't."""
        after, tokens = template.after_answer(), tokenizer.vocabulary
        written = [i for i in tokenizer.control_ids if tokens[i] and tokens[i] in after]
        if tokenizer.end_id in written:
            return
        if not written or self.tokens.end_token is not None:
            raise DataError(
                f"The chat template writes {quote(after)} after an answer, with no end token, so "
                "a model could not learn to stop. Put {{ eos_token }} there, or name the token "
                "that it writes with `end_token`."
            )
        tokenizer.declare(end=min(written, key=lambda i: after.find(tokens[i])))

    def restore(self, learnt: Json) -> ChatState:
        state = super().restore(learnt)
        return ChatState(learnt, state.tokenizers, state.inputs)

    def encode_tokens(self, chunk: Chunk, given: list[str], state: Any, job: Job) -> None:
        tokenizer, ledger = state.tokenizers["text"], job.reading.ledger
        encoder = conversations.ChatEncoder(state.template, tokenizer)
        own = [encode_texts(chunk, n, tokenizer, ledger, True, n in self.targets) for n in given]
        rows = [] if given else self._messages(chunk, job.split)
        if job.split == "predict":
            job.part.append(
                {"conversations": own[0] if given else encoder.prompts(rows, chunk, ledger)}
            )
            return
        if given:
            ids, is_answer, last = _joined_ids(own[0], own[1], start_and_end(tokenizer)[1])
            truth = tokenizer.decode(list(own[1]))
        else:
            ids, is_answer, last = encoder.conversations(rows, chunk, ledger)
            truth = [[m for m in row if m["role"] == "assistant"][-1]["content"] for row in rows]
        job.part.append({"conversations": ids, "is answer": is_answer, "last answer": last})
        job.part.append_frame("references", pl.DataFrame({"truth": truth}))

    def examples(self, part: Part, state: TextRowState, split: str, units: Ids) -> Examples:
        if split == "predict":
            return self._prompts(part["conversations"], units, state)
        return self._examples(part, state, split, units, shares_rows=self.pack)

    def held_out(self, part: Part, state: TextRowState, split: str, examples: Examples) -> Examples:
        """A conversation to a row, so that each gets its own scores."""
        return (
            self._examples(part, state, split, units_of(part, split), False)
            if self.pack
            else examples
        )

    def _examples(
        self, part: Part, state: TextRowState, split: str, units: Ids, shares_rows: bool
    ) -> Examples:
        most = self._length
        dialogues, column = Dialogues.of(part, most, self.tokens.keeps_end), self.inputs[0]
        rows, notes = dialogues.admit(units, split == "train", self.lengths.too_long == "drop")
        ids: Ids = rows
        lengths, packs, sources = dialogues.cut(rows)[1], None, None
        if shares_rows:  # Each source of a mixture is packed by itself, so that it can be weighed.
            bounds = np.searchsorted(rows, offsets_of(np.array(part.info["units"])))
            each = [(a, best_fit(lengths[a:b], most)) for a, b in itertools.pairwise(bounds)]
            members = np.concatenate([rows[first + own.values] for first, own in each])
            packs = Ragged.from_lengths(members, np.concatenate([own.lengths for _, own in each]))
            ids = range(len(packs))
            sources = tuple(len(own) for _, own in each) if split == "train" else None

        def gather(selection: Selection) -> Batch:
            own = selection.ids
            members = Ragged(own, np.arange(len(own) + 1)) if packs is None else packs.take(own)
            width, pad_id = selection.widths[column], state.tokenizers["text"].pad_id
            x, y, is_answer, owners = dialogues.gather(members, width, pad_id, self.has_segments)
            weights = state.token_weights(np.ones((len(members.values), 1)), part, members.values)
            return Batch(x, y, is_answer * weights[owners, 0])

        examples = self.batched(part, state, split, ids, {column: lengths}, gather, rows)
        return replace(examples, notes=notes, sources=sources, token_weights=True)

    def _prompts(self, texts: Ragged, rows: Ids, state: TextRowState) -> Examples:
        """Each prompt's end, with room left for the answer."""
        length, room = self._length, self._length - (self.max_new_tokens or 1)
        kept = np.minimum(texts.lengths, room)
        notes = {"prompts cut to their last tokens": int((texts.lengths > room).sum())}
        texts, pad_id = (
            ids_from(texts, texts.offsets[1:] - kept, kept),
            state.tokenizers["text"].pad_id,
        )
        gather = functools.partial(
            windows.prompts, texts, length=length, pad_id=pad_id, packed=self.has_segments
        )
        budget = self.lengths.rows_for(length, "sequence_length")
        return Examples(
            rows, lambda selection: gather(selection.ids), batch_tokens=budget, notes=notes
        )

    def predict(self, model: Any, request: Request, state: TextRowState) -> pl.DataFrame:
        tokenizer, part, columns = state.tokenizers["text"], request.part, dict[str, Any]()
        (wants_text, wants_loss), rows = scoring.wants(request), as_array(request.examples.ids)
        if wants_text:
            asked = request
            if request.has_truth:  # The last answer is generated from all that comes before it.
                ids = part["conversations"]
                texts = ids_from(ids, ids.offsets[rows], part["last answer"][rows])
                asked = replace(request, examples=self._prompts(texts, range(len(rows)), state))
            columns |= decoding.text_columns(
                *asked.map(lambda x: self._answer(model, x, tokenizer))
            )
        if request.has_truth:
            columns["truth"] = part.frame("references")["truth"][rows]
        if wants_loss:
            unweighted = self._examples(part, state.unweighted(), request.split, rows, False)
            batches = scoring.with_batches(model, replace(request, examples=in_order(unweighted)))
            columns |= joined(
                [
                    scoring.totals(
                        scoring.score_tokens(scores, y, is_answer, len(tokenizer)), len(y)
                    )
                    for scores, (_, y, is_answer) in batches
                ]
            )
        return beside_ids(request.ids(), columns)

    def _answer(self, model: Any, x: Any, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
        def inputs(ids: np.ndarray, mask: np.ndarray) -> dict[str, Any]:
            return windows.one_segment(ids, mask, self.has_segments)

        starts = x["padding_mask"].sum(axis=1)
        limits = np.minimum(self._length - starts, self.max_new_tokens or self._length)
        continuation = decoding.Continuation(
            inputs, "", tokenizer, self._length, self.pads_to_max_length
        )
        return continuation.run(model, x["token_ids"], starts, limits)

    def tasks(self, frame: pl.DataFrame, request: Request, state: TextRowState) -> list[Task]:
        return [scoring.GENERATED]

    def report(self, overview: Overview, state: TextRowState) -> SequenceReport:  # type: ignore[override]
        return SequenceReport(overview, state, self.recipes)


def _joined_ids(
    prompts: Ragged, answers: Ragged, end_id: int
) -> tuple[Ragged, np.ndarray, np.ndarray]:
    """As `ChatEncoder.conversations`, for ids that came ready: prompt, answer and the end token."""
    answers = Markers(after=(end_id,)).around(answers)
    offsets = prompts.offsets + answers.offsets
    is_answer = np.ones(offsets[-1], bool)
    is_answer[spans(offsets[:-1], prompts.lengths)] = False
    values = np.empty(offsets[-1], np.int32)
    values[~is_answer], values[is_answer] = prompts.values, answers.values
    return Ragged(values, offsets), is_answer, prompts.lengths
