"""The arguments of the text modules whose examples come from the rows of a table."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from keras_datamodule import checks
from keras_datamodule.features.inference import check_specs
from keras_datamodule.kind.rows.roles import Roles
from keras_datamodule.kinds.text.module import TextModule, TextOptions
from keras_datamodule.kinds.text.noise import Noise
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by
from keras_datamodule.readers.files.sources import Mixture, is_path

NOISE_OPTIONS = ("word_dropout", "word_replacement", "word_shuffle")
_WEIGHT = "weight"


class RowOptions(TextOptions, total=False):
    """The keywords that those modules share. `RowModule` describes them."""

    weight: str | None
    id: str | Sequence[str] | None
    group: str | Sequence[str] | None
    split_by_time: str | None
    stratify: bool | None
    features: Any
    add_markers: bool
    pad_to_max_length: bool
    word_dropout: float
    word_replacement: float
    word_shuffle: int


class RowModule(TextModule):
    """A text module with an example in each row.

    Args:
        train: As for `DataModule`.
        weight: The column of each example's weight. By default an aligned file under the key
            "weight", if there is one. Where eval or test lacks the column, every example weighs 1.
        id: The column, or columns, that `kdm.predict` gives back in place of `row`.
        group: Rows that agree in this column, or these columns, are held out together.
        split_by_time: A column of dates, times or numbers. The latest rows are held out.
        stratify: Whether a hold-out takes each class in proportion. By default it does, unless
            there is a `group`. True with `group` spreads each class's groups over the splits. It
            can't go with `split_by_time`.
        features: More columns for `x`: their names, or a dict of specs. The label's spec may stand
            here too: `{"label": kdm.Categorical([...])}` fixes the classes.
        add_markers: Whether input texts get the start and end tokens. A pretrained tokenizer that
            has its own way, such as BERT's, adds them anyway.
        pad_to_max_length: Whether every batch has the width `max_length`.
        word_dropout: In training, the chance that a word of the input is left out. One word always
            stays.
        word_replacement: The chance that it becomes the unknown token.
        word_shuffle: How many places it may move.
        **options: The shared arguments.
    """

    def __init__(
        self,
        train: Any = None,
        *,
        weight: str | None = None,
        id: str | Sequence[str] | None = None,
        group: str | Sequence[str] | None = None,
        split_by_time: str | None = None,
        stratify: bool | None = None,
        features: Any = None,
        add_markers: bool = False,
        pad_to_max_length: bool = False,
        word_dropout: float = 0.0,
        word_replacement: float = 0.0,
        word_shuffle: int = 0,
        **options: Unpack[TextOptions],
    ) -> None:
        super().__init__(train, **options)
        settings = held_by(self).settings  # The subclass has put its columns there.
        given, labels = check_specs("features", features), settings.pop("labels", ())
        weight, ids = checks.column("weight", weight), checks.names("id", id)
        targets = (*labels, *settings.get("targets", ()))
        # Masked and chat models take their labels from the text, so they too can have weights.
        has_labels = settings.pop("self_supervised", bool(targets))
        if has_labels and _WEIGHT not in {*settings["inputs"], *targets, *ids, *given}:
            weight = weight or (_WEIGHT if _has_weight_file(train) else None)
        if weight and not has_labels:
            raise ValueError("`weight` needs a `label` to weigh.")
        groups = checks.names("group", group)
        time = checks.names("split_by_time", checks.column("split_by_time", split_by_time))
        settings |= {
            "roles": Roles(
                given, labels, checks.names("weight", weight), ids, groups, time, stratify
            ),
            "add_markers": checks.flag("add_markers", add_markers),
            "pads_to_max_length": checks.flag("pad_to_max_length", pad_to_max_length),
            "noise": Noise(word_dropout, word_replacement, word_shuffle),
        }

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each categorical, text or sparse column of `features`, its `Embedding`'s size."""
        return Core(self).state().x.sizes()


def column_names(argument: str, value: Any) -> tuple[str, ...]:
    """Accepts one column's name, or several."""
    if not (names := checks.names(argument, value)):
        raise ValueError(checks.expected(argument, "a column name or a list of them", value))
    return names


def one_column(argument: str, value: Any) -> tuple[str, ...]:
    """Accepts one column's name."""
    return column_names(argument, checks.column(argument, value))


def refuse(options: Mapping[str, Any], names: Sequence[str], reason: str) -> None:
    """Refuses shared options that mean nothing to one module."""
    for name in names:
        if options.get(name):
            raise ValueError(f"Leave out `{name}`: {reason}.")


def set_sequence_length(settings: dict[str, Any], length: int) -> None:
    """Adds `sequence_length` to a kind's settings, as the `max_length` of its text.

    Every batch is that wide, unless buckets or `batch_tokens` were asked for.
    """
    lengths, spec = settings["lengths"], settings["text_specs"]["text"]
    lengths.rows_for(length, "sequence_length")  # Refuses a budget that holds no row.
    settings["sequence_length"] = length
    settings["text_specs"] = {"text": dataclasses.replace(spec, max_length=length)}
    settings["pads_to_max_length"] |= not (lengths.sets_buckets or lengths.batch_tokens)


def _has_weight_file(source: Any) -> bool:
    """Whether a dict names files as its weights. A table's "weight" could be any feature."""
    if isinstance(source, Mixture):
        return any(map(_has_weight_file, source.sources))
    column = source.get(_WEIGHT) if isinstance(source, Mapping) else None
    if isinstance(column, list | tuple) and column:
        return isinstance(column[0], os.PathLike)
    return is_path(column)
