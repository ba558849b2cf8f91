"""What a resumed run must find unchanged, and the refusal when it doesn't.

Other data or arguments are refused. Other code is only a warning, as most edits are harmless.
"""

import collections
import dataclasses
import functools
import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_datamodule import paths
from keras_datamodule.errors import DataError
from keras_datamodule.features.spec import Spec
from keras_datamodule.module import fingerprint
from keras_datamodule.module.arguments import parameters_of
from keras_datamodule.module.core import Core
from keras_datamodule.module.serialization import name_of
from keras_datamodule.prepare.fingerprint import Fingerprint, given_fields
from keras_datamodule.prepare.identity import REVISION
from keras_datamodule.prepare.stored import Stored
from keras_datamodule.readers.files import named
from keras_datamodule.readers.files.fingerprint import file_checksum
from keras_datamodule.training import released_identity
from keras_datamodule.training.checkpoints import Checkpoint

STEPS = "steps in an epoch"

_DIGESTS, _CODE, _UNKNOWN = "digests of settings", "digests of code", "without a digest"
# None of these changes a global training batch.
_FREE = {
    *("num_shards", "shard_index", "eval_batch_size", "cache_dir", "limits"),
    *("prefetch", "num_parallel_calls", "service"),
}
_LONGEST = 200


def identify(core: Core) -> dict[str, Any]:
    """The module's settings and the digests of its data and code, as JSON."""
    module, settings, sampling = core.module, _settings(core), core.sampling("train")
    found = {name: released_identity.outline(values[-1]) for name, values in settings.items()}
    found |= {
        "transforms": list(map(name_of, module.transforms)),
        "augment": list(map(name_of, module.augment)),
        "version": module.version,
        "mixture weights": sampling.weights,
        "epoch_size": sampling.epoch_size,
    }
    if files := _files_that_exist(core.kind.setting_files):
        found["tokenizer files"] = list(map(file_checksum, files))
    module.prepare()
    if (prepared := core.held.prepared) is not None:
        found |= prepared.identity()
        if not isinstance(prepared, Stored):
            found["number of workers, which a stream can't change"] = module.num_shards
    values, code = _fingerprint(core, with_code=False), _fingerprint(core, with_code=True)
    found[_DIGESTS] = {n: list(dict.fromkeys(map(values.of, own))) for n, own in settings.items()}
    # A setting without code has the same digest both ways, and isn't listed again.
    found[_CODE] = {
        f"the code of `{name}`": digest
        for name, own in sorted(settings.items())
        if (digest := code.of(own[0])) != found[_DIGESTS][name][0]
    }
    hooks = (*fingerprint.HOOKS, "train_dataset")
    digest = fingerprint.digest_hooks(code, module, core.kind, hooks)
    files = sorted(filter(None, map(named.file_at, code.uses.texts)))
    found[_CODE]["your hooks, or a value that they use"] = code.of_data(
        [digest, *map(file_checksum, files)]
    )
    if learnt := core.held.learnt:
        found[_CODE]["what was learnt"] = code.of_data(json.dumps(learnt.stored, sort_keys=True))
    found[_UNKNOWN] = sorted({*values.unknown, *code.unknown})
    return json.loads(json.dumps(found))


def _settings(core: Core) -> dict[str, list[Any]]:
    """The values that each setting has in the constructors, outermost first."""
    module = core.module
    settings = fingerprint.settings_of(module, core.kind)
    for name in _FREE & settings.keys() & {*fingerprint.our_parameters(module)}:
        # A subclass may take an argument such as `limits` for a purpose of its own. If it doesn't
        # pass that on to the base class, it may change the batches, so it is compared after all.
        values = settings.pop(name)
        if own := [value for value in values if value is not values[-1] and values[-1] is None]:
            settings[f"own {name}"] = own
    for name, value in fingerprint.reassigned(module).items():
        if name not in _FREE:
            settings[name].insert(0, value)
    settings |= {"transforms": [module.transforms], "augment": [module.augment]}
    return settings | {f"held-out {n}": [v] for n, v in given_fields(core.held.sizes).items()}


def _fingerprint(core: Core, with_code: bool) -> Fingerprint:
    checksum = functools.cache(file_checksum)

    def meaning(value: Any) -> Any:
        """What stays the same when files are copied, or the arguments come from a JSON config."""
        if isinstance(value, Spec) and (files := _files_that_exist(value.files)):
            fields = {n: v for n, v in given_fields(value).items() if n != "vocabulary"}
            return [type(value).__name__, fields, *map(checksum, files)]
        if isinstance(value, str | os.PathLike):
            text = str(os.fspath(value))
            is_path = not isinstance(value, str) or any(mark in text for mark in "./\\")
            if is_path and (path := named.file_at(text)):
                return f"a file with checksum {checksum(path)}"
            is_folder = is_path and text.strip("./\\") and os.path.isdir(paths.spelled_out(text))
            return "a folder" if is_folder else text
        if type(value) in (tuple, range):
            return list(value)
        if type(value) is collections.OrderedDict:
            return dict(value)
        return value.item() if isinstance(value, np.number | np.bool_) else value

    return fingerprint.fingerprint_for(core.module, _FREE, with_code, meaning)


def _files_that_exist(find: Callable[[], Sequence[str]]) -> Sequence[str]:
    """A module from `kdm.load` has what it learnt, and may have lost the vocabulary's file."""
    try:
        return find()
    except DataError:
        return ()


def admit(checkpoint: Checkpoint, now: Mapping[str, Any], core: Core, folder: str) -> Checkpoint:
    """The checkpoint to go on from, if it belongs to this run.

    A release that corrects how data is read may change an epoch's length. A step of the old epoch
    is no place in the new one, so that epoch begins again.
    """
    saved = dict(checkpoint.state["identity"])
    before = saved.pop(STEPS, None) if checkpoint.state.get("revision", 1) < REVISION else None
    _refuse_differences(saved, now, core, folder)
    _warn_of_code(saved, now, folder)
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
    """Raises with both values of whatever differs."""
    if _DIGESTS in saved:
        names = [name for name in saved if _differs(name, saved, now)]
    else:
        names = released_identity.differing(saved, now, core)
    # Format 1 knew the sizes only as arguments.
    known = (
        () if _DIGESTS in saved else ("held-out eval_size", "held-out test_size", "held-out seed")
    )
    added = [name for name in now[_DIGESTS] if name not in saved and name not in known]
    names += [name for name in added if not _is_default(core, name, now[_DIGESTS][name][-1])]
    lines = []
    for name in names:
        before, after = saved.get(name), now.get(name)
        if json.dumps(before) == json.dumps(after):
            lines.append(f"  {name}: {_short(after)} holds other values than it did")
        else:
            lines.append(f"  {name}: was {_short(before)}, is {_short(after)}")
            lines[-1] += _changed_files(core, name, before, after)
    if lines:
        raise DataError(
            f"The checkpoints in {folder} belong to another run:\n" + "\n".join(lines) + "\n"
            "Go back to what it was given, or start a new run in another folder."
        )


def _differs(name: str, saved: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    if name in (_DIGESTS, _CODE, _UNKNOWN):
        return False
    if name not in saved[_DIGESTS]:
        return saved[name] != now.get(name, None if name.endswith(" data") else saved[name])
    if name not in now[_DIGESTS]:
        return saved[name] is not None
    is_same_weights = name == "class_weight" and _unordered(saved[name]) == _unordered(now[name])
    return saved[_DIGESTS][name] != now[_DIGESTS][name] and not is_same_weights


def _unordered(weights: Any) -> Any:
    """Class weights, in which order means nothing. Keys that aren't strings come as pairs."""
    is_pairs = isinstance(weights, dict) and isinstance(weights.get("value"), list)
    return sorted(map(json.dumps, weights["value"])) if is_pairs else weights


def _is_default(core: Core, name: str, digest: str) -> bool:
    """Whether a setting that the checkpoint doesn't know has been left as it comes."""
    for cls in reversed(type(core.module).__mro__[:-1]):
        if parameter := parameters_of(cls).get(name):
            return _fingerprint(core, with_code=False).of(parameter.default) == digest
    return False


def _warn_of_code(saved: Mapping[str, Any], now: Mapping[str, Any], folder: str) -> None:
    before = saved.get(_CODE, {})
    if edited := [
        name for name, digest in now[_CODE].items() if before.get(name, digest) != digest
    ]:
        warnings.warn(
            f"Changed since the checkpoints in {folder} were written: {'; '.join(edited)}. The run "
            "goes on. If the change to the code alters the data, start anew in another folder.",
            stacklevel=5,
        )
    if now[_UNKNOWN]:
        warnings.warn(
            f"The module uses objects that can't be compared with the checkpoints in {folder}: "
            f"{', '.join(now[_UNKNOWN])}. The run goes on as if they were unchanged.",
            stacklevel=5,
        )


def _short(value: Any) -> str:
    return text if len(text := repr(value)) <= _LONGEST else text[:_LONGEST] + "..."


def _changed_files(core: Core, name: str, before: Any, after: Any) -> str:
    split = name.removesuffix(" data")
    if split == name or not (isinstance(before, list) and isinstance(after, list)):
        return ""
    files = [path for source in core.find(split) for path in core.kind.files(source)]
    changed = [path for path, checksum in zip(files, after, strict=False) if checksum not in before]
    return f" (checksums; changed or new: {_short(changed)})" if changed else " (checksums)"
