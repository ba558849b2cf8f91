"""Which column plays which role.

The constructor's arguments make a layout with gaps. Reading train settles it: it finds the columns
that weren't named and infers the specs. The settled layout is saved, and later sources follow it.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from keras_datamodule.errors import DataError
from keras_datamodule.features import cells
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.feature_set import fields_of, spec_from_state, spec_state
from keras_datamodule.features.inference import infer_specs
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.scalers import METHODS
from keras_datamodule.features.sparse import Sparse
from keras_datamodule.features.spec import Spec
from keras_datamodule.readers.spool import Spool

FEATURES, MASK = "features", "mask"
PER_QUERY = "per_query"
SCALES = (*METHODS, PER_QUERY)

RECORD_FORMATS = ("elwc", "sequence_example", "example_in_example", "detext")
FORMATS = ("libsvm", "table", *RECORD_FORMATS)

# What a role's column is taken to be when the user names none. The first one found wins.
QUERY_NAMES = ("query_id", "qid", "query")
LABEL_NAMES = ("label", "relevance")
ID_NAMES = ("doc_id", "docid", "document_id")

# The state holds these only where they are set, so that older checkpoints still match it.
_OPTIONAL_ROLES = ("document_weight", "groups", "time")

Specs = Mapping[str, Any]  # By name, a `Spec` or, until it is settled, None.


@dataclass(frozen=True)
class ListLayout:
    """The roles of a source's columns. What is None or empty is for train to settle.

    Attributes:
        format: The training source's, once settled. Another source may be in another.
        labels_by_name: Whether `y` is a dict.
        groups: The columns whose equal values keep queries in one split.
        time: The column of `split_by_time`, if there is one.
        features: The document features, by the source's names. None means all other columns.
        stacked: Whether the document features go side by side into one matrix, `x["features"]`.
        types: The reader's column types, by which later sources are read.
        first_index: The LibSVM index of column 0.
        open_width: Whether the LibSVM width was learnt rather than given. If so, a larger index in
            a later file is dropped and counted. If not, it is an error.
    """

    format: str | None = None
    query: str | None = None
    labels: Sequence[str] = ()
    labels_by_name: bool = False
    weight: str | None = None
    document_weight: str | None = None
    id: str | None = None
    groups: Sequence[str] = ()
    time: Sequence[str] = ()
    features: Specs | None = None
    context: Specs | None = None
    scale: str | None = None
    stacked: bool = False
    types: Mapping[str, Any] = field(default_factory=dict)
    first_index: int | None = None
    open_width: bool = False
    settled: bool = False

    def __post_init__(self) -> None:
        # A parsing spec often lists the label and the weight too. Neither belongs in `x`.
        targets = {*self.labels, *self.weights}
        for side in ("features", "context"):
            if specs := getattr(self, side):
                object.__setattr__(self, side, {n: s for n, s in specs.items() if n not in targets})

    @property
    def specs(self) -> dict[str, Any]:
        """The specs of the document features and of the context."""
        return {**(self.features or {}), **(self.context or {})}

    @property
    def weights(self) -> list[str]:
        """The columns of weights, be they of queries or of documents."""
        return [name for name in (self.weight, self.document_weight) if name]

    @property
    def splitters(self) -> list[str]:
        """The columns that decide which queries are held out. Only train needs them."""
        return [*self.groups, *self.time]

    @property
    def id_names(self) -> Sequence[str]:
        """The names to look for the document id under."""
        return [self.id] if self.id else ID_NAMES

    def query_names(self, format: str) -> Sequence[str]:
        """The names to look for the query id under. In records, "query" is the query's text."""
        if self.query:
            return [self.query]
        return QUERY_NAMES if format == "table" else QUERY_NAMES[:-1]

    def query_columns(self, labelled: bool) -> list[str]:
        """The columns that hold one value for a whole query."""
        weights = [self.weight] if labelled and self.weight else []
        return [*fields_of(self.context or {})[0], *weights]

    def document_specs(self) -> dict[str, Spec]:
        """What a batch holds for each document."""
        specs = dict(self.features or {})
        if self.stacked:
            specs = {FEATURES: Numeric((sum(spec.size for spec in specs.values()),))}
        return self._scaled(specs)

    def context_specs(self) -> dict[str, Spec]:
        """What a batch holds for each query."""
        return self._scaled(self.context or {})

    def per_query_specs(self) -> dict[str, Numeric]:
        """The features that `scale="per_query"` standardises: floats of a fixed shape."""
        specs: Specs = self.document_specs() if self.scale == PER_QUERY else {}
        return {
            name: spec
            for name, spec in specs.items()
            if _takes_scale(spec) and not cells.is_ragged(spec.shape)
        }

    def settle(self, chunks: Spool, format: str, types: Specs, context: Sequence[str]) -> Self:
        """Fills in whatever is open. `context` are the columns that the format gives the query."""
        query = self.query or first_of(self.query_names(format), types)
        id = self.id or first_of(ID_NAMES, types)
        labels = self.labels or tuple(filter(None, [first_of(LABEL_NAMES, types)]))
        taken = {query, id, *self.weights, *self.splitters, *labels, *self.specs}
        taken.update(*fields_of(self.specs))
        free = [name for name in types if name not in taken]
        features = self.features and {n: s for n, s in self.features.items() if n not in labels}
        of_query = self.context or {}
        if features is None:
            features = dict.fromkeys(name for name in free if name not in context)
            if self.context is None:
                of_query = dict.fromkeys(name for name in free if name in context)
        specs = self._complete({**features, **of_query}, chunks, format in RECORD_FORMATS)
        document_specs: dict[str, Any] = {name: specs[name] for name in features if name in specs}
        stacked = format == "table" and all(
            features[name] is None and isinstance(spec, Numeric) and not cells.is_ragged(spec.shape)
            for name, spec in document_specs.items()
        )
        if stacked:  # A later file may hold 2.5 where this one has only whole numbers.
            document_specs = {name: Numeric(spec.shape) for name, spec in document_specs.items()}
        settled = dataclasses.replace(
            self,
            format=format,
            query=query,
            labels=labels,
            id=id,
            features=document_specs,
            context={name: specs[name] for name in of_query if name in specs},
            stacked=stacked,
            types=dict(types),
            settled=True,
        )
        settled.check_names(next(chunks.select([])).where(0))
        return settled

    def state(self) -> dict[str, Any]:
        """A settled layout, as JSON. Specs are pairs, because their order matters."""
        state = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        for side in ("features", "context"):
            state[side] = [[name, spec_state(spec)] for name, spec in state[side].items()]
        return {key: value for key, value in state.items() if value or key not in _OPTIONAL_ROLES}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuilds a layout from its `state()`."""
        sides = {
            side: {name: spec_from_state(spec) for name, spec in state[side]}
            for side in ("features", "context")
        }
        return cls(**{**state, **sides})

    def _complete(self, wanted: Specs, chunks: Spool, of_records: bool) -> dict[str, Spec]:
        """Infers the specs that are None, and binds them all to the columns."""
        names = [name for name, spec in wanted.items() if spec is None]
        # Passing any `scale` makes integer columns floats. The real one is set in `_scaled`.
        inferred = infer_specs(names, chunks.select(names), self.scale and "standard")
        specs = {}
        for name, given in wanted.items():
            if not (spec := given or inferred.get(name)):
                if name not in self.specs:  # Such as a column of dates that the user didn't name.
                    continue
                problem = "holds neither numbers nor text. Give it a spec, such as kdm.Raw()."
                raise next(chunks.select([])).error(0, name, problem)
            if isinstance(spec, Numeric) and not given:  # In records, as in LibSVM, absent is 0.
                spec = dataclasses.replace(spec, scale=None, default=0 if of_records else None)
            if isinstance(spec, Categorical) and of_records and not length_of(given):
                # Train's records were allowed to lack it. A default allows later files the same.
                spec = dataclasses.replace(spec, default=spec.default or "")
            specs[name] = _bind(name, spec, chunks.schema)
        return specs

    def _scaled(self, specs: Specs) -> dict[str, Spec]:
        scale = None if self.scale == PER_QUERY else self.scale
        return {
            name: dataclasses.replace(spec, scale=scale) if _takes_scale(spec) else spec
            for name, spec in specs.items()
        }

    def check_names(self, where: str) -> None:
        """Refuses a layout with no features, or with one whose name the batch needs."""
        if not self.features:
            raise DataError(f"{where}: the documents have no features. Name them in `features`.")
        names = [MASK, *self.document_specs(), *self.context_specs()]
        for name in {MASK, FEATURES}:
            if names.count(name) > 1:
                raise DataError(
                    f'{where}: a feature is called "{name}", a key that the batch needs for '
                    "itself. Rename it, or leave it out of `features` and `context`."
                )


def first_of(names: Sequence[str], found: Mapping[str, Any]) -> str | None:
    """The first of `names` that was found."""
    return next((name for name in names if name in found), None)


def _takes_scale(spec: Any) -> bool:
    """Whether the module's `scale` applies to a feature: a float with no scaling of its own."""
    return isinstance(spec, Numeric) and spec.is_float and spec.scale is None


def length_of(spec: Any) -> Any:
    """How many values a record holds for a spec: a number, "ragged", or None if it doesn't say."""
    if spec is None or (shape := getattr(spec, "shape", (None,))) is None:
        return None
    return "ragged" if cells.is_ragged(shape) else math.prod(shape)


def _bind(name: str, spec: Spec, schema: Mapping[str, Any]) -> Spec:
    """`spec.bind`, which also knows DeText's sparse features.

    Those have `NAME_indices0` (the document), `NAME_indices1` and `NAME_values`. The reader has
    used the first to divide the entries among the documents, so the second holds the indices.
    """
    if isinstance(spec, Sparse) and not spec.indices and f"{name}_indices1" in schema:
        values = f"{name}_values"
        return dataclasses.replace(
            spec, indices=f"{name}_indices1", values=values if values in schema else None
        )
    return spec.bind(name, schema)
