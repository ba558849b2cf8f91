"""Held-out predictions, scores and folds of translation and of language models."""

import itertools

import numpy as np
import pytest
import sacrebleu

import keras_datamodule as kdm

LINES = [f"w{i % 7} w{i % 5} w{i % 3} w{i % 11}" for i in range(40)]


def copier(data, scripted):
    """A translator that repeats its source."""

    def scores(x):
        ids = np.where(x["encoder_padding_mask"], x["encoder_token_ids"], data.tokenizer.end_id)
        ids = np.pad(ids, [(0, 0), (0, 64)], constant_values=data.tokenizer.end_id)
        return 5 * np.eye(data.vocab_size)[ids[:, : x["decoder_token_ids"].shape[1]]]

    return scripted(scores)


def keras_perplexity(model, dataset):
    metric = kdm.metrics.Perplexity()
    for x, y, *weights in dataset.as_numpy_iterator():
        metric.update_state(y, model.predict_on_batch(x), *weights)
    return float(metric.result())


def flat_batches(data):
    batches = data.train_dataset().as_numpy_iterator()
    return [[own.tolist() for own in (*x.values(), *rest)] for x, *rest in batches]


def test_translations_are_scored_against_the_reference_as_it_was_written(scripted):
    sources = ["a b c d e", "a b", "b c d e a b", "c"]
    references = ["a b c d e", "A  Zebra!", "b c d e a c and more", ""]
    data = kdm.ParallelTextDataModule(
        {"source": sources, "target": sources},
        test={"source": sources, "target": references},
        lowercase=True,
        max_length={"target": 7},
        batch_tokens=16,
    )
    model = copier(data, scripted)
    frame = kdm.predict(model, data, split="test")
    assert frame["truth"].to_list() == references
    assert frame["prediction"].to_list() == sources
    assert frame["tokens"].to_list() == [6, 4, 7, 1]
    assert kdm.evaluate(model, data).row(0, named=True) == pytest.approx(
        {
            "bleu": sacrebleu.corpus_bleu(sources, [references]).score,
            "chrf": sacrebleu.corpus_chrf(sources, [references]).score,
            "perplexity": keras_perplexity(model, data.test_dataset()),
        },
        rel=1e-5,
    )


def test_only_the_passes_that_a_metric_needs_are_run(scripted):
    data = kdm.ParallelTextDataModule(
        pairs := {"source": LINES, "target": LINES}, eval=pairs, batch_size=40
    )
    calls = []
    for metrics in "perplexity", "bleu", None:
        kdm.evaluate(model := copier(data, scripted), data, metrics=metrics)
        calls.append(model.calls)
    assert calls == [1, 5, 6]


def test_a_translation_made_of_nan_is_never_right(scripted):
    data = kdm.ParallelTextDataModule({"source": LINES, "target": LINES}, eval_size=4)
    good = copier(data, scripted).function
    model = scripted(lambda x: good(x) + np.array([np.nan, 0, 0, 0])[:, None, None])
    assert kdm.predict(model, data, split="eval")["prediction"].is_null().to_list() == [1, 0, 0, 0]
    with pytest.warns(UserWarning, match="1 of the model's 4 outputs"):
        scores = kdm.evaluate(model, data).row(0, named=True)
    assert scores["chrf"] < 90 and np.isnan(scores["perplexity"]) and scores["nan_outputs"] == 1


def test_a_models_own_generate_is_used(scripted):
    data = kdm.ParallelTextDataModule({"source": ["a b"], "target": ["a b"]})
    model, (a, b) = copier(data, scripted), data.encode("a b")

    def generate(inputs, stop_token_ids):
        ids = inputs["decoder_token_ids"].copy()
        ids[:, 1:5] = [b, b, *stop_token_ids, a]
        return {"decoder_token_ids": ids}

    model.generate = generate
    frame = kdm.predict(model, data, {"source": ["a b"]})
    assert frame["prediction"].to_list() == ["b b"] and model.calls == 1
    assert frame["log_probability"][0] == pytest.approx(10 - 3 * np.log(np.exp(5) + 5), rel=1e-5)
    model.generate = lambda prompt, temperature: None  # Somebody's own, with other arguments.
    assert kdm.predict(model, data, {"source": ["a b"]})["prediction"].to_list() == ["a b"]


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"stride": 9}, {"pack": True}])
def test_perplexity_counts_every_held_out_token_once(options, bigram):
    def make(**options):
        held = {"text": LINES[:7]}
        return kdm.LanguageModelDataModule({"text": LINES}, eval=held, sequence_length=6, **options)

    data = make(**options)
    model, ids = bigram(data.vocab_size), data.encode("\n".join(LINES[:7]) + "\n")
    pairs = list(itertools.pairwise(ids))
    if data.pack:
        documents = [[2, *ids, 3] for ids in data.encode(LINES[:7])]
        pairs = [pair for ids in documents for pair in itertools.pairwise(ids)]
    assert kdm.predict(model, data, split="eval")["tokens"].sum() == len(pairs)
    found = kdm.evaluate(model, data)["perplexity"].item()
    assert found == pytest.approx(np.exp(np.mean([model.loss[pair] for pair in pairs])), rel=1e-5)
    assert found == pytest.approx(
        keras_perplexity(model, make(pack=data.pack).eval_dataset()), 1e-5
    )


def test_one_next_token_is_scored_from_probabilities_too(scripted):
    data = kdm.LanguageModelDataModule(
        {"text": ["abababab"]}, tokenizer="char", sequence_length=2, target_mode="next"
    )
    model = scripted(lambda x: np.eye(7)[x["token_ids"][:, 0]] * 0.3 + 0.1)
    scores = kdm.evaluate(model, data, split="train", metrics=["accuracy", "perplexity"])
    assert scores.row(0) == pytest.approx((6 / 7, (0.4**6 * 0.1) ** (-1 / 7)), rel=1e-5)


def test_a_language_models_nan_and_wrong_shapes_are_reported(scripted):
    data = kdm.LanguageModelDataModule({"text": LINES}, sequence_length=6, eval_size=13)
    model = scripted(lambda x: np.full((*x["token_ids"].shape, data.vocab_size), np.nan))
    assert kdm.predict(model, data, {"text": ["w1"]})["prediction"].to_list() == [None]
    with pytest.warns(UserWarning, match="NaN"):
        assert np.isnan(kdm.evaluate(model, data)["perplexity"].item())
    with pytest.raises(ValueError, match="scores for each target"):
        kdm.evaluate(scripted(lambda x: x["token_ids"]), data)


@pytest.mark.parametrize(
    ("sizes", "spans"),
    [
        ({}, [(0, 10, 20), (0, 20, 30), (0, 30, 40)]),
        ({"eval_size": 5, "test_size": 4}, [(0, 21, 26), (0, 26, 31), (0, 31, 36)]),
    ],
)
def test_folds_of_a_running_text_have_a_rolling_origin(sizes, spans):
    folds = kdm.LanguageModelDataModule(np.arange(40), sequence_length=64, **sizes).folds(3)
    for fold, (start, cut, stop) in zip(folds, spans, strict=True):
        for dataset, ids in (
            (fold.train_dataset(), (start, cut)),
            (fold.eval_dataset(), (cut, stop)),
        ):
            [(_, y, weights)] = dataset.as_numpy_iterator()
            assert y[weights > 0].tolist() == list(range(*ids))[1:]
    with pytest.raises(kdm.DataError, match="Take fewer folds"):
        kdm.LanguageModelDataModule(np.arange(40), sequence_length=4, eval_size=20).folds(2)


MAKERS = {
    "classes": lambda t: kdm.TextDataModule({"text": t, "label": ["a", "b"] * 6}),
    "pairs": lambda t: kdm.ParallelTextDataModule({"source": t, "target": t}),
    "packed": lambda t: kdm.LanguageModelDataModule({"text": t}, sequence_length=4, pack=True),
    "running": lambda t: kdm.LanguageModelDataModule({"text": t}, sequence_length=4),
    "tags": lambda t: kdm.TaggingDataModule({"tokens": t, "tags": ["O O"] * 12}),
    "masked": lambda t: kdm.MaskedLanguageModelDataModule({"text": t}, sequence_length=4),
    "chat": lambda t: kdm.ChatDataModule(
        {"q": t, "a": t}, prompt="q", completion="a", sequence_length=16
    ),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_changing_only_a_folds_eval_rows_changes_none_of_its_training_batches(make):
    texts = [f"own{i} w{i % 3}" for i in range(12)]
    folds, learnt = make(texts).folds(3), []
    for index, fold in enumerate(folds):
        learnt.append({i for i in range(12) if f"own{i}" in fold.tokenizer.vocabulary})
        changed = [text if i in learnt[-1] else "other w2" for i, text in enumerate(texts)]
        assert changed != texts
        assert flat_batches(make(changed).folds(3)[index]) == flat_batches(fold)
    sizes = [3, 6, 9] if make is MAKERS["running"] else [8, 8, 8]
    assert list(map(len, learnt)) == sizes
