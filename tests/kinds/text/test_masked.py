"""Masked language modelling."""

import numpy as np
import pytest

import keras_datamodule as kdm

TEXTS = {"text": [" ".join(f"w{(i + j) % 200}" for j in range(20 + i % 21)) for i in range(200)]}


def whole(dataset):
    [(x, y, weights)] = dataset.as_numpy_iterator()
    return x, y, weights


def test_masks_follow_berts_recipe_and_hide_no_marker():
    data = kdm.MaskedLanguageModelDataModule(
        TEXTS, sequence_length=42, add_markers=True, batch_size=200, shuffle=False
    )
    x, y, weights = whole(data.train_dataset())
    assert x.keys() == {"token_ids", "padding_mask", "segment_ids", "mask_positions"}
    assert x["mask_positions"].shape == y.shape == (200, 7) and y.dtype == np.int32
    assert data.tokenizer.vocabulary[-1] == "<mask>" and data.vocab_size == 205
    rows, slots = np.nonzero(weights)
    places, restored = x["mask_positions"][rows, slots], x["token_ids"].copy()
    shown, restored[rows, places] = x["token_ids"][rows, places], y[rows, slots]
    originals = data.encode(TEXTS["text"])
    assert [
        ids[m].tolist() for ids, m in zip(restored, x["padding_mask"], strict=True)
    ] == originals
    assert weights.sum(axis=1).tolist() == [int(0.15 * (len(ids) - 2) + 0.5) for ids in originals]
    assert y[rows, slots].min() > 3
    assert np.mean(shown == 204) == pytest.approx(0.8, abs=0.04)
    assert np.mean(shown == y[rows, slots]) == pytest.approx(0.1, abs=0.03)


def test_masks_are_new_each_epoch_and_fixed_in_eval():
    def make(**options):
        return kdm.MaskedLanguageModelDataModule(
            TEXTS, eval=TEXTS, sequence_length=40, batch_size=200, shuffle=False, **options
        )

    train = make().train_dataset()
    assert (whole(train)[1] != whole(train)[1]).mean() > 0.5
    np.testing.assert_equal(whole(make().eval_dataset()), whole(make(seed=5).eval_dataset()))


def test_every_mask_is_predicted_and_scored(scripted, caplog):
    data = kdm.MaskedLanguageModelDataModule(
        TEXTS, sequence_length=40, eval_size=9, batch_tokens=160
    )
    table = np.random.default_rng(0).normal(size=(40, data.vocab_size))
    model, metric = scripted(lambda x: table[x["mask_positions"]]), kdm.metrics.Perplexity()
    for x, y, weights in data.eval_dataset().as_numpy_iterator():
        metric.update_state(y, model.predict_on_batch(x), weights)
    assert kdm.evaluate(model, data)["perplexity"].item() == pytest.approx(
        float(metric.result()), rel=1e-5
    )
    for row, position, truth in kdm.predict(model, data, split="eval")[
        "row", "position", "truth"
    ].rows():
        assert TEXTS["text"][row].split()[position] == truth
    frame = kdm.predict(model, data, {"text": ["<mask> w1 <mask>", "w2 <mask>."]})
    assert frame["row", "position"].rows() == [(0, 0), (0, 2), (1, 1)]
    assert frame["token_id"].to_list() == table.argmax(axis=1)[[0, 2, 1]].tolist()
    assert kdm.predict(model, data, {"text": ["w1"]}).is_empty()
    assert "texts with no <mask> to fill in: 1" in caplog.text
    for text, message in ("<mask>" * 7, "more than 6"), ("w1 " * 40 + "<mask>", "beyond"):
        with pytest.raises(kdm.DataError, match=message):
            kdm.predict(model, data, {"text": [text]})


def test_it_keeps_every_guarantee():
    rows = {"text": TEXTS["text"][:16]}
    data = kdm.MaskedLanguageModelDataModule(
        rows, sequence_length=32, tokenizer="char", eval_size=4, batch_size=6
    )
    kdm.testing.check_datamodule(data)
    assert len(data.plot().axes) == 2
