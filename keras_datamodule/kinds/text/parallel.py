"""Pairs of texts: a source, and the target to produce from it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.arrays import Batch
from keras_datamodule.engine.plan.examples import Examples, Selection
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.kinds.text import decoding
from keras_datamodule.kinds.text.fields import TokenField, start_and_end
from keras_datamodule.kinds.text.roles import column_names
from keras_datamodule.kinds.text.rows import RowModule, RowOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Side = Literal["source", "target"]


class ParallelTextDataModule(RowModule):
    """Pairs of texts for an encoder-decoder, as in translation or summarisation.

    `x` is `{"encoder_token_ids", "encoder_padding_mask", "decoder_token_ids",
    "decoder_padding_mask"}`. The decoder's ids are the start token and the target; `y` is the
    target and the end token; the weights are 1 for real tokens and 0 for padding. In prediction the
    decoder's ids are the start token alone, and `kdm.predict` goes on from it greedily.

    Args:
        train: A dict of aligned files or of columns, or tables.
        source: The column of the source. With several, the others' keys start with their name, as
            in `context_token_ids`.
        target: The column of the target.
        shared_vocabulary: Whether one tokenizer serves both sides. By default it does, unless the
            sides' tokenizer options differ.
        **options: Those of `RowModule`, `TextModule` and `DataModule`. `tokenizer`, `vocabulary`,
            `vocab_size`, `min_count`, `lowercase` and `max_length` may each be a dict with the keys
            "source" and "target", and `max_length` also a pair.

    Example:
        >>> files = {"source": "train.en", "target": "train.de"}
        >>> data = kdm.ParallelTextDataModule(files, tokenizer="bpe", batch_tokens=4096)
        >>> kdm.predict(model, data, {"source": ["A dog runs."]})
    """

    _SIDES: ClassVar[tuple[str, ...]] = ("source", "target")
    _FIRST_PREFIX: ClassVar[str] = "encoder_"

    def __init__(
        self,
        train: Any = None,
        *,
        source: str | Sequence[str] = "source",
        target: str = "target",
        shared_vocabulary: bool | None = None,
        **options: Unpack[RowOptions],
    ) -> None:
        self._inputs, self._target = column_names("source", source), checks.column("target", target)
        if target is None or {"encoder", "decoder"} & set(self._inputs[1:]):
            raise ValueError('Name a `target`, and no further `source` "encoder" or "decoder".')
        super().__init__(train, **options)
        alike = len({dataclasses.replace(r, max_length=None) for r in self._recipes.values()}) == 1
        self._is_shared = alike
        if shared_vocabulary is not None:
            self._is_shared = checks.flag("shared_vocabulary", shared_vocabulary)
        if self._is_shared and not alike:
            raise ValueError(
                "With shared_vocabulary=True, both sides need the same tokenizer options."
            )

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer, if both sides share it."""
        if not self._is_shared:
            raise AttributeError("The sides differ: use `source_tokenizer` or `target_tokenizer`.")
        return self.source_tokenizer

    @property
    def source_tokenizer(self) -> Tokenizer:
        """The tokenizer of the encoder's ids."""
        return self._tokenizer_of("source")

    @property
    def target_tokenizer(self) -> Tokenizer:
        """The tokenizer of the decoder's ids and of `y`."""
        return self._tokenizer_of("target")

    def encode(self, text: str | Sequence[str], side: Side | None = None) -> Any:
        """Returns a text's ids, or several texts'. Separate vocabularies need `side`."""
        tokenizer = self._tokenizer_of(self._checked_side(side))
        return tokenizer.encode(text, None if side == "target" else self._input_fields[0].markers)

    def decode(self, ids: Any, side: Side | None = None) -> Any:
        """Returns the text of some ids, or of a batch's rows. Separate vocabularies need `side`."""
        return self._tokenizer_of(self._checked_side(side)).decode(ids)

    def _checked_side(self, side: str | None) -> str:
        if side is None and self._is_shared:
            return "source"
        return str(checks.choice("side", side, self._SIDES))

    def _vocabularies(self) -> dict[str, Sequence[str]]:
        if self._is_shared:
            return super()._vocabularies()
        return {"source": self._inputs, "target": self._roles.texts[-1:]}

    def _restore(self, learnt: Mapping[str, Any]) -> None:
        super()._restore(learnt)
        tokenizer, limit = self._tokenizers["target"], self._recipes["target"].max_length
        self._start_id, end_id = start_and_end(tokenizer)
        column, markers = self._roles.texts[-1], Markers(after=(end_id,))
        self._target_fields = [TokenField(column, "decoder_", tokenizer, markers, limit)]

    def _gather(self, part: Part, selection: Selection, labelled: bool) -> Batch:
        x, _, weights = super()._gather(part, selection, labelled)
        [field], rows = self._target_fields, selection.ids
        if not labelled:
            width = field.max_length if self._is_fixed else 1
            started = decoding.started(
                len(rows), width or 1, self._start_id, field.tokenizer.pad_id
            )
            return Batch(x | field.inputs(*started))
        y, mask = field.pad(part[field.stored], rows, selection.widths[field.column])
        shifted = np.roll(y, 1)
        shifted[:, 0] = self._start_id
        shifted[~mask] = field.tokenizer.pad_id
        x |= field.inputs(shifted, mask)
        real = mask.astype(np.float32)
        return Batch(x, y, real if weights is None else real * weights[:, None])

    def _run_model(self, model: Any, batches: tf.data.Dataset) -> Any:
        [field] = self._target_fields
        decoded = [
            decoding.greedy(model, x, field, self._is_fixed) for x in batches.as_numpy_iterator()
        ]
        return {
            "prediction": np.array([text for texts, _ in decoded for text in texts], object),
            "log_probability": np.concatenate([scores for _, scores in decoded]),
        }

    def _predictions(self, part: Part, examples: Examples, outputs: Any) -> pl.DataFrame:
        texts = pl.Series(outputs["prediction"].tolist(), dtype=pl.String)
        return self._frame(
            part, {"prediction": texts, "log_probability": outputs["log_probability"]}
        )

    def _draw(self, figure: "Figure") -> None:
        self._draw_lengths(figure)
