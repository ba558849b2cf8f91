import keras
import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm
from keras_datamodule.baselines.interactions import recommender
from tests.kinds.interactions.logs import items_before, module, named, random_log, whole

SAMPLINGS = ["uniform", "popularity"]


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_negatives_are_untouched_new_each_epoch_and_fixed_in_eval(sampling):
    log = random_log()
    options = {"negatives": 20, "eval_negatives": 9, "negative_sampling": sampling, "eval_size": 1}
    data = module(log, shuffle=False, **options)
    dataset = data.train_dataset()
    first, second, held = whole(dataset), whole(dataset), whole(data.eval_dataset())
    touched = dict(log.group_by("user").agg("item").rows())
    for batch, count in (first, 20), (second, 20), (held, 9):
        assert (batch["y"] == [1] + [0] * count).all()
        for user, candidates in zip(batch["user"], batch["candidates"], strict=True):
            item, *negatives = named(data, candidates)
            own = touched[data.learnt["users"][user - 2]]
            assert item in own
            assert len(negatives) == count
            assert not {None, *own} & {*negatives}
    assert (first["candidates"] != second["candidates"])[:, 1:].mean() > 0.8
    np.testing.assert_equal(held, whole(module(log, seed=5, **options).eval_dataset()))
    reseeded = whole(module(log, shuffle=False, seed=5, **options).train_dataset())
    assert (first["candidates"] != reseeded["candidates"])[:, 1:].mean() > 0.8


def test_an_examples_negatives_depend_on_no_batch_size_or_shard():
    options = {"negatives": 200, "shuffle": False}
    expected = whole(module(random_log(), batch_size=200, **options).train_dataset())["candidates"]
    for index in range(2):
        shard = module(random_log(), batch_size=2, num_shards=2, shard_index=index, **options)
        np.testing.assert_array_equal(
            whole(shard.train_dataset())["candidates"], expected[index::2]
        )


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("touched", [2, 37])
def test_negatives_come_as_often_as_their_probability_says(sampling, touched):
    items = np.random.default_rng(0).permutation(40)
    crowd = np.repeat(np.arange(40), 1 + np.arange(40) % 5)
    log = {
        "user": [*[0] * touched, *[1] * touched, *range(2, 2 + len(crowd))],
        "item": [*items[:touched], *items[-touched:], *crowd],
    }
    data = module(log, negatives=4000, negative_sampling=sampling, shuffle=False)
    batch = whole(data.train_dataset())
    weights = (data.item_counts if sampling == "popularity" else np.arange(42) >= 2).astype(float)
    np.testing.assert_allclose(
        np.exp(batch["candidate_log_probability"]),
        (weights / weights.sum())[batch["candidates"]],
        rtol=1e-5,
    )
    for own in np.split(batch["candidates"][: 2 * touched], 2):
        free = np.where(np.isin(np.arange(42), own[:, 0]), 0, weights)
        expected = free / free.sum() * own[:, 1:].size
        drawn = np.bincount(own[:, 1:].ravel(), minlength=42)
        assert (np.abs(drawn - expected) <= 4.5 * np.sqrt(expected)).all()


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_user_who_touched_nearly_everything_gets_what_is_left(sampling):
    items = np.arange(3000)
    log = pl.DataFrame({"user": [0] * 3000 + [1] * 2999, "item": [*items, *np.delete(items, 77)]})
    data = module(log, negatives=3, negative_sampling=sampling, shuffle=False, batch_size=999)
    batch = whole(data.train_dataset())
    assert (batch["candidates"][:3000, 1:] == 0).all()
    assert (batch["y"][:3000] == [1, -1, -1, -1]).all()
    assert named(data, np.unique(batch["candidates"][3000:, 1:])) == [77]
    assert (batch["y"][3000:] == [1, 0, 0, 0]).all()


def test_the_whole_catalogue_leaves_out_what_the_user_has_seen():
    log = random_log()
    data = module(log, time="at", negatives=2, history=1, split_by="time", eval_size=30)
    batch, rows = whole(data.eval_dataset()), sorted(np.argsort(log["at"], stable=True)[-30:])
    for row, candidates, y in zip(map(int, rows), batch["candidates"], batch["y"], strict=True):
        item, *rivals = named(data, candidates)
        assert item == log["item"][row]
        assert sorted(rivals) == sorted(set(log["item"]) - {item, *items_before(log, row)})
        assert y.tolist() == [1, *np.where(candidates[1:], 0, -1)]


def test_batches_of_a_large_catalogue_are_bounded():
    items = {"item": np.arange(200_000)}
    data = module(random_log(), items=items, negatives=2, eval_size=1, batch_size=64)
    assert [x["candidates"].shape for x, _ in data.eval_dataset()] == [(4, 200_001)] * 3
    assert next(iter(data.train_dataset()))[1].shape == (64, 3)


def test_a_resumed_run_ends_with_the_same_weights(tmp_path):
    def weights(folder, *epochs):
        for count in epochs:
            keras.utils.set_random_seed(0)
            data = module(random_log(), items={"item": [1, 2]}, negatives=4, history=3)
            model = recommender(data, embedding_size=4)
            kdm.fit(model, data, epochs=count, checkpoint_dir=tmp_path / folder, verbose=0)
        return model.get_weights()

    np.testing.assert_equal(weights("stopped", 1, 2), weights("whole", 2))
