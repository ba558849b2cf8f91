"""Tags on words: CoNLL files, alignment with pieces, long sentences, predictions and scores."""

import numpy as np
import pytest

import keras_datamodule as kdm
from keras_datamodule.baselines import text as baselines

ROWS = {
    "tokens": [["ab", "c", "def"], ["g"], ["hijkl", "a"]],
    "tags": [["B-X", "I-X", "O"], ["O"], ["B-Y", "O"]],
}


def tagged(data, dataset):
    """Each example's text, and its tags by the place that carries them."""
    return [
        (data.decode(ids[mask]), {int(i): data.class_names[row[i]] for i in np.flatnonzero(own)})
        for x, y, weights in dataset.as_numpy_iterator()
        for ids, mask, row, own in zip(x["token_ids"], x["padding_mask"], y, weights, strict=True)
    ]


def test_a_long_sentence_goes_on_in_another_example_between_words():
    data = kdm.TaggingDataModule(ROWS, eval=ROWS, tokenizer="char", add_markers=True, max_length=6)
    assert tagged(data, data.eval_dataset()) == [
        ("abc", {1: "B-X", 3: "I-X"}),
        ("def", {1: "O"}),
        ("g", {1: "O"}),
        ("hijk", {1: "B-Y"}),
        ("a", {1: "O"}),
    ]
    assert data.describe().splits["eval"]["notes"]["words cut to their first pieces"] == 1


@pytest.mark.parametrize("options", [{}, {"max_length": 3}, {"batch_tokens": 4}])
def test_predictions_have_a_row_for_each_word(options, scripted):
    rows = ROWS | {"id": ["p", "q", "r"]}
    data = kdm.TaggingDataModule(rows, eval=rows, id="id", tokenizer="char", **options)
    table = np.zeros((data.vocab_size, 4))
    table[data.encode("acdgh"), [0, 2, 3, 3, 0]] = 9
    table[data.encode("g")] = np.nan
    model = scripted(lambda x: table[x["token_ids"]])
    frame = kdm.predict(model, data, split="eval", probabilities=True)
    assert frame["id", "row", "position", "word", "prediction", "truth"].rows() == [
        ("p", 0, 0, "ab", "B-X", "B-X"),
        ("p", 0, 1, "c", "I-X", "I-X"),
        ("p", 0, 2, "def", "O", "O"),
        ("q", 1, 0, "g", None, "O"),
        ("r", 2, 0, "hijkl", "B-X", "B-Y"),
        ("r", 2, 1, "a", "B-X", "O"),
    ]
    assert frame["probability_I-X"][1] == frame["probability"][1] > 0.99
    with pytest.warns(UserWarning, match="NaN"):
        assert kdm.evaluate(model, data).row(0) == pytest.approx((2 / 5, 3 / 6, 1))
    new = kdm.predict(model, data, {"tokens": ["c d", "", "a"]})
    assert new["row", "word", "prediction"].rows() == [
        (0, "c", "I-X"),
        (0, "d", "O"),
        (2, "a", "B-X"),
    ]
    with pytest.raises(ValueError, match="each of the 4 tags"):
        kdm.evaluate(scripted(lambda x: x["token_ids"]), data)


def test_a_conll_file_has_no_comments_and_no_quotes(tmp_path, scripted):
    text = '-DOCSTART- -X- O\n\n#nlp NN B-X\n" NN O\n\t\n\n\nNew York\tNN\tB-X\r\nNA NN O'
    (path := tmp_path / "a.conll").write_bytes(text.encode())
    data = kdm.TaggingDataModule(path)
    model = scripted(lambda x: np.zeros((*x["token_ids"].shape, 2)))
    assert kdm.predict(model, data, split="train")["row", "word", "truth"].rows() == [
        (0, "#nlp", "B-X"),
        (0, '"', "O"),
        (1, "New York", "B-X"),
        (1, "NA", "O"),
    ]
    (tmp_path / "new.txt").write_text("a\nb\n\nc\n")
    assert kdm.predict(model, data, tmp_path / "new.txt")["position"].to_list() == [0, 1, 0]


def test_sentences_stay_whole_across_the_blocks_of_a_large_file(tmp_path):
    (path := tmp_path / "a.conll").write_text((("w" * 999 + "\tO\n") * 7 + "\n") * 1500)
    batches = kdm.TaggingDataModule(path, batch_size=2000).train_dataset().as_numpy_iterator()
    assert [weights.sum(axis=1).tolist() for _, _, weights in batches] == [[7] * 1500]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.conll", "a O\n\nb O\nc\n", "line 4: the line has 1 column"),
        ("a.conll", "a O\n\nb O\nc d O\n", "line 4: the line has 3 column"),
        ("a.conll", "a O\n\nb O\nc B-Z\n", 'line 3.*word 2, "B-Z"'),
        (
            "a.jsonl",
            '{"tokens":["a"],"tags":["O"]}\n{"tokens":["a"],"tags":[]}',
            "line 2.*0 tags for 1",
        ),
        (
            "a.jsonl",
            '{"tokens":["a"],"tags":["O"]}\n{"tokens":["a"],"tags":[null]}',
            "line 2.*no tag",
        ),
    ],
)
def test_a_bad_sentence_is_an_error_with_its_line_or_is_skipped_whole(
    name, text, message, tmp_path
):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(kdm.DataError, match=message):
        kdm.TaggingDataModule(ROWS, eval=path).prepare()
    data = kdm.TaggingDataModule(ROWS, eval=path, on_error="skip")
    assert tagged(data, data.eval_dataset()) == [("a", {0: "O"})]


def test_tags_and_tokens_may_be_ids():
    rows = {"tokens": [[101, 7, 8, 102]], "tags": [[-100, 2, 0, -100]], "w": [0.5]}
    data = kdm.TaggingDataModule(rows, weight="w")
    x, y, weights = next(data.train_dataset().as_numpy_iterator())
    assert (x["token_ids"].tolist(), y.tolist()) == (rows["tokens"], [[0, 2, 0, 0]])
    assert (weights.tolist(), data.num_classes) == ([[0, 0.5, 0.5, 0]], 3)
    assert kdm.TaggingDataModule(rows, class_names=["O", "I-X", "B-X"]).class_names[2] == "B-X"


def test_padding_after_given_ids_is_left_out():
    rows = {"tokens": [[5, 0, 6, 0], [7, 0, 0, 0]], "tags": [[1, 0, 1, -100], [1, 0, 0, 0]]}
    data = kdm.TaggingDataModule(rows, pad_token=0, shuffle=False)
    x, y, weights = next(data.train_dataset().as_numpy_iterator())
    assert x["padding_mask"].tolist() == weights.tolist() == [[1, 1, 1], [1, 0, 0]]
    assert y.tolist() == [[1, 0, 1], [1, 0, 0]]


def test_a_first_column_that_counts_the_words_is_refused(tmp_path):
    (path := tmp_path / "a.conll").write_text("1\tEU\tB-X\n2\tacts\tO\n\n1\tHi\tO\n")
    with pytest.raises(kdm.DataError, match="line 1: the first column counts the words"):
        kdm.TaggingDataModule(path).prepare()


def test_words_that_prediction_leaves_out_of_a_line_are_counted(tmp_path, scripted, caplog):
    (path := tmp_path / "new.txt").write_text("ab c def\n")
    model = scripted(lambda x: np.zeros((*x["token_ids"].shape, 4)))
    assert kdm.predict(model, kdm.TaggingDataModule(ROWS), path)["word"].to_list() == ["ab"]
    assert "only the first word is read: 1" in caplog.text


def test_it_keeps_every_guarantee():
    rows = {"tokens": [[f"w{i}", f"v{i}", f"u{i}"][: 1 + i % 3] for i in range(16)]}
    rows["tags"] = [["B-X", "I-X", "O"][: len(words)] for words in rows["tokens"]]
    data = kdm.TaggingDataModule(rows, tokenizer="char", eval_size=4, max_length=6, batch_tokens=36)
    kdm.testing.check_datamodule(data, baselines.tagger(data, width=4, depth=1))
    assert len(data.plot().axes) == 2
