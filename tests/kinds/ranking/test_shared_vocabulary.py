"""A query and its documents can number their words alike."""

import pytest

import keras_datamodule as kdm

TABLE = {
    "query": ["red shoes", "red shoes", "hose"],
    "title": ["garden hose", "red shoes", "hose"],
    "seen": [["b", "c"], ["b", "c"], ["a"]],
    "item": ["a", "b", "c"],
    "label": [0, 1, 1],
}


def module(title=kdm.Text(), **options):  # noqa: B008
    features = {"title": title, "item": kdm.Categorical()}
    context = {"query": kdm.Text(), "seen": kdm.Categorical()}
    return kdm.RankingDataModule(TABLE, features=features, context=context, **options)


def inputs(data):
    x = next(data.predict_dataset(TABLE).as_numpy_iterator())
    return {name: values.tolist() for name, values in x.items()}


def test_a_word_has_one_id_and_a_query_counts_once(tmp_path):
    data = module(kdm.Text(max_length=3), shared_vocabulary=True)
    x = inputs(data)

    # By count: hose 3, red 2, shoes 2, garden 1.
    assert x["query"] == [[5, 6], [4, 0]]
    assert x["title"] == [[[7, 4, 0], [5, 6, 0]], [[4, 0, 0], [0, 0, 0]]]
    assert data.vocab_sizes["query"] == data.vocab_sizes["title"] == 8
    data.save(tmp_path)
    assert inputs(kdm.load(tmp_path)) == x


def test_each_text_has_its_own_vocabulary_by_default():
    assert module().vocab_sizes == {"title": 8, "item": 5, "query": 7, "seen": 5}


def test_held_out_words_are_not_learnt():
    table = TABLE | {"day": [2, 2, 1]}
    features = {"features": {"title": kdm.Text()}, "context": {"query": kdm.Text()}}
    data = kdm.RankingDataModule(
        table, **features, shared_vocabulary=True, split_by_time="day", eval_size=1
    )
    assert data.vocab_sizes == {"title": 5, "query": 5}  # Four reserved ids, and "hose".


def test_named_categories_share_one():
    table = TABLE | {"seen": [["z", "c"], ["z", "c"], ["z"]]}
    data = kdm.RankingDataModule(
        table, features=["item"], context=["seen"], shared_vocabulary=["item", "seen"]
    )
    x = next(data.predict_dataset(table).as_numpy_iterator())
    assert x["item"].tolist() == [[4, 5], [2, 0]] and x["seen"].tolist() == [[3, 2], [3, 0]]


@pytest.mark.parametrize(
    ("title", "shared", "message"),
    [
        (kdm.Text(lowercase=True), True, "their lowercase differs"),
        (kdm.Text(), ["title", "item"], "their kind differs"),
        (kdm.Text(), ["titel", "query"], 'names "titel".*title'),
        (kdm.Categorical(), True, "two features or more"),
    ],
)
def test_features_that_cannot_share_are_refused(title, shared, message):
    with pytest.raises(ValueError, match=message):
        module(title, shared_vocabulary=shared).prepare()
