"""Many features, fitted, encoded and gathered together."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from keras_datamodule.engine.arrays import Ragged, SparseArray
from keras_datamodule.features import cells
from keras_datamodule.features.categorical import CategoricalEncoder
from keras_datamodule.features.numeric import Numeric, NumericEncoder, ScalarTally
from keras_datamodule.features.spec import Columns, Encoder, Spec, Tally, padded_width, run_tallies
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk

Pass = Callable[[Sequence[str]], Iterable[Chunk]]  # Yields the training rows, given some columns.


def fields_of(specs: Mapping[str, Spec | None]) -> tuple[list[str], list[str]]:
    """The columns that a reader must find for these features, and those it should look for."""
    needed = [f for name, spec in specs.items() for f in (spec.fields(name) if spec else [name])]
    sought = [f for name, spec in specs.items() if spec for f in spec.candidates(name)]
    return list(dict.fromkeys(needed)), [f for f in dict.fromkeys(sought) if f not in needed]


def screen(specs: Mapping[str, Spec], chunk: Chunk, ledger: Ledger) -> Chunk:
    """Rejects the rows that any of the bound `specs` can't encode."""
    for name, spec in specs.items():
        chunk = spec.screen(name, chunk, ledger)
    return chunk


class FeatureSet:
    """Named features with their encoders.

    Scalars of one type are stored side by side as one matrix, so that gathering a row of a wide
    table costs one read of memory and not one for each column.

    Args:
        specs: The bound specs.
        encoders: An encoder for each, in the same order.
        prefix: Starts the name of every stored column, so that several sets can share a store.
    """

    def __init__(
        self, specs: Mapping[str, Spec], encoders: Mapping[str, Encoder], prefix: str = "x"
    ) -> None:
        self.specs, self.encoders, self.prefix = dict(specs), dict(encoders), prefix
        self.blocks: dict[str, list[str]] = defaultdict(list)  # Stored name: its features.
        self._others: dict[str, str] = {}  # Feature: how its stored names start.
        for index, (name, encoder) in enumerate(encoders.items()):
            if dtype := _scalar_type(encoder):
                self.blocks[f"{prefix}_{dtype}"].append(name)
            else:
                self._others[name] = f"{prefix}{index}_"

    @classmethod
    def fit(
        cls,
        specs: Mapping[str, Spec],
        rows: Pass,
        prefix: str = "x",
        fitted: Mapping[str, Encoder] = {},
    ) -> Self:
        """Learns from the training rows, except for the features that are `fitted` already.

        All features share one pass, apart from texts, whose tokenizers make their own.
        """
        scalars: dict[str | None, list[str]] = defaultdict(list)
        encoders, tallies = dict(fitted), list[Tally]()
        for name, spec in specs.items():
            if name in fitted:
                continue
            if type(spec) is Numeric and not spec.shape:
                scalars[spec.scale].append(name)
            elif tally := spec.tally(name):
                tallies.append(tally)
            else:
                encoders[name] = spec.fit(name, rows(spec.fields(name)))
        tallies += [ScalarTally(names, scale) for scale, names in scalars.items()]
        tallied = [name for name in specs if name not in encoders]
        states = run_tallies(tallies, lambda: rows(tallied))
        encoders |= {name: specs[name].restore(name, states[name]) for name in tallied}
        return cls(specs, {name: encoders[name] for name in specs}, prefix)

    def state(self) -> list[dict[str, Any]]:
        """The specs and what they learnt, as JSON. A list, because their order matters."""
        return [
            {"name": name, "spec": spec_state(spec), "learnt": self.encoders[name].state()}
            for name, spec in self.specs.items()
        ]

    @classmethod
    def from_state(cls, state: Sequence[Mapping[str, Any]], prefix: str = "x") -> Self:
        """Rebuilds the set from its `state()`."""
        specs = {entry["name"]: spec_from_state(entry["spec"]) for entry in state}
        learnt = {entry["name"]: entry["learnt"] for entry in state}
        encoders = {name: spec.restore(name, learnt[name]) for name, spec in specs.items()}
        return cls(specs, encoders, prefix)

    def screen(self, chunk: Chunk, ledger: Ledger) -> Chunk:
        """Rejects the rows that can't be encoded, in a source that is read after fitting."""
        chunk = screen(self.specs, chunk, ledger)
        for encoder in self.encoders.values():
            chunk = encoder.screen(chunk, ledger)
        return chunk

    def encode(self, chunk: Chunk, ledger: Ledger) -> dict[str, np.ndarray | Ragged]:
        """The columns to store for a screened chunk."""
        encoded = {name: encoder.encode(chunk, ledger) for name, encoder in self.encoders.items()}
        columns: dict[str, np.ndarray | Ragged] = {}
        for block, names in self.blocks.items():
            scalars: list[Any] = [column for name in names for column in encoded[name].values()]
            columns[block] = np.ascontiguousarray(np.stack(scalars).T)
        for name, start in self._others.items():
            columns.update({start + key: column for key, column in encoded[name].items()})
        return columns

    def columns_of(self, columns: Columns, name: str) -> Columns:
        """One feature's stored columns, as its encoder knows them."""
        if start := self._others.get(name):
            return {key[len(start) :]: columns[key] for key in columns if key.startswith(start)}
        block, names = next(item for item in self.blocks.items() if name in item[1])
        key = "values" if isinstance(self.encoders[name], NumericEncoder) else "ids"
        return {key: np.asarray(columns[block])[:, names.index(name)]}

    def widths(self, columns: Columns, rows: np.ndarray) -> dict[str, int]:
        """The length that each variable-length feature is padded to, in a batch of `rows`."""
        widths = {
            name: self.encoders[name].width(self.columns_of(columns, name), rows.ravel())
            for name in self._others
        }
        return {name: width for name, width in widths.items() if width is not None}

    def free_widths(self, columns: Columns, rows: np.ndarray) -> dict[str, int]:
        """The `widths` of the free axes: those of the features that have no `max_length`."""
        widths = self.widths(columns, rows)
        return {name: width for name, width in widths.items() if not self.encoders[name].max_length}

    def row_widths(self, columns: Columns) -> dict[str, np.ndarray]:
        """For each free axis, the width that each stored row needs."""
        found = {}
        for name in self.free_widths(columns, np.zeros(0, np.int64)):
            own = self.columns_of(columns, name).values()
            lengths = next(column.lengths for column in own if isinstance(column, Ragged))
            found[name] = padded_width(lengths).astype(np.int32)
        return found

    def gather(
        self, columns: Columns, rows: np.ndarray, widths: Mapping[str, int] | None = None
    ) -> dict[str, Any]:
        """Returns `[*rows.shape, ...]` for each feature. Row -1 is padding.

        `widths` must cover the free axes. Without it, lists are padded to suit these rows alone.
        """
        flat = rows.ravel()
        widths = self.widths(columns, flat) if widths is None else widths
        batch = dict.fromkeys(self.encoders)
        for block, names in self.blocks.items():
            by_feature = np.ascontiguousarray(cells.take(columns[block], flat).T)
            batch.update(zip(names, by_feature.reshape(len(names), *rows.shape), strict=True))
        for name in self._others:
            encoder, own = self.encoders[name], self.columns_of(columns, name)
            width = widths.get(name, encoder.max_length)
            batch[name] = _fold(encoder.gather(own, flat, width), rows.shape)
        return batch

    def summaries(self) -> dict[str, str]:
        """A phrase about each feature, for `describe()`."""
        return {name: encoder.summary() for name, encoder in self.encoders.items()}

    def sizes(self) -> dict[str, int]:
        """For each feature made of ids, the `input_dim` of its `Embedding`."""
        sizes = {name: encoder.id_count for name, encoder in self.encoders.items()}
        return {name: size for name, size in sizes.items() if size is not None}


def spec_state(spec: Any) -> dict[str, Any]:
    """A spec as JSON."""
    fields = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
    return {"kind": type(spec).__name__, **fields}


def spec_from_state(state: Mapping[str, Any]) -> Spec:
    """Rebuilds a spec from its `spec_state`."""
    kinds = {kind.__name__: kind for kind in _descendants(Spec)}
    return kinds[state["kind"]](**{key: value for key, value in state.items() if key != "kind"})


def _descendants(base: Any) -> Iterator[type]:
    for kind in base.__subclasses__():
        yield kind
        yield from _descendants(kind)


def _scalar_type(encoder: Encoder) -> str | None:
    if isinstance(encoder, NumericEncoder) and not encoder.spec.shape:
        return encoder.spec.dtype
    if isinstance(encoder, CategoricalEncoder) and not encoder.spec.shape:
        return "int32"
    return None


def _fold(gathered: Any, shape: tuple[int, ...]) -> Any:
    """Reshapes the first axis: `[6, 4]` and the shape (2, 3) -> `[2, 3, 4]`."""
    if len(shape) == 1:
        return gathered
    if isinstance(gathered, dict):
        return {key: _fold(part, shape) for key, part in gathered.items()}
    if isinstance(gathered, SparseArray):
        rows = np.unravel_index(gathered.indices[:, 0], shape)
        indices = np.column_stack([*rows, gathered.indices[:, 1:]])
        return SparseArray(indices, gathered.values, (*shape, *gathered.shape[1:]))
    return gathered.reshape(*shape, *gathered.shape[1:])
