"""The streaming arguments of `RecordDataModule`: checked alone, and against the others."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keras_datamodule import checks
from keras_datamodule.engine.stream.feed import Flow
from keras_datamodule.kind.rows.roles import Roles
from keras_datamodule.module import arguments
from keras_datamodule.module.core import Core
from keras_datamodule.readers.files.sources import Mixture, is_paths

FUNCTIONS = ("parse_fn", "reader", "dataset_fn")
ORDER = ("shuffle_files", "shuffle_records", "shuffle_buffer", "interleave")

_SAMPLE_BYTES = 128 << 20
_BUFFER_BYTES = 64 << 20
_BUFFER_RECORDS = 10_000
_INTERLEAVE = 8


@dataclass(frozen=True)
class StreamOptions:
    """The arguments as `RecordDataModule` describes them. None is the default of each."""

    shuffle_files: bool | None
    shuffle_records: bool | None
    shuffle_buffer: int | None
    interleave: bool | int | None
    reader_threads: int | None
    parse_fn: Any
    reader: Any
    dataset_fn: Any
    counts: bool | Mapping[Any, int] | None
    sample_bytes: int | None
    service: str | None

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            object.__setattr__(self, name, _checked(name, value))

    @property
    def given(self) -> dict[str, Any]:
        """Those that the user set."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def reads_examples(self) -> bool:
        """Whether both the built-in reader and the built-in parser are in use."""
        return self.parse_fn is None and self.reader is None

    @property
    def budget(self) -> int:
        """How many bytes of a split are cheap to read while preparing."""
        return self.sample_bytes or _SAMPLE_BYTES

    def count_of(self, path: str) -> int | None:
        """The count that the user gave for a file, under its path or its name."""
        counts = self.counts if isinstance(self.counts, Mapping) else {}
        return counts.get(path, counts.get(os.path.basename(path)))

    def check_counts(self, paths: Sequence[str]) -> None:
        """Refuses `counts` that fit none of the files, and so would be ignored."""
        if isinstance(self.counts, Mapping) and all(self.count_of(path) is None for path in paths):
            what = f"keyed by the paths or names of the files, such as {paths[0]!r}"
            raise ValueError(checks.expected("counts", what, list(self.counts)[:3]))

    def flow(self, shuffle: bool, record_bytes: int) -> Flow:
        """How training reads, given the module's `shuffle` and the size of a typical record."""
        files = shuffle if self.shuffle_files is None else self.shuffle_files
        records = shuffle if self.shuffle_records is None else self.shuffle_records
        buffer = self.shuffle_buffer or min(_BUFFER_RECORDS, _BUFFER_BYTES // record_bytes + 1)
        width = (files and records) if self.interleave is None else self.interleave
        if width is True:  # With 8, a service's first worker might take all the files.
            width = 2 if self.service else _INTERLEAVE
        return Flow(files, buffer * records, width or 1, self.reader_threads, service=self.service)

    def check_against(self, core: Core, roles: Roles) -> None:
        """Refuses the arguments that conflict with these, or with `streaming`."""
        module, given = core.module, core.held.sources
        if not module.streaming:
            if name := next(iter(self.given), None):
                raise ValueError(f"`{name}` applies only to streaming. Pass streaming=True too.")
            return
        train = given["train"]
        is_mixture = isinstance(train, Mixture)
        sources = [*(train.sources if is_mixture else [train])]
        sources += [given["eval"], given["test"]]
        if not all(source is None or is_paths(source) for source in sources):
            raise ValueError("`streaming=True` reads files. Leave it out for data in memory.")
        skips = module.on_error == "skip"
        _refuse(
            "streaming=True",
            "streaming reads records in TensorFlow ops and holds out whole files",
            {
                "`group`": roles.groups,
                "`stratify`": module.stratify,
                "`shuffle_block`": module.shuffle_block,
                "a `read` override (pass `reader` or `parse_fn`)": core.overrides("read"),
            },
        )
        if self.parse_fn:
            _refuse(
                "`parse_fn`",
                "it replaces the built-in parser",
                {
                    "`features`": roles.given,
                    "`scale`": roles.scale,
                    "`as_matrix`": module.as_matrix,
                    "`id`": roles.ids,
                },
            )
        if self.dataset_fn:
            _refuse(
                "`dataset_fn`",
                "it does the batching itself",
                {"`batch_shift`": module.batch_shift, "`drop_remainder`": module.drop_remainder},
            )
        if self.counts is False:
            needs = {"a `Mixture`": is_mixture, 'on_error="skip"': skips}
            _refuse("counts=False", "that needs the records counted", needs)
        if self.service:
            _refuse(
                "`service`",
                "its workers take files and deliver batches in no fixed order",
                {
                    "a `Mixture`": is_mixture,
                    "`batch_shift`": module.batch_shift,
                    "`num_shards`": module.num_shards > 1,
                },
            )


def _refuse(option: str, reason: str, others: Mapping[str, Any]) -> None:
    for other, is_set in others.items():
        if is_set:
            raise ValueError(f"{option} can't be combined with {other}: {reason}. Leave one out.")


def _checked(name: str, value: Any) -> Any:
    if name in FUNCTIONS:
        if not (callable(value) or isinstance(value, str)):
            raise TypeError(checks.expected(name, "a function", value))
        return arguments.functions(name, value)[0]
    if name == "service":
        if not isinstance(value, str) or ":" not in value:
            raise ValueError(checks.expected(name, 'an address such as "grpc://host:5050"', value))
        return value if "://" in value else f"grpc://{value}"
    if name == "counts" and not isinstance(value, bool):
        if not isinstance(value, Mapping):
            raise TypeError(checks.expected(name, "True, False or a dict by file", value))
        return {os.fspath(path): checks.integer(name, count, 0) for path, count in value.items()}
    if name in ("shuffle_files", "shuffle_records") or (
        name in ("counts", "interleave") and isinstance(value, bool)
    ):
        return checks.flag(name, value)
    return checks.integer(name, value)
