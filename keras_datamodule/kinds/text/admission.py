"""Which rows become examples, and how long each is. Only training ever leaves one out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_datamodule.engine.plan.examples import Ids, at, pick
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.kind.lengths import Lengths
from keras_datamodule.kinds.text.fields import TokenField, stored_name
from keras_datamodule.kinds.text.parts import cell_error


class Admitted(NamedTuple):
    """The rows, each field's length in them once truncated, and what was done to get there."""

    rows: Ids
    lengths: dict[str, np.ndarray]
    notes: dict[str, int]


def admit(
    part: Part,
    inputs: Sequence[TokenField],
    targets: Sequence[TokenField],
    rows: Ids,
    split: str,
    options: Lengths,
) -> Admitted:
    """Drops, counts and refuses rows as `options` and the fields' `max_length` say."""
    fields, room = [*inputs, *targets], options.room(split)
    tokens = {field.column: _tokens(part, field, rows) for field in fields}
    lengths = {field.column: _cut(tokens[field.column], field) for field in fields}
    too_long = np.any(
        [tokens[f.column] + f.marker_count > lengths[f.column] for f in fields], axis=0
    )
    over_budget = np.any([length > (room or np.inf) for length in lengths.values()], axis=0)

    notes, keep = {}, np.ones(len(rows), bool)
    if split == "train":
        keep = np.any([tokens[field.column] for field in inputs], axis=0)
        keep &= np.all([tokens[field.column] for field in targets], axis=0)
        notes["empty examples dropped"] = int((~keep).sum())
        if options.too_long == "drop":
            notes["examples dropped as too long"] = int((keep & (too_long | over_budget)).sum())
            keep &= ~(too_long | over_budget)
    notes["examples truncated"] = int((keep & too_long).sum())

    if (refused := keep & over_budget).any():
        first = int(refused.argmax())
        column = max(lengths, key=lambda column: lengths[column][first])
        budget = f"batch_tokens={options.batch_tokens}"
        if room != options.batch_tokens:
            budget += f" with batch_multiple={options.batch_multiple}"
        raise cell_error(
            part,
            at(rows, np.array([first]))[0],
            column,
            f"its {lengths[column][first]:,} tokens alone exceed {budget}. Raise the budget, or "
            f"set max_length to at most {room}.",
        )
    if keep.all():
        return Admitted(rows, lengths, notes)
    kept = {column: length[keep] for column, length in lengths.items()}
    return Admitted(at(rows, np.flatnonzero(keep)), kept, notes)


def lengths_of(part: Part, field: TokenField, rows: Ids) -> np.ndarray:
    """The positions that each row's text takes in a batch."""
    return _cut(_tokens(part, field, rows), field)


def _tokens(part: Part, field: TokenField, rows: Ids) -> np.ndarray:
    """The stored tokens of each row, without markers. A pair's two texts are added up."""
    offsets = (part[stored_name(column)].offsets for column in field.columns)
    lengths = [(pick(each[1:], rows) - pick(each[:-1], rows)).astype(np.int32) for each in offsets]
    return sum(lengths[1:], lengths[0])


def _cut(tokens: np.ndarray, field: TokenField) -> np.ndarray:
    """The lengths once markers are added and `max_length` is applied."""
    return (tokens + field.marker_count).clip(max=field.max_length)
