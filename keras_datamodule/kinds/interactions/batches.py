"""Gathers examples: a user, their earlier items, and the candidates for their next one."""

import functools
from dataclasses import dataclass

import numpy as np
from keras import tree

from keras_datamodule.engine.arrays import SparseArray
from keras_datamodule.engine.plan.examples import as_array
from keras_datamodule.engine.plan.randomness import key_of
from keras_datamodule.features.categorical import FIRST_VALUE, NO_VALUE
from keras_datamodule.features.sparse import pad_entries
from keras_datamodule.kind import Batch, Examples, Ids, Part, Selection
from keras_datamodule.kinds.interactions import sequences, settings
from keras_datamodule.kinds.interactions.negatives import NegativeSampler
from keras_datamodule.kinds.interactions.sequences import ITEMS, OWNERS, SEQUENCES, WEIGHTS
from keras_datamodule.kinds.interactions.settings import CANDIDATES, CandidateOptions
from keras_datamodule.kinds.interactions.state import InteractionState

_MOST_VALUES = 1 << 22  # In a batch that covers the whole catalogue, or in its scores.
_VALUES_OF_A_CANDIDATE = 4  # Its id, log probability, label and score.
_PADDING_LABEL = -1


@dataclass(frozen=True)
class InteractionBatches:
    """The examples of one split. An id is a row of its source or, for "predict", an owner.

    Attributes:
        negatives: How many are drawn for an example. None takes the whole catalogue.
        has_answer: Whether an example comes with its item, which is then the first candidate.
    """

    part: Part
    state: InteractionState
    options: CandidateOptions
    split: str
    negatives: int | None
    has_answer: bool

    def examples(self, ids: Ids, bounded: bool = False) -> Examples:
        """The examples with these ids.

        Args:
            bounded: Whether to cap a batch's rows, because the model may score every item. If `x`
                has candidates, the cap applies exactly when they are the whole catalogue.
        """
        features, widths = self.state.user_features, {}
        if features.specs:
            widths = features.free_widths(self.part, self.rows(as_array(ids)))
        if self.options.negatives:
            widths[CANDIDATES] = self.width
            bounded = self.negatives is None
        return Examples(
            ids,
            self._gather,
            widths=widths,
            weight_rank=2 if self.options.negatives else 1,
            most_rows=self._most_rows() if bounded else None,
        )

    @property
    def width(self) -> int:
        """How many candidates an example has."""
        return self.has_answer + (self.negatives or len(self.state.items))

    def rows(self, ids: np.ndarray) -> np.ndarray:
        """The stored row of each example. When predicting, that is the user's latest."""
        if self.split == "predict":
            return self.part[sequences.LAST_ROWS][ids]
        return sequences.stored_rows(self.part, ids)

    def history_ends(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each example's owner, and the place in the sequences at which its history ends."""
        rows = self.rows(ids)
        owners, places = self.part[OWNERS][rows], self.part[sequences.PLACES][rows]
        # An example's history stops before its own item. To predict, it includes the latest one.
        return owners, places + 1 if self.split == "predict" else places

    def candidates(self, ids: np.ndarray, width: int, key: int | None = None) -> np.ndarray:
        """`[ids, width]`. In the whole catalogue, 0 stands in for what the user has seen."""
        (owners, ends), answers = self.history_ends(ids), self.part[ITEMS][self.rows(ids)]
        found = np.empty((len(ids), width if self.negatives else self.width), np.int32)
        negatives = found[:, int(self.has_answer) :]
        if self.has_answer:
            found[:, 0] = answers
        if self.negatives:
            key = key_of(self.options.seed, "negatives") if key is None else key
            self._sampler.fill(negatives, owners, self.rows(ids), key)
            return found
        negatives[:] = np.arange(FIRST_VALUE, self.state.item_ids, dtype=np.int32)
        # One place further includes the answer, which must not be among its own negatives.
        index, seen = sequences.seen_before(self.part[SEQUENCES], owners, ends + self.has_answer)
        known = seen >= FIRST_VALUE
        negatives[index[known], seen[known] - FIRST_VALUE] = NO_VALUE
        return found

    @functools.cached_property
    def _sampler(self) -> NegativeSampler:
        uniform = self.options.negative_sampling == "uniform"
        offsets = self.part[SEQUENCES].offsets
        return NegativeSampler(self.part, offsets, self.state.item_counts, uniform)

    def _most_rows(self) -> int:
        """How many rows fit a batch in which every item is scored."""
        values = 1
        if self.options.negatives:
            leaves = tree.flatten(self.state.features_of(np.array([FIRST_VALUE])))
            values = _VALUES_OF_A_CANDIDATE + sum(getattr(a, "values", a).size for a in leaves)
        rows = max(1, _MOST_VALUES // (values * self.state.item_ids))
        return 1 << (rows.bit_length() - 1)  # A power of two divides among most numbers of devices.

    def _gather(self, selection: Selection) -> Batch:
        part, state, ids = self.part, self.state, selection.ids
        rows, (owners, ends) = self.rows(ids), self.history_ends(ids)
        history, mask = sequences.histories(part[SEQUENCES], owners, ends, self.options.history)
        x = {
            settings.USER: part[sequences.USER_IDS][owners],
            settings.HISTORY: history,
            settings.HISTORY_MASK: mask,
            **state.features_of(history, settings.OF_HISTORY),
        }
        if state.user_features.specs:
            x |= state.user_features.gather(part, rows, selection.widths)
        if self.options.negatives:
            candidates = self.candidates(ids, selection.widths[CANDIDATES], selection.key)
            x[CANDIDATES] = candidates
            x[settings.LOG_PROBABILITY] = (
                self._sampler.log_probabilities(candidates)
                if self.negatives
                else np.zeros(candidates.shape, np.float32)  # Nothing is sampled: log(1).
            )
            x |= state.features_of(candidates, settings.OF_CANDIDATE)
        x |= {name: pad_entries(v) for name, v in x.items() if isinstance(v, SparseArray)}
        if not self.has_answer:
            return Batch(x)
        weights = part[WEIGHTS][rows] if WEIGHTS in part else None
        if not self.options.negatives:
            return Batch(x, part[ITEMS][rows], weights)
        y = np.zeros(candidates.shape, np.float32)
        y[:, 0] = 1
        if not candidates.all():
            y[candidates == NO_VALUE] = _PADDING_LABEL
        return Batch(x, y, None if weights is None else weights[:, None])
