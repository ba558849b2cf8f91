"""Pairs, special tokens, truncation, and token ids that come ready."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm


def first(dataset):
    return next(dataset.as_numpy_iterator())


def real(x, prefix=""):
    rows = zip(x[f"{prefix}token_ids"], x[f"{prefix}padding_mask"], strict=True)
    return [ids[mask].tolist() for ids, mask in rows]


def texts(train, **options):
    return first(kdm.TextDataModule(train, label=None, shuffle=False, **options).train_dataset())


@pytest.mark.parametrize(
    ("truncate", "long"), [("end", [5, 0, 1, 6, 2, 2, 1, 6]), ("start", [5, 2, 2, 6, 1, 0, 0, 6])]
)
def test_a_pair_is_joined_and_cut_as_the_tokenizer_would(tokenizer_json, truncate, long):
    rows = {"text": ["the", "the cat sat sat"], "b": ["", "sat sat cat the the"]}
    x = texts(rows, pair="b", tokenizer=tokenizer_json, max_length=8, truncate=truncate)
    assert x["token_ids"].tolist() == [[5, 0, 6, 6, 4, 4, 4, 4], long]
    assert x["segment_ids"].tolist() == [[0, 0, 0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 1, 1]]
    assert x["segment_ids"].dtype == x["token_ids"].dtype == np.int32


def test_segment_ids_come_and_go_on_request():
    rows = {"text": ["a"], "b": ["b b"]}
    assert texts(rows, pair="b", segment_ids=False).keys() == {"token_ids", "padding_mask"}
    assert texts(rows, segment_ids=True)["segment_ids"].tolist() == [[0]]
    assert real(texts(rows, pair="b")) == [[5, 3, 4, 4]]
    assert real(texts(rows, pair="b", add_markers=True)) == [[2, 5, 3, 4, 4, 3]]


def test_a_long_text_can_lose_its_start(tokenizer_json):
    options = {"tokenizer": tokenizer_json, "truncate": "start"}
    rows = {"text": ["the cat sat", "cat"]}
    assert real(texts(rows, max_length=4, **options)) == [[5, 1, 2, 6], [5, 1, 6]]
    data = kdm.LanguageModelDataModule(rows, sequence_length=5, pack=True, max_length=3, **options)
    assert first(data.train_dataset())[1].tolist() == [[1, 2, 6, 1, 6]]


def test_special_tokens_come_from_the_config_and_a_saved_module_keeps_them(chat_model, tmp_path):
    def make(tokenizer, **options):
        rows = {"text": ["a b"]}
        return kdm.LanguageModelDataModule(
            rows, sequence_length=4, pack=True, tokenizer=tokenizer, **options
        )

    assert make(chat_model / "tokenizer.json").tokenizer.end_id == 0
    named = make(chat_model, end_token="d", pad_token=1)
    assert first(named.train_dataset())[1].tolist() == [[7, 8, 10, 1]]
    with pytest.raises(ValueError, match='end_token.*Did you mean "<\\|im_end'):
        make(chat_model, end_token="<im_end>").prepare()
    make(chat_model).save(tmp_path / "saved")
    shutil.rmtree(chat_model)
    assert kdm.load(tmp_path / "saved").tokenizer.end_id == 2


def test_the_hub_is_asked_for_the_config_too(chat_model, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, file, **__: chat_model / file)
    data = kdm.TextDataModule({"text": ["a"]}, label=None, tokenizer="hf://org/model")
    assert (data.tokenizer.end_id, data.tokenizer.pad_id) == (2, 2)
    (chat_model / "tokenizer_config.json").write_text("[1]")
    with pytest.raises(kdm.DataError, match="tokenizer_config.json: this is not a JSON object"):
        kdm.TextDataModule({"text": ["a"]}, label=None, tokenizer="hf://org/model").prepare()


def test_a_special_token_in_a_text_is_counted_or_kept_as_text(tokenizer_json, tmp_path):
    rows = {"text": ["cat [SEP] sat"]}
    data = kdm.TextDataModule(rows, label=None, tokenizer=tokenizer_json)
    assert real(first(data.train_dataset())) == [[5, 1, 6, 2, 6]]
    notes = data.describe().splits["train"]["notes"]
    assert [n for note, n in notes.items() if "split_special_tokens" in note] == [1]
    x = texts(rows, tokenizer=tokenizer_json, split_special_tokens=True)
    assert real(x) == [[5, 1, 3, 3, 3, 2, 6]]
    vocabulary = ["[PAD]", "[UNK]", "[SEP]", "cat"]
    x = texts(rows, tokenizer="whitespace", vocabulary=vocabulary, split_special_tokens=True)
    assert real(x) == [[3, 1, 1]]


def test_ids_are_used_as_they_are(tokenizer_json):
    rows = {"text": [[5, 0, 2, 6], [5, 1, 6, 4]]}
    assert real(texts(rows)) == rows["text"] == real(texts(np.array(rows["text"])))
    assert real(texts(rows, tokenizer=tokenizer_json)) == [[5, 0, 2, 6], [5, 1, 6]]
    data = kdm.TextDataModule(rows, label=None, tokenizer=tokenizer_json)
    assert real(first(data.predict_dataset({"text": ["cat"]}))) == [[5, 1, 6]]
    data = kdm.TextDataModule(rows, label=None)
    assert data.vocab_size == 7
    with pytest.raises(kdm.DataError, match="no tokenizer"):
        data.predict_dataset({"text": ["cat"]})


@pytest.mark.parametrize("form", ["array", "list", "rows", "parquet"])
def test_a_stream_of_ids_is_a_running_text(form, tmp_path):
    ids = [9, 0, 300, 4, 5]
    pl.DataFrame({"text": ids}).write_parquet(tmp_path / "a.parquet")
    train = {
        "array": np.array(ids, np.uint16),
        "list": {"text": ids},
        "rows": {"text": [ids[:2], ids[2:]]},
        "parquet": tmp_path / "a.parquet",
    }[form]
    data = kdm.LanguageModelDataModule(train, sequence_length=4)
    x, y, _ = first(data.train_dataset())
    assert (real(x), y.tolist(), data.vocab_size) == ([ids[:-1]], [ids[1:]], 301)


def test_given_ids_get_one_end_token():
    rows = {"source": [[1, 2], [3]], "target": [[4, 7], [5]]}
    _, y, _ = first(kdm.ParallelTextDataModule(rows, end_token=7, shuffle=False).train_dataset())
    assert y.tolist() == [[4, 7], [5, 7]]
    with pytest.raises(kdm.DataError, match="end_token"):
        kdm.ParallelTextDataModule(rows).prepare()


@pytest.mark.parametrize("bad", [7, -1, None, 2**40])
def test_an_id_beyond_the_vocabulary_is_an_error_with_its_line(bad, tokenizer_json, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        f'{{"text": [1]}}\n{{"text": [2, {json.dumps(bad)}]}}\n'
    )
    for options in {"tokenizer": tokenizer_json}, {"vocab_size": 7}:
        with pytest.raises(kdm.DataError, match="a.jsonl, line 2.* not a token id"):
            texts(path, **options)
    assert real(texts(path, vocab_size=7, on_error="skip")) == [[1]]


def test_tags_given_to_a_classifier_get_a_warning():
    rows = {"text": [["a", "b"], ["c"]], "label": [["O", "B-X"], ["O"]]}
    with pytest.warns(UserWarning, match="TaggingDataModule"):
        kdm.TextDataModule(rows).prepare()


@pytest.mark.parametrize("cell", ["[101, 5]", "[ 101 5]", "['EU', 'acts']"])
def test_lists_that_a_csv_file_turned_into_text_get_a_warning(cell, tmp_path):
    (path := tmp_path / "a.csv").write_text(f'text,label\n"{cell}",0\n')
    with pytest.warns(UserWarning, match="lists written as text"):
        kdm.TextDataModule(path).prepare()
