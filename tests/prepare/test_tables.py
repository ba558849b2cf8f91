"""Records that are prepared in pieces come out as one machine's."""

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

import keras_datamodule as kdm
from keras_datamodule.prepare.spread import worker

ROWS = 120


def table():
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "key": [f"k{i}" for i in range(ROWS)],
            "price": np.round(random.normal(50, 9, ROWS) + np.arange(ROWS), 2),
            "city": [None if i % 17 == 0 else f"c{i // 25}" for i in range(ROWS)],
            "shop": np.arange(ROWS) % 11,
            "day": [f"{1 + i // 5:02}/02/2020" for i in range(ROWS)],
            "y": ["ab"[i % 3 == 0] if i < 110 else "c" for i in range(ROWS)],
        }
    )


def in_files(frame, folder, count=3):
    for index, part in enumerate(frame.iter_slices(len(frame) // count)):
        part.write_csv(folder / f"part-{index}.csv")
    return str(folder / "part-*.csv")


@pytest.fixture
def reads(monkeypatch):
    """The first file of each piece that is read."""
    found, read = [], worker.steps.loaded_by

    def counted(kind, job, learnt):
        found.append((job.sources[0].files[0], getattr(job, "span", None)))
        return read(kind, job, learnt)

    monkeypatch.setattr(worker.steps, "loaded_by", counted)
    return found


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_one_large_file_is_cut_into_pieces(suffix, tmp_path, compare, reads):
    getattr(table(), "write_" + suffix.replace("jsonl", "ndjson"))(path := tmp_path / f"t.{suffix}")
    options = {"features": ["price", "city", "shop"], "label": "y", "id": "key"}
    compare(kdm.RecordDataModule, path, scale="standard", eval_size=0.2, test_size=9, **options)
    assert len({span for _, span in reads if span}) >= 4


@pytest.mark.parametrize(
    "options",
    [
        {"label": "y", "group": "shop", "scale": "robust"},
        {"label": "y", "split_by_time": "day", "scale": "minmax"},
        {"label": "price", "stratify": True},
        {"label": "shop"},
    ],
    ids=["group", "time", "deciles", "class ids"],
)
def test_the_hold_out_has_the_members_of_one_machine(options, tmp_path, compare):
    features = [name for name in ("price", "city") if name != options["label"]]
    files = in_files(table(), tmp_path)
    compare(kdm.RecordDataModule, files, features=features, eval_size=0.25, **options)


def test_a_mixture_and_its_eval_source(tmp_path, compare):
    frame = table().drop("key", "day")
    frame[:40].write_csv(tmp_path / "old.csv")
    frame.with_columns(shop=pl.col("shop") + 3).write_csv(tmp_path / "eval.csv")
    train = kdm.Mixture([tmp_path / "old.csv", in_files(frame, tmp_path)], [1, 2])
    data = compare(kdm.RecordDataModule, train, eval=tmp_path / "eval.csv", label="shop")
    assert data.num_classes == 14


def test_types_are_settled_over_all_the_pieces(tmp_path, compare):
    columns = {
        "late_fraction": [str(i) if i < 100 else f"{i}.5" for i in range(ROWS)],
        "late_words": [str(i % 5) if i < 60 or i == 61 else f"w{i % 7}" for i in range(ROWS)],
        "stray_word": [f"w{i % 9}" if i > 39 or i == 3 else str(i % 4) for i in range(ROWS)],
        "late_zero": [str(i) if i < 119 else "007" for i in range(ROWS)],
        "empty_at_first": [None if i < 50 else "xy"[i % 2] for i in range(ROWS)],
        "y": [str(i % 2) for i in range(ROWS)],
    }
    data = compare(kdm.RecordDataModule, in_files(pl.DataFrame(columns), tmp_path), label="y")
    types = ["float", "string", "string", "string", "string", "number"]
    assert list(data.learnt["column_types"].values()) == types


def test_a_decimal_comma_in_one_piece_explains_the_others(tmp_path, compare):
    (tmp_path / "a.csv").write_text("v;y\n" + "1.234;0\n2.500;1\n" * 3)
    (tmp_path / "b.csv").write_text("v;y\n" + "1,5;0\n2,25;1\n" * 3)
    data = compare(kdm.RecordDataModule, str(tmp_path / "?.csv"), label="y", shuffle=False)
    assert next(data.train_dataset().as_numpy_iterator())[0]["v"][0] == 1234


def test_pieces_that_agree_are_read_once(tmp_path, threads, reads):
    files = in_files(table().drop("key", "day"), tmp_path)
    kdm.RecordDataModule(files, label="y", cache_dir=tmp_path / "c").prepare(executor=threads)
    # The first is read again by the worker that merges the types.
    assert sorted(path[-5] for path, _ in reads) == ["0", "0", "1", "2"]


def test_tfrecords_get_the_lengths_of_all_their_files(tmp_path, compare):
    for file, length in enumerate([1, 1, 3]):
        with tf.io.TFRecordWriter(str(tmp_path / f"{file}.tfrecord")) as writer:
            for row in range(10):
                example = tf.train.Example()
                example.features.feature["tags"].int64_list.value.extend([row] * length)
                example.features.feature["y"].float_list.value.append(row / 2)
                writer.write(example.SerializeToString())
    compare(kdm.RecordDataModule, str(tmp_path / "*.tfrecord"), label="y", eval_size=5)


def with_bad_lines(folder):
    lines = table().drop("key", "day").write_csv().splitlines()
    lines[90], lines[111] = "oops,c1,3,a", "1.5,c1,3,"
    (path := folder / "t.csv").write_text("Sales by city\n\n" + "\n".join(lines))
    return path


def test_an_error_in_the_middle_of_a_file_has_its_line(tmp_path, threads):
    data = kdm.RecordDataModule(
        path := with_bad_lines(tmp_path), label="y", cache_dir=tmp_path / "c"
    )
    with pytest.raises(kdm.DataError, match=f'^{path}, line 93, column "price": "oops"'):
        data.prepare(executor=threads)


@pytest.mark.filterwarnings("ignore:Skipped 2 bad")
def test_skipped_records_add_up(tmp_path, compare):
    compare(kdm.RecordDataModule, with_bad_lines(tmp_path), label="y", on_error="skip", eval_size=9)


@pytest.mark.filterwarnings("ignore:Skipped")
def test_files_without_good_rows_are_no_fault_beside_others(tmp_path, compare):
    for name, text in enumerate(["", "v,y\n" + "1,a\n2,b\n" * 3, "v,y\n" + "3,\n" * 9]):
        (tmp_path / f"{name}.csv").write_text(text)
    (tmp_path / "3.csv").write_text("v,y" + "\n" * 30)
    compare(kdm.RecordDataModule, str(tmp_path / "?.csv"), label="y", on_error="skip")


def test_a_file_whose_cells_span_lines_is_read_whole(tmp_path, compare, reads):
    frame = table().select("y", note=pl.col("key") + "\n1,2\n3")
    frame.write_csv(tmp_path / "t.csv")
    compare(kdm.RecordDataModule, tmp_path / "t.csv", label="y")
    assert not any(span for _, span in reads)


def test_a_plain_prepare_reuses_the_store(tmp_path, threads, reads, assert_alike):
    options = {"label": "y", "features": ["price"], "cache_dir": tmp_path / "c"}
    spread = kdm.RecordDataModule(files := in_files(table(), tmp_path), **options)
    spread.prepare(executor=threads)
    reads.clear()
    assert_alike(kdm.RecordDataModule(files, **options).prepare(), spread)
    assert not reads
    assert not list((tmp_path / "c").glob(".*"))


def test_an_interrupted_preparation_keeps_its_pieces(tmp_path, threads, monkeypatch, assert_alike):
    files, encode, stored = in_files(table(), tmp_path), worker.steps.learn_and_encode, []
    options = {"label": "y", "features": ["price", "city"], "eval_size": 10}
    failures = [OSError("The network is down.")]

    def failing(kind, loaded, job, learnt):
        learnt = encode(kind, loaded, job, learnt)
        if job.sources[0].files[0].endswith("2.csv") and failures:
            raise failures.pop()
        stored.append(job.sources[0].files[0][-5])
        return learnt

    monkeypatch.setattr(worker.steps, "learn_and_encode", failing)
    with pytest.raises(OSError, match="network"):
        kdm.RecordDataModule(files, cache_dir=tmp_path / "c", **options).prepare(executor=threads)
    monkeypatch.setattr(worker.steps, "loaded_by", None)  # No piece is read again, either.
    data = kdm.RecordDataModule(files, cache_dir=tmp_path / "c", **options)
    data.prepare(executor=threads)
    assert sorted(stored) == ["0", "1", "2"]
    monkeypatch.undo()
    assert_alike(data, kdm.RecordDataModule(files, **options))


def test_what_cannot_be_spread_says_so(tmp_path, threads):
    files, cache = in_files(table(), tmp_path), {"cache_dir": tmp_path / "c"}
    with pytest.raises(ValueError, match="needs a `cache_dir`"):
        kdm.RecordDataModule(files, label="y").prepare(executor=threads)
    with pytest.raises(TypeError, match="get_executor"):
        kdm.RecordDataModule(files, label="y", **cache).prepare(executor="tcp://127.0.0.1:1")
    series = kdm.TimeSeriesDataModule(files, targets="price", window=4, horizon=1, **cache)
    with pytest.raises(ValueError, match="TimeSeriesDataModule can't be spread"):
        series.prepare(executor=threads)
    with pytest.warns(UserWarning, match="one worker prepares all of it"):
        kdm.RecordDataModule(table()["price", "y"], label="y", **cache).prepare(executor=threads)
