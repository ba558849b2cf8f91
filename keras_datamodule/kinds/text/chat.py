"""`ChatKind`: conversations laid out by a template, with the answers as the targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, spans
from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.errors import DataError, quote
from keras_datamodule.features import tokenizer_config
from keras_datamodule.features.token_ids import ids_from
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.kind import Batch, Examples, Ids, Job, Json, Part, Request, Selection, Task
from keras_datamodule.kind.frames import beside_ids
from keras_datamodule.kind.request import in_order
from keras_datamodule.kind.screening import Screen
from keras_datamodule.kinds.text import conversations, decoding, scoring, templates, windows
from keras_datamodule.kinds.text.chat_batches import StoredConversations
from keras_datamodule.kinds.text.fields import TextRowState
from keras_datamodule.kinds.text.packing import pack_sources
from keras_datamodule.kinds.text.parts import source_bounds, units_of
from keras_datamodule.kinds.text.reports import SequenceReport
from keras_datamodule.kinds.text.rows import TextRowKind
from keras_datamodule.kinds.text.templates import ChatTemplate, TemplateFault
from keras_datamodule.kinds.text.tokens import bare_ids, start_and_end
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.spool import Spool

# The special tokens that a template can name, with the role of each in a `Tokenizer`.
_ROLE_OF = {"bos_token": "start", "eos_token": "end", "pad_token": "pad", "unk_token": "unknown"}


class ChatState(TextRowState):
    """Adds the template."""

    def __init__(self, learnt: Json, tokenizers: Any, inputs: Any) -> None:
        super().__init__(learnt, tokenizers, inputs)
        self.template = ChatTemplate(**learnt["template"])


@dataclass(frozen=True, kw_only=True)
class ChatKind(TextRowKind):
    """`inputs` names the column of messages, or else the prompt's and `targets` the completion's.

    `ChatDataModule` describes the settings.
    """

    sequence_length: int
    template: str | None
    pack: bool
    max_new_tokens: int | None

    report_class = SequenceReport
    view_arguments = (*TextRowKind.view_arguments, "sequence_length", "pack", "max_new_tokens")

    def _messages(self, chunk: Chunk, split: str) -> list[list[templates.Message]]:
        return conversations.messages_of(chunk, self.texts(split), bool(self.targets))

    def setting_files(self) -> list[str]:
        files, spec = super().setting_files(), self.input_spec
        return (
            files if spec.learns else files + tokenizer_config.template_files(str(spec.tokenizer))
        )

    def text_screens(self, chunks: Spool, split: str, state: Any) -> list[Screen]:
        def screen_pair(chunk: Chunk, ledger: Ledger) -> Chunk:
            problem = 'the text is missing. Fill it in, or pass on_error="skip".'
            for name in self.texts(split):
                chunk = chunk.reject(chunk.frame[name].is_null(), name, problem, ledger)
            return chunk

        def screen_messages(chunk: Chunk, ledger: Ledger) -> Chunk:
            rows, labelled = self._messages(chunk, split), split != "predict"
            problems = [conversations.problem_with(messages, labelled) for messages in rows]
            is_bad, first = np.array(problems, bool), next(filter(None, problems), "")
            return chunk.reject(is_bad, self.inputs[0], first, ledger)

        screen = screen_pair if self.targets else screen_messages
        return [*super().text_screens(chunks, split, state), screen]

    def given_ids(self, chunks: Spool, split: str, state: TextRowState | None) -> list[str]:
        given = super().given_ids(chunks, split, state) if self.targets else []
        if given and len(given) < len(self.texts(split)):
            raise DataError(
                f"Only {quote(given[0])} holds token ids. Give both as ids, or as text."
            )
        return given

    def learn_text(self, chunks: Spool, is_train: np.ndarray | None) -> Json:
        """Chooses the template, and learns the tokenizer from the text that it writes."""
        source, columns = self.template, self.texts("train")
        if not source and not self.input_spec.learns:
            source = tokenizer_config.chat_template(str(self.input_spec.tokenizer))
        source = source or templates.PLAIN

        def texts() -> Iterator[pl.Series]:
            bare = ChatTemplate(source, dict.fromkeys(_ROLE_OF, ""))
            for chunk in chunks.select(columns, is_train):
                rendered = []
                for row, messages in enumerate(self._messages(chunk, "train")):
                    try:
                        rendered.append(bare.render(messages))
                    except TemplateFault as fault:
                        raise conversations.template_error(chunk, row, fault) from fault
                yield pl.Series(rendered, dtype=pl.String)

        tokenizer = self.make_tokenizer("text", chunks, columns, texts(), line_ends=True)
        ids = {name: getattr(tokenizer, f"{role}_id") for name, role in _ROLE_OF.items()}
        tokens = {name: "" if i is None else tokenizer.vocabulary[i] for name, i in ids.items()}
        if not self.given_ids(chunks, "train", None):
            self._settle_end(tokenizer, ChatTemplate(source, tokens))
        template = {"source": source, "tokens": tokens}
        return self.saved_tokenizers({"text": tokenizer}) | {"template": template}

    def _settle_end(self, tokenizer: Tokenizer, template: ChatTemplate) -> None:
        """Makes the end token the special token that the template writes after an answer.

        Gemma, for example, declares "<eos>", but its template closes answers with "<end_of_turn>".
        """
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
        tokenizers = self.restore_tokenizers(learnt)
        return ChatState(learnt, tokenizers, self.input_fields(tokenizers))

    def encode_tokens(self, chunk: Chunk, given: list[str], state: Any, job: Job) -> None:
        tokenizer, ledger = state.tokenizers["text"], job.reading.ledger
        encoder = conversations.ChatEncoder(state.template, tokenizer)
        rows = [] if given else self._messages(chunk, job.split)
        if job.split == "predict":
            if given:
                ids = bare_ids(chunk, self.inputs[0], tokenizer, adds_end=False)
            else:
                ids = encoder.prompts(rows, chunk, ledger)
            job.part.append({"conversations": ids})
            return
        if given:
            prompts = bare_ids(chunk, self.inputs[0], tokenizer, adds_end=False)
            answers = bare_ids(chunk, self.targets[0], tokenizer, adds_end=True)
            ids, is_answer, last = _joined_ids(prompts, answers, start_and_end(tokenizer)[1])
            truth = tokenizer.decode(list(answers))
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
        """Gives each conversation a row to itself, so that each gets its own scores."""
        if not self.pack:
            return examples
        return self._examples(part, state, split, units_of(part, split), shares_rows=False)

    def _examples(
        self, part: Part, state: TextRowState, split: str, units: Ids, shares_rows: bool
    ) -> Examples:
        column, pad_id = self.inputs[0], state.tokenizers["text"].pad_id
        stored = StoredConversations(
            part["conversations"], part["is answer"], self.sequence_length, self.tokens.keeps_end
        )
        rows, notes = stored.admit(units, split == "train", self.lengths.too_long == "drop")
        ids: Ids = rows
        lengths, packs, sources = stored.cut(rows)[1], None, None
        if shares_rows:
            packs, counts = pack_sources(
                rows, lengths, source_bounds(part, rows), self.sequence_length
            )
            ids, sources = range(len(packs)), counts if split == "train" else None

        def gather(selection: Selection) -> Batch:
            picked, width = selection.ids, selection.widths[column]
            if packs is None:
                members = Ragged(picked, np.arange(len(picked) + 1))
            else:
                members = packs.take(picked)
            x, y, is_answer, owners = stored.gather(members, width, pad_id, self.has_segments)
            weights = state.token_weights(np.ones((len(members.values), 1)), part, members.values)
            return Batch(x, y, is_answer * weights[owners, 0])

        examples = self.batched(part, state, split, ids, {column: lengths}, gather, rows)
        return replace(examples, notes=notes, sources=sources, token_weights=True)

    def _prompts(self, texts: Ragged, rows: Ids, state: TextRowState) -> Examples:
        """Each prompt's end, with room left for the answer."""
        length, pad_id = self.sequence_length, state.tokenizers["text"].pad_id
        keep = length - (self.max_new_tokens or 1)
        examples = windows.prompts(texts, rows, keep, length, pad_id, self.has_segments)
        return replace(examples, batch_tokens=self.lengths.rows_for(length, "sequence_length"))

    def predict(self, model: Any, request: Request, state: TextRowState) -> pl.DataFrame:
        tokenizer, part, columns = state.tokenizers["text"], request.part, dict[str, Any]()
        rows = as_array(request.examples.ids)
        wants_text, wants_loss = scoring.wants(request)
        if wants_text:
            asked = request
            if request.has_truth:  # The last answer is generated from all that comes before it.
                ids = part["conversations"]
                texts = ids_from(ids, ids.offsets[rows], part["last answer"][rows])
                asked = replace(request, examples=self._prompts(texts, range(len(rows)), state))
            found = asked.map(lambda x: self._answer(model, x, tokenizer))
            columns |= decoding.text_columns(*found)
        if request.has_truth:
            columns["truth"] = part.frame("references")["truth"][rows]
        if wants_loss:
            examples = self._examples(part, state.unweighted(), request.split, rows, False)
            unweighted = replace(request, examples=in_order(examples))
            columns |= scoring.loss_columns(
                model, unweighted, len(tokenizer), lambda batch: batch.sample_weight
            )
        return beside_ids(request.ids(), columns)

    def _answer(self, model: Any, x: Any, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
        def inputs(ids: np.ndarray, mask: np.ndarray) -> dict[str, Any]:
            return windows.one_segment(ids, mask, self.has_segments)

        starts, length = x["padding_mask"].sum(axis=1), self.sequence_length
        limits = np.minimum(length - starts, self.max_new_tokens or length)
        continuation = decoding.Continuation(inputs, "", tokenizer, length, self.pads_to_max_length)
        return continuation.run(model, x["token_ids"], starts, limits)

    def tasks(self, frame: pl.DataFrame, request: Request, state: TextRowState) -> list[Task]:
        return [scoring.GENERATED]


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
