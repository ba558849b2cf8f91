"""`RecordDataModule(streaming=True)`: what is learnt and counted ahead, and each split's feed."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import tensorflow as tf

from keras_datamodule import progress
from keras_datamodule.engine.plan.order import Sampling, apportion
from keras_datamodule.engine.plan.split import EVAL, TEST, TRAIN
from keras_datamodule.engine.plan.steps import Batching
from keras_datamodule.engine.store.cache import cached_store, temporary_store
from keras_datamodule.engine.store.columns import StoreWriter
from keras_datamodule.engine.stream.feed import Flow, Stream, StreamFeed, can_shard_by_file
from keras_datamodule.engine.stream.spans import FileSpan, Parse, size_of
from keras_datamodule.engine.tfdata.feed import Tail
from keras_datamodule.errors import DataError
from keras_datamodule.features.labels import cover_classes
from keras_datamodule.features.predictions import id_frame
from keras_datamodule.kind import Batch, HoldOut, Job, Overview
from keras_datamodule.kind.frames import in_output_order, label_frame
from keras_datamodule.kind.graph import ServingGraph
from keras_datamodule.kind.job import no_examples
from keras_datamodule.kind.memory_job import MemoryJob
from keras_datamodule.kind.request import Extras, checked_outputs, count_rows, row_numbers
from keras_datamodule.kind.rows.kind import LoadedRows
from keras_datamodule.kinds.records import stream_parsers
from keras_datamodule.kinds.records.kind import RecordKind, SampleJob
from keras_datamodule.kinds.records.reading import are_records
from keras_datamodule.kinds.records.reports import RecordReport
from keras_datamodule.kinds.records.state import RecordState
from keras_datamodule.kinds.records.stream_options import FUNCTIONS, ORDER, StreamOptions
from keras_datamodule.kinds.records.survey import Surveyor, trim
from keras_datamodule.ledger import Ledger
from keras_datamodule.prepare import identity
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.prepare.recipe import Recipe, Sources, Streaming
from keras_datamodule.prepare.stored import Stored, store
from keras_datamodule.readers.files import access
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.tfrecord.examples import examples_from
from keras_datamodule.readers.tfrecord.framing import read_records


@dataclass(frozen=True)
class StreamedRecordKind(RecordKind, Streaming):
    """Records with `streaming=True`. It learns through the stored kind's own steps."""

    options: StreamOptions
    shuffle: bool
    parse_threads: int | None
    batching: Batching  # Of train.

    view_arguments = ("as_matrix", "reader_threads", "service", *ORDER)
    function_arguments = FUNCTIONS

    def stream(self, recipe: Recipe, sources: Sources, learnt: Learnt | None) -> "Streamed | None":
        # Rows to predict may come as a table, wherever the built-in readers are in use.
        predict = sources.get("predict")
        is_table = predict and self.options.reads_examples and not are_records(predict)
        return None if is_table else Streamed(self, recipe, sources, learnt)

    def load(self, job: Job, state: RecordState | None) -> LoadedRows:
        if isinstance(job, MemoryJob) and not self.options.reads_examples:
            raise ValueError(
                "`reader` and `parse_fn` need files to predict from. Take kdm.predict."
            )
        return super().load(job, state)

    def graph(self, model: Any, state: RecordState, extras: Extras) -> ServingGraph:
        if not self.options.reads_examples:
            raise ValueError(
                "`reader` and `parse_fn` can't be exported: they read files, not rows."
            )
        return super().graph(model, state, extras)

    def obstacle_to_seeking(self) -> str | None:
        return "A tf.data service keeps no order" if self.options.service else None

    def report(self, overview: Overview, state: RecordState) -> RecordReport:
        has_own_batches = self.options.parse_fn or self.options.dataset_fn
        return (_UndecodedReport if has_own_batches else RecordReport)(overview, state)


class _UndecodedReport(RecordReport):
    def decode(self, batch: Batch) -> Batch:
        return batch  # `parse_fn` or `dataset_fn` made it, so its layout is unknown.


class Streamed:
    """The `Prepared` splits of files that are read anew in every epoch.

    Preparing holds out files, learns from a sample, and counts records where that is cheap or
    needed. The findings are a store with no columns, which `cache_dir` keeps like any other.
    """

    learnt: Learnt

    def __init__(
        self, kind: StreamedRecordKind, recipe: Recipe, sources: Sources, learnt: Learnt | None
    ) -> None:
        self._recipe, self._kind, self._options = recipe, kind, kind.options
        if learnt is not None:
            self.learnt = learnt
        if not all(source.files for own in sources.values() for source in own):
            raise ValueError("`reader` and `parse_fn` need files to predict from.")
        self._sources = _hold_out_files(recipe.sizes, sources)
        if "train" in sources:
            paths = [path for own in sources.values() for source in own for path in source.files]
            self._options.check_counts(paths)
        self._parser = functools.cache(self._make_parser)
        findings = self._findings()
        if not hasattr(self, "learnt"):  # The cache had the findings.
            self.learnt = Learnt.of(self._kind, findings["learnt"])
        self._found = found = findings["splits"]
        self._spans = {
            split: [[FileSpan(*span) for span in spans] for spans in found[split]["parts"]]
            for split in found
        }
        self.splits: Sequence[str] = list(found)
        self.ledgers: Mapping[str, Ledger] = {s: Ledger(**found[s]["ledger"]) for s in found}

    def count(self, split: str) -> int | None:
        return size_of([span for spans in self._spans[split] for span in spans])

    def feed(self, split: str, batching: Batching, sampling: Sampling) -> StreamFeed:
        options = self._options
        functions = (self._parser(split), options.reader, options.dataset_fn)
        stream = Stream(self._spans[split], *functions, self._recipe.limits.record_bytes)
        flow = self._flow() if batching.training else Flow(reader_threads=options.reader_threads)
        if flow.service and batching.shard.count > 1:
            raise ValueError("`service` feeds one trainer, and can't give several equal steps.")
        flow = replace(flow, parse_threads=self._kind.parse_threads)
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
        spans = [[FileSpan(self._sources[split][0].files[0])]]  # Uncounted, so rows are left open.
        stream = replace(self.feed(split, Batching(2), Sampling()).stream, sources=spans)
        return Tail().once(StreamFeed(stream, Flow(), Batching(2), Sampling())).element_spec

    def identity(self) -> dict[str, Any]:
        """Each file's size and the checksum of its start, since the whole may be too far away."""
        found: dict[str, Any] = {"streaming order": dataclasses.astuple(self._flow())[:3]}
        for split, sources in self._sources.items():
            stamps = (access.stamp(path) for source in sources for path in source.files)
            found[f"{split} data"] = [f"{size}:{checksum:08x}" for size, *_, checksum in stamps]
        return json.loads(json.dumps(found))

    def stored(self, split: str) -> Stored:
        """Puts the split in a temporary store, which `kdm.predict` needs for rows and labels."""
        if not self._options.reads_examples or self._options.dataset_fn:
            raise ValueError(
                "A stream with its own `reader`, `parse_fn` or `dataset_fn` has no known labels to "
                "score by. Take `model.evaluate`, or predict from its files as a `source`."
            )
        recipe = replace(self._recipe, sizes=HoldOut(), cache_dir=None, max_examples=None)
        return store(recipe, {split: self._sources[split]}, self.learnt)

    def predict(self, model: Any, batches: tf.data.Dataset, extras: Extras) -> pl.DataFrame:
        """The frame of `kdm.predict`, given the batches of the predict split."""
        outputs = model.predict(batches, verbose=0)
        counted = None if self._options.dataset_fn else self.count("predict")
        ids = self._ids(counted or count_rows(outputs))
        outputs = checked_outputs(outputs, ids.height)
        labels = in_output_order(model, self.learnt.state.y.encoders)
        return label_frame(ids, outputs, labels, None, extras)

    def _ids(self, rows: int) -> pl.DataFrame:
        """The predict source's `id` columns, in a pass of their own, or else row numbers."""
        names, frames = self._kind.roles.ids, []

        def read(writer: StoreWriter) -> None:
            surveyor = self._surveyor("predict", writer)
            paths = self._sources["predict"][0].files
            records = read_records(paths, surveyor.reading, scan=surveyor.runs)
            chunks = examples_from(records, surveyor.reading, optional=names, others=False).chunks
            if chunks.schema:
                frames.append(id_frame(chunks, list(chunks.schema), []))

        if names:
            temporary_store(read)
        return frames[0] if frames else row_numbers(rows)

    def _flow(self) -> Flow:
        return self._options.flow(self._kind.shuffle, self._found["train"]["record_bytes"])

    def _make_parser(self, split: str) -> Parse:
        options, labelled = self._options, split != "predict"
        if labelled and split != "train":
            return self._parser("train")
        if options.parse_fn:
            return stream_parsers.own_parser(options.parse_fn, self._kind.roles, labelled)
        return stream_parsers.example_parser(self.learnt.state, labelled)

    def _findings(self) -> dict[str, Any]:
        """What `_examine` finds, from the cache if the module has one and can be cached."""
        recipe = self._recipe
        if recipe.cache_dir is not None and "predict" not in self._sources:
            settings = {**recipe.settings(), "max_examples": recipe.max_examples}
            origin = identity.Origin(self._kind, self._sources)
            if name := identity.store_name(recipe.owner, settings, origin):
                return cached_store(recipe.cache_dir, *name, self._examine).info
        return temporary_store(self._examine).info

    def _surveyor(self, split: str, writer: StoreWriter) -> Surveyor:
        return Surveyor(self._recipe.reading(split, writer.scratch, None), self._options.reader)

    def _sample(
        self, split: str, writer: StoreWriter, surveyor: Surveyor, whole: bool
    ) -> SampleJob:
        """The job of reading a split: all of it, or as much as the budget allows."""
        sources = self._sources[split]
        budget = None if whole else self._options.budget // len(sources)
        records = itertools.chain.from_iterable(surveyor.sample(s, budget) for s in sources)
        part = writer.part(split)
        return SampleJob(split, sources, surveyor.reading, part, HoldOut(), None, records)

    def _examine(self, writer: StoreWriter) -> None:
        """Learns from train, unless that is done, and surveys every split."""
        splits = {}
        for split, sources in self._sources.items():
            size = sum(access.file_size(path) for source in sources for path in source.files)
            is_small, notes = size <= self._options.budget, {}
            if not hasattr(self, "learnt"):
                with progress.stage("Learning from a sample of train"):
                    notes = self._learn(writer, is_small)
            with progress.stage(f"Checking {split}", size):
                splits[split] = {**self._survey(split, writer, is_small), "notes": notes}
        writer.info.update(learnt=self.learnt.stored, splits=splits)

    def _learn(self, writer: StoreWriter, from_all: bool) -> dict[str, int]:
        """Learns from train, and returns a note if that was from a sample only."""
        if self._options.parse_fn:
            self.learnt = Learnt.of(self._kind, {"x": [], "y": [], "weight": []})
            return {}
        job = self._sample("train", writer, self._surveyor("train", writer), from_all)
        if not (rows := self._kind.load(job, None)).chunks.rows:
            raise no_examples(job.sources[0], job.reading.ledger)
        self.learnt = Learnt.of(self._kind, self._kind.learn(rows, None))
        return {} if from_all else {"learnt from a sample of": rows.chunks.rows}

    def _survey(self, split: str, writer: StoreWriter, is_small: bool) -> dict[str, Any]:
        """Checks a split's files, and finds the spans of records to stream from each source."""
        sources = self._sources[split]
        surveyor = replace(self._surveyor(split, writer), parse=self._parser(split))
        ledger = surveyor.reading.ledger
        record_bytes = max(surveyor.probe(source) for source in sources)
        # Learning has checked what it read, and a second parse would cost time for every file.
        is_checked = split == "train" and not self._options.parse_fn and not self.learnt.is_frozen
        if not ledger.skip_faults and (is_checked or not is_small):
            surveyor = replace(surveyor, parse=None)
        limit = self._recipe.max_examples if split == "train" else None
        counting = self._options.counts is not False and (is_small or self._needs_counts(split))
        spans = [self._spans_of(source, surveyor, counting, limit) for source in sources]
        if limit and (sizes := np.array([size_of(own) for own in spans])).sum() > limit:
            spans = list(map(trim, spans, apportion(limit, sizes).tolist()))
        for source, own in zip(sources, spans, strict=True):
            if size_of(own) == 0:
                raise no_examples(source, ledger)
        if split in ("eval", "test"):
            self._cover_classes(split, writer, is_small, ledger)
        return {
            "parts": [[dataclasses.astuple(span) for span in own] for own in spans],
            "ledger": dataclasses.asdict(ledger),
            "record_bytes": record_bytes,
        }

    def _spans_of(
        self, source: Source, surveyor: Surveyor, counting: bool, limit: int | None
    ) -> list[FileSpan]:
        """A source's spans, with the user's `counts`. `counting` counts the other files."""
        given, skips = self._options.count_of, surveyor.reading.ledger.skip_faults
        if skips or (counting and None in map(given, source.files)):  # They are read anyway.
            wholes = [surveyor.whole_span(path) for path in source.files]
        else:
            wholes = surveyor.whole_spans(source.files)
            surveyor.check_lengths(wholes)
        if not skips:  # A given count would include the bad records.
            wholes = [replace(whole, count=given(whole.path)) for whole in wholes]
        if limit and size_of(wholes) is None:
            return surveyor.first_records(wholes, limit)
        spans = []
        for whole in wholes:
            spans += surveyor.count(whole) if counting and whole.count is None else [whole]
        return spans

    def _cover_classes(
        self, split: str, writer: StoreWriter, is_small: bool, ledger: Ledger
    ) -> None:
        """Raises `num_classes` to cover this split's labels. It reads only if it needs them."""
        surveyor, state = self._surveyor(split, writer), self.learnt.state
        surveyor.reading.ledger.skip_faults = True  # `_survey` reports the faults.
        job = self._sample(split, writer, surveyor, is_small)
        chunks = functools.cache(lambda: self._kind.load(job, state).chunks)
        labels = cover_classes(state.y, lambda names: chunks().select(names), ledger)
        self.learnt = self.learnt.amended(self._kind, {"y": labels})

    def _needs_counts(self, split: str) -> bool:
        """Whether to count a large split: if asked, if the feed needs it, or if it is cached."""
        recipe, paths = self._recipe, [source.files for source in self._sources[split]]
        if split == "predict":
            return self._options.counts is True
        flow, batching = self._options.flow(self._kind.shuffle, 1), self._kind.batching
        return (
            self._options.counts is True
            or recipe.on_error == "skip"
            or recipe.cache_dir is not None
            or len(paths) > 1
            or (split == "train" and can_shard_by_file(paths, flow, batching))
        )


def _hold_out_files(sizes: HoldOut, sources: Sources) -> dict[str, list[Source]]:
    """Moves whole files from train to eval and test: the same share of each source's."""
    found = {split: list(own) for split, own in sources.items()}
    if "train" not in found or not sizes:
        return found
    held: dict[str, list[str]] = {"eval": [], "test": []}
    for index, source in enumerate(sources["train"]):
        codes = sizes.at_random(len(source.files), "file(s) (streaming holds out whole files)")
        kept = itertools.compress(source.files, codes == TRAIN)
        found["train"][index] = replace(source, files=tuple(kept))
        held["eval"] += itertools.compress(source.files, codes == EVAL)
        held["test"] += itertools.compress(source.files, codes == TEST)
    return found | {split: [Source(split, tuple(own))] for split, own in held.items() if own}
