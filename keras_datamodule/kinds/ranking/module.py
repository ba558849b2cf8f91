"""`RankingDataModule`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from keras_datamodule import checks
from keras_datamodule.features.inference import check_specs
from keras_datamodule.features.spec import Spec
from keras_datamodule.kind import Kind
from keras_datamodule.kinds.ranking.batches import ListOptions
from keras_datamodule.kinds.ranking.kind import RankingKind
from keras_datamodule.kinds.ranking.layout import FEATURES, FORMATS, MASK, SCALES, ListLayout
from keras_datamodule.module.core import Core
from keras_datamodule.module.tabular import TableModule, TableModuleOptions

Features = Mapping[str, Any] | Sequence[str] | str | None


class RankingDataModule(TableModule):
    """Queries with their documents, as padded and masked lists.

    Reads LibSVM and LETOR files, tables with a row for each document, and TFRecords with a list in
    each record. An example is a query: sizes, hold-outs and batches count those.

    `x` is `{"features": [B, L, F], "mask": [B, L]}` for LibSVM and for tables of numbers. Otherwise
    it has `[B, L, ...]` for each document feature, `[B, ...]` for each context feature, and
    `"mask"`. Labels are `[B, L]`, padded with -1, and weights `[B, 1]`, as keras-rs takes them.
    With `document_weight`, weights are `[B, L]`, padded with 0.

    Args:
        train: The training source.
        query: The column of query ids. By default "query_id", "qid" or, in a table, "query".
        label: The column of relevance labels, 0 or more; or several, which make `y` a dict. By
            default "label" or "relevance". Where there is none, a batch is `x` alone.
        weight: The column of query weights.
        document_weight: The column of document weights, such as inverse propensities of clicks.
            They are multiplied by the query's `weight`, if there is one.
        group: Queries that agree in this column, or these columns, are held out together. It has
            one value for each query, such as its user.
        split_by_time: A column of dates, times or numbers. The latest queries are held out. A query
            goes by its latest document.
        id: The column of document ids, which `kdm.predict` returns. By default "doc_id", "docid" or
            "document_id", if there is one. It is not a feature.
        features: The document features: names, or a dict from name to spec. By default every column
            with no other role. A spec alone stands for `{"features": spec}`: for LibSVM,
            `kdm.Sparse(size)` keeps the data sparse and `kdm.Numeric((width,))` sets the width.
        context: The features of the query, such as its text, its user or a task id. In records that
            are read without specs, the query's fields by default.
        shared_vocabulary: True learns one vocabulary for all texts, so that a word has the same id
            in a query and in a document. Or the names of the texts, or categories, that share one.
            Their specs must agree, apart from `max_length` and `shape`.
        scale: "standard", "minmax", "robust" or "log1p" (signed), fitted on train; or "per_query",
            which standardises each document feature within its whole list. For dense float features
            with no `scale` of their own; sparse values stay as they are.
        list_size: Cuts or pads training lists to this length. The loss of documents is reported.
        list_sampling: Which documents a longer list keeps: "random", anew each epoch, or "first".
        eval_list_size: Cuts eval and test lists to their first so many documents, or pads them.
        drop_irrelevant: Whether training leaves out the queries with no label above 0. They are
            counted.
        bucket_width: Batches lists of about one length together, in buckets this wide.
        bucket_boundaries: Or in buckets that end at these lengths.
        format: "libsvm", "table", "elwc", "sequence_example", "example_in_example" or "detext".
            Detected by content unless given.
        zero_based: Whether LibSVM indices start at 0. By default, they do if train uses index 0.
        **options: The shared arguments, except `class_weight`.

    Example:
        >>> table = {"query": ["tea", "tea", "cup"], "bm25": [2.1, 0.3, 1.7], "label": [1, 0, 2]}
        >>> data = kdm.RankingDataModule(table, shuffle=False)
        >>> x, y = next(data.train_dataset().as_numpy_iterator())
        >>> x["features"].shape, y.tolist()
        ((2, 2, 1), [[1.0, 0.0], [2.0, -1.0]])
    """

    def __init__(
        self,
        train: Any = None,
        *,
        query: str | None = None,
        label: str | Sequence[str] | None = None,
        weight: str | None = None,
        document_weight: str | None = None,
        group: str | Sequence[str] | None = None,
        split_by_time: str | None = None,
        id: str | None = None,
        features: Features | Spec = None,
        context: Features = None,
        shared_vocabulary: bool | Sequence[str] = False,
        scale: Literal["standard", "minmax", "robust", "log1p", "per_query"] | None = None,
        list_size: int | None = None,
        list_sampling: Literal["random", "first"] = "random",
        eval_list_size: int | None = None,
        drop_irrelevant: bool = False,
        bucket_width: int | None = None,
        bucket_boundaries: Sequence[int] | None = None,
        format: str | None = None,
        zero_based: bool | None = None,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        super().__init__(train, **options)
        if self.class_weight is not None:
            what = "None, as a list has no class. Weigh queries with `weight`"
            raise ValueError(checks.expected("class_weight", what, self.class_weight))
        labels = checks.names("label", label)
        if isinstance(features, Spec):
            features = {FEATURES: features}
        checks.choice("format", format, (None, *FORMATS))
        given = ListLayout(
            query=checks.column("query", query),
            labels=labels,
            labels_by_name=bool(labels) and not isinstance(label, str),
            weight=checks.column("weight", weight),
            document_weight=checks.column("document_weight", document_weight),
            groups=checks.names("group", group),
            time=checks.names("split_by_time", checks.column("split_by_time", split_by_time)),
            id=checks.column("id", id),
            features=None if features is None else check_specs("features", features),
            context=None if context is None else check_specs("context", context),
            scale=checks.choice("scale", scale, (None, *SCALES)),
            first_index=None if zero_based is None else 1 - checks.flag("zero_based", zero_based),
        )
        if twice := set(given.features or ()) & set(given.context or ()):
            raise ValueError(f"`features` and `context` both name {min(twice)!r}. Keep it in one.")
        if MASK in given.specs:
            raise ValueError(f"{MASK!r} marks real documents, so no feature can have that name.")
        lists = ListOptions(
            list_size,
            list_sampling,
            eval_list_size,
            drop_irrelevant,
            bucket_width,
            bucket_boundaries,
        )
        if not isinstance(shared_vocabulary, bool):
            shared_vocabulary = checks.names("shared_vocabulary", shared_vocabulary)
        self.__kind = RankingKind(format, given, lists, shared_vocabulary)

    def make_kind(self) -> Kind:
        return self.__kind

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each categorical, text or sparse feature, the `input_dim` of its `Embedding`."""
        store = Core(self).state()
        return store.features.sizes() | store.context.sizes()
