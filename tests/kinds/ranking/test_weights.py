"""Documents' weights. Those that are kept with LibSVM data are refused, never ignored."""

import keras_rs
import numpy as np
import pytest

import keras_datamodule as kdm


@pytest.mark.parametrize("source", ["a.txt", "*"])
def test_a_weight_file_is_refused(tmp_path, source):
    (tmp_path / "a.txt").write_text("1 qid:1 1:0.5\n0 qid:1 1:0.25\n")
    (tmp_path / "a.txt.weight").write_text("2\n1\n")
    with pytest.raises(kdm.DataError, match=r"a\.txt\.weight: this holds weights"):
        kdm.RankingDataModule(tmp_path / source).prepare()


@pytest.mark.parametrize("query", ["", "qid:1 "])
def test_a_weight_after_the_label_is_refused(tmp_path, query):
    (tmp_path / "a.txt").write_text(f"0:2.5 {query}1:0.5\n1:2.5 {query}1:0.25\n")
    if not query:
        (tmp_path / "a.txt.group").write_text("2\n")
    with pytest.raises(kdm.DataError, match="label:weight"):
        kdm.RankingDataModule(tmp_path / "a.txt").prepare()


CLICKS = {"query": [1, 2, 1], "label": [1, 1, 0], "f": [1.0, 2, 3], "w": [2, 3, 5], "q": [1, 10, 1]}


def first_batch(source=CLICKS, **options):
    data = kdm.RankingDataModule(source, document_weight="w", shuffle=False, **options)
    return next(data.train_dataset().as_numpy_iterator())


def test_document_weights_are_padded_with_zero_and_multiplied_by_the_querys():
    x, _, weights = first_batch(weight="q")
    assert x["features"].shape == (2, 2, 1) and weights.dtype == np.float32
    assert weights.tolist() == [[2, 5], [30, 0]]


def test_a_sampled_document_keeps_its_weight():
    table = {"query": [1] * 20, "label": [1] * 20, "f": np.arange(20.0), "w": np.arange(20.0)}
    x, _, weights = first_batch(table, list_size=5)
    assert weights.tolist() == x["features"][..., 0].tolist() != [[0, 1, 2, 3, 4]]


def test_records_hold_a_weight_for_each_document(write_lists, record_format):
    documents = [{"f": 1.0, "label": 1, "w": weight} for weight in (2.0, 5.0, 3.0)]
    path = write_lists(record_format, [({}, documents[:2]), ({}, documents[2:])])
    x, _, weights = first_batch(path)
    assert set(x) == {"f", "mask"} and weights.tolist() == [[2, 5], [3, 0]]


def test_a_pairwise_loss_weighs_a_pair_by_its_more_relevant_document():
    _, y, weights = first_batch()
    scores = np.float32([[0, 1], [0, 0]])
    loss = keras_rs.losses.PairwiseHingeLoss(reduction="sum")(y, scores, weights)
    assert float(loss) == 2 * 2  # One pair, with a hinge of 2, whose clicked document weighs 2.
    ndcg = keras_rs.metrics.NDCG()
    ndcg.update_state(y[:1], scores[:1], weights[:1])
    assert float(ndcg.result()) == pytest.approx(1 / np.log2(3))


def test_predicting_needs_no_weights():
    data = kdm.RankingDataModule(CLICKS, features=["f"], document_weight="w")
    x = next(data.predict_dataset({"query": [1], "f": [4.0]}).as_numpy_iterator())
    assert x["features"].tolist() == [[[4]]]


@pytest.mark.parametrize(("weight", "message"), [(-1, "negative weight"), (None, "missing")])
def test_a_bad_document_weight_is_refused(weight, message):
    with pytest.raises(kdm.DataError, match=message):
        first_batch(CLICKS | {"w": [1, weight, 1]})
