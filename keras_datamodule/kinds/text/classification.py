"""Text with a label: a class or a number."""

from collections.abc import Sequence
from typing import Any, Unpack

from keras_datamodule import checks
from keras_datamodule.kind import Kind
from keras_datamodule.kinds.text.row_module import RowModule, RowOptions, column_names
from keras_datamodule.kinds.text.rows import TextRowKind
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by


class TextDataModule(RowModule):
    """Texts to classify, or to regress on.

    `x` is `{"token_ids", "padding_mask"}`, both `[B, L]`. `y` is `[B]`: class ids for a label of
    strings, and the numbers themselves otherwise. A hold-out gives each class its share.

    Args:
        train: Tables, or a dict of columns, which may be aligned files of one value per line.
        text: The column of text. With several, the others' keys start with their name, as in
            `title_token_ids`.
        pair: A second text, joined to the first as the tokenizer joins a pair. If both don't fit
            `max_length`, the longer is cut first.
        segment_ids: Whether `x` has that key, which BERT needs. By default, it has with a `pair`.
        label: The column to predict. With None, a batch is `x` alone.
        **options: The shared arguments.

    Example:
        >>> reviews = {"text": ["A fine film", "Dull"], "label": ["good", "bad"]}
        >>> data = kdm.TextDataModule(reviews, shuffle=False)
        >>> x, y = next(data.train_dataset().as_numpy_iterator())
        >>> data.decode(x["token_ids"]), y.tolist()
        (['A fine film', 'Dull'], [1, 0])
    """

    def __init__(
        self,
        train: Any = None,
        *,
        text: str | Sequence[str] = "text",
        pair: str | None = None,
        segment_ids: bool | None = None,
        label: str | None = "label",
        **options: Unpack[RowOptions],
    ) -> None:
        labels = checks.names("label", checks.column("label", label))
        has_segments = pair is not None if segment_ids is None else segment_ids
        held_by(self).settings |= {
            "inputs": column_names("text", text),
            "pair": checks.names("pair", checks.column("pair", pair)),
            "has_segments": checks.flag("segment_ids", has_segments),
            "labels": labels,
        }
        super().__init__(train, **options)
        self.__kind = TextRowKind(**held_by(self).settings)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class id, or None if the label is numeric."""
        return Core(self).state().of_labels("class_names")

    @property
    def num_classes(self) -> int | None:
        """The size of a classifier's output, or None if the labels can't be class ids."""
        return Core(self).state().of_labels("num_classes")

    def encode(self, text: str | Sequence[str]) -> Any:
        return self.tokenizer.encode(text, Core(self).state().inputs[0].markers)
