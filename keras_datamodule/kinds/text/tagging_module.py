"""Sentences with a tag on each word, such as named entities or parts of speech."""

from collections.abc import Sequence
from typing import Any, Unpack

from keras_datamodule import checks
from keras_datamodule.kind import Kind
from keras_datamodule.kinds.text.row_module import (
    NOISE_OPTIONS,
    RowModule,
    RowOptions,
    one_column,
    refuse,
)
from keras_datamodule.kinds.text.tagging import TaggingKind
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by


class TaggingDataModule(RowModule):
    """Sentences whose words each have a class.

    `x` is `{"token_ids", "padding_mask"}`, and `y` holds class ids, all `[B, L]`. The weight is 1
    on each word's first piece and 0 elsewhere. A sentence that exceeds `max_length` goes on in
    another example, so no word is lost. `kdm.predict` gives a row for each word.

    Args:
        train: CoNLL files, tables, or a dict of columns.
        tokens: The column of words: a list of them, or a string to split at whitespace.
        tags: The column of tags, likewise. Integers are class ids; a negative one has weight 0.
        class_names: The tags in the order of their ids. By default those of train, sorted.
        segment_ids: Whether `x` has that key, which BERT needs.
        **options: The shared arguments, except `too_long`, `word_dropout`, `word_replacement` and
            `word_shuffle`.

    Example:
        >>> data = kdm.TaggingDataModule({"tokens": ["Ada wrote"], "tags": ["B-person O"]})
        >>> x, y, weights = next(data.train_dataset().as_numpy_iterator())
        >>> [data.class_names[tag] for tag in y[0]]
        ['B-person', 'O']
    """

    def __init__(
        self,
        train: Any = None,
        *,
        tokens: str = "tokens",
        tags: str = "tags",
        class_names: Sequence[str] | None = None,
        segment_ids: bool = False,
        **options: Unpack[RowOptions],
    ) -> None:
        refuse(options, NOISE_OPTIONS, "every word keeps its place beside its tag")
        if options.get("too_long") == "drop":
            raise ValueError("Leave out `too_long`: a long sentence goes on in another example.")
        names = checks.names("class_names", class_names)
        if len(set(names)) < len(names):
            raise ValueError(checks.expected("class_names", "distinct tags", class_names))
        settings = held_by(self).settings
        settings |= {"inputs": one_column("tokens", tokens), "targets": one_column("tags", tags)}
        settings["has_segments"] = checks.flag("segment_ids", segment_ids)
        super().__init__(train, **options)
        self.__kind = TaggingKind(given_names=names, **settings)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def class_names(self) -> list[str] | None:
        """The tag of each class id, or None if the tags are ids without names."""
        return Core(self).state().class_names

    @property
    def num_classes(self) -> int:
        """The size of a tagger's last axis."""
        return Core(self).state().num_classes
