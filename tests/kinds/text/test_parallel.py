import keras
import numpy as np
import pytest

import keras_datamodule as kdm

PAIRS = {"source": ["a b c", "a"], "target": ["x", "x y"]}


def first(dataset):
    return next(dataset.as_numpy_iterator())


def pairs(data, dataset):
    return [
        (data.decode(source, "source"), data.decode(target, "target"))
        for x, y, weights in dataset.as_numpy_iterator()
        for source, target, weight in zip(x["encoder_token_ids"], y, weights, strict=True)
        if weight.any()
    ]


def write(folder, **sides):
    for name, lines in sides.items():
        (folder / name).write_bytes("".join(line + "\n" for line in lines).encode())
    return {name: folder / name for name in sides}


def test_the_batch_layout():
    data = kdm.ParallelTextDataModule(PAIRS, shuffle=False)
    x, y, weights = first(data.train_dataset())
    assert data.tokenizer.vocabulary[4:] == ["a", "x", "b", "c", "y"]
    assert {name: array.astype(int).tolist() for name, array in x.items()} == {
        "encoder_token_ids": [[4, 6, 7], [4, 0, 0]],
        "encoder_padding_mask": [[1, 1, 1], [1, 0, 0]],
        "decoder_token_ids": [[2, 5, 0], [2, 5, 8]],
        "decoder_padding_mask": [[1, 1, 0], [1, 1, 1]],
    }
    assert (y.tolist(), weights.tolist()) == ([[5, 3, 0], [5, 8, 3]], [[1, 1, 0], [1, 1, 1]])
    new = first(data.predict_dataset({"source": ["c", "b a"]}))
    assert new["encoder_token_ids"].tolist() == [[7, 0], [6, 4]]
    assert new["decoder_token_ids"].tolist() == [[2], [2]]


def test_a_pair_is_kept_or_dropped_whole_and_only_lf_ends_a_line(tmp_path):
    sources = ["a\0b", "c\rd", "", "e\u2028f", "g", "h"]
    targets = ["1", "2", "3", "4\u2028", "", "6"]
    files = write(tmp_path, source=sources, target=targets)
    data = kdm.ParallelTextDataModule(files, eval=files, tokenizer="char", shuffle=False)
    whole = list(zip(sources, targets, strict=True))
    assert pairs(data, data.eval_dataset()) == whole
    assert pairs(data, data.train_dataset()) == [pair for pair in whole if all(pair)]
    assert data.describe().splits["train"]["notes"] == {"empty examples dropped": 2}


def test_unequal_files_give_both_counts(tmp_path):
    files = write(tmp_path, source=["a", "b", "c"], target=["x", "y"])
    with pytest.raises(kdm.DataError, match="source.* 3.*target.* 2"):
        kdm.ParallelTextDataModule(files).prepare()


@pytest.mark.parametrize("max_length", [(2, 2), {"source": 2, "target": 2}, 2])
def test_truncation_keeps_the_end_token(max_length):
    data = kdm.ParallelTextDataModule(PAIRS, max_length=max_length, shuffle=False)
    x, y, _ = first(data.train_dataset())
    assert (x["encoder_token_ids"].tolist(), y.tolist()) == ([[4, 6], [4, 0]], [[5, 3], [5, 3]])


@pytest.mark.parametrize(
    ("max_length", "kept"), [((2, None), ("a", "x y")), ({"target": 2}, ("a b c", "x"))]
)
def test_each_side_has_its_own_limit(max_length, kept):
    data = kdm.ParallelTextDataModule(PAIRS, max_length=max_length, too_long="drop")
    assert pairs(data, data.train_dataset()) == [kept]


def test_separate_vocabularies():
    data = kdm.ParallelTextDataModule(PAIRS, shared_vocabulary=False)
    assert data.source_tokenizer.vocabulary[4:] == ["a", "b", "c"]
    assert data.target_tokenizer.vocabulary[4:] == ["x", "y"]
    assert (data.vocab_size, data.encode("a y", "source"), data.encode("a y", "target")) == (
        7,
        [4, 1],
        [1, 5],
    )
    with pytest.raises(ValueError, match="side"):
        data.decode([4])
    mixed = kdm.ParallelTextDataModule(PAIRS, tokenizer={"target": "char"})
    assert mixed.target_tokenizer.vocabulary[4:] == ["x", " ", "y"]
    with pytest.raises(ValueError, match="shared_vocabulary"):
        kdm.ParallelTextDataModule(PAIRS, tokenizer={"target": "char"}, shared_vocabulary=True)


def test_a_pretrained_tokenizer_marks_with_its_own_ids(tokenizer_json):
    source = {"source": ["the", "cat"], "target": ["the cat", "sat"]}
    x, y, _ = first(
        kdm.ParallelTextDataModule(source, tokenizer=tokenizer_json, shuffle=False).train_dataset()
    )
    assert x["encoder_token_ids"].tolist() == [[5, 0, 6], [5, 1, 6]]
    assert (x["decoder_token_ids"].tolist(), y.tolist()) == (
        [[5, 0, 1], [5, 2, 4]],
        [[0, 1, 6], [2, 6, 4]],
    )


def test_several_sources_and_example_weights():
    source = PAIRS | {"context": ["", "c c c c"], "w": [0.5, 2]}
    data = kdm.ParallelTextDataModule(
        source, source=["source", "context"], weight="w", shuffle=False
    )
    x, _, weights = first(data.train_dataset())
    assert data.decode(x["context_token_ids"]) == ["", "c c c c"]
    assert weights.tolist() == [[0.5, 0.5, 0], [2, 2, 2]]


def test_the_budget_holds_for_the_longer_side_with_few_pairs_of_widths():
    lengths = np.random.default_rng(0).integers(1, 60, (2, 400))
    source = {
        side: [f"w{i} " * n for i, n in enumerate(own)]
        for side, own in zip(PAIRS, lengths, strict=True)
    }
    data = kdm.ParallelTextDataModule(source, eval=source, batch_tokens=500, batch_multiple=4)
    expected = sorted((s.strip(), t.strip()) for s, t in zip(*source.values(), strict=True))
    for dataset in data.train_dataset(), data.eval_dataset():
        found = list(dataset.as_numpy_iterator())
        shapes = {(len(y), x["encoder_token_ids"].shape[1], y.shape[1]) for x, y, _ in found}
        assert all(rows * max(widths) <= 500 for rows, *widths in shapes)
        assert len({shape[1:] for shape in shapes}) <= 16
        assert {weight for *_, weights in found for weight in np.unique(weights)} == {0, 1}
        assert sorted(pairs(data, dataset)) == expected


WORDS = [f"w{i}" for i in range(20)]
SAME = {"source": [" ".join(WORDS)] * 100, "target": [" ".join(WORDS)] * 100}


def noisy(**options):
    data = kdm.ParallelTextDataModule(SAME, eval=SAME, **options)
    sources, targets = zip(*pairs(data, data.train_dataset()), strict=True)
    assert (
        set(targets)
        == {source for source, _ in pairs(data, data.eval_dataset())}
        == {SAME["target"][0]}
    )
    return [source.split() for source in sources]


def test_word_dropout_keeps_order_and_never_everything_goes():
    rows = noisy(word_dropout=0.3)
    assert all(row == [word for word in WORDS if word in row] for row in rows)
    assert 0.66 < sum(map(len, rows)) / 2000 < 0.74
    assert {len(row) for row in noisy(word_dropout=1)} == {1}


def test_word_replacement_keeps_places():
    rows = np.array(noisy(word_replacement=0.2))
    assert ((rows == WORDS) | (rows == "<unk>")).all()
    assert 0.16 < (rows == "<unk>").mean() < 0.24


def test_shuffled_words_stay_near_and_keep_their_pieces():
    rows = noisy(word_shuffle=3, tokenizer="bpe", vocab_size=20)
    assert all(sorted(row) == sorted(WORDS) for row in rows)
    assert (
        max(abs(place - WORDS.index(word)) for row in rows for place, word in enumerate(row)) == 3
    )


def test_noise_follows_the_seed_and_the_epoch_and_not_the_shard():
    def epochs(**options):
        data = kdm.ParallelTextDataModule(
            SAME, word_dropout=0.3, word_shuffle=2, shuffle=False, batch_size=100, **options
        )
        return [pairs(data, data.train_dataset()) for _ in range(2)]

    one, two = epochs()
    assert one != two
    assert epochs(seed=1)[0] != one
    assert epochs(num_shards=2, shard_index=1) == [one[50:], two[50:]]


@pytest.mark.parametrize("options", [{}, {"max_length": 12, "pad_to_max_length": True}])
def test_predict_decodes_greedily_to_each_rows_end(options):
    class Copy(keras.Model):
        """Says the source's token at each place, and the end token past it."""

        def call(self, x):
            source = keras.ops.pad(x["encoder_token_ids"], [[0, 0], [0, 32]])
            said = source[:, : keras.ops.shape(x["decoder_token_ids"])[1]]
            return keras.ops.one_hot(keras.ops.where(said == 0, 3, said), 9) * 0.1 + 0.1

    data = kdm.ParallelTextDataModule(PAIRS, batch_size=2, **options)
    sources = ["a b c " * 3 + "x", "", "c a"]
    frame = kdm.predict(Copy(), data, {"source": sources})
    assert frame.drop("log_probability").rows() == list(enumerate(sources))
    np.testing.assert_allclose(
        frame["log_probability"], np.log(0.2) * np.array([11, 1, 3]), rtol=1e-5
    )


def test_multi30k_is_whole_and_lightly_padded(data_dir):
    files = {
        side: data_dir / f"text/multi30k/train.{code}.gz"
        for side, code in zip(PAIRS, ["en", "de"], strict=True)
    }
    data = kdm.ParallelTextDataModule(files, tokenizer="whitespace", batch_tokens=4096)
    found = [x for x, *_ in data.train_dataset().as_numpy_iterator()]
    masks = [x[f"{side}_padding_mask"] for x in found for side in ("encoder", "decoder")]
    real = sum(mask.sum() for mask in masks)
    assert real == 345_020 + 322_383 + 29_000
    padding = 1 - real / sum(mask.size for mask in masks)
    assert padding < 0.2
    assert data.describe().learnt["padding"] == {"train": f"{padding:.1%}"}


def test_files_are_aligned_one_by_one_even_where_the_totals_agree(tmp_path):
    write(tmp_path, en1="abc", en2="d", de1="ab", de2="cd")
    data = kdm.ParallelTextDataModule({"source": tmp_path / "en*", "target": tmp_path / "de*"})
    with pytest.raises(kdm.DataError, match=r"en1 .* has 3, .*de1 .* has 2"):
        data.prepare()


def test_an_aligned_weight_file_weighs_training_and_eval_needs_none(tmp_path):
    files = write(tmp_path, source="ab", target="xy", weight="23")
    data = kdm.ParallelTextDataModule(files, eval={"source": ["a"], "target": ["x"]}, shuffle=False)
    assert first(data.train_dataset())[2].tolist() == [[2, 2], [3, 3]]
    assert first(data.eval_dataset())[2].tolist() == [[1, 1]]
    data.save(tmp_path / "saved")
    assert first(kdm.load(tmp_path / "saved").train_dataset())[2].tolist() == [[2, 2], [3, 3]]


def test_further_features_tell_their_embedding_sizes():
    data = kdm.ParallelTextDataModule(PAIRS | {"domain": ["law", "news"]}, features=["domain"])
    assert data.vocab_sizes == {"domain": 4}
