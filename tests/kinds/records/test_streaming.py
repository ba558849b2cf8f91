import collections
import gzip
import struct
import subprocess
import sys
import zlib

import google_crc32c
import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.module.core import Core
from keras_datamodule.module.inspection import inspect
from keras_datamodule.readers.files import access

LISTS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
NUMBERED = {"features": ["n"], "label": "y", "streaming": True}
LARGE = {"sample_bytes": 30}  # Makes a few records count as too many to read ahead.


def example(**features):
    message = tf.train.Example()
    for name, values in features.items():
        if values:
            getattr(message.features.feature[name], LISTS[type(values[0])]).value.extend(values)
    return message.SerializeToString(deterministic=True)


def numbered(numbers):
    return [example(n=[n], y=[n % 2]) for n in numbers]


def write(path, records, change=bytes):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    path.write_bytes(change(path.read_bytes()))
    return path


def shards(folder, count, size):
    folder.mkdir(exist_ok=True)
    for i in range(count):
        write(folder / f"part-{i:02}", numbered(range(i * size, (i + 1) * size)))
    return folder


def seen(dataset):
    return [int(n) for batch in dataset for n in batch[0]["n"].numpy()]


def parse_line(lines):
    numbers = tf.strings.to_number(lines, tf.int32)
    return {"n": numbers, "y": numbers % 2}


def test_both_paths_give_identical_eval_batches(tmp_path):
    rng = np.random.default_rng(0)
    records = [
        example(
            vector=rng.normal(size=3).tolist(),
            sometimes=[float(i)] * (i % 3 > 0),
            count=[i] * (i % 4 > 0),
            city=[b"city %d" % (i % 5)],
            tags=[b"a", b"b", b"c"][: i % 4],
            s_indices=[i % 7, 7],
            s_values=[1.0, 2.0],
            label=[[b"no", b"yes"][i % 2]],
            weight=[1.0 + i],
        )
        for i in range(30)
    ]
    features = dict.fromkeys(["vector", "city", "tags"]) | {
        "sometimes": kdm.Numeric(default="mean"),
        "count": kdm.Numeric(dtype="int32", default=-1),
        "s": kdm.Sparse(8),
    }
    stored, streamed = (
        kdm.RecordDataModule(
            write(tmp_path / "train", records[:20], gzip.compress),
            eval=write(tmp_path / "eval", records[20:], zlib.compress),
            features=features,
            label="label",
            weight="weight",
            scale="standard",
            batch_size=4,
            streaming=streaming,
        ).prepare()
        for streaming in (False, True)
    )
    assert len(streamed.eval_dataset()) == 3
    assert Core(streamed).input_spec() == Core(stored).input_spec()
    for one, other in zip(stored.eval_dataset(), streamed.eval_dataset(), strict=True):
        tf.nest.assert_same_structure(one, other)
        for a, b in zip(*(tf.nest.flatten(batch, True) for batch in (one, other)), strict=True):
            np.testing.assert_array_equal(a.numpy(), b.numpy(), strict=True)


def test_holds_out_whole_files_and_reshuffles_each_pass(tmp_path):
    data = kdm.RecordDataModule(shards(tmp_path, 20, 3), eval_size=0.05, batch_size=8, **NUMBERED)
    train = data.train_dataset()
    first, second, held = seen(train), seen(train), seen(data.eval_dataset())
    assert held == [held[0], held[0] + 1, held[0] + 2] and held[0] % 3 == 0
    assert sorted(first + held) == sorted(second + held) == list(range(60))
    assert first != second
    assert len(train) == 8
    assert seen(data.train_dataset_from(5).take(6)) == first[40:] + second[:24]


def test_file_keep_rate_and_max_examples_fix_a_subset(tmp_path):
    options = {"file_keep_rate": 0.4, "max_examples": 6, **NUMBERED, **LARGE}
    data = kdm.RecordDataModule(shards(tmp_path, 5, 10), **options)
    train = data.train_dataset()
    first = sorted(seen(train))
    assert [n % 10 for n in first] == [0, 1, 2, 0, 1, 2]
    assert sorted(seen(train)) == first
    assert data.num_examples("train") == 6


def test_the_length_of_large_files_is_known_if_given_asked_for_or_cached(tmp_path):
    folder = shards(tmp_path / "data", 2, 5)

    def steps(**options):
        return kdm.RecordDataModule(
            folder, batch_size=4, **NUMBERED, **LARGE, **options
        ).steps_per_epoch

    assert steps() is None
    assert steps(counts=True) == 3
    with pytest.raises(ValueError, match="`counts`.*part-00"):
        steps(counts={"train": 10})
    assert steps(counts={"part-00": 5, folder / "part-01": 5}) == 3
    assert steps(cache_dir=tmp_path / "cache") == steps(cache_dir=tmp_path / "cache") == 3
    write(folder / "part-01", numbered(range(9)))
    assert steps(cache_dir=tmp_path / "cache") == 4


def test_a_mixture_streams_by_its_weights(tmp_path):
    sources = [
        write(tmp_path / "a", numbered(range(90))),
        write(tmp_path / "b", numbered(range(90, 100))),
    ]
    data = kdm.RecordDataModule(kdm.Mixture(sources, [1, 1]), **NUMBERED, **LARGE)
    times = collections.Counter(seen(data.train_dataset()))
    assert times.total() == 100
    assert [times[n] for n in range(90, 100)] == [5] * 10


def test_a_truncated_file_is_named_or_skipped_and_counted(tmp_path):
    for i, change in enumerate([bytes, gzip.compress, lambda content: content[:-5]]):
        write(tmp_path / f"part-{i}", numbered(range(3 * i, 3 * i + 3)), change)
    with pytest.raises(kdm.DataError, match="part-2, record 3"):
        kdm.RecordDataModule(tmp_path, **NUMBERED).prepare()
    data = kdm.RecordDataModule(tmp_path, batch_size=4, on_error="skip", **NUMBERED)
    with pytest.warns(UserWarning, match="Skipped 1 bad record.*part-2, record 3"):
        train = data.train_dataset()
    assert len(train) == 2
    assert sorted(seen(train)) == list(range(8))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.filterwarnings("ignore:Skipped")
def test_skipping_keeps_every_good_record_after_damage(tmp_path, pack):
    records = numbered(range(12))
    records[7], records[9] = example(n=[7]), b"\xff"
    span = len(records[0]) + 16

    def damage(content):
        content = bytearray(content)
        content[2 * span + 1] ^= 1
        content[4 * span + 20] ^= 1
        return pack(content)

    path = write(tmp_path / "part", records, damage)
    data = kdm.RecordDataModule(path, shuffle=False, on_error="skip", **NUMBERED)
    assert seen(data.train_dataset()) == [0, 1, 3, 5, 6, 8, 10, 11]
    assert data.describe().splits["train"]["notes"] == {"bad records skipped": 4}
    fewer = kdm.RecordDataModule(path, shuffle=False, on_error="skip", max_examples=6, **NUMBERED)
    assert seen(fewer.train_dataset()) == [0, 1, 3, 5, 6, 8]


@pytest.mark.filterwarnings("ignore:Skipped")
def test_max_examples_takes_the_first_good_records_of_each_damaged_file(tmp_path):
    def damage(content):
        content = bytearray(content)
        content[3 * len(content) // 10 + 20] ^= 1
        return content

    for i in range(2):
        write(tmp_path / f"part-{i}", numbered(range(10 * i, 10 * i + 10)), damage)
    data = kdm.RecordDataModule(tmp_path, on_error="skip", max_examples=8, **NUMBERED)
    assert sorted(seen(data.train_dataset())) == [0, 1, 2, 4, 10, 11, 12, 14]


def test_a_fault_in_eval_names_file_record_and_feature(tmp_path):
    train = write(tmp_path / "train", numbered(range(4)))
    held = write(tmp_path / "held", [*numbered(range(2)), example(n=[2], y=[0, 1])])
    with pytest.raises(kdm.DataError, match=r"held, record 3: .*\by\b"):
        kdm.RecordDataModule(train, eval=held, **NUMBERED).prepare()


@pytest.mark.parametrize(
    "change",
    [lambda content: content + content[:5], lambda content: gzip.compress(content)[:-4] + b"more"],
)
@pytest.mark.slow
def test_a_cut_that_tensorflow_overlooks_is_still_named(tmp_path, change):
    write(tmp_path / "a", numbered(range(100)))
    write(tmp_path / "b", numbered(range(100)), change)
    train = kdm.RecordDataModule(tmp_path, **NUMBERED, **LARGE).train_dataset()
    with pytest.raises(tf.errors.OpError, match=r"/b, record \d+ or soon after"):
        seen(train)


def test_any_format_plugs_in_and_lookup_tables_work(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\nbird\n")

    def parse_fn(lines):
        entries = tf.lookup.KeyValueTensorInitializer(["cat", "dog"], [1, 2])
        return {"n": tf.lookup.StaticHashTable(entries, 0).lookup(lines)}, tf.strings.length(lines)

    options = {"reader": tf.data.TextLineDataset, "parse_fn": parse_fn, "shuffle": False}
    data = kdm.RecordDataModule(tmp_path, streaming=True, **options)
    assert seen(data.train_dataset()) == [1, 2, 0]
    assert [x["n"].numpy().tolist() for x in data.predict_dataset(tmp_path)] == [[1, 2, 0]]


def test_a_saved_module_finds_its_functions_without_importing(tmp_path):
    (path := tmp_path / "numbers.txt").write_text("1\n2\nthree\n")
    options = {"reader": "tensorflow:data.TextLineDataset", "parse_fn": parse_line, "label": "y"}
    with pytest.raises(kdm.DataError, match="numbers.txt, record 3.*three"):
        kdm.RecordDataModule(path, streaming=True, **options).prepare()
    path.write_text("1\n2\n3\n")
    kdm.RecordDataModule(path, streaming=True, **options).save(tmp_path / "saved")
    objects = {"parse_line": parse_line, "TextLineDatasetV2": tf.data.TextLineDataset}
    [x] = kdm.load(tmp_path / "saved", objects).predict_dataset(path)
    assert {name: value.numpy().tolist() for name, value in x.items()} == {"n": [1, 2, 3]}


def test_dataset_fn_replaces_batching_and_parsing(tmp_path):
    def dataset_fn(records, parse_fn, batch_size):
        return records.shard(2, 0).batch(batch_size).map(parse_fn)

    folder = shards(tmp_path, 2, 5)
    data = kdm.RecordDataModule(folder, dataset_fn=dataset_fn, shuffle=False, **NUMBERED)
    assert seen(data.train_dataset()) == [0, 2, 4, 6, 8]
    assert data.steps_per_epoch is None


def test_streams_remote_files():
    with tf.io.TFRecordWriter("ram://streamed/part-0", "GZIP") as writer:
        writer.write(example(n=[7], y=[1]))
    assert seen(kdm.RecordDataModule("ram://streamed/part-*", **NUMBERED).train_dataset()) == [7]


def test_the_graph_serialises(tmp_path):
    path = write(tmp_path / "part", [example(n=[n], y=[b"ab"[n % 2 :]]) for n in range(9)])
    dataset = kdm.RecordDataModule(path, **NUMBERED).train_dataset_from(0)
    graph = dataset._as_serialized_graph()
    assert b"PyFunc" not in graph.numpy()
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
    restored = tf.data.experimental.from_variant(variant, dataset.element_spec)
    assert seen(restored.take(2)) == seen(dataset.take(2))


@pytest.mark.slow
def test_predictions_have_their_ids_and_class_names(tmp_path):
    records = [example(key=[b"k%d" % n], n=[n], y=[[b"even", b"odd"][n % 2]]) for n in range(3)]
    data = kdm.RecordDataModule(write(tmp_path / "part", records), id="key", **NUMBERED)
    inputs = data.keras_inputs()
    model = keras.Model(inputs, keras.ops.one_hot(keras.ops.cast(inputs["n"], "int32") % 2, 2))
    for source in tmp_path / "part", {"key": ["k0", "k1", "k2"], "n": [0, 1, 2]}:
        frame = kdm.predict(model, data, source)
        assert frame[:, :2].rows() == [("k0", "even"), ("k1", "odd"), ("k2", "even")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"streaming": False, "shuffle_buffer": 5}, "`shuffle_buffer` applies only to streaming"),
        ({"eval": {"n": [1]}}, "reads files"),
        ({"group": "n"}, "`group`"),
        ({"parse_fn": parse_line}, "`parse_fn` can't be combined with `features`"),
        ({"counts": False, "on_error": "skip"}, "needs the records counted"),
        ({"service": "127.0.0.1:1", "num_shards": 2}, "`num_shards`"),
        ({"interleave": 0}, "`interleave`"),
    ],
)
def test_refuses_what_the_path_cannot_give(options, message):
    with pytest.raises(ValueError, match=message):
        kdm.RecordDataModule("part", **{**NUMBERED, **options})


def test_one_file_cannot_be_held_out_of(tmp_path):
    with pytest.raises(kdm.DataError, match="streaming holds out whole files"):
        kdm.RecordDataModule(shards(tmp_path, 1, 9), eval_size=0.2, **NUMBERED).prepare()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"keep_rate": 0.5}])
def test_passes_the_conformance_check(tmp_path, options):
    folder = shards(tmp_path, 5, 5)
    data = kdm.RecordDataModule(folder, eval_size=1, batch_size=6, **NUMBERED, **options)
    kdm.testing.check_datamodule(data)


SERVER = """
import sys
import tensorflow as tf
service = tf.data.experimental.service
if sys.argv[1:]:
    server = service.WorkerServer(service.WorkerConfig(sys.argv[1], "127.0.0.1:%port%"))
    print("ready", flush=True)
else:
    server = service.DispatchServer()
    print("127.0.0.1:" + server.target.rpartition(":")[2], flush=True)
server.join()
"""


@pytest.mark.slow
def test_a_dispatcher_and_two_workers_deliver_each_record_once(tmp_path):
    servers = []

    def start(*arguments):
        command = [sys.executable, "-c", SERVER, *arguments]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return servers[-1].stdout

    for i in range(12):
        rows = range(i * 101, (i + 1) * 101)
        records = [example(n=[n], tags=[b"a"] * (n % 3), y=[b"ab"[n % 2 :]]) for n in rows]
        write(tmp_path / f"part-{i}", records)
    try:
        address = start().readline().strip()
        assert [out.readline() for out in [start(address), start(address)]] == ["ready\n"] * 2
        for features in ["n"], ["n", "tags"]:
            options = {**NUMBERED, "features": features, "interleave": 2, "service": address}
            data = kdm.RecordDataModule(tmp_path, batch_size=50, **options)
            train = data.train_dataset()
            for _ in range(2):
                batches = list(train)
                assert [len(y) for _, y in batches] == [50] * 24 + [12]
                assert sorted(seen(batches)) == list(range(1212))
        inputs = data.keras_inputs()
        model = keras.Model(inputs, keras.layers.Dense(1)(keras.ops.expand_dims(inputs["n"], 1)))
        model.compile("adam", "mse")
        with pytest.warns(UserWarning, match="service keeps no order.*end of each epoch only"):
            kdm.fit(model, data, epochs=1, checkpoint_dir=tmp_path / "_run", checkpoint_every=2)
        assert int(model.optimizer.iterations) == 25
        with pytest.raises(tf.errors.OpError, match="cannot start within an epoch"):
            next(iter(data.train_dataset_from(1)))
    finally:
        for server in servers:
            server.kill()
            server.communicate()


@pytest.mark.parametrize("streaming", [False, True])
def test_num_classes_covers_the_integer_labels_of_eval_and_test(tmp_path, streaming):
    sources = {
        split: write(tmp_path / split, [example(n=[1], y=[y]) for y in labels])
        for split, labels in {"train": [0, 1, 2], "eval": [0, 5], "test": [3, 4]}.items()
    }
    data = kdm.RecordDataModule(**sources, label="y", streaming=streaming)
    assert data.num_classes == 6
    outside = 'labels of "y" outside the range of train\'s'
    assert [own["notes"].get(outside) for own in data.describe().splits.values()] == [None, 1, 2]
    data.save(tmp_path / "saved")
    write(sources["eval"], [example(n=[1], y=[9])])
    assert kdm.load(tmp_path / "saved").prepare().num_classes == 6


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_counting_finds_a_packed_file_that_is_cut_inside_a_header(tmp_path, pack):
    path = write(tmp_path / "a", numbered(range(100)), lambda whole: pack(whole + whole[:7]))
    with pytest.raises(kdm.DataError, match="/a, record 101"):
        kdm.RecordDataModule(path, counts=True, **NUMBERED, **LARGE).prepare()


@pytest.mark.filterwarnings("ignore:Skipped")
def test_the_label_of_a_skipped_record_is_no_class(tmp_path):
    train = write(tmp_path / "train", numbered(range(4)))
    held = write(tmp_path / "eval", [example(n=[1], y=[2]), example(y=[7])])
    assert kdm.RecordDataModule(train, eval=held, on_error="skip", **NUMBERED).num_classes == 3


@pytest.mark.parametrize("options", [{"as_matrix": True}, {"features": {"s": kdm.Sparse(4)}}])
def test_inspect_decodes_a_streamed_batch(tmp_path, options):
    records = [example(n=[n], y=[b"a"], s_idx=[1], s_val=[2.0]) for n in (10, 30)]
    options = {"label": "y", "scale": "standard", "shuffle": False, **options}
    data = kdm.RecordDataModule(write(tmp_path / "part", records), streaming=True, **options)
    batch = inspect(data)["batch"]
    assert batch["y"] == ["a", "a"]
    assert batch["x[n]"] == [10, 30] if data.as_matrix else batch["x[s]"]["values"] == [2, 2]


def claim_a_terabyte(content):
    length = struct.pack("<Q", 1 << 40)
    crc = google_crc32c.value(length)
    return content + length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


@pytest.mark.parametrize("counts", [None, False, {"part-01": 51}])
def test_a_header_beyond_the_limit_is_refused_before_tensorflow_sees_it(tmp_path, counts):
    write(shards(tmp_path, 1, 50) / "part-01", numbered(range(50)), claim_a_terabyte)
    data = kdm.RecordDataModule(tmp_path, counts=counts, **NUMBERED, **LARGE)
    with pytest.raises(kdm.DataError, match="part-01, record 51: has 1,099,511,627,776 bytes"):
        data.prepare()


def test_a_packed_record_beyond_the_limit_is_an_error_while_streaming(tmp_path):
    long = example(n=[0], y=[0], padding=[b"x" * 5000])
    write(shards(tmp_path, 1, 50) / "part-01", [long], gzip.compress)
    data = kdm.RecordDataModule(tmp_path, limits={"record_bytes": 999}, **NUMBERED, **LARGE)
    with pytest.raises(tf.errors.InvalidArgumentError, match="part-01, record 1 .* limit of 999"):
        list(data.train_dataset())


def test_few_remote_shards_are_opened_while_preparing(tmp_path, monkeypatch):
    folder = f"ram://{tmp_path.name}"
    for i in range(40):
        suffix, packing = (".gz", "GZIP") if i % 2 else ("", "")
        with tf.io.TFRecordWriter(f"{folder}/part-{i:02}{suffix}", packing) as writer:
            for record in numbered(range(i * 3, i * 3 + 3)):
                writer.write(record)
    opened, open_raw = set(), access.open_raw
    monkeypatch.setattr(access, "open_raw", lambda path: opened.add(path) or open_raw(path))
    data = kdm.RecordDataModule(f"{folder}/part-*", **NUMBERED, **LARGE)
    assert sorted(seen(data.train_dataset())) == list(range(120))
    assert 0 < len(opened) <= 8
