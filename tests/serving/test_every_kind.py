"""`preprocess` and `Predictor` give what `predict_dataset` and `kdm.predict` do, for every kind."""

import datetime

import keras
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import keras_datamodule as kdm

WORDS = ["the cat sat on the mat", "a dog sat", "the dog ran off"] * 3
TEXTS = {"text": ["the cat ran", "a bird"]}
CHAT = {"prompt": WORDS, "completion": WORDS[::-1]}
LOG = {"user": list("aaabbbcc"), "item": list("xyzxzwyw")}
STEPS = {"s": ["a"] * 9 + ["b"] * 9, "y": np.arange(18.0) ** 2}


def embedding(key, ids, size=None, pooled=False):
    def build(data):
        inputs = data.keras_inputs()
        count = ids(data)
        scores = keras.layers.Embedding(count, size or count)(inputs[key])
        return keras.Model(inputs, keras.ops.sum(scores, 1) if pooled else scores)

    return build


def vocabulary(data):
    return data.tokenizer.vocab_size


def masked(data):
    inputs = data.keras_inputs()
    ids = keras.ops.take_along_axis(inputs["token_ids"], inputs["mask_positions"], 1)
    return keras.Model(inputs, keras.layers.Embedding(*[vocabulary(data)] * 2)(ids))


def forecaster(data):
    return keras.Sequential([data.keras_inputs(), keras.layers.Flatten(), keras.layers.Dense(2)])


def series(times):
    def make():
        options = {"window": 3, "horizon": 2, "scale": "standard", "scale_per_series": True}
        return kdm.TimeSeriesDataModule(STEPS | {"t": times * 2}, time="t", series="s", **options)

    rows = {
        "s": ["new", "b"] * 3,
        "t": [times[i] for i in (4, 8, 1, 7, 2, 6)],
        "y": [1, 2, 9, None, 3, 4],
    }
    return make, forecaster, rows


HOURS = [datetime.datetime(2024, 1, 1, hour) for hour in range(9)]
CASES = {
    "subwords": (
        lambda: kdm.TextDataModule(
            {"text": WORDS, "label": list("abc") * 3}, tokenizer="bpe", vocab_size=30
        ),
        embedding("token_ids", vocabulary, 3, pooled=True),
        TEXTS,
    ),
    "translation": (
        lambda: kdm.ParallelTextDataModule({"source": WORDS, "target": WORDS}, max_length=8),
        embedding("decoder_token_ids", lambda data: data.target_tokenizer.vocab_size),
        {"source": TEXTS["text"]},
    ),
    "language model": (
        lambda: kdm.LanguageModelDataModule({"text": WORDS}, sequence_length=4),
        embedding("token_ids", vocabulary),
        TEXTS,
    ),
    "masked": (
        lambda: kdm.MaskedLanguageModelDataModule({"text": WORDS}, sequence_length=8),
        masked,
        {"text": ["the [MASK] sat", "a [MASK]"]},
    ),
    "chat": (
        lambda: kdm.ChatDataModule(
            CHAT, prompt="prompt", completion="completion", sequence_length=32
        ),
        embedding("token_ids", vocabulary),
        {"prompt": TEXTS["text"]},
    ),
    "tagging": (
        lambda: kdm.TaggingDataModule({"tokens": [["a", "b"], ["c"]], "tags": [["O", "X"], ["O"]]}),
        embedding("token_ids", vocabulary, 2),
        {"tokens": [["c", "a", "z"], ["b"]]},
    ),
    "interactions": (
        lambda: kdm.InteractionDataModule(LOG, user="user", item="item", history=3),
        embedding("history", lambda data: len(data.item_counts), pooled=True),
        {"user": ["a", "new", "a"], "item": ["x", "y", "unknown"]},
    ),
    "steps": series(list(range(9))),
    "dates": series([datetime.date(2024, 1, day) for day in range(1, 10)]),
    "dates as text": series([f"2024-01-0{day}" for day in range(1, 10)]),
    "times": series(HOURS),
    "times as text": series([time.isoformat(" ", "minutes") for time in HOURS]),
    "times with offsets": series([f"{time.isoformat()}+02:00" for time in HOURS]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_request_is_answered_as_a_source_is(assert_same_x, name):
    make, build, columns = CASES[name]
    model, rows = build(data := make()), pl.DataFrame(columns).to_dicts()
    [x] = data.predict_dataset(columns)
    assert_same_x(data.preprocess(rows), x)
    assert_frame_equal(kdm.Predictor(model, data)(rows), kdm.predict(model, data, columns))


def test_top_k_bounds_the_recommendations():
    make, build, columns = CASES["interactions"]
    frame = kdm.Predictor(build(data := make()), data, top_k=1)(columns)
    assert frame["user", "rank"].rows() == [("a", 1), ("new", 1)]


def test_a_bad_time_is_named_by_its_index():
    make, _, columns = CASES["dates as text"]
    with pytest.raises(kdm.DataError, match='index 5, column "t": "2024-02-30" is not a date'):
        make().preprocess(columns | {"t": [*columns["t"][:5], "2024-02-30"]})
