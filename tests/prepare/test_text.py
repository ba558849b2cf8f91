"""Text that is prepared in pieces comes out as one machine's."""

import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm

WORDS = np.random.default_rng(0).zipf(1.5, (90, 8)) % 60
LINES = [" ".join(f"w{word}" for word in row[: 2 + i % 7]) for i, row in enumerate(WORDS)]


@pytest.fixture
def prose(tmp_path):
    (path := tmp_path / "prose.txt").write_text('An odd " quote.\n' + "\n".join(LINES))
    return path


@pytest.fixture
def reviews(tmp_path):
    frame = pl.DataFrame({"text": LINES, "label": np.arange(90) // 40, "reply": LINES[::-1]})
    frame.write_csv(path := tmp_path / "reviews.csv", quote_style="always")
    return path


def test_classification(reviews, compare):
    compare(kdm.TextDataModule, reviews, text="text", label="label", min_count=2, eval_size=0.2)


def test_translation(reviews, compare):
    compare(kdm.ParallelTextDataModule, reviews, source="text", target="reply", eval_size=9)


def test_chat(reviews, compare):
    options = {"prompt": "text", "completion": "reply", "sequence_length": 64}
    compare(kdm.ChatDataModule, reviews, tokenizer="word", eval_size=9, **options)


def test_masked(prose, compare):
    compare(kdm.MaskedLanguageModelDataModule, prose, sequence_length=8, tokenizer="word")


def test_tagging(tmp_path, compare):
    for file in range(3):
        (tmp_path / f"{file}.conll").write_text(f"a O\nw{file} B-{file}\n\n" * 30)
    compare(kdm.TaggingDataModule, str(tmp_path / "*.conll"), eval_size=9)


@pytest.mark.parametrize(
    "options",
    [{}, {"eval_size": 0.4, "test_size": 30}, {"pack": True, "eval_size": 0.2}],
    ids=["whole", "held out", "packed"],
)
def test_a_language_model_runs_on_across_pieces(options, prose, compare):
    compare(kdm.LanguageModelDataModule, prose, sequence_length=7, tokenizer="word", **options)


def test_a_mixture_of_running_texts(prose, tmp_path, compare):
    (other := tmp_path / "other.txt").write_text("\n".join(LINES[::-2]) + "\n")
    train = kdm.Mixture([prose, other], [1, 1])
    compare(kdm.LanguageModelDataModule, train, sequence_length=7, tokenizer="char", eval_size=0.3)


def test_a_subword_tokenizer_is_learnt_on_one_worker(prose, compare):
    options = {"sequence_length": 7, "tokenizer": "bpe", "vocab_size": 60}
    with pytest.warns(UserWarning, match='"bpe" tokenizer can\'t be spread'):
        compare(kdm.LanguageModelDataModule, prose, **options)


def test_a_bad_line_in_the_middle_of_a_table_has_its_number(reviews, tmp_path, threads):
    reviews.write_text(reviews.read_text() + '"a","","b"\n"a","1","b"\n')
    data = kdm.TextDataModule(reviews, text="text", label="label", cache_dir=tmp_path / "c")
    with pytest.raises(kdm.DataError, match=f"^{reviews}, line 92, .*missing"):
        data.prepare(executor=threads)
