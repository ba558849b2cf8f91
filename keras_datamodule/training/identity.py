"""What a resumed run must find unchanged, and the refusal when it doesn't."""

import dataclasses
import json
import os
import warnings
from collections.abc import Mapping
from typing import Any

from keras_datamodule.errors import DataError
from keras_datamodule.module.core import Core
from keras_datamodule.module.fingerprint import settings_in
from keras_datamodule.module.serialization import name_of, serialize
from keras_datamodule.prepare.identity import REVISION
from keras_datamodule.prepare.stored import Stored
from keras_datamodule.readers.files.fingerprint import data_checksum, file_checksum
from keras_datamodule.training.checkpoints import Checkpoint

STEPS = "steps in an epoch"

# None of these changes a global training batch.
_FREE = {
    *("num_shards", "shard_index", "eval_batch_size", "cache_dir", "limits"),
    *("prefetch", "num_parallel_calls", "service"),
}
_LONGEST = 200


def identify(core: Core) -> dict[str, Any]:
    """The module's settings and the checksums of its data, as JSON. It holds no path."""
    settings = {n: v for call in core.held.calls for n, v in settings_in(core.held, call).items()}
    found = {name: _portable(serialize(v)) for name, v in settings.items() if name not in _FREE}
    sampling = core.sampling("train")
    found |= {
        "transforms": list(map(name_of, core.module.transforms)),
        "augment": list(map(name_of, core.module.augment)),
        "version": core.module.version,
        "mixture weights": sampling.weights,
        "epoch_size": sampling.epoch_size,
    }
    core.module.prepare()
    if (prepared := core.held.prepared) is not None:
        found |= prepared.identity()
        if not isinstance(prepared, Stored):
            found["number of workers, which a stream can't change"] = core.module.num_shards
    return json.loads(json.dumps(found))


def _portable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_portable, value)) if len(value) <= _LONGEST else data_checksum(value)
    # A bare word is more likely a column's name than a path.
    if isinstance(value, str) and (os.sep in value or "." in value) and os.path.isfile(value):
        return f"a file with checksum {file_checksum(value)}"
    if isinstance(value, str) and os.sep in value and os.path.isdir(value):
        return "a folder"
    if isinstance(value, str | int | float | None):
        return value
    return data_checksum(value) if hasattr(value, "__array__") else name_of(value)


def admit(checkpoint: Checkpoint, now: Mapping[str, Any], core: Core, folder: str) -> Checkpoint:
    """The checkpoint to go on from, if it belongs to this run.

    A release that corrects how data is read may change an epoch's length. A step of the old epoch
    is no place in the new one, so that epoch begins again.
    """
    saved = dict(checkpoint.state["identity"])
    before = saved.pop(STEPS, None) if checkpoint.state.get("revision", 1) < REVISION else None
    _refuse_differences(saved, now, core, folder)
    if before is None or before == now.get(STEPS, before):
        return checkpoint
    warnings.warn(
        f"An earlier release wrote the checkpoints in {folder}, with {before:,} steps in an epoch. "
        f"There are now {now[STEPS]:,}, so the run goes on from the start of its unfinished epoch, "
        "with the checkpoint's weights.",
        stacklevel=4,
    )
    return dataclasses.replace(checkpoint, step=0)


def _refuse_differences(
    saved: Mapping[str, Any], now: Mapping[str, Any], core: Core, folder: str
) -> None:
    """Raises with both values of whatever differs. A setting added since is no change."""
    lines = []
    for name, before in saved.items():
        after = now.get(name, None if name.endswith(" data") else before)
        if json.dumps(before, sort_keys=True) != json.dumps(after, sort_keys=True):
            lines.append(f"  {name}: was {_short(before)}, is {_short(after)}")
            lines[-1] += _changed_files(core, name, before, after)
    if lines:
        raise DataError(
            f"The checkpoints in {folder} belong to another run:\n" + "\n".join(lines) + "\n"
            "Go back to what it was given, or start a new run in another folder."
        )


def _short(value: Any) -> str:
    return text if len(text := repr(value)) <= _LONGEST else text[:_LONGEST] + "..."


def _changed_files(core: Core, name: str, before: Any, after: Any) -> str:
    split = name.removesuffix(" data")
    if split == name or not (isinstance(before, list) and isinstance(after, list)):
        return ""
    paths = [path for source in core.find(split) for path in core.kind.files(source)]
    changed = [path for path, checksum in zip(paths, after, strict=False) if checksum not in before]
    return f" (checksums; changed or new: {_short(changed)})" if changed else " (checksums)"
