import itertools
import json

import keras
import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import keras_datamodule as kdm
from keras_datamodule.kinds.text.windows import TokenWindows


def module(*rows, **options):
    defaults = {"tokenizer": "char", "shuffle": False}
    return kdm.LanguageModelDataModule({"text": list(rows)}, **defaults | options)


def windows(data, dataset=None):
    """Each window's input and target, as text."""
    dataset = data.train_dataset() if dataset is None else dataset
    return [
        (data.decode(ids), data.decode(target))
        for x, y, *_ in dataset.as_numpy_iterator()
        for ids, target in zip(x["token_ids"], y, strict=True)
    ]


def stream(dataset):
    """A split's ids, from windows that don't overlap."""
    found = list(dataset.as_numpy_iterator())
    targets = [i for _, y, weights in found for i in y[weights > 0].tolist()]
    return [found[0][0]["token_ids"][0, 0], *targets]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("abc", "bc\n"), ("\nde", "de\n")]),
        ({"stride": 2}, [("abc", "bc\n"), ("c\nd", "\nde"), ("de", "e\n")]),
        ({"stride": 5}, [("abc", "bc\n"), ("e", "\n")]),
        ({"lead": 1}, [("abc", "c\nd"), ("\nd", "e\n")]),
        ({"target_mode": "next"}, [("abc", "\n"), ("bc\n", "d"), ("c\nd", "e"), ("\nde", "\n")]),
        ({"target_mode": "next", "stride": 2, "lead": 1}, [("abc", "d"), ("c\nd", "\n")]),
    ],
)
def test_windows_run_across_line_ends(options, expected):
    assert windows(module("abc", "de", sequence_length=3, **options)) == expected


@given(
    st.lists(st.integers(-1, 20), min_size=1), st.integers(1, 6), st.integers(1, 8), st.booleans()
)
def test_windows_match_a_loop(sizes, length, stride, whole):
    expected = []
    for stretch, size in enumerate(sizes):
        for start in range(0, size, stride):
            if not whole or start + length <= size:
                expected.append(
                    [100 * stretch + i for i in range(start, min(size, start + length))]
                )
            if start + length >= size:
                break
    found = TokenWindows(100 * np.arange(len(sizes)), np.array(sizes), length, stride, whole)
    places, mask = found.places(np.arange(len(found)))
    assert [row[real].tolist() for row, real in zip(places, mask, strict=True)] == expected


def test_the_last_window_is_padded_with_weight_0():
    [(x, y, weights)] = module("aab", sequence_length=2).train_dataset().as_numpy_iterator()
    assert (x["token_ids"].tolist(), y.tolist()) == ([[4, 4], [6, 0]], [[4, 6], [5, 0]])
    assert weights.tolist() == x["padding_mask"].tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize("content", [b"a, b\n\ntext\n", b"\xef\xbb\xbfa, b\r\n\r\ntext"])
@pytest.mark.parametrize("tokenizer", ["char", "whitespace", "bpe"])
def test_a_file_is_its_text_with_line_ends_as_tokens(tmp_path, content, tokenizer):
    (path := tmp_path / "book.txt").write_bytes(content)
    data = kdm.LanguageModelDataModule(path, sequence_length=4, tokenizer=tokenizer, shuffle=False)
    end = "\n" if content.endswith(b"\n") else ""
    assert data.decode(stream(data.train_dataset())) == "a, b\n\ntext" + end


def test_tables_are_known_by_suffix_or_by_naming_the_column(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "ab\\nc", "n": 1}\n{"text": "d", "n": 2}\n')
    (tmp_path / "a.txt").write_text('n,body\n1,"ab\nc"\n2,d\n')
    for name, text in ("a.jsonl", None), ("a.txt", "body"):
        data = kdm.LanguageModelDataModule(
            tmp_path / name, text=text, sequence_length=9, tokenizer="char"
        )
        assert data.decode(stream(data.train_dataset())) == "ab\nc\nd\n"


@pytest.mark.parametrize("per_line", [9, 99])
@pytest.mark.parametrize("sizes", [(0.15, 0.1), (15, 10)])
def test_the_hold_out_is_the_end_even_inside_a_line(per_line, sizes):
    tokens = ["\n" if i % (per_line + 1) == per_line else f"w{i}" for i in range(100)]
    options = {
        "sequence_length": 8,
        "tokenizer": "word",
        "eval_size": sizes[0],
        "test_size": sizes[1],
    }
    text = " ".join(tokens)
    assert set(module(text, **options).tokenizer.vocabulary[4:]) == {*tokens[:75], "\n"}
    data = module(text, vocabulary=sorted(set(tokens)), **options)
    splits = data.train_dataset(), data.eval_dataset(), data.test_dataset()
    found = [[data.tokenizer.vocabulary[i] for i in stream(split)] for split in splits]
    assert found == [tokens[:75], tokens[75:90], tokens[90:]]


def test_a_text_of_many_parts_is_cut_in_the_right_place(monkeypatch):
    monkeypatch.setattr("keras_datamodule.features.tokenizer._PART_BYTES", 7)
    text = "ab c\n\ncab\n" * 10
    data = module(text, sequence_length=16, test_size=33)
    assert data.decode(stream(data.train_dataset())) == text[:67]
    assert data.decode(stream(data.test_dataset())) == text[67:]


def test_no_window_mixes_sources_and_each_gives_its_end():
    mixture = kdm.Mixture(
        [{"text": ["a" * 59]}, {"text": ["b" * 19]}], weights=[1, 1], epoch_size=20
    )
    data = kdm.LanguageModelDataModule(mixture, sequence_length=5, tokenizer="char", eval_size=0.25)
    letters = ["".join(set(ids + target)) for ids, target in windows(data)]
    assert sorted(letters) == ["a"] * 10 + ["b"] * 10
    assert [target for _, target in windows(data, data.eval_dataset())] == [
        "aaaaa",
        "aaaaa",
        "aaa\n",
        "bbb\n",
    ]


def test_too_short_a_text_says_what_is_needed():
    with pytest.raises(kdm.DataError, match="eval split has 2 token.*needs 5"):
        module("abcdefghi", sequence_length=4, target_mode="next", eval_size=2).prepare()


def test_a_tokenizer_that_drops_line_ends_gets_its_end_token(tokenizer_json):
    data = module("the cat", "", "sat", sequence_length=4, tokenizer=tokenizer_json)
    assert stream(data.train_dataset()) == [0, 1, 6, 6, 2, 6]


def test_a_byte_level_tokenizer_gives_its_own_ids_across_lines(tmp_path):
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    alphabet = [chr(i) for i in [*range(33, 127), *range(161, 173), *range(174, 324)]]
    vocab = {token: i for i, token in enumerate([*alphabet, "ĊĊ"])}
    model = {"type": "BPE", "vocab": vocab, "merges": ["Ċ Ċ"]}
    (path := tmp_path / "t.json").write_text(
        json.dumps({"version": "1.0", "model": model, "pre_tokenizer": level, "decoder": level})
    )
    own = tokenizers.Tokenizer.from_file(str(path))
    expected = (own.compile() if hasattr(own, "compile") else own).encode("a!\n\n\nb\n").ids
    assert 256 in expected
    assert (
        stream(module("a!", "", "", "b", sequence_length=3, tokenizer=path).train_dataset())
        == expected
    )


def test_packing_makes_every_token_a_target_once():
    data = module("abc", "de", "", "fghijkl", sequence_length=4, pack=True)
    [(x, y, weights)] = data.train_dataset().as_numpy_iterator()

    def spelled(ids):
        return ["".join("_?^$abcdefghijkl"[i] for i in row) for row in ids]

    assert spelled(x["token_ids"]) == ["^abc", "^de^", "fghi", "jkl_"]
    assert spelled(y) == ["abc$", "de$f", "ghij", "kl$_"]
    assert x["segment_ids"].tolist() == [[1, 1, 1, 1], [1, 1, 1, 2], [1, 1, 1, 1], [1, 1, 1, 0]]
    assert x["positions"].tolist() == [[0, 1, 2, 3], [0, 1, 2, 0], [0, 1, 2, 3], [0, 1, 2, 0]]
    assert weights.tolist() == x["padding_mask"].tolist() == (x["segment_ids"] > 0).tolist()
    assert data.describe().splits["train"]["notes"] == {"empty documents dropped": 1}


def test_packed_documents_are_held_out_whole_and_bounded_by_max_length():
    words = [f"w{i}" for i in range(20)]
    rows = [" ".join([word] * (1 + i % 4)) for i, word in enumerate(words)]
    data = module(
        *rows,
        sequence_length=5,
        pack=True,
        tokenizer="word",
        vocabulary=words,
        eval_size=6,
        max_length=4,
    )

    def documents(dataset):
        runs = itertools.groupby(stream(dataset)[1:], lambda i: i == data.tokenizer.end_id)
        return [data.decode(list(ids)) for is_end, ids in runs if not is_end]

    train, held_out = documents(data.train_dataset()), documents(data.eval_dataset())
    assert len(held_out) == 6
    assert sorted(train + held_out) == sorted(" ".join(row.split()[:3]) for row in rows)


def test_a_token_budget_counts_whole_windows():
    data = module("a" * 40, sequence_length=4, batch_tokens=19, batch_multiple=2)
    assert [len(y) for _, y, _ in data.train_dataset().as_numpy_iterator()] == [4, 4, 2]


@pytest.mark.parametrize("pack", [False, True])
def test_predict_continues_each_prompt_from_its_last_token(pack):
    data = module("abcd", sequence_length=3, pack=pack, batch_size=2)

    class Successor(keras.Model):
        def call(self, x):
            return keras.ops.one_hot(x["token_ids"] + 1, data.vocab_size)

    prompts = {"text": ["a", "dcbac", "ab"]}
    x = next(data.predict_dataset(prompts).as_numpy_iterator())
    assert (data.decode(x["token_ids"]), set(x)) == (["a", "bac"], set(data.keras_inputs()))
    frame = kdm.predict(Successor(), data, prompts)
    assert frame["row", "prediction", "probability"].rows() == [
        (0, "b", 1),
        (1, "d", 1),
        (2, "c", 1),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "pack": True},
        {"max_length": 9},
        {"bucket_width": 2},
        {"batch_tokens": 3},
        {"lead": -1},
    ],
    ids=str,
)
def test_arguments_that_cant_apply_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        module("a", sequence_length=4, **options)


def test_tiny_shakespeare_loses_no_character(data_dir):
    path = data_dir / "text/tinyshakespeare.txt"
    data = kdm.LanguageModelDataModule(
        path, sequence_length=1024, tokenizer="char", eval_size=0.1, shuffle=False
    )
    train, held_out = (data.decode(stream(d)) for d in (data.train_dataset(), data.eval_dataset()))
    assert (train + held_out, len(held_out)) == (path.read_text(), 111_539)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_running_text_ends_as_its_last_file_does(tmp_path, encoding, end):
    (tmp_path / "a.txt").write_text("ab", encoding)
    (tmp_path / "b.txt").write_text("ba\nab" + end, encoding)
    options = {"sequence_length": 4, "tokenizer": "char", "shuffle": False}
    whole = kdm.LanguageModelDataModule(tmp_path, **options)
    assert whole.decode(stream(whole.train_dataset())) == "ab\nba\nab" + end
    held = kdm.LanguageModelDataModule(tmp_path, eval_size=2, **options)
    assert held.decode(stream(held.eval_dataset())) == ("ab" + end)[-2:]
