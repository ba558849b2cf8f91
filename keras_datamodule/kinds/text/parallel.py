"""Pairs of texts: a source, and the target to produce from it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl

from keras_datamodule import checks
from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.features.text import texts_of
from keras_datamodule.features.tokenizer import Markers, Tokenizer
from keras_datamodule.kind import Batch, Job, Json, Kind, Part, Request, Selection, Task
from keras_datamodule.kind.frames import beside_ids
from keras_datamodule.kinds.text import decoding, scoring
from keras_datamodule.kinds.text.fields import TextRowState, TokenField
from keras_datamodule.kinds.text.row_module import RowModule, RowOptions, column_names
from keras_datamodule.kinds.text.rows import TextRowKind
from keras_datamodule.kinds.text.tokens import start_and_end
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by
from keras_datamodule.readers.chunk import Chunk

_SIDES = ("source", "target")
_REFERENCES = "references"  # The targets as they were written: ids may have lost words or case.

Side = Literal["source", "target"]


class ParallelTextDataModule(RowModule):
    """Pairs of texts for an encoder-decoder, as in translation or summarisation.

    `x` is `{"encoder_token_ids", "encoder_padding_mask", "decoder_token_ids",
    "decoder_padding_mask"}`. The decoder's ids are the start token and the target; `y` is the
    target and the end token; the weights are 1 for real tokens and 0 for padding. In prediction the
    decoder's ids are the start token alone, and `kdm.predict` goes on from it, with the
    model's own `generate` or else greedily.

    `tokenizer`, `vocabulary`, `vocab_size`, `min_count`, `lowercase` and `max_length` may each be a
    dict with the keys "source" and "target", and `max_length` also a pair.

    Args:
        train: A dict of aligned files or of columns, or tables.
        source: The column of the source. With several, the others' keys start with their name, as
            in `context_token_ids`.
        target: The column of the target.
        shared_vocabulary: Whether one tokenizer serves both sides. By default it does, unless the
            sides' tokenizer options differ.
        **options: The shared arguments.

    Example:
        >>> data = kdm.ParallelTextDataModule({"source": ["a red fox"], "target": ["ein Fuchs"]})
        >>> x, y, weights = next(data.train_dataset().as_numpy_iterator())
        >>> data.decode(x["encoder_token_ids"]), data.decode(y)
        (['a red fox'], ['ein Fuchs'])
    """

    def __init__(
        self,
        train: Any = None,
        *,
        source: str | Sequence[str] = "source",
        target: str = "target",
        shared_vocabulary: bool | None = None,
        **options: Unpack[RowOptions],
    ) -> None:
        inputs, targets = column_names("source", source), (checks.column("target", target),)
        if target is None or {"encoder", "decoder"} & set(inputs[1:]):
            raise ValueError('Name a `target`, and no further `source` "encoder" or "decoder".')
        settings = held_by(self).settings
        settings |= {"sides": _SIDES, "inputs": inputs, "targets": targets}
        super().__init__(train, **options)
        specs = settings["text_specs"].values()
        are_alike = len({dataclasses.replace(spec, max_length=None) for spec in specs}) == 1
        is_shared = are_alike if shared_vocabulary is None else shared_vocabulary
        if checks.flag("shared_vocabulary", is_shared) and not are_alike:
            raise ValueError(
                "With shared_vocabulary=True, both sides need the same tokenizer options."
            )
        self.__kind = ParallelKind(is_shared=is_shared, **settings)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer, if both sides share it."""
        if not self.__kind.is_shared:
            raise AttributeError("The sides differ: use `source_tokenizer` or `target_tokenizer`.")
        return self.source_tokenizer

    @property
    def source_tokenizer(self) -> Tokenizer:
        """The tokenizer of the encoder's ids."""
        return self.__tokenizer("source")

    @property
    def target_tokenizer(self) -> Tokenizer:
        """The tokenizer of the decoder's ids and of `y`."""
        return self.__tokenizer("target")

    def encode(self, text: str | Sequence[str], side: Side | None = None) -> Any:
        """Returns a text's ids, or several texts'. Separate vocabularies need `side`."""
        tokenizer, markers = self.__tokenizer(side), Core(self).state().inputs[0].markers
        return tokenizer.encode(text, None if side == "target" else markers)

    def decode(self, ids: Any, side: Side | None = None) -> Any:
        """Returns the text of some ids, or of a batch's rows. Separate vocabularies need `side`."""
        return self.__tokenizer(side).decode(ids)

    def __tokenizer(self, side: str | None) -> Tokenizer:
        side = "source" if side is None and self.__kind.is_shared else side
        return Core(self).state().tokenizers[checks.choice("side", side, _SIDES)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParallelKind(TextRowKind):
    """Rows whose label is a text, which a decoder learns a token at a time."""

    is_shared: bool

    first_prefix = "encoder_"

    def vocabularies(self) -> Mapping[str, Sequence[str]]:
        separate = {"source": self.inputs, "target": self.targets}
        return super().vocabularies() if self.is_shared else separate

    def restore(self, learnt: Json) -> TextRowState:
        tokenizers = self.restore_tokenizers(learnt)
        inputs, tokenizer = self.input_fields(tokenizers), tokenizers["target"]
        markers = Markers(after=(start_and_end(tokenizer)[1],))
        max_length, keeps_end = self.text_specs["target"].max_length, self.tokens.keeps_end
        target = TokenField(self.targets[0], "decoder_", tokenizer, markers, max_length, keeps_end)
        return TextRowState(learnt, tokenizers, inputs, [target])

    def encode_tokens(self, chunk: Chunk, given: list[str], state: TextRowState, job: Job) -> None:
        super().encode_tokens(chunk, given, state, job)
        if job.split != "predict" and self.targets[0] not in given:
            job.part.append_frame(_REFERENCES, texts_of(chunk, self.targets[0]).to_frame("truth"))

    def gather(
        self, part: Part, state: TextRowState, selection: Selection, labelled: bool
    ) -> Batch:
        x, _, weights = super().gather(part, state, selection, labelled)
        [field], rows = state.targets, selection.ids
        start_id, pad_id = start_and_end(field.tokenizer)[0], field.tokenizer.pad_id
        if not labelled:
            width = (self.pads_to_max_length and field.max_length) or 1
            return Batch(x | field.inputs(*decoding.started(len(rows), width, start_id, pad_id)))
        y, mask = field.pad(part[field.stored], rows, selection.widths[field.column])
        shifted = np.roll(y, 1)
        shifted[:, 0] = start_id
        shifted[~mask] = pad_id
        x |= field.inputs(shifted, mask)
        real = mask.astype(np.float32)
        return Batch(x, y, real if weights is None else real * weights[:, None])

    def predict(self, model: Any, request: Request, state: TextRowState) -> pl.DataFrame:
        [target], columns = state.targets, dict[str, Any]()
        wants_text, wants_loss = scoring.wants(request)
        if wants_text:
            is_fixed = self.pads_to_max_length
            found = request.map(lambda x: decoding.translate(model, x, target, is_fixed))
            columns |= decoding.text_columns(*found)
        if request.has_truth:
            rows, part = as_array(request.examples.ids), request.part
            if _REFERENCES in part:
                columns["truth"] = part.frame(_REFERENCES)["truth"][rows]
            else:  # The source had only ids.
                columns["truth"] = target.tokenizer.decode(list(part[target.stored].take(rows)))
        if wants_loss:
            columns |= scoring.loss_columns(
                model, request, len(target.tokenizer), lambda batch: batch.x["decoder_padding_mask"]
            )
        return beside_ids(request.ids(), columns)

    def tasks(self, frame: pl.DataFrame, request: Request, state: TextRowState) -> list[Task]:
        return [scoring.GENERATED]
