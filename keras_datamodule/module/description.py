"""What `describe()` returns, and the samples that reports and pictures are made from."""

import dataclasses
import html
import io
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from keras_datamodule.engine.arrays import bytes_of
from keras_datamodule.engine.plan.steps import Shard
from keras_datamodule.engine.tfdata.bridge import StoredFeed
from keras_datamodule.engine.tfdata.feed import unpack
from keras_datamodule.engine.tfdata.sharding import rows_of
from keras_datamodule.errors import printable
from keras_datamodule.module.stored import Prepared, Stored

if TYPE_CHECKING:
    from keras_datamodule.module.base import DataModule

Section = tuple[list[str], list[list[str]]]  # A header and rows.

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


def as_text(sections: list[Section]) -> str:
    """Lays tables out as plain text. Cells are never taken for markup."""
    from rich import box, console, table, text

    page = console.Console(file=io.StringIO(), width=120, color_system=None, force_jupyter=False)
    with page.capture() as captured:
        for header, rows in sections:
            grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for title in header:
                grid.add_column(text.Text(title), overflow="fold")
            for row in rows:
                grid.add_row(*map(text.Text, row))
            page.print()
            page.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def show(value: Any) -> str:
    """A value as a table cell."""
    if isinstance(value, Mapping):
        return phrase(value)
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - 20:,} more"] if len(value) > 20 else []
        return ", ".join([*map(show, value[:20]), *more])
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    return "unknown" if value is None else printable(str(value))


def phrase(notes: Mapping[str, Any]) -> str:
    """{"rows skipped": 3} -> "rows skipped: 3"."""
    return "; ".join(show([f"{what}: {show(value)}"]) for what, value in notes.items())


def notes_of(prepared: Prepared, split: str) -> dict[str, Any]:
    """What the split's source and its examples report, leaving out counts of zero."""
    counts = prepared.ledgers[split].counts if split in prepared.ledgers else {}
    return {what: value for what, value in {**counts, **prepared.notes(split)}.items() if value}


def describe(module: "DataModule") -> Description:
    """Describes a module, preparing it if need be."""
    splits, prepared = module._splits(), module._prepared
    ledgers = prepared.ledgers if prepared else {}
    return Description(
        module=type(module).__name__,
        splits={split: _describe_split(module, split) for split in splits},
        fields={
            name: {"dtype": spec.dtype.name, "shape": spec.shape.as_list()}
            for name, spec in named_leaves(module.train_dataset().element_spec)
        },
        detected={source: ledger.detected for source, ledger in ledgers.items() if ledger.detected},
        learnt=module._details() if prepared else {},
    )


def _describe_split(module: "DataModule", split: str) -> dict[str, Any]:
    prepared = module._prepared
    is_prepared = prepared is not None and split in prepared.splits
    notes = notes_of(prepared, split) if prepared and is_prepared else {}
    if split in module._hooks():  # Counting the examples would take a whole pass.
        batches = int(module._dataset(split).cardinality())
        return {"examples": None, "batches": batches if batches >= 0 else None, "notes": notes}
    feed = module._feed(split)
    if isinstance(feed, StoredFeed) and feed.plan.left_out:
        notes["examples left out of each epoch by drop_remainder"] = feed.plan.left_out
    return {"examples": count(module, split), "batches": feed.steps, "notes": notes}


def named_leaves(element: Any) -> Iterator[tuple[str, Any]]:
    """Yields the parts of a packed batch, or of its spec, under names such as `x[mask]`."""
    for part, structure in unpack(element)._asdict().items():
        for path, leaf in keras.tree.flatten_with_path(structure):
            if leaf is not None:
                yield part + "".join(f"[{key}]" for key in path), leaf


def count(module: "DataModule", split: str) -> int | None:
    """The examples of a split. Those of an overridden hook take one pass to count."""
    if split not in module._hooks():
        return module._ready(split).count(split)
    batches = module._sharded(Shard())._dataset(split)
    if batches.cardinality() == tf.data.INFINITE_CARDINALITY:
        return None
    return int(batches.reduce(np.int64(0), lambda rows, batch: rows + rows_of(batch)))


def samples(module: "DataModule", rows: int = _SAMPLE) -> dict[str, dict[str, np.ndarray]]:
    """For each split, the dense fields of about `rows` examples, before any transform."""
    found = {}
    for split in module._splits():
        if isinstance(module._prepared, Stored) and split not in module._hooks():
            examples = module._prepared.examples[split]
            leaves = (leaf for _, leaf in named_leaves(examples.sample(1)))
            size = sum(bytes_of(leaf) for leaf in leaves if isinstance(leaf, np.ndarray))
            batches = [examples.sample(max(32, min(rows, (64 << 20) // max(1, size))))]
        else:
            dataset = module._sharded(Shard())._dataset(split)
            batches = list(dataset.take(-(-rows // module.batch_size)))
        fields: dict[str, list[np.ndarray]] = {}
        for batch in batches:
            for name, leaf in named_leaves(batch):
                if isinstance(leaf, np.ndarray | tf.Tensor):
                    fields.setdefault(name, []).append(np.asarray(leaf))
        found[split] = {name: _stack(arrays) for name, arrays in fields.items()}
    return found


def _stack(arrays: list[np.ndarray]) -> np.ndarray:
    """Joins batches, padding them with zeros to the widest."""
    widest = np.max([array.shape for array in arrays], axis=0)
    gaps = [[(0, 0), *((0, gap) for gap in (widest - array.shape)[1:])] for array in arrays]
    return np.concatenate([np.pad(array, gap) for array, gap in zip(arrays, gaps, strict=True)])
