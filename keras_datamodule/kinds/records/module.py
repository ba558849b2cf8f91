"""`RecordDataModule`: one example in each record or row."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from keras_datamodule import checks
from keras_datamodule.errors import quote, suggest
from keras_datamodule.features import scalers
from keras_datamodule.features.categorical import CategoricalEncoder
from keras_datamodule.features.inference import check_specs
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.spec import Spec
from keras_datamodule.kind import Kind
from keras_datamodule.kind.rows.roles import Roles
from keras_datamodule.kinds.records.kind import RecordKind
from keras_datamodule.kinds.records.stream_options import StreamOptions
from keras_datamodule.kinds.records.streaming import StreamedRecordKind
from keras_datamodule.module.core import Core
from keras_datamodule.module.tabular import TableModule, TableModuleOptions


class RecordDataModule(TableModule):
    """Examples of named features, from TFRecord files, tables or files of one value per line.

    A batch is `x`, a dict by feature name; then `y` if there is a label; then the weights, if any.

    Args:
        train: TFRecord files of `tf.train.Example`; CSV, TSV, Parquet, JSON Lines or xlsx files; a
            frame; a dict of arrays or line files; a finite `tf.data.Dataset`; or a `kdm.Mixture`.
        features: Names, or a dict from name to a spec (`kdm.Numeric`, `kdm.Categorical`,
            `kdm.Text`, `kdm.Sparse`, `kdm.Raw`, one of `tf.io`'s, or None to infer it). By default,
            every column that has no other role. It may hold the specs of the labels and the weight,
            which are never in `x`.
        label: A column, or a list of them for a dict `y`. Text becomes class ids; numbers stay.
        weight: The column of sample weights, none negative. `class_weight` multiplies them.
        id: The column, or columns, that `kdm.predict` returns beside each prediction. It is no
            feature, unless `features` names it; nor are `group` and `split_by_time`.
        group: Rows that agree in this column, or these columns, are held out together.
        split_by_time: A column of dates, times or numbers. The latest rows are held out.
        stratify: Whether `eval_size` and `test_size` take each class in proportion. By default
            they do for a label of text, unless there is a `group`.
        scale: "standard", "minmax", "robust" or "log1p", for inferred numbers and for float specs
            with no scale of their own. Never for a label.
        as_matrix: Makes `x` one float32 `[B, F]`, for a `Sequential`: the features in order, with
            categories one-hot.
        streaming: Reads TFRecord files anew in every epoch, in TensorFlow ops, instead of storing
            them. `eval_size` and `test_size` then count files. The arguments from here to `service`
            need it.
        shuffle_files: Whether each epoch takes the files in a new order. By default, as `shuffle`.
        shuffle_records: Whether records pass through a shuffle buffer. By default, as `shuffle`.
        shuffle_buffer: The records that are held back, to mix with as many new ones. By default
            10,000, or as many as make 64 MB.
        interleave: Whether training reads from 8 files in turn (2 on a service's worker), or from
            how many. By default it does if both files and records are shuffled.
        reader_threads: How many of those files are read at once; by default one for each core. It
            never changes the order.
        parse_fn: Replaces the parser: from a batch of serialised records to `x`, `(x, y)` or
            `(x, y, sample_weight)`, or to a dict that `label` and `weight` are taken from.
        reader: Replaces the TFRecord reader: from a file's name to a dataset of its records.
        dataset_fn: Replaces batching and parsing: `(records, parse_fn, batch_size)` to batches.
        counts: The number of records of each file, by path or name. True counts them while
            preparing and False never does. By default they are counted if that is cheap or needed.
        sample_bytes: How much of train to learn from, if not 128 MB. A split no larger than this
            is also counted and checked while preparing.
        service: The address of a tf.data service, whose workers then read for training.
        **options: The shared arguments.

    Example:
        >>> plants = {"size": [1.0, 9.0], "soil": ["clay", "sand"], "kind": ["shrub", "tree"]}
        >>> data = kdm.RecordDataModule(plants, label="kind", scale="minmax", shuffle=False)
        >>> x, y = next(data.train_dataset().as_numpy_iterator())
        >>> x["size"].tolist(), x["soil"].tolist(), y.tolist()
        ([0.0, 1.0], [2, 3], [0, 1])
    """

    def __init__(
        self,
        train: Any = None,
        *,
        features: Sequence[str] | Mapping[str, Any] | None = None,
        label: str | Sequence[str] | None = None,
        weight: str | None = None,
        id: str | Sequence[str] | None = None,
        group: str | Sequence[str] | None = None,
        split_by_time: str | None = None,
        stratify: bool | None = None,
        scale: str | None = None,
        as_matrix: bool = False,
        streaming: bool = False,
        shuffle_files: bool | None = None,
        shuffle_records: bool | None = None,
        shuffle_buffer: int | None = None,
        interleave: bool | int | None = None,
        reader_threads: int | None = None,
        parse_fn: Callable[..., Any] | str | None = None,
        reader: Callable[..., Any] | str | None = None,
        dataset_fn: Callable[..., Any] | str | None = None,
        counts: bool | Mapping[Any, int] | None = None,
        sample_bytes: int | None = None,
        service: str | None = None,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        super().__init__(train, **options)
        checks.column("weight", weight)
        self.__roles = roles = Roles(
            given=check_specs("features", features),
            labels=checks.names("label", label),
            weight=checks.names("weight", weight),
            ids=checks.names("id", id),
            groups=checks.names("group", group),
            time=checks.names("split_by_time", checks.column("split_by_time", split_by_time)),
            stratify=stratify,
            scale=checks.choice("scale", scale, (None, *scalers.METHODS)),
            labels_by_name=not isinstance(label, str),
        )
        _check_weight(roles)
        self.as_matrix = checks.flag("as_matrix", as_matrix)
        self.stratify = stratify
        self.streaming = checks.flag("streaming", streaming)
        self.__stream_options = StreamOptions(
            shuffle_files=shuffle_files,
            shuffle_records=shuffle_records,
            shuffle_buffer=shuffle_buffer,
            interleave=interleave,
            reader_threads=reader_threads,
            parse_fn=parse_fn,
            reader=reader,
            dataset_fn=dataset_fn,
            counts=counts,
            sample_bytes=sample_bytes,
            service=service,
        )
        if self.streaming and roles.time:
            raise ValueError("streaming=True holds out whole files, so leave out `split_by_time`.")
        self.__stream_options.check_against(Core(self), roles)

    def make_kind(self) -> Kind:
        if not self.streaming:
            return RecordKind(self.__roles, self.as_matrix)
        flow = self.shuffle, self.num_parallel_calls, Core(self).batching("train")
        return StreamedRecordKind(self.__roles, self.as_matrix, self.__stream_options, *flow)

    @property
    def feature_specs(self) -> dict[str, Spec]:
        """Each feature's spec, given or inferred, in the order of `as_matrix`'s columns."""
        return dict(Core(self).state().x.specs)

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each categorical, text and sparse feature, the `input_dim` of its `Embedding`."""
        return Core(self).state().x.sizes()

    @property
    def class_names(self) -> Any:
        """The classes of a text label, by id; None for numbers. A dict for a list of labels."""
        return Core(self).state().of_labels("class_names")

    @property
    def num_classes(self) -> Any:
        """How many scores a classifier must give. A dict for a list of labels.

        For a label of whole numbers from 0 up it is the greatest of any split plus one; for other
        numbers, None.
        """
        return Core(self).state().of_labels("num_classes")

    def vocabulary(self, feature: str) -> list[str]:
        """A categorical feature's values by id: "" for a missing one, "[UNK]", then the rest."""
        encoders = Core(self).state().x.encoders
        encoder = encoders.get(feature)
        if not isinstance(encoder, CategoricalEncoder) or encoder.spec.hash_buckets:
            hint = "" if encoder else suggest(feature, encoders)
            what = "a categorical feature that isn't hashed"
            raise ValueError(checks.expected("feature", what, feature) + hint)
        return encoder.names


def _check_weight(roles: Roles) -> None:
    for name in roles.weight:
        if not roles.labels or name in roles.labels:
            raise ValueError(checks.expected("weight", "given beside another `label`", name))
        spec = roles.given.get(name) or Numeric()
        if not isinstance(spec, Numeric) or spec.shape not in ((), (1,)) or spec.scale:
            raise ValueError(f"The `weight` {quote(name)} must be one number, not scaled.")
