"""What decides a module's data: its arguments, its hooks' code, and the files that those name."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from keras_datamodule.features.spec import Spec
from keras_datamodule.kind import Kind
from keras_datamodule.module.arguments import import_name, parameters_of
from keras_datamodule.module.held import KEY, Held, held_by
from keras_datamodule.module.watching import is_ours
from keras_datamodule.prepare.fingerprint import Fingerprint
from keras_datamodule.readers.files import named

HOOKS = ("read", "learn_from_train", "encode_chunk", "make_kind")
_SCALARS = (type(None), bool, int, float, str)

# Arguments of every module that don't change what is stored, unless a hook reads them.
_VIEW_ARGUMENTS = (
    *("batch_size", "eval_batch_size", "drop_remainder", "batch_shift", "max_examples"),
    *("shuffle", "shuffle_block", "seed", "keep_rate", "num_shards", "shard_index"),
    *("transforms", "augment", "class_weight", "prefetch", "num_parallel_calls", "cache_dir"),
)


def settings_in(held: Held, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that aren't sources, under whatever name a subclass takes those."""
    sources = [source for source in held.sources.values() if source is not None]
    return {
        name: value
        for name, value in arguments.items()
        if name not in held.sources and not any(value is source for source in sources)
    }


def settings_of(module: Any, kind: Kind) -> dict[str, list[Any]]:
    """Each setting's value in every constructor that took it, outermost first."""
    held, found = held_by(module), dict[str, list[Any]]()
    for call in held.calls:
        for name, value in settings_in(held, call).items():
            if name in kind.function_arguments and isinstance(value, str):
                value = import_name(value)
            found.setdefault(name, []).append(value)
    return found


def reassigned(module: Any) -> dict[str, Any]:
    """The built-in arguments that were replaced afterwards, as in `data.seed = 3`."""
    given = {name: value for call in held_by(module).calls for name, value in call.items()}
    return {
        name: value
        for name in sorted(settings_in(held_by(module), given).keys() & {*our_parameters(module)})
        if type(value := vars(module).get(name)) in _SCALARS and type(given[name]) in _SCALARS
        if value != given[name] and value is not None
    }


def our_parameters(module: Any) -> Collection[str]:
    """The arguments of the built-in class that the module is, or derives from."""
    return parameters_of(next(filter(is_ours, type(module).__mro__)))


def fingerprint_for(
    module: Any,
    ignored: Collection[str] = (),
    with_code: bool = True,
    meaning: Callable[[Any], Any] = lambda value: value,
) -> Fingerprint:
    """A `Fingerprint` that digests, of the module, only the attributes that user code reads."""
    classes = [cls for cls in type(module).__mro__[:-1] if not is_ours(cls)]
    fingerprint = Fingerprint({c.__module__.partition(".")[0] for c in classes}, with_code, meaning)
    # Our own kinds only repeat the arguments, in fields that a release may rename.
    kinds = [v for v in vars(module).values() if isinstance(v, Kind) and is_ours(type(v))]
    known = {id(one) for one in (*held_by(module).sources.values(), *kinds) if one is not None}
    skipped, ours = {KEY, "__init__", *ignored}, our_parameters(module)
    for owner in (module, *classes):
        members = {n: v for n, v in vars(owner).items() if n not in skipped and id(v) not in known}
        fingerprint.watch(owner, members, ours)
    return fingerprint


def digest_hooks(fingerprint: Fingerprint, module: Any, kind: Kind, hooks: Collection[str]) -> str:
    """The digest of the user's hooks and kind, and of all that the code seen so far can reach."""
    classes = [cls for cls in type(module).__mro__ if not is_ours(cls)]
    found: list[Any] = [[hook, vars(c)[hook]] for c in classes for hook in hooks if hook in vars(c)]
    if any(hook == "make_kind" for hook, _ in found):
        calls = held_by(module).calls
        views = {id(call[n]) for call in calls for n in kind.view_arguments if n in call}
        fields = getattr(kind, "__dict__", {}).items()
        kept = {n: v for n, v in fields if n not in kind.view_arguments and id(v) not in views}
        found += [type(kind), None if is_ours(type(kind)) and views else kept]
    return fingerprint.of_data([fingerprint.of(found), fingerprint.members()])


def store_settings(module: Any, kind: Kind) -> dict[str, Any]:
    """Everything but the sources that a cached store depends on, for `store_name`."""
    held, specs = held_by(module), []

    def note_specs(value: Any) -> Any:
        if isinstance(value, Spec):
            specs.append(value)
        return value

    # `view_arguments` don't change what a kind stores, but a subclass's `read` might use one, such
    # as `self.window`. So they are ignored outright only if the kind is the user's own.
    ignored = () if is_ours(type(kind)) else kind.view_arguments
    fingerprint = fingerprint_for(module, ignored, meaning=note_specs)
    views = {*_VIEW_ARGUMENTS, *kind.view_arguments}
    settings = sorted(item for item in settings_of(module, kind).items() if item[0] not in views)
    later = {name: value for name, value in reassigned(module).items() if name not in views}
    arguments = fingerprint.of([dict(settings), later, held.sizes, module.version])
    learnt = fingerprint.of_data(held.learnt and held.learnt.stored)
    given, fingerprint.texts = fingerprint.texts, set()
    code = digest_hooks(fingerprint, module, kind, HOOKS)
    # A string that a hook uses may name a file or a folder, whose change must rebuild the store. A
    # string that is merely an argument counts only as a file: "images" is more likely a column.
    files = [path for text in fingerprint.texts for path in named.files_in(text)]
    files += filter(None, map(named.file_at, given | fingerprint.texts | fingerprint.uses.texts))
    if not held.learnt:
        files += [*kind.setting_files(), *(path for spec in specs for path in spec.files())]
    return {
        "arguments": [arguments, learnt],
        "edition": [code, named.stamps(files)],
        "unknown": fingerprint.unknown,
    }
