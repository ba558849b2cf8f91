"""From rows to lists of messages, and from those to token ids with their answers marked."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, offsets_of, spans
from keras_datamodule.errors import quote, suggest
from keras_datamodule.features.text import texts_of
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.kinds.text.templates import ChatTemplate, Message, TemplateFault
from keras_datamodule.kinds.text.tokens import CONTROLS, ESCAPE, encode_around
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk

ROLES = ("system", "developer", "user", "assistant", "tool")
_FORM = 'Give a list such as [{"role": "user", "content": "Hi"}, ...]'
# A content may be a list of parts, [{"type": "text", ...}]. If other contents are strings, the
# table holds that list as JSON text, which must not pass for what was said.
_PARTS = re.compile(r'\[\{"type": ?"(text|image|image_url)"')


def messages_of(chunk: Chunk, columns: Sequence[str], from_pair: bool) -> list[list[Message]]:
    """Each row's messages: a column of them, or a prompt and perhaps its completion."""
    if from_pair:
        rows = zip(*(texts_of(chunk, column) for column in columns), strict=True)
        roles = ("user", "assistant")[: len(columns)]
        return [
            [{"role": role, "content": text} for role, text in zip(roles, row, strict=True)]
            for row in rows
        ]
    dtype: Any = chunk.frame[columns[0]].dtype
    if not isinstance(dtype, pl.List | pl.Array) or dtype.inner not in (pl.Struct, pl.Null):
        problem = f"the column holds no messages. {_FORM}, or name `prompt` and `completion`."
        raise chunk.error(0, columns[0], problem)
    # A table gives all messages the same keys, and fills the missing ones with null.
    return [
        [{k: value for k, value in (message or {}).items() if value is not None} for message in row]
        for row in chunk.frame[columns[0]].cast(pl.List(dtype.inner)).fill_null([]).to_list()
    ]


def problem_with(messages: Sequence[Message], labelled: bool) -> str | None:
    """What is wrong with a conversation, if anything is."""
    for number, message in enumerate(messages, start=1):
        content = message.get("content")
        if "role" not in message or not isinstance(content, str) or _PARTS.match(content):
            return f'message {number} needs a "role" and a string as its "content". {_FORM}.'
        if (role := message["role"]) not in ROLES:
            hint = suggest(str(role), ROLES) or f" The roles are: {', '.join(ROLES)}."
            return f"message {number} has the unknown role {quote(role)}.{hint}"
        if role == "assistant" and message.get("weight", 1) != 1:
            return (
                f'message {number} has a "weight" of its own, but every answer is learnt alike. '
                "Take it out, and weigh whole conversations with the argument `weight`."
            )
    if labelled and not any(message["role"] == "assistant" for message in messages):
        return 'no message has the role "assistant", so there is nothing to learn. Add an answer.'
    return None if messages else f"there are no messages. {_FORM}."


def unanswered(messages: Sequence[Message]) -> Sequence[Message]:
    """The conversation to continue. If it ends in an answer, that one is asked for anew."""
    return messages[:-1] if messages[-1]["role"] == "assistant" else messages


@dataclass(frozen=True)
class ChatEncoder:
    """Tokenises conversations as a template lays them out. The end token closes an answer."""

    template: ChatTemplate
    tokenizer: Tokenizer

    def prompts(self, rows: list[list[Message]], chunk: Chunk, ledger: Ledger) -> Ragged:
        """The ids of each conversation, up to where its next answer begins."""
        rendered = self._render_each(
            rows, chunk, ledger, lambda messages: self.template.render(unanswered(messages), True)
        )
        return self._encode(list(rendered))

    def conversations(
        self, rows: list[list[Message]], chunk: Chunk, ledger: Ledger
    ) -> tuple[Ragged, np.ndarray, np.ndarray]:
        """Returns the ids, whether each is part of an answer, and where each last answer begins."""
        closing = self.tokenizer.vocabulary[self.tokenizer.end_id or 0]
        render = functools.partial(self.template.with_answers, closing=closing)
        found = list(self._render_each(rows, chunk, ledger, render))
        ids = self._encode([text for text, _ in found])
        # To turn a place in the text into a place among the ids, tokenise the text before it. So
        # there are two heads for each answer: the text up to its start, and the text up to its end.
        heads = self._encode(
            [text[:at] for text, bounds in found for span in bounds for at in span]
        )
        answers = np.array([len(bounds) for _, bounds in found])
        firsts = np.repeat(ids.offsets[:-1], 2 * answers)
        sizes = np.minimum(heads.lengths, np.repeat(ids.lengths, 2 * answers))
        # An answer begins at the first id that differs from its head's. That makes a token that
        # spans its start, as " 42" does after "Answer: ", part of the answer.
        differs = ids.values[spans(firsts, sizes)] != heads.values[spans(heads.offsets[:-1], sizes)]
        changes, starts = np.append(np.flatnonzero(differs), len(differs)), offsets_of(sizes)[:-1]
        shared = np.minimum(changes[np.searchsorted(changes, starts)] - starts, sizes)
        begins, ends = shared[::2], sizes[1::2]
        is_answer = np.zeros(len(ids.values), bool)
        is_answer[spans(firsts[::2] + begins, (ends - begins).clip(0))] = True
        return ids, is_answer, begins[np.cumsum(answers) - 1]

    @property
    def _keeps_text(self) -> bool:
        """Whether "</s>" written inside a message is plain text, and not the special token."""
        return self.tokenizer.splits_special_tokens or not self.tokenizer.parses_special_tokens

    def _render_each(
        self, rows: list[list[Message]], chunk: Chunk, ledger: Ledger, render: Any
    ) -> Iterator[Any]:
        """Yields `render` of each row, after escaping or counting the special tokens in it."""
        tokens = (self.tokenizer.vocabulary[i] for i in self.tokenizer.control_ids)
        special = re.compile("|".join(map(re.escape, filter(None, tokens))))

        def escaped(text: str) -> str:
            return special.sub(lambda token: token[0][0] + ESCAPE + token[0][1:], text)

        for row, messages in enumerate(rows):
            if self._keeps_text:
                messages = [{**m, "content": escaped(m["content"])} for m in messages]
            else:
                ledger.count(CONTROLS, sum(len(special.findall(m["content"])) for m in messages))
            try:
                yield render(messages)
            except TemplateFault as fault:
                raise template_error(chunk, row, fault) from fault

    def _encode(self, texts: list[str]) -> Ragged:
        column = pl.Series(texts, dtype=pl.String)
        if self._keeps_text:
            return encode_around(column, self.tokenizer.control_ids, self.tokenizer)
        return self.tokenizer.encode_column(column)


def template_error(chunk: Chunk, row: int, fault: TemplateFault) -> Exception:
    """The error for a conversation that the template can't lay out."""
    problem = f"the chat template fails here: {fault}. Mend the messages, or `chat_template`."
    return chunk.error(row, None, problem)
