"""KerasHub's models, tiny and with random weights, take our batches as they are."""

import keras
import numpy as np
import pytest

import keras_datamodule as kdm

try:
    from keras_hub import models
except (ImportError, AttributeError) as error:  # Some releases fail on a newer Keras.
    pytest.skip(f"keras_hub can't be imported here: {error}", allow_module_level=True)

SIZES = {"num_layers": 1, "num_heads": 1, "hidden_dim": 8, "intermediate_dim": 8}
TEXTS = ["a b c", "b", "c a", "a a b c"] * 2
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def trained(model, data, **options):
    model.compile("adam", LOSS, jit_compile=False, **options)
    before = keras.ops.convert_to_numpy(model.backbone.token_embedding.embeddings)
    kdm.fit(model, data, epochs=1, verbose=0)
    after = keras.ops.convert_to_numpy(model.backbone.token_embedding.embeddings)
    assert np.isfinite(after).all() and (before != after).any()
    return model


def assert_same_perplexity(model, data):
    own = model.evaluate(data.eval_dataset(), verbose=0, return_dict=True)["perplexity"]
    assert kdm.evaluate(model, data, metrics="perplexity").item() == pytest.approx(own, rel=1e-4)


def without_generate(model, scripted):
    return scripted(model.predict_on_batch)


def test_berts_classifier_takes_pairs():
    rows = {"text": TEXTS, "other": TEXTS[::-1], "label": ["x", "y"] * 4}
    data = kdm.TextDataModule(rows, pair="other", add_markers=True, eval_size=2)
    backbone = models.BertBackbone(data.vocab_size, **SIZES)
    model = trained(models.BertTextClassifier(backbone, 2, preprocessor=None), data)
    assert sorted(kdm.predict(model, data, split="eval")["truth"]) == ["x", "y"]


def test_berts_masked_model_takes_masks():
    data = kdm.MaskedLanguageModelDataModule({"text": TEXTS}, sequence_length=8, eval_size=2)
    model = models.BertMaskedLM(models.BertBackbone(data.vocab_size, **SIZES), preprocessor=None)
    trained(model, data, weighted_metrics=[kdm.metrics.Perplexity()])
    assert_same_perplexity(model, data)
    assert kdm.predict(model, data, {"text": ["a <mask> c"]})["position"].to_list() == [1]


@pytest.mark.parametrize("pack", [False, True])
def test_gpt2_takes_conversations_and_generates_what_greedy_decoding_would(pack, scripted):
    keras.utils.set_random_seed(1)
    rows, options = (
        {"q": TEXTS, "a": TEXTS},
        {"sequence_length": 32, "max_new_tokens": 5, "segment_ids": False},
    )
    data = kdm.ChatDataModule(rows, prompt="q", completion="a", pack=pack, eval_size=3, **options)
    model = models.GPT2CausalLM(models.GPT2Backbone(data.vocab_size, **SIZES), preprocessor=None)
    trained(model, data, weighted_metrics=[kdm.metrics.Perplexity()], sampler="greedy")
    if not pack:
        assert_same_perplexity(model, data)
    own = kdm.predict(model, data, {"q": TEXTS[:4]})
    assert model.generate_function is not None
    greedy = kdm.predict(without_generate(model, scripted), data, {"q": TEXTS[:4]})
    assert own["prediction"].to_list() == greedy["prediction"].to_list()
    np.testing.assert_allclose(own["log_probability"], greedy["log_probability"], rtol=1e-4)


def test_gpt2_takes_packed_documents_without_their_segments():
    data = kdm.LanguageModelDataModule(
        {"text": TEXTS}, sequence_length=4, eval_size=3, pack=True, segment_ids=False
    )
    model = models.GPT2CausalLM(models.GPT2Backbone(data.vocab_size, **SIZES), preprocessor=None)
    trained(model, data, weighted_metrics=[kdm.metrics.Perplexity()])
    assert_same_perplexity(model, data)


def test_bart_translates_with_its_own_generate(scripted):
    keras.utils.set_random_seed(1)
    data = kdm.ParallelTextDataModule({"source": TEXTS, "target": TEXTS}, max_length=6)
    model = models.BartSeq2SeqLM(models.BartBackbone(data.vocab_size, **SIZES), preprocessor=None)
    trained(model, data, sampler="greedy")
    own = kdm.predict(model, data, {"source": TEXTS[:4]})
    assert model.generate_function is not None
    # The start token takes one of its six places, which leaves five for an endless text.
    shorter = kdm.ParallelTextDataModule({"source": TEXTS, "target": TEXTS}, max_length=5)
    greedy = kdm.predict(without_generate(model, scripted), shorter, {"source": TEXTS[:4]})
    assert own["prediction"].to_list() == greedy["prediction"].to_list()
    np.testing.assert_allclose(own["log_probability"], greedy["log_probability"], rtol=1e-4)
