import datetime
from collections import Counter

import numpy as np
import polars as pl
import pytest

import keras_datamodule as kdm
from keras_datamodule.module.inspection import inspect
from tests.kinds.interactions.logs import (
    FixedScores,
    items_before,
    module,
    named,
    random_log,
    rows_by_user,
    whole,
)

SMALL = {"user": ["a", "b", "a", "a", "b", "c", "a"], "item": ["x", "y", "y", "z", "x", "y", "w"]}
ITEMS = {
    "item": ["v", "x", "y", "z"],
    "price": [1.0, 2.0, 3.0, 4.0],
    "tags": [[1], [], [2, 3], [4]],
}


def held_rows(data, split):
    model = FixedScores(data.item_counts)
    return kdm.predict(model, data, split=split)["row"].to_list()


def test_an_example_is_an_interaction_and_what_came_before_it():
    data = module(SMALL, history=2, shuffle=False)
    assert data.item_names.to_list() == [None, None, "y", "x", "w", "z"]
    assert data.item_counts.tolist() == [0, 0, 3, 2, 1, 1]
    assert data.vocab_sizes == {"user": 5, "item": 6}
    batch = whole(data.train_dataset())
    assert batch.keys() == {"user", "history", "history_mask", "y"}
    assert batch["user"].tolist() == [2, 3, 2, 2, 3, 4, 2]
    assert batch["history"].tolist() == [[0, 0], [0, 0], [0, 3], [3, 2], [0, 2], [0, 0], [2, 5]]
    assert (batch["history_mask"] == (batch["history"] > 0)).all()
    assert batch["y"].tolist() == [3, 2, 2, 5, 3, 2, 4]


@pytest.mark.parametrize("history", [1, 5, 300])
def test_each_users_last_rows_are_held_out_and_histories_follow_time(history):
    log = random_log(rows=60)
    data = module(log, time="at", history=history, eval_size=2, test_size=1, shuffle=False)
    long = [rows for rows in rows_by_user(log).values() if len(rows) > 3]
    assert 0 < len(long) < 12
    expected = {"test": [r[-1] for r in long], "eval": [row for r in long for row in r[-3:-1]]}
    expected["train"] = set(range(60)) - {*expected["test"], *expected["eval"]}
    for split, rows in expected.items():
        batch = whole(getattr(data, f"{split}_dataset")())
        assert named(data, batch["y"]) == log["item"][sorted(rows)].to_list()
        histories = [items_before(log, row)[-history:] for row in sorted(rows)]
        assert [named(data, own) for own in batch["history"]] == histories
    counts = Counter(log["item"][sorted(expected["train"])])
    assert data.item_counts.tolist() == [counts[name] for name in data.item_names]
    assert set(data.item_names[2:]) == set(log["item"])


def test_a_split_by_time_takes_the_latest_rows_of_all():
    log = random_log()
    data = module(log, time="at", split_by="time", eval_size=0.1, test_size=7)
    order = sorted(range(200), key=lambda row: log["at"][row])
    assert held_rows(data, "test") == sorted(order[-7:])
    assert held_rows(data, "eval") == sorted(order[-27:-7])
    assert held_rows(module(log, split_by="time", eval_size=3), "eval") == [197, 198, 199]


def test_folds_roll_forward_through_each_users_rows_and_leave_test_out():
    log = random_log(rows=60)
    by_user = rows_by_user(log).values()
    for index, fold in enumerate(module(log, time="at", test_size=1).folds(3)):
        long = [rows for rows in by_user if len(rows) > 4]
        assert held_rows(fold, "eval") == sorted(rows[index - 4] for rows in long)
        train = [r[: index - 4] if r in long else r[: max(1, len(r) - 1)] for r in by_user]
        assert held_rows(fold, "train") == sorted(row for rows in train for row in rows)
        assert fold.item_counts.sum() == sum(map(len, train))


def test_folds_by_time_roll_forward_through_the_log():
    data = module(random_log(), split_by="time", eval_size=10, test_size=20)
    for start, fold in zip((160, 170), data.folds(2), strict=True):
        assert held_rows(fold, "train") == list(range(start))
        assert held_rows(fold, "eval") == list(range(start, start + 10))
    with pytest.raises(kdm.DataError, match="18 folds of 10 interactions leave none"):
        data.folds(18)


def test_eval_and_test_sources_go_on_from_train_and_count_what_is_new():
    later = {"user": ["d", "a", "d"], "item": ["x", "new", "y"]}
    data = module(SMALL, eval=later, test={"user": ["d", "b"], "item": ["z", "z"]}, history=2)
    batch = whole(data.eval_dataset())
    assert batch["user"].tolist() == [1, 2, 1]
    assert batch["history"].tolist() == [[0, 0], [5, 4], [0, 3]]
    assert batch["y"].tolist() == [3, 1, 2]
    assert whole(data.test_dataset())["history"].tolist() == [[3, 2], [2, 3]]
    assert whole(data.predict_dataset())["history"].tolist() == [[4, 1], [3, 5], [0, 2], [2, 5]]
    text = str(data.describe())
    assert "new users, who get the unknown id" in text
    assert "new items, which get the unknown id" in text


def test_a_test_source_never_sees_later_rows_of_train():
    train = {"user": [1, 1], "item": ["x", "y"], "at": [1, 9], "age": [30.0, 31.0]}
    test = {"user": [1], "item": ["y"], "at": [5], "age": [7.0]}
    data = module(train, test=test, time="at", history=2, user_features="age")
    batch = whole(data.test_dataset())
    assert (named(data, batch["history"][0]), batch["age"].tolist()) == (["x"], [7])
    assert whole(data.predict_dataset())["age"].tolist() == [31]


def test_features_follow_their_items_and_weights_their_rows():
    log = SMALL | {"device": list("ppqqppq"), "w": [1, 2, 3, 4, 5, 6, 7]}
    data = module(
        log, items=ITEMS, user_features="device", weight="w", negatives=2, history=3, shuffle=False
    )
    assert data.item_names.to_list() == [None, None, "y", "x", "w", "z", "v"]
    prices = np.array([0, 0, 3, 2, 0, 4, 1])
    tags = np.array([[0, 0], [0, 0], [2, 3], [0, 0], [0, 0], [4, 0], [1, 0]])
    batch = whole(data.train_dataset())
    for key, start in ("history", "history_"), ("candidates", "candidate_"):
        np.testing.assert_array_equal(batch[start + "price"], prices[batch[key]])
        np.testing.assert_array_equal(batch[start + "tags"], tags[batch[key]])
    assert batch["device"].tolist() == [2, 2, 3, 3, 2, 2, 3]
    assert batch["weight"].tolist() == [[w] for w in log["w"]]
    catalogue = whole(data.catalogue_dataset())
    assert catalogue["item"].tolist() == [2, 3, 4, 5, 6]
    np.testing.assert_array_equal(catalogue["price"], prices[2:])
    assert "items that `items` lacks" in str(data.describe())


def test_without_a_catalogue_an_items_features_come_from_its_first_row():
    data = module(SMALL | {"price": np.arange(7.0)}, item_features="price")
    assert whole(data.catalogue_dataset())["price"].tolist() == [1, 0, 6, 3]


def test_user_features_are_learnt_from_train_alone():
    log = {"user": [1, 1, 1], "item": [1, 2, 3], "age": [1.0, 3.0, 12.0]}
    data = module(log, user_features={"age": kdm.Numeric(scale="standard")}, eval_size=1)
    assert whole(data.eval_dataset())["age"].tolist() == [10]


@pytest.mark.parametrize("in_file", [False, True])
def test_a_changed_catalogue_rebuilds_the_cache_and_a_saved_module_needs_none(in_file, tmp_path):
    for price in 1.0, 25.0:
        items = pl.DataFrame({"item": ["x"], "price": [price]})
        if in_file:
            items.write_csv(items := tmp_path / "items.csv")
        data = module(SMALL, items=items, cache_dir=tmp_path / "cache")
        assert whole(data.catalogue_dataset())["price"].max() == price
    data.save(tmp_path / "saved")
    (tmp_path / "items.csv").unlink(missing_ok=True)
    loaded = kdm.load(tmp_path / "saved")
    np.testing.assert_equal(*(whole(d.predict_dataset(SMALL)) for d in (data, loaded)))
    np.testing.assert_equal(*(whole(d.catalogue_dataset()) for d in (data, loaded)))


def test_the_store_is_the_same_for_any_history_or_negatives(tmp_path):
    module(SMALL, history=2, cache_dir=tmp_path).prepare()
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npy")}
    data = module(SMALL, history=900, negatives=3, cache_dir=tmp_path)
    assert whole(data.train_dataset())["history"].shape == (7, 900)
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npy")}


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson"])
def test_every_table_format_gives_the_same_batches(format, tmp_path):
    log = random_log().with_columns(at=datetime.date(2024, 1, 1) + pl.duration(days="at"))
    getattr(log, f"write_{format}")(path := tmp_path / f"log.{format}")
    data, plain = (module(s, time="at", negatives=2) for s in (path, random_log()))
    np.testing.assert_equal(whole(data.train_dataset()), whole(plain.train_dataset()))
    assert data.item_names.equals(plain.item_names, check_dtypes=True)


def test_movielens_files_are_read_and_repeats_are_counted(tmp_path):
    (tmp_path / "ratings.dat").write_text(
        "1::20::5::978300760\n1::10::3::978300109\n1::20::4::978301968\n"
    )
    (tmp_path / "movies.dat").write_text("10::Heat (1995)::Crime\n20::Up, Up: 2 (2009)::Comedy\n")
    data = kdm.InteractionDataModule(
        tmp_path / "ratings.dat",
        user="column_0",
        item="column_1",
        time="column_3",
        items=tmp_path / "movies.dat",
        items_key="column_0",
        item_features="column_2",
        separator="::",
        header=False,
        history=2,
        shuffle=False,
    )
    batch = whole(data.train_dataset())
    assert [named(data, own) for own in batch["history"]] == [[10], [], [10, 20]]
    assert batch["history_column_2"][2].tolist() == [3, 2]
    assert "'repeated pairs of user and item, all kept': 1" in str(data.describe().to_dict())


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (",x,2,1", 'line 3, column "user": the user is missing'),
        ("a,,2,1", 'line 3, column "item": the item is missing'),
        ("a,x,,1", 'line 3, column "at": the time is missing'),
        ("a,x,2,-1", 'line 3, column "w": .* negative weight'),
    ],
)
def test_a_bad_row_is_refused_with_its_line_or_skipped(line, complaint, tmp_path):
    (path := tmp_path / "log.csv").write_text(f"user,item,at,w\na,y,3,1\n{line}\na,z,1,1\n")
    options = {"time": "at", "weight": "w", "history": 1, "shuffle": False}
    with pytest.raises(kdm.DataError, match=complaint):
        module(path, **options).prepare()
    with pytest.warns(UserWarning, match="Skipped 1 bad record"):
        data = module(path, on_error="skip", **options).prepare()
    assert [named(data, own) for own in whole(data.train_dataset())["history"]] == [["z"], []]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"eval_size": 0.1}, 'For a share, pass split_by="time"'),
        ({"eval_size": 2, "test_size": 2}, "No user has more than 4"),
        ({"eval": SMALL, "test_size": 1}, "Give `test` a source too"),
        ({"item": "user"}, "a different column for each role"),
        ({"item": "film"}, 'no column "film"'),
        ({"user": None}, "`user` to be a column name"),
        ({"history": 0}, "`history` to be an integer of at least 1"),
        ({"negatives": -1}, "`negatives` to be an integer of at least 0"),
        ({"negative_sampling": "hard"}, "'uniform', 'popularity'"),
        ({"split_by": "user"}, "'last', 'time'"),
        ({"class_weight": "balanced"}, "an item is no class"),
        ({"user_features": "item"}, "the item to predict"),
        ({"items": {"item": ["x"], "mask": [1]}}, "'history_mask' in a batch"),
        ({"items": {"item": ["x", "x"]}}, "row 2.* is listed twice"),
        ({"items": {"item": ["x", None]}}, "row 2.* the item is missing"),
        ({"items": 3}, "`items` to be a path"),
    ],
)
def test_bad_arguments_are_refused(options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        module(SMALL, **options).prepare()


def test_a_list_of_items_in_one_row_is_refused():
    with pytest.raises(kdm.DataError, match="holds a list, where one item is expected"):
        module({"user": [1], "item": [[1, 2]]}).prepare()


@pytest.mark.parametrize("negatives", [0, 3])
def test_it_conforms(negatives):
    log = random_log(rows=48).with_columns(w=pl.col("at") + 1, day=pl.col("at") % 7)
    items = {"item": np.arange(100, 170), "price": np.arange(70.0)}
    data = module(
        log,
        time="at",
        items=items,
        weight="w",
        user_features="day",
        negatives=negatives,
        eval_size=1,
        history=4,
        batch_size=12,
    )
    assert kdm.testing.check_datamodule(data) is None


def test_a_mixture_shares_its_users_and_is_sampled_by_weight():
    other = {"user": ["c", "c"], "item": ["v", "x"]}
    data = module(kdm.Mixture([SMALL, other], [0, 1], epoch_size=2), history=2, shuffle=False)
    histories = whole(data.train_dataset())["history"]
    assert [named(data, own) for own in histories] == [["y"], ["y", "v"]]


def test_inspect_shows_names_and_warns_of_items_that_train_lacks():
    data = module(SMALL, items=ITEMS, negatives=1, history=2, eval_size=1)
    report = inspect(data)
    assert report["batch"]["x[user]"] == ["a", "b", "a", "c"]
    assert report["batch"]["x[history]"][2] == ["", "x"]
    assert any("1 of the 2 eval examples have an item that" in text for text in report["warnings"])
    assert [axes.get_title() for axes in data.plot().axes] == ["Activity", "Popularity"]
