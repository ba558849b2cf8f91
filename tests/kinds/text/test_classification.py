import gzip
import json
import warnings
from collections import Counter

import keras
import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm

REVIEWS = {"text": ["good film", "bad", "a very good film", "bad film"], "label": list("pnpn")}


def batches(dataset):
    return list(dataset.as_numpy_iterator())


def texts(data, dataset):
    """Each batch's texts, without filler rows."""
    found = []
    for batch in batches(dataset):
        x = batch[0] if isinstance(batch, tuple) else batch
        rows = [ids[mask] for ids, mask in zip(x["token_ids"], x["padding_mask"], strict=True)]
        real = batch[2] > 0 if isinstance(batch, tuple) and len(batch) == 3 else [True] * len(rows)
        found.append([data.decode(row) for row, keep in zip(rows, real, strict=True) if keep])
    return found


def flat(lists):
    return [item for items in lists for item in items]


def of_lengths(lengths):
    """Text number `i` is the word `w{i}`, repeated."""
    words = [" ".join([f"w{i}"] * length) for i, length in enumerate(lengths)]
    return {"text": words, "label": np.arange(len(words)) % 2}


def test_the_batch_layout():
    data = kdm.TextDataModule(REVIEWS, batch_size=2, shuffle=False)
    (x, y), _ = batches(data.train_dataset())
    assert data.tokenizer.vocabulary[4:] == ["film", "bad", "good", "a", "very"]
    assert x["token_ids"].tolist() == [[6, 4], [5, 0]]
    assert x["padding_mask"].tolist() == [[True, True], [True, False]]
    assert (x["token_ids"].dtype, y.tolist(), data.class_names) == (np.int32, [1, 0], ["n", "p"])
    assert {name: i.shape for name, i in data.keras_inputs().items()} == dict.fromkeys(
        x, (None, None)
    )
    assert (data.vocab_size, data.encode("good zzz"), data.decode([6, 1, 0])) == (
        9,
        [6, 1],
        "good <unk>",
    )


def test_aligned_files_give_text_labels_weights_and_scalars(tmp_path):
    columns = {
        "text": 'NA\n"a, b\n007',
        "label": "1.5\n2\n3\n",
        "w": "1\n0.5\n2\n",
        "age": "7\n8\n9\n",
    }
    for name, content in columns.items():
        (tmp_path / name).write_bytes(gzip.compress(content.encode()))
    files = {name: tmp_path / name for name in columns}
    data = kdm.TextDataModule(files, weight="w", features=["age"], tokenizer="char", shuffle=False)
    [(x, y, weights)] = batches(data.train_dataset())
    assert data.decode(x["token_ids"]) == ["NA", '"a, b', "007"]
    assert (x["age"].tolist(), y.tolist(), weights.tolist()) == (
        [7, 8, 9],
        [1.5, 2, 3],
        [1, 0.5, 2],
    )
    assert data.class_names is data.num_classes is None


def test_a_line_file_needs_no_header_when_only_text_is_read(tmp_path):
    (tmp_path / "new.txt").write_text("text\nbad, film\n\ngood\n")
    (tmp_path / "new.csv").write_text('text\n"bad, film"\n')
    data = kdm.TextDataModule(REVIEWS)
    assert texts(data, data.predict_dataset(tmp_path / "new.txt")) == [
        ["<unk>", "bad <unk> film", "", "good"]
    ]
    assert texts(data, data.predict_dataset(tmp_path / "new.csv")) == [["bad <unk> film"]]
    assert kdm.TextDataModule(tmp_path / "new.txt", label=None).num_examples() == 3


def test_a_bare_array_or_series_of_strings_is_the_text():
    data = kdm.TextDataModule(REVIEWS)
    for strings in np.array(["bad", "good film"]), pl.Series("other", ["bad", "good film"]):
        assert texts(data, data.predict_dataset(strings)) == [["bad", "good film"]]


def test_balanced_class_weights():
    data = kdm.TextDataModule(
        REVIEWS | {"label": list("pppn")}, class_weight="balanced", shuffle=False
    )
    np.testing.assert_allclose(batches(data.train_dataset())[0][2], [2 / 3] * 3 + [2], rtol=1e-6)


def test_a_file_named_like_trains_tables_is_a_table(tmp_path):
    pl.DataFrame(REVIEWS).write_csv(tmp_path / "train.txt", separator="\t")
    data = kdm.TextDataModule(tmp_path / "train.txt")
    assert texts(data, data.predict_dataset(tmp_path / "train.txt")) == [REVIEWS["text"]]


def test_several_texts_share_the_vocabulary():
    data = kdm.TextDataModule(
        REVIEWS | {"title": list("wxyz")}, text=["text", "title"], shuffle=False
    )
    [(x, _)] = batches(data.train_dataset())
    assert data.decode(x["title_token_ids"]) == list("wxyz")
    assert data.decode(x["token_ids"]) == REVIEWS["text"]


def test_the_vocabulary_knows_only_train():
    data = kdm.TextDataModule(of_lengths([1] * 20), eval_size=5)
    assert flat(texts(data, data.eval_dataset())) == ["<unk>"] * 5
    assert sorted(flat(texts(data, data.train_dataset()))) == sorted(data.tokenizer.vocabulary[4:])


def test_an_eval_label_that_train_lacks_names_its_line(tmp_path):
    (tmp_path / "eval.csv").write_text("text,label\nfine,p\nodd,q\n")
    with pytest.raises(kdm.DataError, match='eval.csv, line 3, column "label": "q" is not a class'):
        kdm.TextDataModule(REVIEWS, eval=tmp_path / "eval.csv").prepare()


def test_a_skipped_line_takes_its_label_with_it(tmp_path):
    (tmp_path / "text").write_bytes(b"one\ntw\xff\nthree\n")
    source = {"text": tmp_path / "text", "label": [1, 2, 3]}
    with pytest.raises(kdm.DataError, match="text, line 2: .*UTF-8"):
        kdm.TextDataModule(source).prepare()
    with pytest.warns(UserWarning, match="1 bad record"):
        data = kdm.TextDataModule(source, on_error="skip", shuffle=False).prepare()
    [(x, y)] = batches(data.train_dataset())
    assert (data.decode(x["token_ids"]), y.tolist()) == (["one", "three"], [1, 3])


def test_an_empty_file_among_others_is_named(tmp_path):
    (tmp_path / "a.txt").write_text("a\n")
    (tmp_path / "b.txt").write_text("")
    with pytest.raises(kdm.DataError, match="b.txt: .*empty"):
        kdm.TextDataModule(tmp_path, label=None).prepare()


def test_empty_and_long_examples_leave_training_only_and_are_counted():
    source = of_lengths([0, 2, 5, 3])
    data = kdm.TextDataModule(source, eval=source, max_length=3, too_long="drop", shuffle=False)
    assert texts(data, data.train_dataset()) == [["w1 w1", "w3 w3 w3"]]
    everything = [["", "w1 w1", "w2 w2 w2", "w3 w3 w3"]]
    assert (
        texts(data, data.eval_dataset()) == texts(data, data.predict_dataset(source)) == everything
    )
    splits = data.describe().splits
    assert splits["train"]["notes"] == {
        "empty examples dropped": 1,
        "examples dropped as too long": 1,
    }
    assert splits["eval"]["notes"] == {"examples truncated": 1}


def test_truncation_keeps_the_end_marker(tokenizer_json):
    source = {"text": ["the cat sat", "the"], "label": [0, 1]}
    pretrained = kdm.TextDataModule(source, tokenizer=tokenizer_json, max_length=4, shuffle=False)
    [(x, _)] = batches(pretrained.train_dataset())
    assert x["token_ids"].tolist() == [[5, 0, 1, 6], [5, 0, 6, 4]]
    assert x["padding_mask"].sum(axis=1).tolist() == [4, 3]  # Id 0 is a word here.
    learnt = kdm.TextDataModule(source, add_markers=True, max_length=3, shuffle=False)
    assert batches(learnt.train_dataset())[0][0]["token_ids"].tolist() == [[2, 4, 3]] * 2
    assert learnt.encode("the") == [2, 4, 3]


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_a_token_budget_with_a_multiple_loses_no_length(drop_remainder):
    source = of_lengths(list(range(1, 101)) * 10)
    data = kdm.TextDataModule(
        source, batch_tokens=4096, batch_multiple=4, drop_remainder=drop_remainder
    )
    dataset = data.train_dataset()
    shapes = [batch[0]["token_ids"].shape for batch in batches(dataset)]
    assert all(rows * width <= 4096 and rows % 4 == 0 for rows, width in shapes)
    assert len({width for _, width in shapes}) <= 16
    first, second = texts(data, dataset), texts(data, dataset)
    assert len(first) == len(second) == len(shapes) == len(dataset)
    assert {len(text.split()) for text in flat(first)} == set(range(1, 101))
    left_out = data.describe().splits["train"]["notes"].values()
    assert len(set(flat(first))) == len(flat(first)) == 1000 - sum(left_out)
    assert sum(left_out) <= 3 * 16 * drop_remainder
    assert [len(batch) for batch in first] != [len(batch) for batch in second]
    assert set(map(frozenset, first)) != set(map(frozenset, second))


def test_batches_by_examples_mix_lengths_and_still_have_few_widths():
    source = of_lengths(range(1, 101))
    data = kdm.TextDataModule(source, batch_size=3, shuffle=False)
    assert flat(texts(data, data.train_dataset())) == source["text"]
    assert len(data.train_dataset()) == 34
    assert len({x["token_ids"].shape[1] for x, _ in batches(data.train_dataset())}) == 16


@pytest.mark.parametrize(
    ("option", "buckets"),
    [
        ({"bucket_width": 4}, [[1, 2, 3, 4], [5, 6, 7, 8], [9]]),
        ({"bucket_boundaries": [2, 7]}, [[1, 2], [3, 4, 5, 6, 7], [8, 9]]),
    ],
)
def test_buckets_by_width_or_by_boundaries(option, buckets):
    source = of_lengths([5, 1, 9, 2, 8, 3, 7, 4, 6])
    data = kdm.TextDataModule(source, **option)
    found = [
        sorted(x["padding_mask"].sum(axis=1).tolist()) for x, _ in batches(data.train_dataset())
    ]
    assert sorted(found) == buckets
    assert flat(texts(data, data.predict_dataset(source))) == source["text"]


def test_a_fixed_width_on_request():
    data = kdm.TextDataModule(REVIEWS, max_length=6, pad_to_max_length=True, batch_tokens=13)
    assert data.element_spec[0]["token_ids"].shape == (2, 6)
    assert data.keras_inputs()["token_ids"].shape == (None, 6)
    assert batches(data.predict_dataset({"text": ["bad"]}))[0]["token_ids"].shape == (1, 6)


def test_an_example_over_the_budget_is_reported(tmp_path):
    pl.DataFrame(of_lengths([2, 9, 3])).write_csv(path := tmp_path / "a.csv")
    with pytest.raises(kdm.DataError, match="a.csv, line 3.*9 tokens alone exceed batch_tokens=8"):
        kdm.TextDataModule(path, batch_tokens=8).prepare()
    assert kdm.TextDataModule(path, batch_tokens=8, too_long="drop").num_examples() == 2


def test_a_mixture_weighs_its_sources_under_a_budget():
    sources = [
        {"text": ["a a a", "a"] * 45, "label": [0] * 90},
        {"text": ["b b"] * 10, "label": [1] * 10},
    ]
    data = kdm.TextDataModule(kdm.Mixture(sources, [1, 1]), batch_tokens=30)
    assert Counter(flat(y.tolist() for _, y in batches(data.train_dataset()))) == {0: 50, 1: 50}


def test_a_cached_store_serves_other_lengths_but_not_a_changed_vocabulary(tmp_path):
    (vocabulary := tmp_path / "vocab.txt").write_text("good\nbad\n")
    options = {"tokenizer": vocabulary, "cache_dir": tmp_path / "cache", "shuffle": False}
    kdm.TextDataModule(REVIEWS, **options).prepare()
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npy")}
    short = kdm.TextDataModule(REVIEWS, max_length=1, word_dropout=0.1, **options).prepare()
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npy")} == stamps
    assert short.element_spec[0]["token_ids"].shape[1] == 1
    vocabulary.write_text("bad\ngood\n")
    assert (
        batches(kdm.TextDataModule(REVIEWS, **options).train_dataset())[0][0]["token_ids"][0, 0]
        == 1
    )


@pytest.mark.parametrize("tokenizer", ["word", "bpe", "file"])
def test_a_saved_module_needs_no_other_file(tmp_path, tokenizer_json, tokenizer):
    pl.DataFrame(REVIEWS).write_csv(train := tmp_path / "train.csv")
    data = kdm.TextDataModule(train, tokenizer=tokenizer_json if tokenizer == "file" else tokenizer)
    new = {"text": ["the good cat", "größe"]}
    [before] = batches(data.predict_dataset(new))
    data.save(tmp_path / "saved")
    train.unlink()
    tokenizer_json.unlink()
    loaded = kdm.load(tmp_path / "saved")
    np.testing.assert_equal(batches(loaded.predict_dataset(new)), [before])
    assert (loaded.class_names, loaded.vocab_size) == (["n", "p"], data.vocab_size)


def test_a_subclass_reads_its_own_format(tmp_path):
    class Reviews(kdm.TextDataModule):
        def read(self, path):
            with open(path) as file:
                yield json.load(file)

    (tmp_path / "reviews.dat").write_text(json.dumps(REVIEWS))
    data = Reviews(tmp_path / "reviews.dat", shuffle=False)
    assert texts(data, data.train_dataset()) == [REVIEWS["text"]]


def test_predictions_join_back_by_id():
    data = kdm.TextDataModule(REVIEWS, id="key", batch_tokens=4)
    inputs = data.keras_inputs()
    length = keras.ops.sum(keras.ops.cast(inputs["padding_mask"], "float32"), axis=1)
    model = keras.Model(inputs, keras.ops.stack([1 - length / 5, length / 5], axis=1))
    frame = kdm.predict(model, data, {"key": ["007", "b", "c"], "text": ["a a a a", "a", ""]})
    assert frame.columns == ["key", "prediction", "probability"]
    assert frame.drop("probability").rows() == [("007", "p"), ("b", "n"), ("c", "n")]
    np.testing.assert_allclose(frame["probability"], [0.8, 0.8, 1], rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"too_long": "cut"},
        {"too_long": "drop"},
        {"pad_to_max_length": True},
        {"bucket_boundaries": [8, 4]},
        {"bucket_width": 2, "bucket_boundaries": [4]},
        {"batch_multiple": 5},
        {"word_dropout": 2},
        {"max_length": {"source": 3}},
        {"max_lenght": 3},
    ],
    ids=str,
)
def test_wrong_arguments_are_named_at_once(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        kdm.TextDataModule("absent.csv", **options)


def test_banking77_is_held_out_class_by_class(data_dir):
    data = kdm.TextDataModule(
        data_dir / "text/banking77/train.csv", label="category", eval_size=0.1
    )
    assert (data.num_examples("train"), data.num_examples("eval")) == (9003, 1000)
    for dataset in data.train_dataset(), data.eval_dataset():
        assert len(set(flat(y.tolist() for _, y in batches(dataset)))) == 77


def test_an_aligned_file_that_no_argument_names_is_reported(tmp_path):
    (stars := tmp_path / "stars.txt").write_text("1\n2\n3\n4\n")
    source = REVIEWS | {"stars": stars, "weight": [1, 2, 1, 2], "note": list("abcd")}
    with pytest.warns(UserWarning, match='Left out "stars", "weight" of `train`.*`features`'):
        data = kdm.TextDataModule(source).prepare()
    left_out = {"left out, as no argument names them": ["stars", "weight", "note"]}
    assert left_out.items() <= data.describe().detected["train"].items()
    with pytest.warns(UserWarning, match='Left out "stars"'):
        kdm.LanguageModelDataModule(source, sequence_length=2).prepare()
    with pytest.warns(UserWarning, match='Left out "stars"'):
        kdm.ParallelTextDataModule(source, source="text", target="note").prepare()
    with warnings.catch_warnings(action="error"):
        data.predict_dataset(source)
        named = kdm.TextDataModule(source, features=["Stars"], weight="weight", id="note")
        assert "left out" not in str(named.describe())


def test_num_classes_covers_the_integer_labels_of_every_split(tmp_path):
    train = REVIEWS | {"label": [0, 1, 2, 1]}
    held = REVIEWS | {"label": [0, 4, -1, 1]}
    data = kdm.TextDataModule(train, eval=held)
    assert data.num_classes == 5
    notes = data.describe().splits["eval"]["notes"]
    assert notes == {'labels of "label" outside the range of train\'s': 2}
    data.save(tmp_path)
    assert kdm.load(tmp_path).num_classes == 5


@pytest.mark.parametrize("split_seed", range(4))
def test_a_rare_class_that_the_hold_out_takes_whole_keeps_an_id(split_seed):
    rows = {"text": ["a"] * 10, "label": list("aaaabbbbcd")}
    data = kdm.TextDataModule(rows, eval_size=0.5, split_seed=split_seed)
    assert data.class_names == ["a", "b", "c", "d"]


def test_a_source_or_a_tokenizer_in_the_wrong_form_is_told_the_right_one(tmp_path):
    for texts in (["good film"], "Is it good?"):
        with pytest.raises(kdm.DataError, match=r'in a dict: \{"text": \['):
            kdm.TextDataModule(REVIEWS).predict_dataset(texts)
    (path := tmp_path / "train.txt").write_text("good film\nbad film\n")
    with pytest.raises(kdm.DataError, match='"text": FILE, "label": FILE'):
        kdm.TextDataModule(path).prepare()
    with pytest.raises(kdm.DataError, match="hf://NAME"):
        kdm.TextDataModule(REVIEWS, tokenizer="some/model").prepare()
