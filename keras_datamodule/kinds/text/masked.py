"""`MaskedKind`: texts whose masks are drawn anew for every epoch, as each batch is gathered."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.plan.randomness import key_of, uniform
from keras_datamodule.features.text import texts_of
from keras_datamodule.features.tokenizer import MASKS, Tokenizer
from keras_datamodule.kind import Batch, Examples, Ids, Job, Part, Request, Selection, Task
from keras_datamodule.kind.frames import beside_ids
from keras_datamodule.kind.request import joined
from keras_datamodule.kinds.text import scoring
from keras_datamodule.kinds.text.fields import TextRowState
from keras_datamodule.kinds.text.parts import cell_error
from keras_datamodule.kinds.text.reports import SequenceReport
from keras_datamodule.kinds.text.rows import TextRowKind
from keras_datamodule.kinds.text.tokens import encode_around, id_of
from keras_datamodule.readers.chunk import Chunk

# Of the chosen tokens, BERT masks 80% and replaces 10%. The rest stay as they are.
_MASKED, _MASKED_OR_REPLACED = 0.8, 0.9
_FIXED_KEY = key_of("held-out masks")


@dataclass(frozen=True, kw_only=True)
class MaskedKind(TextRowKind):
    """`MaskedLanguageModelDataModule` describes the settings."""

    sequence_length: int
    mask_rate: float
    mask_token: str | int | None

    report_class = SequenceReport
    view_arguments = (*TextRowKind.view_arguments, "sequence_length", "mask_rate")

    @property
    def _slots(self) -> int:
        """The width of `mask_positions`. 0.15 * 20 is a hair above 3, hence the rounding."""
        return max(1, math.ceil(round(self.mask_rate * self.sequence_length, 6)))

    def declare_tokens(self, tokenizer: Tokenizer) -> Tokenizer:
        """Gives the tokenizer a mask token: the user's, the vocabulary's, or else a new last id."""
        tokenizer = super().declare_tokens(tokenizer)
        if self.mask_token is not None:
            tokenizer.declare(mask=id_of("mask_token", self.mask_token, tokenizer))
        elif tokenizer.mask_id is None:
            tokens = () if self.input_spec.learns else tokenizer.vocabulary
            spelled = (tokens.index(mask) for mask in MASKS if mask in tokens)
            tokenizer.declare(mask=next(spelled, len(tokenizer)))
        return tokenizer

    def encode_tokens(self, chunk: Chunk, given: list[str], state: TextRowState, job: Job) -> None:
        if given or job.split != "predict":
            super().encode_tokens(chunk, given, state, job)
            return
        [field], tokenizer = state.inputs, state.tokenizers["text"]
        texts, mask_id = texts_of(chunk, field.column), tokenizer.mask_id or 0
        # The space before a mask belongs to the word that it hides, as in "Ġcapital".
        mask = pl.escape_regex(tokenizer.vocabulary[mask_id])
        texts = texts if " " in tokenizer.vocabulary else texts.str.replace_all(f" ({mask})", "$1")
        job.part.append({field.stored: encode_around(texts, [mask_id], tokenizer)})

    def examples(self, part: Part, state: TextRowState, split: str, units: Ids) -> Examples:
        examples = super().examples(part, state, split, units)
        notes = self._check_masks(part, state) if split == "predict" else {}
        return replace(examples, token_weights=True, notes={**examples.notes, **notes})

    def _check_masks(self, part: Part, state: TextRowState) -> dict[str, int]:
        """Refuses a mask that the batch has no room for, and counts the texts that have none."""
        [field] = state.for_part(part).inputs
        texts, mask_id = part[field.stored], field.tokenizer.mask_id or 0
        places = np.flatnonzero(texts.values == mask_id)
        rows = np.searchsorted(texts.offsets, places, side="right") - 1
        # How far each mask is from the end of its text that truncation keeps.
        if field.keeps_end:
            within = texts.offsets[rows + 1] - 1 - places
        else:
            within = places - texts.offsets[rows]
        masks = np.bincount(rows, minlength=len(texts))
        cut_off = np.bincount(rows, within >= self.sequence_length - field.marker_count, len(texts))
        problems = {
            f"the text has more than {self._slots} masks. Use fewer.": masks > self._slots,
            "a mask lies beyond `sequence_length`. Shorten the text.": cut_off > 0,
        }
        for problem, bad in problems.items():
            if bad.any():
                raise cell_error(part, int(bad.argmax()), field.column, problem)
        mask = field.tokenizer.vocabulary[mask_id]
        return {f"texts with no {mask} to fill in": int((masks == 0).sum())}

    def gather(
        self, part: Part, state: TextRowState, selection: Selection, labelled: bool
    ) -> Batch:
        x = super().gather(part, state, selection, labelled=False).x
        ids, tokenizer = x["token_ids"], state.tokenizers["text"]
        if not labelled:
            chosen = (ids == tokenizer.mask_id) & x["padding_mask"]
            return Batch(x | {"mask_positions": self._positions(chosen)[0]})

        def draw(purpose: str) -> np.ndarray:
            """A number for each token that depends on its row and place, not on its batch."""
            places = selection.ids[:, None] * self.sequence_length + np.arange(ids.shape[1])
            key = _FIXED_KEY if selection.key is None else selection.key
            return uniform(key_of(key, purpose), places)

        is_text = x["padding_mask"] & ~tokenizer.is_control[ids]
        counts = np.floor(self.mask_rate * is_text.sum(axis=1) + 0.5).clip(1, self._slots)
        # The tokens with the lowest draws are chosen. Markers and padding get 2, above any draw.
        ranks = np.where(is_text, draw("choose"), 2).argsort(axis=1).argsort(axis=1)
        chosen = is_text & (ranks < counts[:, None])
        positions, is_real = self._positions(chosen)
        y = np.take_along_axis(ids, positions, axis=1) * is_real

        # The draws' names are part of their keys: renaming one would change every batch.
        draws, ordinary = draw("fate"), np.flatnonzero(~tokenizer.is_control)
        random_ids = ordinary[(draw("replace") * len(ordinary)).astype(np.int64)]
        hidden = np.where(draws < _MASKED_OR_REPLACED, random_ids, ids)
        hidden[draws < _MASKED] = tokenizer.mask_id
        x["token_ids"] = np.where(chosen, hidden, ids).astype(np.int32)
        x["mask_positions"] = positions
        return Batch(x, y, state.token_weights(is_real, part, selection.ids))

    def _positions(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[rows, slots]`: each row's chosen places, ascending and then 0, and which are real."""
        is_real = np.arange(self._slots) < chosen.sum(axis=1)[:, None]
        positions = np.zeros(is_real.shape, np.int32)
        positions[is_real] = np.nonzero(chosen)[1]
        return positions, is_real

    def predict(self, model: Any, request: Request, state: TextRowState) -> pl.DataFrame:
        tokenizer, widths, batches = state.tokenizers["text"], request.examples.widths, []
        unweighted = state.for_part(request.part).unweighted()
        widths = {self.inputs[0]: self.sequence_length, **widths}
        for scores, rows in scoring.with_ids(model, request):
            x, y, weights = self.gather(
                request.part, unweighted, Selection(rows, widths), request.has_truth
            )
            positions = x["mask_positions"]
            if request.has_truth:
                is_real = weights > 0
            else:
                chosen = (x["token_ids"] == tokenizer.mask_id) & x["padding_mask"]
                y, is_real = np.zeros_like(positions), self._positions(chosen)[1]
            scored = scoring.score_tokens(scores, y, is_real, len(tokenizer))
            batches.append(scored._replace(rows=rows[scored.rows], places=positions[is_real]))
        found = joined(batches)
        columns = {"position": found.places}
        columns |= scoring.token_columns(found.best, found.probability, tokenizer, as_pieces=True)
        if request.has_truth:
            truth = scoring.token_texts(found.truth, tokenizer, as_pieces=True)
            columns |= {"truth": truth, "tokens": np.ones(len(truth), np.int64), "loss": found.loss}
        return beside_ids(scoring.row_ids(request, found.rows), columns)

    def tasks(self, frame: pl.DataFrame, request: Request, state: TextRowState) -> list[Task]:
        return [Task(("tokens", "classes"), metrics=("perplexity", "accuracy"))]
