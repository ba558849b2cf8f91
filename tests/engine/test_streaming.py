import collections

import numpy as np
import pytest
import tensorflow as tf

from keras_datamodule.engine.plan.order import Sampling
from keras_datamodule.engine.plan.steps import Batching, Shard
from keras_datamodule.engine.stream.feed import Flow, Stream, StreamFeed
from keras_datamodule.engine.stream.spans import FileSpan

SHUFFLED = Flow(shuffle_files=True, shuffle_buffer=16, interleave=2)


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def parse(records):
    numbers = tf.strings.to_number(records, tf.int32)
    return numbers, numbers


@pytest.fixture
def write(tmp_path):
    """Writes files of consecutive numbers, and returns them as counted parts."""

    def write(*sizes, start=0, counted=True):
        parts = []
        for size in sizes:
            path = str(tmp_path / f"from-{start}-size-{size}")
            with tf.io.TFRecordWriter(path) as writer:
                for number in range(start, start + size):
                    writer.write(b"%d" % number)
            parts.append(FileSpan(path, count=size if counted else None))
            start += size
        return parts

    return write


def feed_of(*sources, flow=None, size=4, sampling=None, reader=None, **batching):
    stream = Stream(sources, parse, reader)
    return StreamFeed(stream, flow or Flow(), Batching(size, **batching), sampling or Sampling())


def batches(feed, epoch=0, start=0):
    dataset = feed.epoch(tf.constant(epoch, tf.int64), tf.constant(start, tf.int64))
    found = list(dataset.as_numpy_iterator())
    assert feed.steps in (None, start + len(found))
    return found


def numbers(feed, epoch=0, start=0):
    return [batch[0].tolist() for batch in batches(feed, epoch, start)]


def flat(lists):
    return [number for batch in lists for number in batch]


@pytest.mark.parametrize("counted", [True, False])
def test_reads_files_in_order_across_their_borders(write, counted):
    feed = feed_of(write(7, 0, 3, counted=counted))
    assert numbers(feed) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert feed.steps == (3 if counted else None)


def test_an_epoch_is_a_function_of_seed_and_number_and_replays(write):
    parts = write(300, 20, 1, 79)
    feed = feed_of(parts, flow=SHUFFLED)
    first, second = numbers(feed), numbers(feed, 1)
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(400))
    assert first != second
    threaded = Flow(True, 16, 2, reader_threads=2, parse_threads=3)
    assert numbers(feed_of(parts, flow=threaded), 1, start=37) == second[37:]
    assert numbers(feed_of(parts, flow=SHUFFLED, sampling=Sampling(seed=1))) not in (first, second)


def test_files_can_be_shuffled_while_their_records_are_not(write):
    found = numbers(feed_of(write(*[4] * 6), flow=Flow(shuffle_files=True)))
    assert found != sorted(found) == np.arange(24).reshape(6, 4).tolist()


def test_interleaved_files_take_turns(write):
    found = numbers(feed_of(write(4, 6), flow=Flow(interleave=2), size=2))
    assert found == [[0, 1], [4, 5], [2, 3], [6, 7], [8, 9]]


@pytest.mark.parametrize("counted", [True, False])
def test_keep_rate_draws_an_equal_share_anew_under_a_global_seed(write, counted):
    tf.random.set_seed(0)
    feed = feed_of(write(5000, 1, counted=counted), size=999, sampling=Sampling(keep_rate=0.3))
    first, second = flat(numbers(feed)), flat(numbers(feed, 1))
    tf.random.set_seed(None)
    assert len(set(first)) == len(set(second)) == len(first) == 1500
    assert first == sorted(first)
    assert 350 < len(set(first) & set(second)) < 550


@pytest.mark.parametrize(
    ("size", "drop", "expected"),
    [
        (6, False, [[0, 1, 2, 3], [2, 3, 4, 5]]),
        (7, False, [[0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 6]]),
        (7, True, [[0, 1, 2, 3], [2, 3, 4, 5]]),
        (2, False, [[0, 1]]),
    ],
)
def test_batches_overlap_by_their_shift(write, size, drop, expected):
    assert numbers(feed_of(write(size), shift=2, drop_remainder=drop)) == expected


@pytest.mark.slow
def test_a_mixture_takes_its_shares_evenly(write):
    sampling = Sampling(weights=[1, 0, 1])
    sources = write(90), write(5, start=500), write(4, 6, start=100)
    found = numbers(feed_of(*sources, flow=SHUFFLED, sampling=sampling, size=10, training=True))
    assert len(found) == 11
    assert all(sum(number < 100 for number in batch) == 5 for batch in found[:10])
    times = collections.Counter(flat(found))
    assert {times[number] for number in range(100, 110)} == {5, 6}  # 52 of the 105.
    assert max(times[number] for number in range(90)) == 1
    assert max(times) < 500


@pytest.mark.parametrize(
    ("sizes", "counted", "by_file"),
    [((12,), True, False), ((20, 1, 4), True, True), ((20, 1, 4), False, False)],
)
def test_shards_take_equal_steps_and_share_every_record_once(write, sizes, counted, by_file):
    parts = write(*sizes, counted=counted)
    feeds = [
        feed_of(parts, flow=SHUFFLED, size=6, training=True, shard=Shard(3, index))
        for index in range(3)
    ]
    assert [feed.by_file for feed in feeds] == [by_file] * 3
    shards = [batches(feed, epoch=1) for feed in feeds]
    real = []
    for step in zip(*shards, strict=True):
        x = np.concatenate([batch[0] for batch in step])
        weights = np.concatenate([batch[2] if batch[2:] else np.ones(2) for batch in step])
        assert len({len(batch[0]) for batch in step}) == 1
        assert weights.mean() == pytest.approx(1)
        real += x[weights > 0].tolist()
    assert sorted(real) == list(range(sum(sizes)))


@pytest.mark.slow
def test_shards_by_file_share_what_keep_rate_keeps(write):
    options = {"flow": SHUFFLED, "sampling": Sampling(keep_rate=0.5), "drop_remainder": True}
    parts = write(30, 9, 4)
    one, other = (flat(numbers(feed_of(parts, shard=Shard(2, i), **options))) for i in range(2))
    assert len(one) == len(other) == 10
    assert len({*one, *other}) == 20


def test_a_late_fault_names_its_file(write):
    [sound, cut] = write(3, 600, counted=False)
    with open(cut.path, "r+b") as file:
        file.truncate(file.seek(0, 2) - 5)
    with pytest.raises(tf.errors.OpError, match="from-3-size-600, record 513 or soon after"):
        numbers(feed_of([sound, cut]))


def test_a_file_that_has_gone_is_named_and_not_waited_for():
    with pytest.raises(tf.errors.OpError, match="gone.tfrecord, record 1"):
        numbers(feed_of([FileSpan("gone.tfrecord")]))


@pytest.mark.parametrize("count", [4, 6])
def test_a_wrong_count_names_its_file(write, count):
    [part] = write(5)
    with pytest.raises(tf.errors.OpError, match=f"size-5: the file does not have the {count} rec"):
        numbers(feed_of([FileSpan(part.path, count=count)]))


def test_a_record_that_fails_to_parse_is_named_even_when_shuffled(tmp_path):
    (tmp_path / "lines").write_text("1\n2\nthree\n4\n5\n")
    options = {"flow": SHUFFLED, "reader": tf.data.TextLineDataset}
    with pytest.raises(tf.errors.OpError, match="lines, record 3: the record cannot be parsed"):
        numbers(feed_of([FileSpan(str(tmp_path / "lines"))], **options))
    skipping = feed_of([FileSpan(str(tmp_path / "lines"), count=5, bad=[3])], **options)
    assert sorted(flat(numbers(skipping))) == [1, 2, 4, 5]


@pytest.mark.slow
def test_a_service_gives_whole_batches_and_each_record_once(write):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer(service.DispatcherConfig(protocol="grpc"))
    address = "127.0.0.1:" + dispatcher.target.rpartition(":")[2]
    config = service.WorkerConfig(address, worker_address="127.0.0.1:%port%")
    workers = [service.WorkerServer(config) for _ in range(2)]
    feed = feed_of(write(30, 9, 4, 7), flow=Flow(True, 16, 2, service=f"grpc://{address}"))
    for epoch in range(2):
        found = numbers(feed, epoch)
        assert [len(batch) for batch in found] == [4] * 12 + [2]
        assert sorted(flat(found)) == list(range(50))
    del workers
