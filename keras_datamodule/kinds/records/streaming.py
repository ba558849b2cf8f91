"""The streamed path of `RecordDataModule`: what is settled ahead, and the feeds that follow."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import polars as pl

from keras_datamodule import progress
from keras_datamodule.engine.plan.order import Sampling, apportion
from keras_datamodule.engine.plan.split import SPLITS
from keras_datamodule.engine.plan.steps import Batching
from keras_datamodule.engine.store.cache import cached_store, temporary_store
from keras_datamodule.engine.store.columns import StoreWriter
from keras_datamodule.engine.stream.feed import Flow, Stream, StreamFeed, can_shard_by_file
from keras_datamodule.engine.stream.spans import FileSpan, Parse, size_of
from keras_datamodule.engine.tfdata.feed import Tail
from keras_datamodule.errors import DataError
from keras_datamodule.features.predictions import id_frame
from keras_datamodule.kinds.records import reports, stream_parsers
from keras_datamodule.kinds.records.survey import Surveyor, no_examples, trim
from keras_datamodule.ledger import Ledger
from keras_datamodule.module import identity
from keras_datamodule.module.kind import Job
from keras_datamodule.module.stored import Sources, check_outputs
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.files import access
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tfrecord.examples import examples_from
from keras_datamodule.readers.tfrecord.framing import read_records

if TYPE_CHECKING:
    from keras_datamodule.kinds.records.module import RecordDataModule


@dataclass(frozen=True)
class Sample(Job):
    """A job that reads only these chunks of serialised Examples."""

    records: Iterator[Chunk]


class Streamed:
    """The `Prepared` splits of files that are read anew in every epoch.

    Preparing holds out files, learns from a sample, and counts records where that is cheap or
    needed. The findings are a store with no columns, which `cache_dir` keeps like any other.
    """

    def __init__(self, module: "RecordDataModule", sources: Sources) -> None:
        self._module, self._options = module, module._stream_options
        if not all(source.files for own in sources.values() for source in own):
            raise ValueError("`reader` and `parse_fn` need files to predict from.")
        self._sources = _hold_out_files(module, sources)
        self._paths = [path for own in sources.values() for source in own for path in source.files]
        if "train" in sources:
            self._options.check_counts(self._paths)
        self._parser = functools.cache(self._make_parser)
        findings = self._findings()
        if module._learnt is None:
            module._adopt(findings["learnt"])
        self._found = found = findings["splits"]
        self._parts = {
            split: [[FileSpan(*part) for part in parts] for parts in found[split]["parts"]]
            for split in found
        }
        self.splits: Sequence[str] = list(found)
        self.ledgers: Mapping[str, Ledger] = {s: Ledger(**found[s]["ledger"]) for s in found}

    def count(self, split: str) -> int | None:
        return size_of([part for parts in self._parts[split] for part in parts])

    def feed(self, split: str, batching: Batching, sampling: Sampling) -> StreamFeed:
        options = self._options
        stream = Stream(self._parts[split], self._parser(split), options.reader, options.dataset_fn)
        flow = self._flow() if batching.training else Flow(reader_threads=options.reader_threads)
        if flow.service and batching.shard.count > 1:
            raise ValueError("`service` feeds one trainer, and can't give several equal steps.")
        flow = replace(flow, parse_threads=self._module.num_parallel_calls)
        feed = StreamFeed(stream, flow, batching, sampling)
        if feed.steps == 0:
            raise DataError(
                f"The {split} split has too few examples for one whole batch. Lower the batch "
                "size, or pass drop_remainder=False."
            )
        return feed

    def notes(self, split: str) -> Mapping[str, Any]:
        return self._found[split]["notes"]

    def open_spec(self, split: str) -> Any:
        parts = [[FileSpan(self._sources[split][0].files[0])]]  # Uncounted, so rows are left open.
        stream = replace(self.feed(split, Batching(2), Sampling()).stream, sources=parts)
        return Tail().once(StreamFeed(stream, Flow(), Batching(2), Sampling())).element_spec

    def identity(self) -> dict[str, Any]:
        """Each file's size and the checksum of its start, since the whole may be too far away."""
        found: dict[str, Any] = {"streaming order": dataclasses.astuple(self._flow())[:3]}
        for split, sources in self._sources.items():
            stamps = (access.stamp(path) for source in sources for path in source.files)
            found[f"{split} data"] = [f"{size}:{checksum:08x}" for size, *_, checksum in stamps]
        return json.loads(json.dumps(found))

    def predictions(self, module: Any, outputs: Any) -> pl.DataFrame:
        counted = None if self._options.dataset_fn else self.count("predict")
        ids = self._ids(counted or len(keras.tree.flatten(outputs)[0]))
        check_outputs(outputs, ids.height)
        return reports.predictions(ids, self._module._layout.y.encoders, outputs)

    def _ids(self, rows: int) -> pl.DataFrame:
        """The predict source's `id` columns, in a pass of their own, or else row numbers."""
        names, frames = self._module._roles.ids, []

        def read(writer: StoreWriter) -> None:
            surveyor = self._surveyor("predict", writer)
            paths = self._sources["predict"][0].files
            records = read_records(paths, surveyor.reading, scan=surveyor.runs)
            chunks = examples_from(records, surveyor.reading, optional=names, others=False).chunks
            if chunks.schema:
                frames.append(id_frame(chunks, list(chunks.schema), []))

        if names:
            temporary_store(read)
        return frames[0] if frames else pl.DataFrame({"row": np.arange(rows)})

    def _flow(self) -> Flow:
        return self._options.flow(self._module.shuffle, self._found["train"]["record_bytes"])

    def _make_parser(self, split: str) -> Parse:
        module, options, labelled = self._module, self._options, split != "predict"
        if labelled and split != "train":
            return self._parser("train")
        if options.parse_fn:
            roles, label_dict = module._roles, module._label_dict
            return stream_parsers.own_parser(options.parse_fn, roles, label_dict, labelled)
        return stream_parsers.example_parser(module._layout, labelled)

    def _findings(self) -> dict[str, Any]:
        module = self._module
        if module.cache_dir is None or "predict" in self._sources:
            return temporary_store(self._examine).info
        stamps = identity.stamp_files(self._paths)
        settings = {**module._store_settings(), "max_examples": module.max_examples}
        name = identity.store_name(type(module), settings, self._sources, stamps)
        return cached_store(module.cache_dir, *name, self._examine).info

    def _surveyor(self, split: str, writer: StoreWriter) -> Surveyor:
        module = self._module
        ledger = Ledger(skip_faults=module.on_error == "skip" and split != "predict")
        return Surveyor(
            Reading(writer.scratch, limits=module.limits, ledger=ledger), self._options.reader
        )

    def _examine(self, writer: StoreWriter) -> None:
        splits = {}
        for split, sources in self._sources.items():
            size = sum(access.file_size(path) for source in sources for path in source.files)
            is_small, notes = size <= self._options.budget, {}
            if self._module._learnt is None:
                with progress.stage("Learning from a sample of train"):
                    notes = self._learn(writer, is_small)
            with progress.stage(f"Checking {split}", size):
                splits[split] = {**self._survey(split, writer, is_small), "notes": notes}
        writer.info.update(learnt=self._module._learnt, splits=splits)

    def _learn(self, writer: StoreWriter, from_all: bool) -> dict[str, int]:
        """Has the stored path's own code learn from train, and returns a note if from a part."""
        module, sources = self._module, self._sources["train"]
        if self._options.parse_fn:
            module._adopt({"x": [], "y": [], "weight": []})
            return {}
        surveyor = self._surveyor("train", writer)
        budget = None if from_all else self._options.budget // len(sources)
        records = itertools.chain.from_iterable(surveyor.sample(s, budget) for s in sources)
        rows = module._load(
            Sample("train", sources, surveyor.reading, writer.part("train"), records)
        )
        if not rows.chunks.rows:
            raise no_examples(sources[0], surveyor.reading.ledger)
        module._adopt(json.loads(json.dumps(module._learn(rows, None))))
        return {} if from_all else {"learnt from a sample of": rows.chunks.rows}

    def _survey(self, split: str, writer: StoreWriter, is_small: bool) -> dict[str, Any]:
        module, sources = self._module, self._sources[split]
        surveyor = replace(self._surveyor(split, writer), parse=self._parser(split))
        ledger = surveyor.reading.ledger
        record_bytes = max(surveyor.probe(source) for source in sources)
        # Learning has checked what it read, and a second parse would cost time for every file.
        is_checked = split == "train" and not self._options.parse_fn and module._saved is None
        if not ledger.skip_faults and (is_checked or not is_small):
            surveyor = replace(surveyor, parse=None)
        limit = module.max_examples if split == "train" else None
        counting = self._options.counts is not False and (is_small or self._needs_counts(split))

        def parts_of(source: Source) -> list[FileSpan]:
            given = self._options.count_of
            wholes = [surveyor.glance(path) for path in source.files]
            if not ledger.skip_faults:
                wholes = [replace(whole, count=given(whole.path)) for whole in wholes]
            if limit and size_of(wholes) is None:
                return surveyor.heads(wholes, limit)
            return [
                part
                for whole in wholes
                for part in (surveyor.count(whole) if counting and whole.count is None else [whole])
            ]

        parts = [parts_of(source) for source in sources]
        if limit and (sizes := np.array([size_of(own) for own in parts])).sum() > limit:
            parts = list(map(trim, parts, apportion(limit, sizes).tolist()))
        for source, own in zip(sources, parts, strict=True):
            if size_of(own) == 0:
                raise no_examples(source, ledger)
        if split in ("eval", "test"):
            self._cover_classes(split, writer, is_small, ledger)
        return {
            "parts": [[dataclasses.astuple(part) for part in own] for own in parts],
            "ledger": dataclasses.asdict(ledger),
            "record_bytes": record_bytes,
        }

    def _cover_classes(
        self, split: str, writer: StoreWriter, is_small: bool, ledger: Ledger
    ) -> None:
        """Shows the module the labels of a held-out split, or of a sample, if it asks for any."""
        sources, surveyor = self._sources[split], self._surveyor(split, writer)
        surveyor.reading.ledger.skip_faults = True  # They are the survey's to report.

        @functools.cache
        def chunks() -> Spool:
            records = surveyor.sample(sources[0], None if is_small else self._options.budget)
            job = Sample(split, sources, surveyor.reading, writer.part(split), records)
            return self._module._load(job).chunks

        self._module._cover_classes(
            self._module._layout.y, lambda names: chunks().select(names), ledger
        )

    def _needs_counts(self, split: str) -> bool:
        """Whether a pass over a large split is asked for, needed, or soon repaid."""
        module, paths = self._module, [source.files for source in self._sources[split]]
        if split == "predict":
            return self._options.counts is True
        flow, batching = self._options.flow(module.shuffle, 1), module._batching(split)
        return (
            self._options.counts is True
            or module.on_error == "skip"
            or module.cache_dir is not None
            or len(paths) > 1
            or (split == "train" and can_shard_by_file(paths, flow, batching))
        )


def _hold_out_files(module: "RecordDataModule", sources: Sources) -> dict[str, list[Source]]:
    """Moves whole files from train to eval and test: the same share of each source's."""
    found = {split: list(own) for split, own in sources.items()}
    if "train" not in found or not module._held_out:
        return found
    held: dict[str, list[str]] = {split: [] for split in SPLITS}
    for index, source in enumerate(sources["train"]):
        unit = "file(s) (streaming holds out whole files)"
        codes = module._held_out.at_random(len(source.files), unit)
        for code, split in enumerate(SPLITS):
            held[split] += itertools.compress(source.files, codes == code)
        found["train"][index] = replace(source, files=tuple(held["train"]))
        held["train"] = []
    return found | {split: [Source(split, tuple(own))] for split, own in held.items() if own}
