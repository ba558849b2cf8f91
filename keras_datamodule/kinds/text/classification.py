"""Text with a label: a class or a number."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.plan.examples import Examples, as_array
from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.features.labels import ClassEncoder
from keras_datamodule.features.predictions import decode_output
from keras_datamodule.features.spec import Encoder
from keras_datamodule.kinds.text import pictures
from keras_datamodule.kinds.text.roles import column_names
from keras_datamodule.kinds.text.rows import RowModule, RowOptions, Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TextDataModule(RowModule):
    """Texts to classify, or to regress on.

    `x` is `{"token_ids", "padding_mask"}`, both `[B, L]`. `y` is `[B]`: class ids for a label of
    strings, and the numbers themselves otherwise. A hold-out gives each class its share.

    Args:
        train: Tables, or a dict of columns, which may be aligned files of one value per line.
        text: The column of text. With several, the others' keys start with their name, as in
            `title_token_ids`.
        label: The column to predict. With None, a batch is `x` alone.
        **options: `tokenizer`, `vocab_size`, `max_length`, `batch_tokens`, `weight`, `id` and the
            rest of `RowModule`'s, `TextModule`'s and `DataModule`'s.

    Example:
        >>> data = kdm.TextDataModule("reviews.csv", label="sentiment", eval_size=0.1)
        >>> model.fit(data.train_dataset(), validation_data=data.eval_dataset(), shuffle=False)
        >>> kdm.predict(model, data, {"text": ["What a film!"]})
    """

    def __init__(
        self,
        train: Any = None,
        *,
        text: str | Sequence[str] = "text",
        label: str | None = "label",
        **options: Unpack[RowOptions],
    ) -> None:
        self._inputs, self._label = column_names("text", text), checks.column("label", label)
        super().__init__(train, **options)

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class id, or None if the label is numeric."""
        encoder = self._label_encoder()
        return list(encoder.class_names) if isinstance(encoder, ClassEncoder) else None

    @property
    def num_classes(self) -> int | None:
        """The size of a classifier's output, or None if the labels can't be class ids."""
        names = self.class_names
        return len(names) if names else getattr(self._label_encoder(), "num_classes", None)

    def encode(self, text: str | Sequence[str]) -> Any:
        return self.tokenizer.encode(text, self._input_fields[0].markers)

    def _label_encoder(self) -> Encoder | None:
        self._ensure_learnt()
        return self._y.encoders[self._label] if self._label else None

    def _hold_out(self, loaded: Rows, hold_out: HoldOut, units: int) -> np.ndarray | None:
        if hold_out and self._label:
            labels = loaded.chunks.column(self._label)
            if not (labels.dtype.is_nested() or labels.dtype.is_float()):
                classes = labels.rank("dense").fill_null(0).to_numpy().astype(np.int64)
                return hold_out.stratified(classes)
        return super()._hold_out(loaded, hold_out, units)

    def _class_names(self) -> Mapping[str | None, Sequence[str]]:
        return {None: names} if (names := self.class_names) else {}

    def _predictions(self, part: Part, examples: Examples, outputs: Any) -> pl.DataFrame:
        return self._frame(part, decode_output(self._label_encoder(), outputs))

    def _decode_labels(self, y: np.ndarray) -> np.ndarray:
        names = self.class_names
        return np.array(names)[y] if names and y.ndim == 1 else y

    def _draw(self, figure: "Figure") -> None:
        panels = self._draw_lengths(figure, more=bool(self._label))
        if self._label:
            rows = as_array(self._stored().examples["train"].ids)
            labels = self._y.gather(self._stored().parts["train"], rows)[self._label]
            pictures.draw_labels(panels[-1], self._label, labels, self.class_names)
