"""Texts with some tokens hidden, for a model such as BERT to fill in."""

from typing import Any, Unpack

from keras_datamodule import checks
from keras_datamodule.kind import Kind
from keras_datamodule.kinds.text.masked import MaskedKind
from keras_datamodule.kinds.text.row_module import (
    NOISE_OPTIONS,
    RowModule,
    RowOptions,
    one_column,
    refuse,
    set_sequence_length,
)
from keras_datamodule.kinds.text.tokens import check_token
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by


class MaskedLanguageModelDataModule(RowModule):
    """Texts in which some tokens are masked, and are the targets.

    `x` is `{"token_ids", "padding_mask", "segment_ids"}`, each `[B, sequence_length]`, and
    `"mask_positions"`, `[B, M]`. `y` has the true ids at those positions, with weights of 1, and
    0 for the spare ones. `M` is `mask_rate` times `sequence_length`, rounded up. Training draws
    new masks each epoch; eval and test always have the same.

    In prediction, write the mask token into the text. `kdm.predict` gives a row for each mask.

    Args:
        train: Files with a text on each line, tables, or a dict of columns.
        sequence_length: The most positions of a text, markers included. With `batch_tokens` or a
            bucket argument, batches of shorter texts are narrower.
        mask_rate: The share of a text's tokens to predict, and at least one. As in BERT, 80% of
            them become the mask token, 10% become a random token, and 10% stay.
        mask_token: The token or id to mask with. By default the tokenizer's; one that has none
            gains "<mask>" as its last id.
        text: The column of text.
        segment_ids: Whether `x` has that key, which BERT needs and RoBERTa doesn't.
        **options: The shared arguments, except `max_length`, `word_dropout`, `word_replacement` and
            `word_shuffle`.

    Example:
        >>> notes = {"text": ["The owl sleeps by day", "The fox hunts by night"]}
        >>> data = kdm.MaskedLanguageModelDataModule(notes, sequence_length=8)
        >>> x, y, weights = next(data.train_dataset().as_numpy_iterator())
        >>> sorted(x)
        ['mask_positions', 'padding_mask', 'segment_ids', 'token_ids']
    """

    def __init__(
        self,
        train: Any = None,
        *,
        sequence_length: int,
        mask_rate: float = 0.15,
        mask_token: str | int | None = None,
        text: str = "text",
        segment_ids: bool = True,
        **options: Unpack[RowOptions],
    ) -> None:
        refuse(options, NOISE_OPTIONS, "masks are the noise")
        refuse(options, ["max_length"], "`sequence_length` bounds a text")
        self.sequence_length = checks.integer("sequence_length", sequence_length)
        if not checks.is_number(mask_rate) or not 0 < mask_rate <= 1:
            raise ValueError(checks.expected("mask_rate", "above 0 and at most 1", mask_rate))
        check_token("mask_token", mask_token)
        settings = held_by(self).settings
        settings |= {"inputs": one_column("text", text), "self_supervised": True}
        settings["has_segments"] = checks.flag("segment_ids", segment_ids)
        super().__init__(train, **options)
        set_sequence_length(settings, self.sequence_length)
        self.__kind = MaskedKind(mask_rate=float(mask_rate), mask_token=mask_token, **settings)

    def make_kind(self) -> Kind:
        return self.__kind

    def encode(self, text: Any) -> Any:
        return self.tokenizer.encode(text, Core(self).state().inputs[0].markers)
