"""What `describe()` returns, and the samples that reports and pictures are made from."""

import dataclasses
import html
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_datamodule.engine.arrays import bytes_of
from keras_datamodule.engine.plan.steps import Plan, Shard
from keras_datamodule.engine.tfdata.bridge import StoredFeed
from keras_datamodule.engine.tfdata.feed import unpack
from keras_datamodule.engine.tfdata.sharding import rows_of
from keras_datamodule.errors import printable
from keras_datamodule.kind import Overview, Report
from keras_datamodule.kind.request import joined
from keras_datamodule.module.core import Core, notes_of
from keras_datamodule.module.text_tables import Section, as_text, phrase, show
from keras_datamodule.prepare.stored import Stored

_SAMPLE = 2000


@dataclasses.dataclass(frozen=True, repr=False)
class Description:
    """A module at a glance. It prints as tables, and renders in a notebook.

    Attributes:
        module: The class's name.
        splits: For each split, its `examples`, its `batches` and its `notes`: what was left out
            or filled in, and how often.
        fields: The `dtype` and `shape` of each part of a training batch.
        detected: For each source, what was worked out rather than given.
        learnt: What was learnt from train.
    """

    module: str
    splits: dict[str, dict[str, Any]]
    fields: dict[str, dict[str, Any]]
    detected: dict[str, dict[str, Any]]
    learnt: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """The same as JSON."""
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        return f"{printable(self.module)}\n{as_text(self._sections())}"

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            style = 'style="text-align:left"'
            return "".join(f"<{tag} {style}>{html.escape(cell)}</{tag}>" for cell in cells)

        tables = [
            "<table><tr>" + "</tr><tr>".join([row(header, "th"), *(row(r, "td") for r in rows)])
            for header, rows in self._sections()
        ]
        return f"<b>{html.escape(self.module)}</b>" + "".join(f"{t}</tr></table>" for t in tables)

    def _sections(self) -> list[Section]:
        splits = [
            [name, show(split["examples"]), show(split["batches"]), phrase(split["notes"])]
            for name, split in self.splits.items()
        ]
        fields = [[show(name), f["dtype"], str(f["shape"])] for name, f in self.fields.items()]
        detected = [
            [source, show(what), show(value)]
            for source, found in self.detected.items()
            for what, value in found.items()
        ]
        sections = [
            (["Split", "Examples", "Batches", "Notes"], splits),
            (["Field", "Type", "Shape"], fields),
            (["Source", "Detected", ""], detected),
            (["Learnt", ""], [[show(what), show(value)] for what, value in self.learnt.items()]),
        ]
        return [section for section in sections if section[1]]


def describe(core: Core) -> Description:
    """Describes a module, preparing it if need be."""
    splits, prepared = core.splits(), core.held.prepared
    ledgers = prepared.ledgers if prepared else {}
    return Description(
        module=type(core.module).__name__,
        splits={split: _describe_split(core, split) for split in splits},
        fields={
            name: {"dtype": spec.dtype.name, "shape": spec.shape.as_list()}
            for name, spec in named_leaves(core.dataset("train").element_spec)
        },
        detected={source: ledger.detected for source, ledger in ledgers.items() if ledger.detected},
        learnt=report(core).details(),
    )


def _describe_split(core: Core, split: str) -> dict[str, Any]:
    prepared = core.held.prepared
    notes = notes_of(prepared, split) if prepared and split in prepared.splits else {}
    if split in core.hooks():  # Counting the examples would take a whole pass.
        batches = int(core.dataset(split).cardinality())
        return {"examples": None, "batches": batches if batches >= 0 else None, "notes": notes}
    feed = core.feed(split)
    if isinstance(feed, StoredFeed) and feed.plan.left_out:
        notes["examples left out of each epoch by drop_remainder"] = feed.plan.left_out
    return {"examples": count(core, split), "batches": feed.steps, "notes": notes}


def report(core: Core) -> Report:
    """The kind's report on a module; a plain one where overridden methods make all the batches."""
    core.module.prepare()
    prepared = core.held.prepared
    parts, examples = (
        (prepared.parts, prepared.examples) if isinstance(prepared, Stored) else ({}, {})
    )

    def plan(split: str) -> Plan:
        return Plan(examples[split], core.batching(split), core.sampling(split))

    overview = Overview(parts, examples, plan, lambda: samples(core))
    return core.kind.report(overview, core.state()) if prepared else Report(overview, None)


def named_leaves(element: Any) -> Iterator[tuple[str, Any]]:
    """Yields the parts of a packed batch, or of its spec, under names such as `x[mask]`."""
    for part, structure in unpack(element)._asdict().items():
        for path, leaf in keras.tree.flatten_with_path(structure):
            if leaf is not None:
                yield part + "".join(f"[{key}]" for key in path), leaf


def count(core: Core, split: str) -> int | None:
    """The examples of a split. Those of an overridden hook take one pass to count."""
    if split not in core.hooks():
        return core.ready(split).count(split)
    batches = core.sharded(Shard()).dataset(split)
    if batches.cardinality() == tf.data.INFINITE_CARDINALITY:
        return None
    return int(batches.reduce(np.int64(0), lambda rows, batch: rows + rows_of(batch)))


def samples(core: Core, rows: int = _SAMPLE) -> dict[str, dict[str, np.ndarray]]:
    """For each split, the dense fields of about `rows` examples, before any transform."""
    found = {}
    for split in core.splits():
        if isinstance(core.held.prepared, Stored) and split not in core.hooks():
            examples = core.held.prepared.examples[split]
            leaves = (leaf for _, leaf in named_leaves(examples.sample(1)))
            size = sum(bytes_of(leaf) for leaf in leaves if isinstance(leaf, np.ndarray))
            batches = [examples.sample(max(32, min(rows, (64 << 20) // max(1, size))))]
        else:
            dataset = core.sharded(Shard()).dataset(split)
            batches = list(dataset.take(-(-rows // core.module.batch_size)))
        fields: dict[str, list[np.ndarray]] = {}
        for batch in batches:
            for name, leaf in named_leaves(batch):
                if isinstance(leaf, np.ndarray | tf.Tensor):
                    fields.setdefault(name, []).append(np.asarray(leaf))
        found[split] = {name: joined(arrays) for name, arrays in fields.items()}
    return found
