"""The part of `DataModule` that takes its sources to prepared splits, once and on first use."""

import abc
import dataclasses
import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from keras_datamodule.engine.plan.split import SPLITS, HoldOut, keep_files
from keras_datamodule.ledger import BAD_RECORDS
from keras_datamodule.module import description
from keras_datamodule.module.kind import Kind
from keras_datamodule.module.stored import Prepared, Sources, Stored
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.limits import Limits

T = TypeVar("T")

_log = logging.getLogger("keras_datamodule")


class assignable(Generic[T]):
    """A property whose name a subclass may take for an attribute of its own."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, module: Any, owner: type | None = None) -> T:
        return self._compute(module) if module is not None else self  # type: ignore[return-value]


class Preparer(Kind):
    """Finds the sources' files, has them stored or streamed, and holds what came of it."""

    version: ClassVar[int | str] = 1

    # From the constructor.
    split_seed: int
    file_keep_rate: float | None
    max_examples: int | None
    cache_dir: Path | None
    on_error: str
    limits: Limits
    _sources: dict[str, Any]
    _held_out: HoldOut
    _calls: list[dict[str, Any]]  # The arguments of each constructor, outermost first.

    _prepared: Prepared | None = None
    _saved: dict[str, Any] | None = None  # The file that `kdm.load` made this module from.

    def prepare(self) -> Self:
        """Reads, splits, learns and encodes, once. Every other member calls it when it must."""
        # Overridden hooks may make no use of `train`, or read it in their own way.
        hooks = self._hooks()
        sizes = {"eval": self._held_out.eval_size, "test": self._held_out.test_size}
        is_asked = any(s not in hooks and (sizes[s] or self._has_source(s)) for s in sizes)
        if "train" not in hooks or (self._has_source("train") and (is_asked or self._can_read())):
            self._prepare_sources()
        return self

    @assignable
    def splits(self) -> tuple[str, ...]:
        """Which of "train", "eval" and "test" this module has."""
        return self._splits()

    def _splits(self) -> tuple[str, ...]:
        self.prepare()
        known = {*self._hooks(), *(self._prepared.splits if self._prepared else ())}
        return tuple(split for split in SPLITS if split in known)

    def _prepare_sources(self) -> None:
        if self._prepared is None:
            given = {split: self._find(split) for split in SPLITS if self._has_source(split)}
            learnt = self._learnt
            try:
                self._prepared = self._report(self._open({"train": self._find("train"), **given}))
            except BaseException:
                self._learnt = learnt  # The files may be mended before the next try.
                raise

    def _open(self, sources: Sources) -> Prepared:
        """Prepares train with its siblings, or a predict source alone. Streaming replaces this."""
        return Stored.open(self, sources)

    def _open_predict(self, source: Any) -> Prepared:
        self._ensure_learnt()
        source = self._sources["predict"] if source is None else source
        if source is not None:
            return self._report(self._open({"predict": self._resolve("predict", source)}))
        if self._has_source("train") and isinstance(stored := self._ready("train"), Stored):
            part = self._default_predict_part(stored.parts)
            if part is not None:
                return self._report(stored.latest(self, part))
        raise ValueError("There is nothing to predict. Pass a source, here or as `predict=`.")

    def _ready(self, split: str) -> Prepared:
        if self._prepared is None:
            self.prepare()  # A subclass may fetch its files there.
        if self._prepared is None and self._has_source("train"):
            self._prepare_sources()  # A hook builds on `super()`'s dataset.
        if (prepared := self._prepared) is None or split not in prepared.splits:
            raise ValueError(self._no_split(split))
        return prepared

    def _stored(self) -> Stored:
        """The store's parts and examples."""
        if not isinstance(prepared := self._ready("train"), Stored):
            raise ValueError("This needs stored data, and isn't available with streaming=True.")
        return prepared

    def _ensure_learnt(self) -> dict[str, Any]:
        """What was learnt from train. It prepares first, unless `kdm.load` brought it."""
        if self._learnt is None:
            self.prepare()
        return self._learnt or {}

    def _adopt(self, learnt: dict[str, Any]) -> None:
        self._restore(learnt)
        self._learnt = learnt

    def _has_source(self, split: str) -> bool:
        return self._sources[split] is not None

    def _find(self, split: str) -> list[Source]:
        if not self._has_source(split):
            raise ValueError(self._no_split(split))
        sources = self._resolve(split, self._sources[split])
        if split != "train" or self.file_keep_rate is None:
            return sources
        if not all(source.files for source in sources):
            raise ValueError("`file_keep_rate` needs `train` to be a list of files.")
        rate, seed = self.file_keep_rate, self.split_seed
        return [dataclasses.replace(s, files=keep_files(s.files, rate, seed)) for s in sources]

    def _report(self, prepared: Prepared) -> Prepared:
        """Tells the user, once, of what was left out or filled in."""
        skipped = [ledger for ledger in prepared.ledgers.values() if ledger.first_fault]
        if skipped:
            total = sum(ledger.counts.get(BAD_RECORDS, 0) for ledger in skipped)
            warnings.warn(
                f"Skipped {total:,} bad record(s). The first: {skipped[0].first_fault}",
                stacklevel=5,
            )
        for split in prepared.splits:
            if notes := description.notes_of(prepared, split):
                _log.warning("%s: %s", split, description.phrase(notes))
        return prepared

    def _store_settings(self) -> dict[str, Any]:
        """Everything but the sources that the store's content depends on."""
        ignored = {
            name for cls in type(self).__mro__ for name in vars(cls).get("_VIEW_ARGUMENTS", ())
        }
        calls = [self._settings_in(call) for call in self._calls]
        settings = {n: v for call in reversed(calls) for n, v in call.items() if n not in ignored}
        inner = {n: v for call in calls for n, v in call.items() if n not in ignored}
        learnt = self._saved and self._saved["learnt"]
        return {"outer": settings, "inner": inner, "version": self.version, "learnt": learnt}

    def _overrides(self, member: str) -> bool:
        """Whether a user's class, rather than one of ours, defines `member`."""
        owner = next(cls for cls in type(self).__mro__ if member in vars(cls))
        return not owner.__module__.startswith("keras_datamodule.")

    def _hooks(self) -> list[str]:
        return [split for split in SPLITS if self._overrides(f"{split}_dataset")]

    def _settings_in(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that aren't sources, under whatever name a subclass takes those."""
        sources = [source for source in self._sources.values() if source is not None]
        return {
            name: value
            for name, value in arguments.items()
            if name not in self._sources and not any(value is source for source in sources)
        }

    @abc.abstractmethod
    def _can_read(self) -> bool:
        """Whether the class has a reader of its own for its sources."""

    def _no_split(self, split: str) -> str:
        how = "`train`" if split == "train" else f"`{split}` or `{split}_size`"
        name = type(self).__name__
        return f"{name} has no {split} split. Pass {how}, or override `{split}_dataset`."
