"""Every metric equals that of an outside library, and bad input is named."""

import keras_rs
import numpy as np
import polars as pl
import pytest
import sacrebleu
from sklearn import metrics as sk
from utilsforecast import losses

import keras_datamodule as kdm
from keras_datamodule.evaluation.metrics import find_metric
from keras_datamodule.evaluation.rows import Scored
from keras_datamodule.kind.request import Extras
from tests.evaluation.test_predict import Function

RANDOM = np.random.default_rng(0)
N = np.arange(60)
NAMES = np.array(["ant", "bee", "cow"])


def scores(y, outputs, module=kdm.RecordDataModule, **options):
    """Evaluates a model that gives `outputs` for labels `y`."""
    rows = np.arange(len(outputs))
    if module is kdm.DataModule:
        data, model = module({"x": rows, "y": y}), Function(lambda x: outputs[x])
    else:
        data = module({"n": rows, "shop": rows % 3, "y": y}, label="y", id="shop")
        model = Function(lambda x: outputs[x["n"]])
    return kdm.evaluate(model, data, split="train", **options)


def compute(name, columns, **task):
    frame = pl.DataFrame(columns)
    return find_metric(name).compute(
        Scored(frame, np.arange(frame.height), kdm.Task(**task), Extras())
    )


@pytest.mark.parametrize("module", [kdm.RecordDataModule, kdm.DataModule])
class TestAgainstScikitLearn:
    def test_regression(self, module):
        y, outputs = RANDOM.normal(3, 2, (2, 60)).astype("float32")
        assert scores(y, outputs, module).row(0, named=True) == pytest.approx(
            {
                "mae": sk.mean_absolute_error(y, outputs),
                "rmse": sk.root_mean_squared_error(y, outputs),
                "r2": sk.r2_score(y, outputs),
            },
            rel=1e-5,
        )

    @pytest.mark.parametrize("named", [True, False])
    def test_classes(self, module, named):
        y, outputs = RANDOM.integers(0, 3, 60), RANDOM.dirichlet([1, 1, 1], 60).round(2)
        outputs /= outputs.sum(1, keepdims=True)
        found = scores(
            NAMES[y] if named else y, outputs, module, metrics=["accuracy", "macro_f1", "auc"]
        )
        best, rounded = outputs.argmax(1), outputs.astype("float32")
        expected = sk.accuracy_score(y, best), sk.f1_score(y, best, average="macro")
        assert found.row(0) == pytest.approx(
            (*expected, sk.roc_auc_score(y, rounded, multi_class="ovr"))
        )

    @pytest.mark.parametrize("named", [True, False])
    def test_one_logit_for_two_classes(self, module, named):
        y, logits = RANDOM.integers(0, 2, 60), RANDOM.normal(size=(60, 1)).round(1) + 0.05
        labels = NAMES[y] if named else y
        assert scores(labels, logits, module).columns == ["accuracy", "macro_f1"]
        found = scores(labels, logits, module, metrics=["accuracy", "auc"]).row(0)
        assert found == pytest.approx(
            (sk.accuracy_score(y, logits > 0), sk.roc_auc_score(y, logits))
        )

    def test_quantiles(self, module):
        y, levels = RANDOM.normal(size=60), [0.1, 0.5, 0.8]
        outputs = np.sort(RANDOM.normal(size=(60, 3)))
        found = scores(y, outputs, module, quantiles=levels).row(0, named=True)
        pinball = [
            sk.mean_pinball_loss(y, q, alpha=a) for a, q in zip(levels, outputs.T, strict=True)
        ]
        table = pl.DataFrame(
            {"unique_id": 0, "y": y, "m-lo-70": outputs[:, 0], "m-hi-70": outputs[:, 2]}
        )
        assert found["pinball"] == pytest.approx(np.mean(pinball))
        assert found["coverage"] == pytest.approx(losses.coverage(table, ["m"], 70)["m"][0])
        assert found["mae"] == pytest.approx(sk.mean_absolute_error(y, outputs[:, 1]))


@pytest.mark.parametrize("named", [True, False])
def test_several_classes_in_a_row_equal_scikit_learns(named):
    hot, outputs = RANDOM.random((60, 3)) > 0.5, RANDOM.random((60, 3))
    y = [NAMES[row].tolist() for row in hot] if named else hot.astype("float32")
    module = kdm.RecordDataModule if named else kdm.DataModule
    found = scores(y, outputs, module, metrics=["accuracy", "macro_f1", "auc"]).row(0)
    expected = (
        sk.accuracy_score(hot, outputs > 0.5),
        sk.f1_score(hot, outputs > 0.5, average="macro"),
    )
    assert found == pytest.approx((*expected, sk.roc_auc_score(hot, outputs)))


def test_errors_by_series_equal_utilsforecasts():
    series, history = np.repeat([0, 1, 2], [5, 9, 2]), RANDOM.random((3, 20))
    truth, prediction = RANDOM.random((2, 16)) * (np.arange(16) > 0)
    table = pl.DataFrame(
        {"unique_id": series, "ds": 20 + np.arange(16), "y": truth, "m": prediction}
    )
    past = pl.DataFrame({"unique_id": N // 20, "ds": N % 20, "y": history.ravel()})

    def naive_error(season):
        return np.abs(history[:, season:] - history[:, :-season]).mean(1)[series]

    def ours(name):
        task = {"forms": ("numbers",), "groups": series, "naive_error": naive_error}
        return compute(name, {"truth": truth, "prediction": prediction}, **task)

    assert ours("smape") == pytest.approx(200 * losses.smape(table, ["m"])["m"].mean())
    assert ours("mase@4") == pytest.approx(losses.mase(table, ["m"], 4, past)["m"].mean())
    assert ours("wape") == pytest.approx(losses.nd(table.with_columns(unique_id=0), ["m"])["m"][0])


class TestRanking:
    def ranked(self, name, labels, predicted):
        columns = {"truth": np.ravel(labels), "prediction": np.ravel(predicted)}
        queries = np.repeat(np.arange(len(labels)), len(labels[0]))
        return compute(name, columns, forms=("lists",), groups=queries)

    def test_the_metrics_equal_those_of_keras_rs(self):
        labels = (RANDOM.integers(0, 4, (30, 8)) * (RANDOM.random((30, 8)) > 0.7)).astype("float32")
        predicted = RANDOM.random((30, 8)).astype("float32")
        oracles = {
            "ndcg@3": keras_rs.metrics.NDCG(k=3),
            "ndcg": keras_rs.metrics.NDCG(),
            "mrr": keras_rs.metrics.MeanReciprocalRank(),
            "hit@1": keras_rs.metrics.PrecisionAtK(k=1),
        }
        for name, oracle in oracles.items():
            assert self.ranked(name, labels, predicted) == pytest.approx(
                float(oracle(labels, predicted))
            )

    def test_neither_a_tie_nor_a_nan_favours_the_right_answer(self):
        assert self.ranked("mrr", [[1, 0, 0, 0]], [[0.0] * 4]) == 1 / 4
        assert self.ranked("hit@4", [[1, 0], [1, 0]], [[1, np.nan], [1, 0]]) == 1 / 2

    def test_the_rank_of_one_right_answer_scores_as_its_list_would(self):
        found = compute("ndcg@3", {"prediction": [1, 3, 4, None]}, forms=("ranks",))
        assert found == pytest.approx((1 + 1 / 2) / 4)


def test_texts_are_scored_by_sacrebleu():
    truth = ["The cat sat on the mat.", "It is raining today in Bonn."]
    columns = {"truth": truth, "prediction": ["The cat sat on a mat.", "It is raining today."]}
    for name, oracle in {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}.items():
        expected = oracle.corpus_score(columns["prediction"], [truth]).score
        assert compute(name, columns, forms=("texts",)) == pytest.approx(expected)


def test_an_entity_needs_its_type_and_both_ends_and_stops_with_its_sentence():
    columns = {
        "truth": ["B-PER", "I-PER", "O", "B-LOC", "I-LOC", "B-LOC", "O"],
        "prediction": ["I-PER", "I-PER", "O", "B-LOC", "I-LOC", "I-LOC", "B-PER"],
    }
    sentences = np.array([0, 0, 0, 0, 1, 1, 1])
    assert compute("entity_f1", columns, forms=("tags",), groups=sentences) == 2 * 2 / (4 + 4)


def test_by_gives_a_row_for_each_value_and_a_function_gets_its_rows():
    def worst(frame):
        return frame["truth"].max()

    found = scores(N + 0.5, np.zeros(60), metrics=["mae", worst], by="shop")
    assert found.columns == ["shop", "mae", "worst"]
    assert found.rows() == [(0, 29, 57.5), (1, 30, 58.5), (2, 31, 59.5)]


def test_several_labels_get_the_metrics_that_suit_each():
    columns = {"n": N, "a": N + 0.5, "b": N + 2.5, "pet": NAMES[N % 2]}
    data = kdm.RecordDataModule(columns, label=["a", "b", "pet"], eval_size=10)
    model = Function(lambda x: [x["n"], x["n"], x["n"] % 2])
    found = kdm.evaluate(model, data, metrics=["mae", "accuracy"]).row(0, named=True)
    assert found == {"mae": 1.5, "accuracy": 1, "a_mae": 0.5, "b_mae": 2.5, "pet_accuracy": 1}


@pytest.mark.parametrize("module", [kdm.RecordDataModule, kdm.DataModule])
@pytest.mark.parametrize("y", [[0, 0, 0, 1], NAMES[[0, 0, 0, 1]]])
def test_nan_outputs_are_counted_and_never_right(module, y):
    outputs = np.array([[1, 0], [np.nan, np.nan], [1, 0], [0, 1]])
    with pytest.warns(UserWarning, match="1 of the model's 4 outputs"):
        assert scores(y, outputs, module, metrics="accuracy").rows() == [(0.75, 1)]
    with pytest.warns(UserWarning, match="NaN"):
        assert np.isnan(scores(np.arange(4.0), outputs[:, 0], module)["mae"][0])


@pytest.mark.parametrize(
    ("y", "width", "options", "message"),
    [
        (N + 0.5, 1, {"metrics": "rsme"}, 'no metric "rsme". Did you mean "rmse"'),
        (N + 0.5, 1, {"metrics": "mae@3"}, "takes no number"),
        (N + 0.5, 1, {"metrics": "ndcg@10"}, "is for lists or ranks.*These suit it: mae"),
        (N + 0.5, 1, {"metrics": "accuracy"}, "needs class ids"),
        (N + 0.5, 1, {"metrics": "mase@7"}, "only for forecasts"),
        (N + 0.5, 1, {"metrics": "pinball"}, "needs `quantiles`"),
        (N + 0.5, 3, {}, r"give 1 number\(s\).*Received: 3"),
        (N + 0.5, 1, {"by": "shops"}, 'Did you mean "shop"'),
        (NAMES[N % 3], 3, {"metrics": "mae"}, "These suit it: accuracy"),
        (NAMES[N % 3], 4, {}, "each of the 3 classes.*Received: 4"),
        (N % 3, 2, {}, "each of the 3 classes.*Received: 2"),
        (N % 3, 1, {"metrics": "accuracy"}, "each of the 3 classes.*Received: 1"),
    ],
)
def test_a_mistake_is_named(y, width, options, message):
    with pytest.raises(ValueError, match=message):
        scores(y, np.zeros((60, width)), **options)


def test_scores_need_held_out_data_and_labels():
    model = Function(lambda x: x)
    with pytest.raises(ValueError, match="no held-out data"):
        kdm.evaluate(model, kdm.DataModule({"x": N, "y": N}))
    with pytest.raises(ValueError, match="no label"):
        kdm.evaluate(model, kdm.DataModule({"x": N}, eval_size=5))


@pytest.mark.parametrize("module", [kdm.RecordDataModule, kdm.DataModule])
class TestNumericLabels:
    def test_r2_of_a_vector_is_the_mean_over_its_places(self, module):
        y = RANDOM.random((60, 2)) + np.array([0, 100])
        outputs = y + RANDOM.normal(0, 0.3, y.shape)
        found = scores(y, outputs, module)["r2"][0]
        assert found == pytest.approx(sk.r2_score(y, outputs), abs=1e-4)

    def test_every_pixel_counts(self, module):
        y, outputs = RANDOM.integers(0, 3, (60, 2, 4)), RANDOM.normal(size=(60, 2, 4, 3))
        true, best = y.ravel(), outputs.argmax(-1).ravel()
        expected = sk.accuracy_score(true, best), sk.f1_score(true, best, average="macro")
        assert scores(y, outputs, module).row(0) == pytest.approx(expected)

    def test_one_hot_labels_are_classes(self, module):
        found = scores(np.eye(3)[N % 3], np.eye(3)[N % 2] * 0.1 + 0.3, module)
        assert found["accuracy"][0] == pytest.approx(1 / 3)

    def test_large_logits_keep_their_order(self, module):
        assert scores(N % 2, 50.0 + N % 2, module, metrics="auc").item() == 1


def test_a_few_rows_do_not_change_what_scores_or_labels_mean():
    logits = np.where(N % 3, -4, 0.3)  # Those of shop 0 look like probabilities.
    found = scores(N % 3 == 0, logits, metrics="accuracy", by="shop")
    assert found["accuracy"].to_list() == [1, 1, 1]
    hot = np.eye(3)[N % 3]  # Only shop 1 has a row of several classes.
    hot[1] = 1
    found = scores(hot, np.eye(3)[N % 3] * 0.3, metrics="accuracy", by="shop")
    assert found["accuracy"].to_list() == [0, 0, 0]


@pytest.mark.parametrize("classes", [2, 3])
def test_every_step_of_a_ragged_label_counts_and_no_padding(classes):
    lengths = N % 5 + 1
    y = RANDOM.integers(0, classes, lengths.sum())
    outputs = RANDOM.dirichlet(np.ones(classes), len(y))
    given = outputs[:, 1] if classes == 2 else outputs
    x, labels = (kdm.Ragged.from_lengths(own, lengths) for own in (np.arange(len(y)), y))
    data, model = kdm.DataModule({"x": x, "y": labels}), Function(lambda x: given[x["values"]])
    found = kdm.evaluate(model, data, split="train")["accuracy"][0]
    assert found == pytest.approx(sk.accuracy_score(y, outputs.argmax(1)))
    found = kdm.evaluate(model, data, split="train", metrics="auc").item()
    assert found == pytest.approx(sk.roc_auc_score(y, given, multi_class="ovr"))


def test_by_may_not_cut_a_query_apart():
    data = kdm.RankingDataModule({"query": N // 6, "f": N * 1.0, "label": N % 3}, eval_size=3)
    model = Function(lambda x: x["features"])
    assert kdm.evaluate(model, data, by="query").height == 3
    assert kdm.evaluate(model, data, by="document", metrics="mae").height == 6
    with pytest.raises(ValueError, match="would cut them apart"):
        kdm.evaluate(model, data, by="document")


@pytest.mark.parametrize(
    ("y", "shape", "options", "message"),
    [
        (N % 2 * 2 - 1, (1,), {"metrics": "accuracy"}, "class ids from 0.*such as -1"),
        (np.full((60, 2, 3), 0.5), (3, 2), {}, r"shape, \(2, 3\).*Received: \(3, 2\)"),
        (np.ones((60, 4), int), (5, 3), {}, "scores for each step"),
        (NAMES[N % 2], (2,), {"quantiles": [0.1, 0.5]}, "`quantiles` are for numbers"),
        (N, (1,), {"metrics": lambda frame: frame["truth"]}, "to return one number"),
    ],
)
def test_what_cannot_be_scored_is_refused(y, shape, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        scores(y, np.zeros((60, *shape)), **options)


@pytest.mark.parametrize("shape", [(1,), (2,), (1, 2)])
def test_a_confusion_matrix_takes_no_nan_for_a_class(shape):
    outputs = np.eye(2)[N % 2][:, -shape[-1] :].reshape(60, *shape)
    outputs[:9] = np.nan
    data = kdm.DataModule({"x": N, "y": N % 2})
    figure = data.plot_predictions(kdm.predict(Function(lambda x: outputs[x]), data, split="train"))
    assert figure.axes[0].get_title() == "0 of 51 are wrong, and 9 more are NaN"
