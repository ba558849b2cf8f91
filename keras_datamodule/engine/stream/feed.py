"""The `Feed` that reads files anew in every epoch. It is TensorFlow ops only, so it serialises."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_datamodule.compat.datasets import as_written, interleave
from keras_datamodule.engine.arrays import offsets_of
from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.randomness import key_of
from keras_datamodule.engine.plan.steps import Batching
from keras_datamodule.engine.stream.order import blend, overlapping, permutation, shuffle, thin
from keras_datamodule.engine.stream.spans import (
    Block,
    Dataset,
    FileSpan,
    Parse,
    Reader,
    SpanReader,
    size_of,
)
from keras_datamodule.engine.tfdata import sharding
from keras_datamodule.engine.tfdata.feed import pack, unpack

_GROUP_RECORDS = 4096  # A thread parses this many at a time, which spreads the cost of starting.


@dataclass(frozen=True)
class Stream:
    """What to read, and how its records become batches.

    Attributes:
        sources: The spans of each source. Several sources are a mixture, and need counts.
        parse: From serialised records to a `pack`ed batch.
        reader: From a file's name to its records. By default, files are TFRecord.
        dataset_fn: A user's own batching and parsing, given the records, `parse` and the size.
        record_bytes: If given, a longer record is an error.
    """

    sources: Sequence[Sequence[FileSpan]]
    parse: Parse
    reader: Reader | None = None
    dataset_fn: Callable[[Dataset, Parse, int], Dataset] | None = None
    record_bytes: int | None = None


@dataclass(frozen=True)
class Flow:
    """In which order, and where, a stream is read. The defaults read it here, as it is written.

    Attributes:
        shuffle_buffer: 0 leaves the records in the order in which they are read.
        interleave: How many files are read in turn.
        reader_threads: How many threads read files. It never changes the order.
        service: The address of a tf.data service, whose workers then share the files out.
    """

    shuffle_files: bool = False
    shuffle_buffer: int = 0
    interleave: int = 1
    reader_threads: int | None = None
    parse_threads: int | None = None
    service: str | None = None

    def block_size(self, batch_size: int) -> int:
        """How many records a file gives in its turn. Longer turns cost less, and mix less."""
        if self.interleave == 1:
            return 256
        return max(1, self.shuffle_buffer // self.interleave) if self.shuffle_buffer else batch_size


class StreamFeed:
    """One split's batches for one shard. An epoch is a function of the seed and its number.

    Attributes:
        steps: The batches in an epoch, if the spans are counted.
        has_fillers: Whether a batch may be filled up with rows of weight 0.
        by_file: Whether each shard reads only its own stretch of the files. Otherwise each reads
            all the records, and parses its own slice of every batch.
    """

    prefetch: int | None = None

    def __init__(self, stream: Stream, flow: Flow, batching: Batching, sampling: Sampling) -> None:
        self.stream, self.flow, self.batching, self.sampling = stream, flow, batching, sampling
        spans = [span for source in stream.sources for span in source]
        block_size = flow.block_size(batching.size)
        self._reader = SpanReader(spans, stream.reader, block_size, stream.record_bytes)
        self._bounds = offsets_of(np.array([len(source) for source in stream.sources])).tolist()
        self._sizes: list[Any] = [size_of(source) for source in stream.sources]
        self._quotas: list[Any] = [None]
        self._rows: list[int] | None = None  # The distinct sizes of the global batches.
        self.steps: int | None = None
        if None not in self._sizes:
            self._quotas = sampling.quotas(np.array([self._sizes]))[0].tolist()
            # Workers of a service each round their own share of `keep_rate`.
            if stream.dataset_fn is None and not (flow.service and sampling.keep_rate):
                self.steps, self._rows = batching.cut(sum(self._quotas))
        uneven = self._rows is None and (not batching.drop_remainder or bool(stream.dataset_fn))
        self.has_fillers = batching.shard.replicas > 1 and (
            uneven or any(rows % batching.shard.replicas for rows in self._rows or ())
        )
        self.by_file = (
            self.steps is not None
            and can_shard_by_file(stream.sources, flow, batching)
            and not any(span.bad for span in spans)
        )

    def epoch(self, epoch: tf.Tensor, start: tf.Tensor) -> Dataset:
        """The batches of an epoch from step `start` on. Those before are read, and not parsed."""
        if self.by_file:
            return self._parsed(self._own_batches(epoch).skip(start))
        if self.flow.service:
            return self._served(epoch, start)
        return self._batches(self._blocks(epoch), start)

    def _seed(self, epoch: tf.Tensor, *purpose: int | str) -> tf.Tensor:
        key = tf.constant(key_of(self.sampling.seed, *purpose) >> 2, tf.int64)
        return tf.stack([key, epoch])

    def _file_order(self, epoch: tf.Tensor, source: int) -> tf.Tensor:
        first, stop = self._bounds[source : source + 2]
        if not self.flow.shuffle_files:
            return tf.range(first, stop, dtype=tf.int64)
        return first + permutation(stop - first, self._seed(epoch, "files", source))

    def _read(self, stretches: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> Dataset:
        """Reads some records of several spans: (span indices, records to skip, records to take)."""
        width = self.flow.interleave
        threads = min(width, self.flow.reader_threads or os.cpu_count() or 1)
        each = Dataset.from_tensor_slices(stretches)
        return each.interleave(self._reader.read, width, 1, threads, deterministic=True)

    def _blocks(self, epoch: tf.Tensor) -> Dataset:
        """All the records of an epoch, in its order."""
        drawn = [source for source, quota in enumerate(self._quotas) if quota != 0]
        streams = [self._draw(epoch, source) for source in drawn]
        return blend(streams, [self._quotas[source] for source in drawn])

    def _draw(self, epoch: tf.Tensor, source: int) -> Dataset:
        """One source's records. A quota of 250 from 100 is two passes and a random half of one."""
        order = self._file_order(epoch, source)
        whole = self._read((order, tf.zeros_like(order), tf.gather(self._reader.counts, order)))
        size, quota = self._sizes[source], self._quotas[source]
        passes, share = (
            (quota // size, quota % size / size) if size else (0, self.sampling.keep_rate)
        )
        blocks = whole.repeat(passes) if passes > 1 else whole
        if share:
            rest = thin(whole, share, self._seed(epoch, "keep", source))
            blocks = blocks.concatenate(rest) if passes else rest
        return self._shuffled(blocks, self._seed(epoch, "records", source))

    def _shuffled(self, blocks: Dataset, seed: tf.Tensor) -> Dataset:
        if not self.flow.shuffle_buffer:
            return blocks
        # Under a service, only one worker would get the empty block that releases held records.
        return shuffle(blocks, self.flow.shuffle_buffer, seed, not self.flow.service)

    def _batches(self, blocks: Dataset, start: tf.Tensor) -> Dataset:
        """Cuts global batches, and makes this shard's slice of each."""
        size, shift, shard = self.batching.size, self.batching.shift, self.batching.shard
        drop_remainder = self.batching.drop_remainder
        if self.stream.dataset_fn is not None:
            records = blocks.map(as_written(lambda block: block.records)).unbatch()
            batches = self.stream.dataset_fn(records, self.stream.parse, size)
            return batches.skip(start).map(self._slice_parsed)
        if shift and shift < size:
            batches = overlapping(blocks, size, shift, drop_remainder)
        else:
            batches = blocks.rebatch(size, drop_remainder)

        @as_written
        def own_slice(block: Block) -> tuple[Block, tf.Tensor]:
            real = tf.size(block.places, tf.int64)
            rows, scale = sharding.shard_rows(real, shard, self.batching.training)
            return block.take(rows), scale

        batches = batches.skip(start)
        return self._parsed(batches.map(own_slice) if shard.replicas > 1 else batches)

    @as_written
    def _slice_parsed(self, *element: Any) -> Any:
        batch, shard = unpack(element if len(element) > 1 else element[0]), self.batching.shard
        if shard.replicas > 1:
            batch = sharding.slice_batch(batch, shard, True, self.batching.training)
        return pack(batch)

    def _own_batches(self, epoch: tf.Tensor) -> Dataset:
        """Treats the shuffled files as one sequence, and reads only this shard's stretch of it.

        All shards then take equal steps, however uneven the files. Only the last batch has fillers.
        """
        assert self.steps is not None and self._rows is not None
        shard, total, last = self.batching.shard, self._sizes[0], self._rows[-1]
        width, last_width = self.batching.size // shard.count, self._width(last)
        real = (self.steps - 1) * width + np.clip(
            last - last_width * np.arange(shard.count), 0, last_width
        )
        # Whatever `keep_rate` or `drop_remainder` leaves out is shared in proportion.
        borders = [total * int(before) // int(real.sum()) for before in offsets_of(real)]
        low, high = borders[shard.index : shard.index + 2]
        quota = int(real[shard.index])

        order = self._file_order(epoch, 0)
        counts = tf.gather(self._reader.counts, order)
        starts = tf.cumsum(counts, exclusive=True)
        skips, stops = (tf.clip_by_value(border - starts, 0, counts) for border in (low, high))
        mine = stops > skips
        blocks = self._read((order[mine], skips[mine], (stops - skips)[mine]))
        if quota < high - low:
            seed = self._seed(epoch, "keep", shard.index)
            blocks = thin(blocks, quota / (high - low), seed)
        blocks = self._shuffled(blocks, self._seed(epoch, "records", shard.index))
        if fillers := (self.steps - 1) * width + last_width - quota:
            any_record = (order[counts > 0][:1], tf.zeros([1], tf.int64), tf.ones([1], tf.int64))
            blocks = blocks.concatenate(self._read(any_record).repeat(fillers))
        scales = Dataset.from_tensors(tf.ones(width)).repeat(self.steps - 1)
        _, last_scale = sharding.shard_rows(
            tf.constant(last, tf.int64), shard, self.batching.training
        )
        scales = scales.concatenate(Dataset.from_tensors(last_scale))
        return Dataset.zip(blocks.rebatch(width), scales)

    def _width(self, rows: int) -> int:
        """This shard's rows of a global batch of `rows`, fillers included."""
        shard = self.batching.shard
        return -(-rows // shard.replicas) * shard.devices

    def _parsed(self, batches: Dataset, fix_rows: bool = True) -> Dataset:
        """Parses blocks. With several replicas, each comes paired with its rows' weight factors."""
        sizes = self._rows or [self.batching.size] * self.batching.drop_remainder
        widths = {self._width(rows) for rows in sizes}
        rows = widths.pop() if len(widths) == 1 and fix_rows else None

        def parse_group(window: Any) -> Dataset:
            blocks, scales = (window, None) if isinstance(window, Block) else window
            parsed = self._reader.parse(Dataset.zip(blocks), self.stream.parse, rows)
            return Dataset.zip(parsed, scales).map(_weighted) if self.has_fillers else parsed

        threads = self.flow.parse_threads or min(os.cpu_count() or 1, 8)
        group = int(np.clip(_GROUP_RECORDS // self.batching.size, 1, 16))
        return interleave(batches.window(group), parse_group, threads, group)

    def _served(self, epoch: tf.Tensor, start: tf.Tensor) -> Dataset:
        """Has the service's workers read and, where their batches can be joined, parse.

        Each worker ends on a short batch. Cutting their output again keeps the steps constant.
        """
        message = "A tf.data service keeps no order, so a run on it cannot start within an epoch."
        tf.debugging.Assert(tf.equal(start, 0), [message])
        blocks = self._blocks(epoch).rebatch(self.batching.size)
        if self.stream.dataset_fn is None:
            parsed = self._parsed(blocks, fix_rows=False)
            specs = tf.nest.flatten(parsed.element_spec)
            if all(isinstance(s, tf.TensorSpec) and s.shape[1:].is_fully_defined() for s in specs):
                whole = self.batching.drop_remainder or self._rows == [self.batching.size]
                return self._distribute(parsed).rebatch(self.batching.size, whole)
        return self._batches(self._distribute(blocks), start)

    def _distribute(self, dataset: Dataset) -> Dataset:
        service = tf.data.experimental.service
        with warnings.catch_warnings():  # It looks for options, and ours are set further down.
            warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")
            return dataset.apply(
                service.distribute(service.ShardingPolicy.DYNAMIC, self.flow.service)
            )


def can_shard_by_file(sources: Sequence[Sequence[Any]], flow: Flow, batching: Batching) -> bool:
    """Whether each shard could read its own files, once their records are counted."""
    enough_files = len(sources) == 1 and len(sources[0]) >= batching.shard.count > 1
    return enough_files and flow.shuffle_files and not batching.shift


@as_written
def _weighted(element: Any, scale: tf.Tensor) -> Any:
    return pack(sharding.scale_weights(unpack(element), scale))
