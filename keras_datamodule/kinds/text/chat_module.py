"""Conversations, or prompts with their answers, to fine-tune a language model on."""

from typing import Any, Unpack

from keras_datamodule import checks
from keras_datamodule.kind import Kind
from keras_datamodule.kinds.text.chat import ChatKind
from keras_datamodule.kinds.text.row_module import (
    NOISE_OPTIONS,
    RowModule,
    RowOptions,
    one_column,
    refuse,
    set_sequence_length,
)
from keras_datamodule.kinds.text.templates import compiled
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by


class ChatDataModule(RowModule):
    """Conversations in which only the assistant's answers are learnt.

    `x` is `{"token_ids", "padding_mask"}`, both `[B, sequence_length]`, and `y` is each place's
    next token. The weight is 1 on the answers and on the token that ends each, and 0 elsewhere.
    `kdm.predict` generates the next answer.

    Args:
        train: Tables such as JSON Lines, or a dict of columns.
        messages: The column with a list of `{"role", "content"}` in each row; "messages" if no
            column is named. A role is "system", "developer", "user", "assistant" or "tool".
        prompt: Instead, the column of what the user says.
        completion: And the column of the answer.
        sequence_length: The most positions of a row. Without `pack`, and with `batch_tokens` or a
            bucket argument, batches of shorter conversations are narrower.
        chat_template: Jinja text that lays out a conversation, as on Hugging Face. By default the
            tokenizer's own, or else lines such as "user: Hello".
        pack: Whether several whole conversations share a row. `x` then gains `"segment_ids"`
            (from 1 in each row, 0 for padding) and `"positions"` (from 0 in each segment).
        segment_ids: With False, packed rows have neither "segment_ids" nor "positions", for a
            model that takes neither, such as KerasHub's GPT-2.
        max_new_tokens: The longest answer that `kdm.predict` generates. By default it may fill
            the row.
        **options: The shared arguments, except `features`, `add_markers`, `max_length`,
            `word_dropout`, `word_replacement` and `word_shuffle`.

    Example:
        >>> chat = [{"role": "user", "content": "2 + 2?"}, {"role": "assistant", "content": "Four"}]
        >>> data = kdm.ChatDataModule({"messages": [chat]}, sequence_length=32)
        >>> x, y, weights = next(data.train_dataset().as_numpy_iterator())
        >>> data.decode(y[0][weights[0] > 0])
        'Four'
    """

    def __init__(
        self,
        train: Any = None,
        *,
        messages: str | None = None,
        prompt: str | None = None,
        completion: str | None = None,
        sequence_length: int,
        chat_template: str | None = None,
        pack: bool = False,
        segment_ids: bool = True,
        max_new_tokens: int | None = None,
        **options: Unpack[RowOptions],
    ) -> None:
        refuse(
            options,
            [*NOISE_OPTIONS, "features", "add_markers"],
            "the template decides what `x` holds",
        )
        refuse(options, ["max_length"], "`sequence_length` bounds a conversation")
        if checks.flag("pack", pack):
            refuse(options, ["bucket_width", "bucket_boundaries"], "packed rows have one length")
        if (prompt is None) != (completion is None) or None not in (prompt, messages):
            raise ValueError("Name either `messages`, or both `prompt` and `completion`.")
        self.sequence_length = checks.integer("sequence_length", sequence_length, 2)
        most = checks.optional_integer("max_new_tokens", max_new_tokens)
        if most and most >= sequence_length:
            what = f"below sequence_length={sequence_length}, to leave room for a prompt"
            raise ValueError(checks.expected("max_new_tokens", what, most))
        if chat_template is not None:
            if not isinstance(chat_template, str) or "{" not in chat_template:
                what = "Jinja text; for a file, pass Path(...).read_text()"
                raise TypeError(checks.expected("chat_template", what, chat_template))
            compiled(chat_template)
        settings = held_by(self).settings
        settings["self_supervised"] = True
        if prompt is None:
            settings["inputs"] = one_column("messages", messages or "messages")
        else:
            settings["inputs"] = one_column("prompt", prompt)
            settings["targets"] = one_column("completion", completion)
        super().__init__(train, **options)
        set_sequence_length(settings, self.sequence_length)
        settings["pads_to_max_length"] |= pack
        settings["has_segments"] = checks.flag("segment_ids", segment_ids) and pack
        self.__kind = ChatKind(template=chat_template, pack=pack, max_new_tokens=most, **settings)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def chat_template(self) -> str:
        """The template in use, which `save` keeps."""
        return Core(self).state().template.source
