"""Which of a module's arguments decide its data."""

from collections.abc import Mapping
from typing import Any

from keras_datamodule.kind import Kind
from keras_datamodule.module.held import Held, held_by
from keras_datamodule.module.serialization import serialize

# Arguments of every module that don't change what is stored.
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


def store_settings(module: Any, kind: Kind) -> dict[str, Any]:
    """Everything but the sources that a cached store depends on."""
    ignored, held = {*_VIEW_ARGUMENTS, *kind.view_arguments}, held_by(module)
    calls = [settings_in(held, call).items() for call in held.calls]
    settings = {
        "calls": [{n: v for n, v in call if n not in ignored} for call in calls],
        "version": module.version,
        "learnt": held.learnt and held.learnt.stored,
        "files": [] if held.learnt else kind.setting_files(),
    }
    return serialize(settings)
