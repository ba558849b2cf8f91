"""What `inspect` adds to `describe()`: statistics, warnings and a decoded batch."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_datamodule.engine.arrays import Batch, SparseArray
from keras_datamodule.engine.plan.examples import Selection, at
from keras_datamodule.engine.plan.steps import Shard
from keras_datamodule.engine.tfdata.feed import unpack
from keras_datamodule.kind.request import in_numpy
from keras_datamodule.module import description
from keras_datamodule.module.base import DataModule
from keras_datamodule.module.core import Core
from keras_datamodule.module.description import named_leaves
from keras_datamodule.module.signatures import are_flat, signatures
from keras_datamodule.prepare.stored import Stored

Fields = Mapping[str, np.ndarray]

_COMPARED_VALUES = 50_000_000  # For each split, in the search for shared examples.
_COMPARED_BATCHES = 2000
_SHOWN_ROWS = 4


def inspect(data: DataModule) -> dict[str, Any]:
    """The description, with `statistics`, `warnings` and `batch`, as JSON."""
    report = data.describe().to_dict()
    core = Core(data)
    for split in core.hooks():
        report["splits"][split]["examples"] = description.count(core, split)
    sampled = {split: _real_values(fields) for split, fields in description.samples(core).items()}
    warnings = list(_shared_examples(core))
    for split in core.splits()[1:]:
        warnings += _shifts(sampled["train"], sampled[split], split, report["splits"][split])
    if isinstance(core.held.prepared, Stored):
        warnings += description.report(core).concerns()
    statistics = {
        split: {name: _statistics(values) for name, values in fields.items() if values.size}
        for split, fields in sampled.items()
    }
    return report | {"statistics": statistics, "warnings": warnings, "batch": _decoded(core)}


def _real_values(fields: Fields) -> Fields:
    """The numeric fields, without the padding that a mask marks."""
    masks = [array for name, array in fields.items() if name.endswith("mask]")]
    real = {}
    for name, array in fields.items():
        if array.dtype.kind in "biuf":
            fitting = [m for m in masks if m.shape == array.shape[:2] and m is not array]
            real[name] = array[fitting[0].astype(bool)] if fitting else array
    return real


def _statistics(values: np.ndarray) -> dict[str, float | None]:
    finite = values[np.isfinite(values)].astype(np.float64)
    reducers: dict[str, Any] = {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}
    return {
        name: float(reduce(finite)) if finite.size else None for name, reduce in reducers.items()
    }


def _shifts(train: Fields, other: Fields, split: str, sizes: Mapping[str, Any]) -> Iterator[str]:
    """Differences that are large, and too large for the sample to have made by chance."""
    rows = min(sizes["examples"] or np.inf, *(len(a) for f in (train, other) for a in f.values()))
    for name in filter(other.__contains__, train):
        ours, theirs = train[name], other[name]
        if ours.dtype.kind == "f" and not name.startswith("sample_weight"):
            same_width = ours.ndim > 1 and ours.shape[-1] == theirs.shape[-1]
            ours, theirs = (a.reshape(-1, a.shape[-1] if same_width else 1) for a in (ours, theirs))
            spread = np.nanstd(ours, axis=0, dtype=np.float64)
            moved = np.abs(np.nanmean(theirs, axis=0) - np.nanmean(ours, axis=0))
            distance = np.divide(moved, spread, out=np.zeros_like(spread), where=spread > 0)
            if distance.max() > 0.5 + 3 / np.sqrt(rows):
                column = f", column {distance.argmax()}," if len(distance) > 1 else ""
                yield (
                    f"The distribution of {name}{column} is shifted in {split}: its mean lies "
                    f"{distance.max():.1f} standard deviations from train's."
                )
        elif name.startswith("y") and len(classes := np.union1d(ours, theirs)) <= 200:
            shares = [(a.reshape(-1, 1) == classes).mean(axis=0) for a in (ours, theirs)]
            distance = np.abs(shares[0] - shares[1]).sum() / 2
            if distance > 0.15 + np.sqrt(len(classes) / rows):
                yield f"The distribution of {name} is shifted in {split}: {distance:.0%} differ."


def _shared_examples(core: Core) -> Iterator[str]:
    train, _, are_windows = _input_signatures(core, "train")
    # Windows of small counts recur by chance. How often train's own do shows what to expect.
    counts = np.unique(train, return_counts=True)[1]
    chance = counts[counts > 1].sum() / max(1, len(train)) if are_windows else 0
    for split in core.splits()[1:]:
        seen, total, _ = _input_signatures(core, split)
        shared, expected = int(np.isin(seen, train).sum()), chance * len(seen)
        if shared > expected + 3 * np.sqrt(expected) or shared == len(seen) > 0:
            yield (
                f"{shared:,} of {total:,} {split} examples are shared with train: their "
                "inputs are identical, so its scores may be too good."
            )


def _input_signatures(core: Core, split: str) -> tuple[np.ndarray, int, bool]:
    """The hashes of a split's inputs, how many inputs were read, and whether they are windows.

    Flat windows get no hash, since they are alike by nature and not by a leak.
    """
    kept, total, flat = [], 0, None
    for x in _inputs(core, split):
        hashes, flat = signatures(x), are_flat(x)
        kept.append(hashes if flat is None else hashes[~flat])
        total += len(hashes)
    return np.concatenate(kept), total, flat is not None


def _inputs(core: Core, split: str) -> Iterator[Any]:
    if not isinstance(stored := core.held.prepared, Stored) or core.hooks():
        batches = core.sharded(Shard()).dataset(split).take(_COMPARED_BATCHES)
        return (unpack(batch).x for batch in batches)
    examples = stored.examples[split]
    widths = {
        axis: max(other.widths[axis] for other in stored.examples.values())
        for axis in examples.widths
    }

    def inputs(positions: np.ndarray) -> Any:
        return examples.gather(Selection(at(examples.ids, positions), widths)).x

    size = sum(getattr(leaf, "size", 64) for _, leaf in named_leaves(inputs(np.arange(1))))
    rows = min(len(examples), max(1, _COMPARED_VALUES // size))
    pieces = np.array_split(np.arange(rows), min(rows, 1 + rows * size // 1_000_000))
    return map(inputs, pieces)


def _decoded(core: Core) -> dict[str, Any]:
    if isinstance(stored := core.held.prepared, Stored) and not core.hooks():
        batch: Batch = description.report(core).decode(stored.examples["train"].sample(_SHOWN_ROWS))
    else:
        batch = unpack(next(iter(core.dataset("train"))))
        is_changed = core.hooks() or core.module.augment or core.module.transforms
        if not is_changed:  # The kind can decode only its own batches, here those of a stream.
            batch = description.report(core).decode(in_numpy(batch))
    return {
        name: _as_json(leaf)
        for part, structure in batch._asdict().items()
        for name, leaf in _by_name(part, structure)
    }


def _by_name(name: str, structure: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(structure, Mapping):
        for key, inner in structure.items():
            yield from _by_name(f"{name}[{key}]", inner)
    elif structure is not None:
        yield name, structure


def _as_json(leaf: Any) -> Any:
    if isinstance(leaf, SparseArray) or hasattr(leaf, "dense_shape"):
        return {
            "indices": _plain(np.asarray(leaf.indices)[:20]),
            "values": _plain(leaf.values[:20]),
        }
    return _plain(leaf[:_SHOWN_ROWS])


def _plain(value: Any) -> Any:
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return value if isinstance(value, str | int | None) else str(value)
