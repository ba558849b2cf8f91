"""Ranking, `read` subclasses and a user's own kind, prepared in pieces."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

import keras_datamodule as kdm


def documents(file):
    queries = np.repeat(np.arange(5), [2, 3, 1, 4, 2]) + 10 * file
    return pl.DataFrame(
        {"query": queries, "label": np.arange(12) % 3, "bm25": np.arange(12) * (file + 0.5)}
    )


def test_ranking_tables(tmp_path, compare):
    for file in range(3):
        documents(file).write_csv(tmp_path / f"{file}.csv")
    compare(kdm.RankingDataModule, str(tmp_path / "?.csv"), scale="standard", eval_size=4)


@pytest.mark.parametrize("side_files", [False, True])
def test_libsvm_has_the_width_of_all_its_files(side_files, tmp_path, compare):
    for file in range(3):
        lines = [
            f"{label} {'' if side_files else f'qid:{query} '}{int(file < 2)}:1 {2 + file}:{value}\n"
            for query, label, value in documents(file).rows()
        ]
        (tmp_path / f"{file}.txt").write_text("".join(lines))
        if side_files:
            (tmp_path / f"{file}.txt.query").write_text("2\n3\n1\n4\n2\n")
    compare(kdm.RankingDataModule, str(tmp_path / "?.txt"), eval_size=4)


def test_ranking_records_are_numbered_over_all_their_files(tmp_path, compare):
    for file in range(3):
        with tf.io.TFRecordWriter(str(tmp_path / f"{file}.tfrecord")) as writer:
            for query in documents(file).partition_by("query"):
                record = tf.train.SequenceExample()
                record.context.feature["words"].int64_list.value.extend([7] * (file + 1))
                lists = record.feature_lists.feature_list
                for _, label, value in query.rows():
                    lists["label"].feature.add().int64_list.value.append(label)
                    lists["bm25"].feature.add().float_list.value.append(value)
                writer.write(record.SerializeToString())
    compare(kdm.RankingDataModule, str(tmp_path / "*.tfrecord"), eval_size=4)


def test_a_query_in_two_files_is_refused(tmp_path, threads):
    for file in range(2):
        documents(0).write_csv(tmp_path / f"{file}.csv")
    data = kdm.RankingDataModule(str(tmp_path / "?.csv"), cache_dir=tmp_path / "c")
    with pytest.raises(kdm.DataError, match=r'"0" has documents in .*0\.csv and in .*1\.csv'):
        data.prepare(executor=threads)


@pytest.fixture
def clips(tmp_path):
    for file in range(8):
        (tmp_path / f"{file}.clip").write_text(" ".join(map(str, range(file, 2 * file + 4))))
    return str(tmp_path / "*.clip")


class Clips(kdm.DataModule):
    def read(self, path):
        name, samples = Path(path).stem, np.loadtxt(path, np.float32)
        x = kdm.Ragged.from_rows([samples, samples[:2]])
        yield {"x": x, "y": [f"c{int(name) // 3}"] * 2, "id": [name] * 2, "group": [name] * 2}


class ScaledClips(Clips):
    def learn_from_train(self, chunks):
        return {"peak": max(float(row.max()) for chunk in chunks for row in chunk["x"])}

    def encode_chunk(self, chunk, learnt):
        return {**chunk, "x": kdm.Ragged.from_rows([row / learnt["peak"] for row in chunk["x"]])}


def test_a_read_subclass(clips, compare):
    assert compare(Clips, clips, eval_size=4).class_names == ["c0", "c1", "c2"]


def test_learn_from_train_runs_on_one_worker_and_says_so(clips, compare):
    with pytest.warns(UserWarning, match="`learn_from_train` can't be spread"):
        compare(ScaledClips, clips, eval_size=4)


class Sums(kdm.RecordDataModule):
    def read(self, path):
        samples = np.loadtxt(path)
        yield {"v": samples if samples[0] > 4 else samples.astype(int), "y": samples % 2}


def test_a_table_from_a_read_hook(clips, compare):
    compare(Sums, clips, label="y", scale="standard", eval_size=0.2)


class SampleKind(kdm.Kind):
    def cut_at(self, path):
        return "file"

    def load(self, job, state):
        samples = np.concatenate([np.loadtxt(path, np.float32) for path in job.sources[0].files])
        job.count_units(len(samples))
        return samples

    def learn(self, loaded, is_train):
        return {"peak": self.pooled(lambda: loaded[is_train].max(initial=0), max)}

    def encode(self, loaded, state, job):
        job.part.append({"x": loaded / np.float32(state["peak"])})

    def examples(self, part, state, split, units):
        return kdm.Examples(units, lambda rows: kdm.Batch(part["x"][rows.ids]))


class SelfishKind(SampleKind):
    def learn(self, loaded, is_train):
        return {"peak": loaded.max()}


class Samples(kdm.DataModule):
    def make_kind(self):
        return SampleKind()


class SelfishSamples(kdm.DataModule):
    def make_kind(self):
        return SelfishKind()


def test_a_kind_of_your_own(clips, compare):
    compare(Samples, clips, eval_size=0.3)


def test_a_kind_that_learns_from_one_piece_alone_is_caught(clips, tmp_path, threads):
    with pytest.raises(kdm.DataError, match='its pieces differ in "learnt"'):
        SelfishSamples(clips, cache_dir=tmp_path / "c").prepare(executor=threads)
