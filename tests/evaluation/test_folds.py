"""Hold-outs by group and by time, and folds that can't leak."""

from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_datamodule as kdm
from keras_datamodule.engine.plan.split import EVAL, TEST, TRAIN, UNUSED, HoldOut
from tests.evaluation.test_predict import Function
from tests.test_manual import ROOT, samples

N = np.arange(60)
TABLE = pl.DataFrame(
    {
        "n": N * 1.0,
        "word": [f"w{n % 23}" for n in N],
        "shop": N // 3,
        "day": [f"{1 + n * 7 % 30:02}/03/2024" for n in N],
        "pet": np.where(N // 3 % 4, "cat", "dog"),
    }
)


def rows(data, split):
    model = Function(lambda x: np.zeros(len(keras.tree.flatten(x)[0])))
    return TABLE[kdm.predict(model, data, split=split)["row"]]


def records(table=TABLE, **options):
    return kdm.RecordDataModule(table, label="pet", features=["n", "word"], **options)


@given(st.lists(st.integers(0, 3), min_size=12, max_size=80), st.integers(2, 5), st.integers(0, 9))
def test_every_way_puts_each_row_in_one_eval_and_test_in_none(values, count, seed):
    classes, groups = np.array(values), np.arange(len(values)) * 8 // len(values)
    ways = {
        "at random": lambda sizes: sizes.at_random(len(classes)),
        "stratified": lambda sizes: sizes.stratified(classes),
        "groups": lambda sizes: sizes.by_group(groups),
        "both": lambda sizes: sizes.by_group(groups, classes),
    }
    for name, split in ways.items():
        is_test = split(HoldOut(0.2, 0.1, seed)) == TEST
        folds = np.array([split(HoldOut(0.2, 0.1, seed, (i, count))) for i in range(count)])
        assert ((folds == UNUSED) == is_test).all()
        assert ((folds == EVAL).sum(0) == ~is_test).all()
        assert (folds == EVAL).any(1).all()
        if name == "stratified":
            assert (
                np.ptp([np.bincount(classes[f == EVAL], minlength=4) for f in folds], axis=0).max()
                <= 1
            )
        if name in ("groups", "both"):
            assert all(len(set(fold[groups == g])) == 1 for fold in folds for g in range(8))


@given(st.lists(st.integers(0, 30), min_size=20, max_size=60).filter(lambda t: len(set(t)) > 8))
def test_by_time_nothing_in_train_is_as_late_as_eval(times):
    times = np.array(times)
    whole = HoldOut(0.2, 0.1).by_time(times)
    assert times[whole == TRAIN].max() < times[whole == EVAL].min()
    assert times[whole == EVAL].max() < times[whole == TEST].min()
    folds = [HoldOut(None, 0.1, fold=(i, 3)).by_time(times) for i in range(3)]
    is_test = HoldOut(None, 0.1).by_time(times) == TEST
    for fold, following in zip(folds, [*folds[1:], None], strict=True):
        assert times[fold == TRAIN].max() < times[fold == EVAL].min()
        assert ((fold == UNUSED) == (is_test if following is None else following != TRAIN)).all()


def test_split_by_time_reads_dates_and_keeps_them_out_of_the_features():
    data = kdm.RecordDataModule(TABLE, label="pet", split_by_time="day", eval_size=10, test_size=4)
    days = {split: sorted(set(rows(data, split)["day"].str.head(2))) for split in ("eval", "test")}
    assert days == {"eval": ["24", "25", "26", "27", "28"], "test": ["29", "30"]}
    assert "day" not in data.feature_specs


def test_groups_can_be_stratified():
    for seed in range(3):
        held = rows(records(group="shop", stratify=True, eval_size=0.2, split_seed=seed), "eval")
        assert (held["shop"].n_unique(), (held["pet"] == "dog").sum()) == (4, 3)


def test_coarse_groups_get_a_warning_of_the_real_share_and_the_missing_class():
    table = TABLE.with_columns(island=pl.col("pet") == "dog")
    with pytest.warns(UserWarning, match=r"eval has \d+ rows \(\d+%\), where 6 .*train lacks 1 of"):
        records(table, group="island", eval_size=0.1).prepare()


def test_too_few_groups_for_the_folds_are_named():
    with pytest.raises(kdm.DataError, match="20 groups, too few for 21 folds"):
        records(group="shop").folds(21)


def arrays(table, **options):
    class Centred(kdm.DataModule):
        def learn_from_train(self, chunks):
            return {"mean": np.concatenate([chunk["x"] for chunk in chunks]).mean()}

        def encode_chunk(self, chunk, learnt):
            return {**chunk, "x": chunk["x"] - learnt["mean"]}

    return Centred({"x": table["n"].to_numpy(), "y": table["pet"].to_list()}, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda table, **options: records(table, scale="standard", **options),
        lambda table, **options: kdm.TextDataModule(table, text="word", label="pet", **options),
        lambda table, **options: kdm.DataModule({"x": table["n"], "y": table["pet"]}, **options),
        arrays,
    ],
    ids=["records", "text", "arrays", "hooks"],
)
def test_changing_a_folds_eval_or_the_test_rows_changes_none_of_its_training_batches(make):
    data = make(TABLE, test_size=6)
    fold = data.folds(3)[1]
    assert fold.splits == ("train", "eval")
    held = pl.col("n").is_in([*rows(fold, "eval")["n"], *rows(data, "test")["n"]])
    changed = TABLE.with_columns(
        n=pl.when(held).then(1e4).otherwise("n"),
        word=pl.when(held).then(pl.lit("new")).otherwise("word"),
    )
    before, after = (
        list(f.train_dataset().as_numpy_iterator())
        for f in (fold, make(changed, test_size=6).folds(3)[1])
    )
    np.testing.assert_equal(after, before)
    assert fold.num_examples("train") == 36


def test_the_source_is_read_once_for_all_folds(tmp_path):
    class Logged(kdm.RecordDataModule):
        def read(self, path):
            with open(tmp_path / "log", "a") as log:
                log.write("x")
            yield from super().read(path)

    TABLE.write_csv(tmp_path / "a.csv")
    folds = Logged(tmp_path / "a.csv", label="pet", features=["n"]).folds(4)
    assert [fold.num_examples("eval") for fold in folds] == [15] * 4
    assert (tmp_path / "log").read_text() == "x"


def test_a_fold_keeps_every_guarantee_and_is_the_same_fold_once_loaded(tmp_path):
    TABLE.write_csv(tmp_path / "a.csv")
    fold = records(tmp_path / "a.csv", eval_size=0.5, scale="standard").folds(3)[2]
    kdm.testing.check_datamodule(fold)
    fold.save(tmp_path / "fold")
    assert rows(kdm.load(tmp_path / "fold"), "eval").equals(rows(fold, "eval"))


def build(fold):
    model = keras.Sequential([fold.keras_inputs(), keras.layers.Dense(fold.num_classes, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def test_cross_validation_predicts_every_row_once_and_resumes_fold_by_fold(tmp_path):
    data, options = records(as_matrix=True), {"checkpoint_dir": tmp_path, "verbose": 0}
    result = kdm.cross_validate(build, data, 2, metrics="accuracy", **options)
    right = result.predictions.group_by("fold").agg(
        (pl.col("truth") == pl.col("prediction")).mean()
    )
    assert sorted(result.predictions["row"]) == N.tolist()
    np.testing.assert_allclose(result.scores.rows(), sorted(right.rows()))
    assert "are wrong" in result.plot().axes[0].get_title()
    assert kdm.cross_validate(build, data, 2, **options).predictions.equals(result.predictions)
    with pytest.raises(kdm.DataError, match="another run"):
        kdm.fit(
            build(result.folds[1]),
            result.folds[1],
            epochs=2,
            checkpoint_dir=Path(tmp_path, "fold-0"),
        )


def test_one_model_for_all_folds_is_refused():
    model = build(data := kdm.RecordDataModule(TABLE, label="pet", features="n", as_matrix=True))
    with pytest.raises(ValueError, match="must return a new model"):
        kdm.cross_validate(lambda fold: model, data, 2, verbose=0)


@pytest.mark.slow
def test_the_manuals_cross_validation_tells_real_penguins_apart(data_dir, monkeypatch):
    monkeypatch.chdir(data_dir / "tabular")
    keras.utils.set_random_seed(0)
    namespace = {"keras": keras, "kdm": kdm}
    exec(samples(ROOT / "docs" / "evaluation.md")[1], namespace)
    result = namespace["result"]
    assert result.scores["accuracy"].mean() > 0.95
    by_fold = result.predictions.filter(truth="Chinstrap")["fold"].value_counts()["count"]
    assert (result.predictions.height, sorted(by_fold)) == (344, [13, 13, 14, 14, 14])


def test_folds_by_time_never_reach_into_test_for_want_of_times():
    times = N // 10
    is_test = HoldOut(test_size=0.5).by_time(times) == TEST
    assert (HoldOut(test_size=0.5, fold=(1, 2)).by_time(times) == UNUSED).tolist() == list(is_test)
    with pytest.raises(kdm.DataError, match="too few"):
        HoldOut(test_size=0.5, fold=(3, 4)).by_time(times)


def test_a_build_that_returns_nothing_is_named():
    with pytest.raises(TypeError, match="Received: None"):
        kdm.cross_validate(lambda fold: None, records(), verbose=0)
