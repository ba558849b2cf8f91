"""`InteractionDataModule`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import checks
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.steps import Plan
from keras_datamodule.engine.tfdata.bridge import StoredFeed
from keras_datamodule.engine.tfdata.feed import Tail
from keras_datamodule.features.categorical import FIRST_VALUE
from keras_datamodule.features.inference import check_specs
from keras_datamodule.kind import Batch, Examples, Kind, Selection
from keras_datamodule.kinds.interactions.kind import InteractionKind
from keras_datamodule.kinds.interactions.settings import ITEM, USER, CandidateOptions, LogColumns
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by
from keras_datamodule.module.tabular import TableModule, TableModuleOptions
from keras_datamodule.readers.files.sources import check_source

Features = Mapping[str, Any] | Sequence[str] | str | None


class InteractionDataModule(TableModule):
    """A log of which user touched which item, as batches for retrieval and ranking.

    An example is one interaction and what that user did before it. `x` has `user` `[B]`, `history`
    `[B, H]` (oldest first, padded on the left) and `history_mask`, and `y` is the item's id `[B]`.
    With `negatives`, `x` also has `candidates` `[B, 1 + N]`, the item first, and
    `candidate_log_probability`; `y` is then 1 followed by zeros, with -1 for padding.

    Args:
        train: The log: any table, with a row for each interaction.
        user: The column of users.
        item: The column of items. Users and items are compared as text, so `7` and `"7"` are one.
        time: The column of dates, times or numbers. Without it, and among equal times, rows are in
            file order.
        history: How many of the user's latest items an example has.
        negatives: How many items that the user never touched are drawn for an example, anew in
            each epoch.
        eval_negatives: How many eval and test rank the item against. They are fixed by
            `split_seed`. By default it is the whole catalogue, without what the user has seen.
        negative_sampling: "uniform", or "popularity": in proportion to `item_counts`.
        split_by: With "last", `eval_size` and `test_size` count each user's last interactions, and
            a user with too few stays in train. With "time" they are the latest of all rows.
        items: A table of the catalogue, with a row for each item. It is read with the log's
            `separator`, `header` and other options.
        items_key: Its column of items, if that isn't named as `item` is.
        user_features: Columns of the log: names, or a dict from name to spec. Each is a key of `x`.
            An example gets those of its own row.
        item_features: Columns of `items`, by default all of them; without `items`, of each item's
            first row in the log. `x` gains `history_NAME` and `candidate_NAME`.
        weight: The column of sample weights.
        **options: The shared arguments, except `class_weight`.

    Example:
        >>> log = {"user": ["ann", "ann", "ann", "bob"], "item": ["tea", "cup", "pot", "tea"]}
        >>> data = kdm.InteractionDataModule(log, user="user", item="item", history=2, test_size=1)
        >>> x, y = next(data.test_dataset().as_numpy_iterator())
        >>> data.item_names[x["history"][0]].to_list(), data.item_names[y].to_list()
        (['tea', 'cup'], ['pot'])
    """

    def __init__(
        self,
        train: Any = None,
        *,
        user: str,
        item: str,
        time: str | None = None,
        history: int = 50,
        negatives: int = 0,
        eval_negatives: int | None = None,
        negative_sampling: Literal["uniform", "popularity"] = "uniform",
        split_by: Literal["last", "time"] = "last",
        items: Any = None,
        items_key: str | None = None,
        user_features: Features = None,
        item_features: Features = None,
        weight: str | None = None,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        super().__init__(train, **options)
        if self.class_weight is not None:
            what = "None, as an item is no class. Weigh interactions with `weight`"
            raise ValueError(checks.expected("class_weight", what, self.class_weight))
        checks.choice("split_by", split_by, ("last", "time"))
        for name, size in {"eval_size": self.eval_size, "test_size": self.test_size}.items():
            if split_by == "last" and isinstance(size, float):
                what = (
                    'a count of each user\'s last interactions. For a share, pass split_by="time"'
                )
                raise ValueError(checks.expected(name, what, size))
        if self.eval is not None and self.test_size:
            raise ValueError(
                "The histories of `eval` go on from all of `train`, so they would hold the items "
                "that `test_size` holds out. Give `test` a source too, or use `eval_size`."
            )
        if items is not None:
            check_source("items", items)
            held_by(self).sources["items"] = items  # So it is saved as a path, or not at all.
        columns = LogColumns(
            user=user,
            item=item,
            time=time,
            weight=weight,
            user_features=check_specs("user_features", user_features),
            item_features=None
            if item_features is None
            else check_specs("item_features", item_features),
            items=items,
            items_key=checks.column("items_key", items_key) or item,
        )
        candidates = CandidateOptions(
            history, negatives, eval_negatives, negative_sampling, self.split_seed
        )
        self.__kind = InteractionKind(columns, split_by, candidates)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """The `input_dim` of an `Embedding`: for "user", "item", and each feature made of ids."""
        state = Core(self).state()
        sizes = state.user_features.sizes() | state.item_features.sizes()
        return {USER: FIRST_VALUE + len(state.users), ITEM: state.item_ids} | sizes

    @property
    def item_counts(self) -> np.ndarray:
        """The number of training rows of each item, by id."""
        return Core(self).state().item_counts

    @property
    def item_names(self) -> pl.Series:
        """Each item as the source has it, by id. Ids 0 (padding) and 1 (unknown) are null."""
        return Core(self).state().item_values.alias(ITEM)

    def catalogue_dataset(self) -> tf.data.Dataset:
        """Every item once, by id from 2, as batches of `{"item": [B], FEATURE: [B, ...]}`."""
        core = Core(self)
        state = core.state()

        def gather(selection: Selection) -> Batch:
            return Batch({ITEM: selection.ids.astype(np.int32), **state.features_of(selection.ids)})

        examples = Examples(range(FIRST_VALUE, state.item_ids), gather)
        return Tail().once(StoredFeed(Plan(examples, core.batching("predict"), Sampling())))
