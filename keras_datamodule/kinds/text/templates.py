"""Renders a chat template, and finds the answers in what it wrote.

A template is a stranger's code, so it runs in Jinja's sandbox, which shows it no file and none of
Python's insides. The limits here add a bound on what it may build.
"""

import functools
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from keras_datamodule.errors import DataError, import_extra, quote

Message = Mapping[str, Any]

PLAIN = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}{{ '\\n' }}{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}"
)
ANSWER = "\ufdd0"  # Stands in for an answer. Unicode keeps this code point out of all text.

_MOST_ADDED = 1 << 20  # The characters that a template may write beyond a few times the messages'.
_MOST_STEPS = 1 << 20  # The numbers that `range` may give for one conversation.
# Transformers marks answers with {% generation %}. Jinja lacks that tag and `with_answers` doesn't
# need it, so it is replaced by {% if true %}.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


class TemplateFault(Exception):
    """A template failed on a conversation, or refused it."""


def _refuse(message: str) -> NoReturn:
    raise TemplateFault(message)


def _common_prefix(one: str, other: str) -> int:
    """How many characters two texts have in common at their start."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (These are no paths.)


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})  # Jinja's own escapes HTML.


def _bounded(_: Any, operator: str, left: Any, right: Any) -> Any:
    """`*` and `**`, unless the result would fill the memory."""
    sizes = [len(side) if hasattr(side, "__len__") else abs(side) for side in (left, right)]
    if sizes[0] * sizes[1] > _MOST_ADDED or (operator == "**" and sizes[1] > 64):
        _refuse(f"the result of {operator} is too large")
    return left * right if operator == "*" else left**right


@functools.lru_cache(8)
def compiled(source: str) -> Any:
    """The Jinja template, with the whitespace rules that published templates are written for."""
    sandbox = import_extra("jinja2.sandbox", "text")
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.intercepted_binops, environment.call_binop = frozenset(["*", "**"]), _bounded
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    plain = _GENERATION.sub(lambda m: f"{m[1]}{'endif' if m[2] else 'if true'}{m[3]}", source)
    try:
        return environment.from_string(plain)
    except (import_extra("jinja2", "text").TemplateError, RecursionError) as error:
        raise DataError(
            f"The chat template, line {getattr(error, 'lineno', 1)}: {error} Mend it, or pass "
            "another as `chat_template`."
        ) from error


@dataclass(frozen=True)
class ChatTemplate:
    """A template's text, and the special tokens that it can name, such as `eos_token`."""

    source: str
    tokens: Mapping[str, str]

    def render(self, messages: Sequence[Message], opens_answer: bool = False) -> str:
        """The conversation as text. With `opens_answer`, it ends where the next answer begins."""
        room, steps, parts = _MOST_ADDED + 4 * len(str(messages)), 0, []

        def counted_range(*bounds: int) -> range:
            nonlocal steps
            if (steps := steps + 1 + len(range(*bounds))) > _MOST_STEPS:
                _refuse("its loops are too long")
            return range(*bounds)

        names = {"add_generation_prompt": opens_answer, "tools": None, "range": counted_range}
        template = compiled(self.source)
        try:
            for part in template.generate(messages=messages, **names, **self.tokens):
                parts.append(part)
                if (room := room - len(part)) < 0:
                    _refuse("it writes far more than the messages hold")
        except Exception as error:  # Whatever Python's operators can raise, a template can.
            raise TemplateFault(quote(str(error) or type(error).__name__, 200)) from error
        return "".join(parts)

    def with_answers(
        self, messages: Sequence[Message], closing: str
    ) -> tuple[str, list[tuple[int, int]]]:
        """The text, and where each answer begins and ends in it, with the `closing` after it.

        An answer is whatever changes when its content is swapped for `ANSWER`. That works for any
        template, also one that trims answers or that treats the last one differently.
        """
        text, found = self.render(messages), list[tuple[int, int]]()
        for index, message in enumerate(messages):
            if message["role"] == "assistant":
                swapped = list(messages)
                swapped[index] = {**message, "content": ANSWER}
                before, is_written, after = self.render(swapped).partition(ANSWER)
                start = _common_prefix(text, before)
                stop = len(text) - _common_prefix(text[start:][::-1], after[::-1])
                if not is_written or (end := text.find(closing, stop)) < 0:
                    _refuse(f"it doesn't write answer {len(found) + 1} with {closing} after it")
                found.append((start, end + len(closing)))
        return text, found

    def after_answer(self) -> str:
        """What the template writes after an answer, such as "<|im_end|>\\n"."""
        probe = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ANSWER}]
        try:
            return self.render(probe).partition(ANSWER)[2]
        except TemplateFault as fault:
            raise DataError(
                f"The chat template fails on a plain question and answer: {fault}. Mend it, or "
                "pass another as `chat_template`."
            ) from fault
