import json
import os
import subprocess
import sys

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import keras_datamodule as kdm
from keras_datamodule.baselines import ranking, text, timeseries
from keras_datamodule.baselines.records import mlp

TRAIN = {
    "Size (m)": [1.0, 2.0, 3.0, 4.0, 5.0, 9.0],
    "class": [1, 1, 1, 2, 2, 3],
    "y": ["no", "yes"] * 3,
    "price": [100.0, 200.0, 300.0, 100.0, 200.0, 300.0],
}
FEATURES = {"Size (m)": kdm.Numeric(scale="standard"), "class": kdm.Categorical()}


def records(**options):
    return kdm.RecordDataModule(TRAIN, **{"features": FEATURES, "label": "y"} | options)


def assert_served(outputs, frame):
    for name, values in outputs.items():
        if frame[name].dtype.is_float():
            np.testing.assert_allclose(values, frame[name], rtol=1e-4, atol=1e-5)
        elif frame[name].dtype == pl.Datetime:
            assert values == [time.isoformat() for time in frame[name]]
        else:
            assert list(map(str, values)) == frame[name].cast(str).to_list()


@pytest.fixture(scope="module")
def shipped(exported):
    features = FEATURES | {"price": kdm.Numeric(scale="standard")}
    model = mlp(data := records(label=["y", "price"], features=features))
    return model, data, exported(model, data, probabilities=True)


def test_raw_columns_give_class_names_and_original_units(shipped):
    model, data, serve = shipped
    outputs = serve(Size__m_=[7, np.nan, 2], arg_class=["2", "9", ""])
    rows = {"Size (m)": [7, None, 2], "class": [2, 9, None]}
    frame = kdm.predict(model, data, rows, probabilities=True)
    assert set(outputs) == set(frame.columns) - {"row"}
    assert_served(outputs, frame)


def test_examples_may_hold_integers_or_floats_and_lack_a_feature(shipped):
    examples = [tf.train.Example() for _ in range(3)]
    examples[0].features.feature["Size (m)"].int64_list.value.append(7)
    examples[0].features.feature["class"].int64_list.value.append(2)
    examples[1].features.feature["Size (m)"].float_list.value.append(2.5)
    examples[1].features.feature["class"].bytes_list.value.append(b"1")
    signature = shipped[2].loaded.signatures["serving_examples"]

    def serve():
        return signature(examples=tf.constant([one.SerializeToString() for one in examples]))

    expected = shipped[2](Size__m_=[7, 2.5, np.nan], arg_class=["2", "1", ""])
    np.testing.assert_allclose(serve()["price_prediction"], expected["price_prediction"], 1e-6)
    examples[1].features.feature["Size (m)"].float_list.value.append(1)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"index 1, column `Size \(m\)`"):
        serve()


def test_the_artefact_describes_its_inputs_and_holds_a_request_that_works(shipped):
    serve = shipped[2]
    description = json.loads((serve.path / "assets.extra/description.json").read_text())
    assert description["inputs"]["Size__m_"] == {
        "column": "Size (m)",
        "holds": "number",
        "dtype": "float64",
        "shape": [None],
    }
    request = json.loads((serve.path / "assets.extra/example_request.json").read_text())
    assert serve(**request["inputs"]).keys() == description["outputs"].keys()
    # These are the names that TensorFlow Serving goes by.
    saved = SavedModel.FromString((serve.path / "saved_model.pb").read_bytes())
    signature = saved.meta_graphs[0].signature_def["serving_default"]
    assert set(signature.inputs) == set(request["inputs"])


def test_an_export_that_differs_from_predict_leaves_the_earlier_one(tmp_path):
    def noisy(batch):
        return batch._replace(x=batch.x + 100 * tf.random.normal(tf.shape(batch.x)))

    options = {"features": ["Size (m)"], "label": "price", "as_matrix": True}
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    for _ in range(2):  # The second replaces the first.
        kdm.export(model, records(**options), tmp_path / "1")
    before = (tmp_path / "1/saved_model.pb").read_bytes()
    with pytest.raises(ValueError, match=r"differs from kdm\.predict"):
        kdm.export(model, records(transforms=[noisy], **options), tmp_path / "1")
    assert os.listdir(tmp_path) == ["1"]
    assert (tmp_path / "1/saved_model.pb").read_bytes() == before
    with pytest.raises(FileExistsError, match="not an earlier export"):
        kdm.export(model, records(**options), tmp_path)


def test_transforms_and_their_tables_go_inside(exported):
    entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], [10.0, 20.0])
    table = tf.lookup.StaticHashTable(entries, -1.0)

    def look_up(batch):
        return batch._replace(x=table.lookup(batch.x["code"])[:, None])

    train, features = {"code": ["a"], "y": [0.5]}, {"code": kdm.Raw()}
    data = kdm.RecordDataModule(train, features=features, label="y", transforms=[look_up])
    model = keras.Sequential([keras.Input((1,)), keras.layers.Rescaling(2)])
    serve = exported(model, data, sample=[{"code": "a"}])
    assert serve(code=["b", "c"]) == {"prediction": [40, -2]}


def test_lists_sparse_features_and_several_classes(exported):
    train = {"ids": [[1, 2], [3]], "tags": [["a"], ["a", "b"]], "y": [["p"], ["p", "q"]]}
    features = {"s": kdm.Sparse(9, indices="ids"), "tags": kdm.Categorical(shape=(None,))}
    data = kdm.RecordDataModule(train, features=features, label="y")
    model = mlp(data)
    model.layers[-1].bias.assign([9, -9])
    outputs = exported(model, data)(ids=[[1, 8], [2, np.nan]], tags=[["b"], [""]])
    frame = kdm.predict(model, data, {"ids": [[1, 8], [2]], "tags": [["b"], []]})
    assert outputs["prediction"] == [["p"], ["p"]]
    np.testing.assert_allclose(outputs["probability"], frame["probability"].to_list(), 1e-6)


def test_what_cannot_go_into_a_graph_is_refused_by_name(tmp_path):
    def in_python(batch):
        x = tf.numpy_function(np.sqrt, [batch.x], tf.float32)
        return batch._replace(x=tf.ensure_shape(x, [None, 1]))

    class Cleaned(kdm.RecordDataModule):
        def read(self, path):
            yield TRAIN

    texts = {"text": ["the cat sat on the mat", "a dog sat"] * 9, "label": [0, 1] * 9}
    days = {"year": [2020] * 12, "month": list(range(1, 13)), "y": np.arange(12.0)}
    modules = {
        "The transform `in_python`": records(
            features=["Size (m)"], as_matrix=True, transforms=[in_python]
        ),
        "Cleaned.read": Cleaned(__file__, label="y"),
        "SentencePieceTokenizer": kdm.TextDataModule(texts, tokenizer="bpe", vocab_size=30),
        "MaskedKind": kdm.MaskedLanguageModelDataModule(texts, sequence_length=8),
        "StreamKind": kdm.LanguageModelDataModule(texts, sequence_length=4),
        "several columns": kdm.TimeSeriesDataModule(days, time=["year", "month"], window=2),
    }
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2)])
    for name, data in modules.items():
        with pytest.raises(ValueError, match=rf"({name}).*kdm\.Predictor"):
            kdm.export(model, data, tmp_path / "out")
    assert os.listdir(tmp_path) == []


def test_quantiles_leave_a_targets_name_free_for_the_steps(exported):
    data = kdm.TimeSeriesDataModule({"step": np.arange(9.0)}, window=2)
    inputs = data.keras_inputs()
    model = keras.Model(inputs, keras.ops.tile(inputs[:, -1:], (1, 1, 2)))
    assert set(exported(model, data, quantiles=[0.1, 0.9])(step=[1, 2])) == {
        "step",
        "step_q10",
        "step_q90",
    }


def test_a_forecast_has_its_times_and_units_and_refuses_bad_rows(exported):
    times = [f"2024-03-{day}T{hour:02}:00" for day in (29, 30) for hour in range(24)]
    train = {"at": times, "load": 500.0 + np.arange(48)}
    options = {"window": 3, "horizon": 2, "scale": "standard", "scale_per_window": True}
    data = kdm.TimeSeriesDataModule(train, time="at", timezone="Europe/Paris", **options)
    inputs = data.keras_inputs()
    last = keras.ops.tile(inputs[:, -1:], (1, 2, 2))
    serve = exported(keras.Model(inputs, last), data, quantiles=[0.1, 0.9])
    outputs = serve(at=["2024-03-30 23:00", "2024-03-31 00:00"], load=[1, 700])
    assert outputs["at"] == ["2024-03-31T01:00:00+01:00", "2024-03-31T03:00:00+02:00"]
    assert outputs["load_q90"] == pytest.approx([700, 700])
    for second, problem in {
        "yesterday": "expected a time like",
        "2024-02-30 00:00": "expected a time like",
        "2024-03-31 02:00": "no such time in Europe/Paris",
        "2024-03-30 23:00": "comes twice",
        "2024-03-30 23:30": "between steps",
    }.items():
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=f"index 1, column `at`.*{problem}"
        ):
            serve(at=["2024-03-30 23:00", second], load=[1, 2])


@pytest.mark.parametrize("label", ["state", None])
def test_windows(exported, label):
    train = {"unit": ["a"] * 9, "v": np.arange(9.0) ** 2, "state": ["ok", "ok", "bad"] * 3}
    data = kdm.WindowDataModule(train, window=3, label=label, series="unit", scale="minmax")
    layers = [keras.layers.Flatten(), keras.layers.Dense(2 if label else 3)]
    model = keras.Sequential([data.keras_inputs(), *layers])
    rows = {"unit": list("bbabaab"), "v": [1.0, 5.0, 2.0, 80.0, 3.0, 4.0, 9.0]}
    outputs, frame = exported(model, data)(**rows), kdm.predict(model, data, rows)
    assert set(outputs) == set(frame.columns)
    assert_served(outputs, frame)


SERVE_ALONE = """
import json, sys
for name in ("keras_datamodule", "polars", "jax", "jaxlib"):
    sys.modules[name] = None  # Importing it now fails.
import tensorflow as tf

loaded = tf.saved_model.load(sys.argv[1])
serve = loaded.signatures["serving_default"]
specs, columns = serve.structured_input_signature[1], json.load(sys.stdin)
outputs = serve(**{name: tf.constant(columns[name], specs[name].dtype) for name in specs})
lists = {name: own.numpy().tolist() for name, own in outputs.items()}
json.dump(lists, sys.stdout, default=bytes.decode)
"""


def served_alone(path, frame):
    frame = frame.with_columns(
        pl.col(pl.String).fill_null(""), pl.selectors.numeric().fill_null(np.nan)
    )
    command, request = [sys.executable, "-c", SERVE_ALONE, path], frame.to_dict(as_series=False)
    run = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def penguins(folder):
    path = folder / "tabular/penguins.csv"
    data = kdm.RecordDataModule(path, label="species", scale="standard")
    return mlp(data), data, path, pl.read_csv(path, null_values="NA")


def m5(folder):
    rows = pl.read_csv(path := folder / "timeseries/m5_sales_exog_small.csv")
    options = {"time": "ds", "series": "unique_id", "targets": "y", "future": rows.columns[3:]}
    options |= {"scale": "standard", "scale_per_series": True, "calendar": True}
    data = kdm.TimeSeriesDataModule(path, window=28, horizon=7, **options)
    rows = rows.with_columns(y=pl.when(pl.col("ds") < "2016-06-13").then("y"))
    return timeseries.forecaster(data), data, rows, rows


def lightgbm(folder):
    path = folder / "ranking/lightgbm/rank.test"
    data = kdm.RankingDataModule(path.with_suffix(".train"))
    lines = path.read_text().splitlines()
    features = np.zeros((len(lines), data.keras_inputs()["features"].shape[-1]))
    for row, line in zip(features, lines, strict=True):
        for index, value in (pair.split(":") for pair in line.split()[1:]):
            row[int(index) - 1] = float(value)
    sizes = np.loadtxt(f"{path}.query", int)
    queries = np.repeat(np.arange(len(sizes)), sizes).astype(str)
    return ranking.scorer(data), data, path, pl.DataFrame({"query": queries, "features": features})


def banking77(folder):
    path = folder / "text/banking77/test.csv"
    data = kdm.TextDataModule(path.with_stem("train"), label="category", lowercase=True)
    return text.classifier(data), data, path, pl.read_csv(path)


@pytest.mark.slow
@pytest.mark.parametrize("case", [penguins, m5, lightgbm, banking77])
def test_real_data_in_a_process_that_has_only_tensorflow(data_dir, tmp_path, case):
    model, data, source, request = case(data_dir)
    model.fit(data.train_dataset().take(30), shuffle=False, verbose=0)
    kdm.export(model, data, tmp_path)
    outputs, frame = served_alone(tmp_path, request), kdm.predict(model, data, source)
    assert set(outputs) == set(frame.columns) - {"row", "document"}
    assert_served(outputs, frame)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "backend"),
    [("records", "tensorflow"), *((name, "jax") for name in ("text", "ranking", "timeseries"))],
)
def test_the_command_exports_a_run(tmp_path, config, backend):
    run, out = tmp_path / "run", tmp_path / "out"
    program = (
        "from keras_datamodule.cli.main import main\n"
        f"assert not main(['train', '--config={config}', '--workdir={run}', '--config.epochs=1'])\n"
        f"assert not main(['export', '--workdir={run}', '--output={out}'])"
    )
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"KERAS_BACKEND": backend}, check=True
    )
    request = pl.DataFrame(
        json.loads((out / "assets.extra/example_request.json").read_text())["inputs"]
    )
    outputs, frame = served_alone(out, request), kdm.Predictor.load(run)(request)
    assert_served(outputs, frame)
