import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm
from tests.kinds.interactions.logs import FixedScores, items_before, module, random_log, whole

LOG = random_log()


@pytest.fixture(params=[0, 3], ids=["scores by id", "scores of candidates"])
def negatives(request):
    return request.param


def tied_scores(data):
    scores = np.random.default_rng(0).integers(20, size=len(data.item_counts))
    scores[:2] = 99  # Neither padding nor the unknown id may compete.
    return FixedScores(scores), dict(zip(data.item_names[2:], scores[2:], strict=True))


def test_the_true_item_is_ranked_among_the_unseen_and_loses_ties(negatives):
    data = module(LOG, time="at", negatives=negatives, history=2, eval_size=2, test_size=1)
    model, scores = tied_scores(data)
    frame = kdm.predict(model, data, split="eval")
    assert frame.columns == ["row", "user", "prediction", "truth", "score", "rank"]
    assert frame.height == 24
    for row, user, prediction, truth, score, rank in frame.rows():
        assert (user, truth, score) == (LOG["user"][row], LOG["item"][row], scores[truth])
        rivals = [scores[item] for item in scores.keys() - {truth, *items_before(LOG, row)}]
        assert rank == 1 + sum(rival >= score for rival in rivals)
        assert scores[prediction] == max(score, *rivals)
        assert (prediction == truth) == (rank == 1)
    ranks = frame["rank"].to_numpy()
    gains = np.where(ranks <= 10, 1 / np.log2(1 + ranks), 0)
    expected = {"hit@10": (ranks <= 10).mean(), "ndcg@10": gains.mean(), "mrr": (1 / ranks).mean()}
    assert kdm.evaluate(model, data, split="eval").row(0, named=True) == pytest.approx(expected)
    assert kdm.evaluate(model, data, by="user").height == 12
    assert data.plot_predictions(frame).axes[0].lines[0].get_ydata()[-1] == 1


def test_sampled_ranks_are_among_the_negatives_of_eval(negatives):
    data = module(LOG, negatives=negatives, eval_negatives=15, eval_size=2)
    model, _ = tied_scores(data)
    shown = module(LOG, negatives=1, eval_negatives=15, eval_size=2).eval_dataset()
    scores = model.scores[whole(shown)["candidates"]]
    expected = 1 + (scores[:, 1:] >= scores[:, :1]).sum(axis=1)
    assert kdm.predict(model, data, split="eval")["rank"].to_list() == expected.tolist()


def test_a_constant_or_nan_score_is_never_right(negatives):
    data = module(LOG, negatives=negatives, eval_size=1)
    constant = np.zeros(len(data.item_counts))
    assert kdm.evaluate(FixedScores(constant), data)["hit@10"].item() == 0
    with pytest.warns(UserWarning, match="12 of the model's 12 outputs for eval are NaN"):
        scores = kdm.evaluate(FixedScores(constant * np.nan), data, metrics="hit@1000")
    assert scores["hit@1000"].item() == 0
    with pytest.warns(UserWarning, match="Those items are not recommended"):
        assert kdm.predict(FixedScores(constant * np.nan), data, top_k=3).is_empty()


def test_a_new_item_keeps_its_name_and_is_never_a_hit(negatives):
    data = module(LOG, negatives=negatives, test={"user": ["u1", "new"], "item": [7, 100]})
    model, _ = tied_scores(data)
    frame = kdm.predict(model, data, split="test")
    assert frame["row", "user", "truth"].rows() == [(0, "u1", 7), (1, "new", 100)]
    assert kdm.evaluate(model, data, metrics="hit@1000").item() == 0.5


@pytest.mark.parametrize("k", [3, 1000])
def test_top_k_gives_each_user_the_best_unseen_items(negatives, k, tmp_path):
    data = module(LOG, negatives=negatives, eval_negatives=5, history=2, test_size=1)
    model, scores = tied_scores(data)
    expected = []
    for user, seen in LOG.group_by("user", maintain_order=True).agg("item").rows():
        best = sorted((item for item in scores if item not in seen), key=lambda i: -scores[i])
        expected += [(user, item, scores[item], 1 + n) for n, item in enumerate(best[:k])]
    frame = kdm.predict(model, data, top_k=k)
    assert (frame.columns, frame.rows()) == (["user", "item", "score", "rank"], expected)
    data.save(tmp_path)
    assert kdm.predict(model, kdm.load(tmp_path), LOG, top_k=k).equals(frame)


def test_top_k_of_a_split_knows_only_what_came_before(negatives):
    data = module(LOG, time="at", negatives=negatives, eval_size=1, test_size=1)
    frame = kdm.predict(tied_scores(data)[0], data, split="eval", top_k=1000)
    assert frame["row"].n_unique() == 12
    for row, truth, items in frame.group_by("row", "truth").agg("item").rows():
        assert truth == LOG["item"][row]
        assert set(items) == set(LOG["item"]) - set(items_before(LOG, row))


@pytest.mark.parametrize("users", [["007", "7"], [7, 8]])
def test_ids_come_back_as_the_source_has_them(users, tmp_path):
    pl.DataFrame({"user": users, "item": users}).write_csv(path := tmp_path / "log.csv")
    data = module(path)
    frame = kdm.predict(FixedScores(data.item_counts), data)
    assert frame["user", "item"].rows() == [tuple(users), tuple(users[::-1])]


def test_scores_for_a_large_catalogue_come_in_bounded_batches():
    data = module(LOG, items={"item": np.arange(300_000)}, eval_size=1, batch_size=64)
    model = FixedScores(data.item_counts)
    assert kdm.predict(model, data, split="eval").height == 12
    assert kdm.predict(model, data, top_k=2).height == 24
    assert model.largest == 8


def test_what_cannot_be_ranked_is_refused():
    data = module(LOG, eval_size=1)
    ids, model = len(data.item_counts), FixedScores(np.zeros(8))
    with pytest.raises(ValueError, match=rf"each item id, \[batch, {ids}\]. Received: .*\(12, 8\)"):
        kdm.evaluate(model, data)
    with pytest.raises(ValueError, match="`top_k` to be an integer of at least 1"):
        kdm.predict(model, data, top_k=0)
    with pytest.raises(ValueError, match="`probabilities`, `quantiles`"):
        kdm.predict(model, data, probabilities=True)
    with pytest.raises(ValueError, match="RecordDataModule recommends none"):
        kdm.predict(model, kdm.RecordDataModule(LOG, label="at"), LOG, top_k=3)
