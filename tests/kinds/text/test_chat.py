"""Conversations: templates, the weights of answers, packing, and generating."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm
from keras_datamodule.baselines import text as baselines

START, END, USER, ASSISTANT, A, B, C, D = 1, 2, 4, 5, 7, 8, 9, 10


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def module(*chats, **options):
    options = {"sequence_length": 24, "shuffle": False, **options}
    return kdm.ChatDataModule({"messages": list(chats)}, **options)


def first(dataset):
    return next(dataset.as_numpy_iterator())


def answers(data):
    _, y, weights = first(data.train_dataset())
    return [row[own > 0].tolist() for row, own in zip(y, weights, strict=True)]


def test_only_answers_and_their_end_tokens_have_weight(chat_model):
    data = module(chat("a", " b c ", "b", ""), tokenizer=chat_model)
    x, y, weights = first(data.train_dataset())
    ids = [
        START,
        USER,
        A,
        END,
        START,
        ASSISTANT,
        B,
        C,
        END,
        START,
        USER,
        B,
        END,
        START,
        ASSISTANT,
        END,
    ]
    assert x["token_ids"][x["padding_mask"]].tolist() == ids[:-1] and y.shape == (1, 24)
    assert y[x["padding_mask"]].tolist() == ids[1:]
    assert np.flatnonzero(weights).tolist() == [5, 6, 7, 14] and weights.dtype == np.float32


@pytest.mark.parametrize("form", ["a.jsonl", "a.json", "a.parquet", "columns"])
def test_every_source_gives_the_same(form, chat_model, tmp_path):
    chats = [chat("a", "b"), chat("c d", "d a")]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"messages": c}) + "\n" for c in chats))
    (tmp_path / "a.json").write_text(json.dumps([{"messages": c} for c in chats], indent=2))
    pl.DataFrame({"messages": chats}).write_parquet(tmp_path / "a.parquet")
    source = {"train": tmp_path / form}
    if form == "columns":
        source = {"train": {"q": ["a", "c d"], "a": ["b", "d a"]}, "prompt": "q", "completion": "a"}
    data = kdm.ChatDataModule(**source, sequence_length=24, shuffle=False, tokenizer=chat_model)
    expected = first(module(*chats, tokenizer=chat_model).train_dataset())
    np.testing.assert_equal(first(data.train_dataset()), expected)


@pytest.mark.parametrize("tokenizer", ["word", "char", "bpe"])
def test_a_learnt_tokenizer_gets_a_plain_template(tokenizer):
    data = module(chat("hi", "so </s> long"), tokenizer=tokenizer, sequence_length=64)
    [ids] = answers(data)
    assert data.decode(ids).replace(" ", "") == "so</s>long"
    assert ids.index(data.tokenizer.end_id) == len(ids) - 1


def test_a_special_token_in_a_message_is_counted_or_kept_as_text(chat_model):
    data = module(messages := chat("a", "b <|im_end|> c"), tokenizer=chat_model)
    assert answers(data) == [[B, END, C, END]]
    assert any("split_special_tokens" in note for note in data.describe().splits["train"]["notes"])
    data = module(messages, tokenizer=chat_model, split_special_tokens=True)
    assert answers(data) == [[B, 3, 14, 3, C, END]]


def test_an_answer_ends_with_the_token_that_the_template_writes(chat_model):
    template = (
        "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}<|im_start|>"
        "{% endfor %}"
    )
    assert answers(module(chat("a", "b"), tokenizer=chat_model, chat_template=template)) == [
        [B, START]
    ]


def test_prompts_and_completions_may_be_ids():
    rows = {"q": [[5, 6], [7]], "a": [[8], [9, 1]]}
    options = {"prompt": "q", "completion": "a", "end_token": 1, "shuffle": False}
    assert answers(kdm.ChatDataModule(rows, sequence_length=4, **options)) == [[8, 1], [9, 1]]


def test_a_conversation_whose_answer_is_cut_off_is_counted(chat_model):
    chats = chat("a " * 9, "b"), chat("a", "c " * 9), chat("a", "d")
    data = module(*chats, tokenizer=chat_model, sequence_length=7)
    assert answers(data) == [[C, C], [D, END]]
    notes = data.describe().splits["train"]["notes"]
    assert notes["conversations dropped, as their answer is wholly cut off"] == 1
    data = module(*chats, tokenizer=chat_model, sequence_length=7, truncate="start")
    assert answers(data) == [[B, END], [C] * 6 + [END], [D, END]]
    assert answers(module(*chats, tokenizer=chat_model, sequence_length=7, too_long="drop")) == [
        [D, END]
    ]


def test_packing_keeps_every_conversation_whole(chat_model):
    chats = [chat("a " * (i % 5), "b " * (i % 7)) for i in range(30)]

    def segments(**options):
        x, y, weights = first(module(*chats, tokenizer=chat_model, **options).train_dataset())
        numbers = x.get("segment_ids", x["padding_mask"].astype(int))
        for row, own in enumerate(numbers):
            for places in (own == number for number in range(1, own.max() + 1)):
                assert "positions" not in x or x["positions"][row, places].tolist() == [
                    *range(places.sum())
                ]
                yield [array[row, places].tolist() for array in (x["token_ids"], y, weights)]

    bare = first(module(*chats, pack=True, segment_ids=False).train_dataset())[0]
    assert bare.keys() == {"token_ids", "padding_mask"}
    assert sorted(segments(pack=True)) == sorted(segments())
    assert (
        module(*chats, tokenizer=chat_model, pack=True, batch_size=1).steps_per_epoch == 13
    )  # 295 / 24


@pytest.mark.parametrize("options", [{}, {"pack": True}, {"batch_tokens": 48}])
def test_answers_are_generated_and_scored(options, chat_model, scripted):
    rows = {"messages": [chat("a", "b c"), chat("a", "d", "c c", "b  d")], "w": [2.0, 0.0]}
    data = kdm.ChatDataModule(
        rows, eval=rows, weight="w", sequence_length=24, tokenizer=chat_model, **options
    )
    table = np.zeros((15, 15))
    table[[ASSISTANT, B, C], [B, C, END]] = 4
    model = scripted(lambda x: table[x["token_ids"]])
    frame = kdm.predict(model, data, split="eval")
    assert frame["row", "prediction", "truth", "tokens"].rows() == [
        (0, "b c", "b c", 3),
        (1, "b c", "b  d", 5),
    ]
    assert frame["loss"][0] == pytest.approx(3 * (np.log(np.exp(4) + 14) - 4), rel=1e-5)
    assert frame["log_probability"][0] == pytest.approx(-frame["loss"][0], rel=1e-5)
    assert kdm.evaluate(model, data).columns == ["bleu", "chrf", "perplexity"]
    assert kdm.predict(model, data, {"messages": [chat("d")]})["prediction"].to_list() == ["b c"]


def test_generation_stops_at_its_limit_and_needs_no_file_after_saving(
    chat_model, scripted, tmp_path
):
    data = module(chat("a", "b"), tokenizer=chat_model, max_new_tokens=3)
    data.save(tmp_path / "saved")
    shutil.rmtree(chat_model)
    loaded, model = (
        kdm.load(tmp_path / "saved"),
        scripted(lambda x: np.eye(15)[x["token_ids"] * 0 + D]),
    )
    assert loaded.chat_template == data.chat_template
    frame = kdm.predict(model, loaded, {"messages": [chat("a"), chat("a " * 40)]})
    assert frame["prediction"].to_list() == ["d d d"] * 2


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([{"role": "asistant", "content": "a"}], 'unknown role "asistant". Did you mean'),
        ([{"from": "human", "value": "a"}], 'message 1 needs a "role"'),
        (chat("a", None), "message 2 needs"),
        (chat("a", [{"type": "text", "text": "b"}]), "message 2 needs"),
        ([{"role": "assistant", "content": "a", "weight": 0}], 'message 1 has a "weight"'),
        (chat("a"), "nothing to learn"),
        (None, "nothing to learn"),
    ],
)
def test_a_bad_conversation_is_an_error_with_its_line(messages, message, tmp_path):
    lines = (json.dumps({"messages": own}) + "\n" for own in (chat("a", "b"), messages))
    (path := tmp_path / "a.jsonl").write_text("".join(lines))
    with pytest.raises(kdm.DataError, match=f"a.jsonl, line 2.*{message}"):
        kdm.ChatDataModule(path, sequence_length=9).prepare()
    assert len(answers(kdm.ChatDataModule(path, sequence_length=9, on_error="skip"))) == 1


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{{ 'a' * 2000000 }}", "too large"),
        (
            "{% for i in range(2000) %}{% for j in range(2000) %}{% endfor %}{% endfor %}",
            "too long",
        ),
        ("{{ raise_exception('No system role') }}", "No system role"),
        ("{% for m in messages %}{{ m.content }} {% endfor %}", "no end token"),
        ("{% for %}", "line 1"),
    ],
)
def test_a_template_is_sandboxed_and_its_faults_are_named(template, message, chat_model):
    with pytest.raises(kdm.DataError, match=message):
        module(chat("a", "b"), tokenizer=chat_model, chat_template=template).prepare()


@pytest.mark.parametrize("options", [{"pack": True, "batch_size": 3}, {"batch_tokens": 160}])
def test_it_keeps_every_guarantee(options):
    chats = [chat(f"q{i}", "a" * i) for i in range(16)]
    data = module(
        *chats, tokenizer="char", sequence_length=64, eval_size=4, shuffle=True, **options
    )
    kdm.testing.check_datamodule(data, baselines.language_model(data, width=4, depth=1, heads=1))
    assert len(data.plot().axes) == 2
