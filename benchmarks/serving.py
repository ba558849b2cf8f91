"""Serving: a `Predictor` call against the model alone, and many calls from several threads."""

import functools
import gc
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl
import psutil

import keras_datamodule as kdm
from benchmarks.harness import Bench, Figure, Row, seconds
from keras_datamodule.baselines import records, text, text_demo, timeseries, timeseries_demo

_MOST = 8  # Times the model's own call. The goal is 2.
_THREADS = 4


def _table(bench: Bench) -> pl.DataFrame:
    """Penguins or, without the real data, a synthetic table with the same columns."""
    if path := bench.real("tabular/penguins.csv"):
        return pl.read_csv(path, null_values="NA")
    rng = np.random.default_rng(0)
    words = {name: rng.choice(["a", "b", "c"], 344) for name in ("species", "island", "sex")}
    sizes = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g", "year")
    return pl.DataFrame(words | {name: rng.normal(size=344) for name in sizes})


def cases(bench: Bench) -> Iterator[tuple[str, kdm.Predictor, list[dict[str, Any]]]]:
    """Each shipped model, with one request as JSON would bring it."""
    table = _table(bench)
    data: Any = kdm.RecordDataModule(table, label="species", scale="standard")
    yield "row", kdm.Predictor(records.mlp(data), data), table.drop("species")[:1].to_dicts()

    source = text_demo.write(bench.folder)["train"]
    data = kdm.TextDataModule(source, lowercase=True, max_length=256, bucket_width=8)
    rows = pl.read_csv(source, columns=["text"])[:1].to_dicts()
    yield "text", kdm.Predictor(text.classifier(data), data), rows

    given = timeseries_demo.write(bench.folder)
    options = {"scale": "standard", "scale_per_series": True, "missing": "fill"}
    data = kdm.TimeSeriesDataModule(**given, window=24, horizon=3, **options)
    rows = pl.read_csv(given["train"])[-24:].to_dicts()
    yield "series", kdm.Predictor(timeseries.forecaster(data), data), rows


def _rates(bench: Bench, *calls: Callable[[], Any]) -> list[float]:
    """The calls a second of each. They take turns of many calls, and the median call counts."""
    taken: list[list[float]] = [[] for _ in calls]
    for _ in range(bench.size(10, 1)):
        for call, own in zip(calls, taken, strict=True):
            call()
            own += [seconds(call) for _ in range(bench.size(50, 3))]
    return [1 / statistics.median(own) for own in taken]


def _scikit_learn(table: pl.DataFrame) -> Callable[[list[dict[str, Any]]], Any]:
    """The same steps and the same size of network, from the same dicts."""
    import pandas as pd
    from sklearn import compose, impute, neural_network, pipeline, preprocessing

    frame = pd.DataFrame(table.drop("species").to_dicts())
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    steps = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["island", "sex"]), remainder=numbers
    )
    model = pipeline.make_pipeline(steps, neural_network.MLPClassifier((64, 64)))
    model.fit(frame, table["species"].to_list())
    return lambda rows: model.predict_proba(pd.DataFrame(rows))


def speed(bench: Bench) -> Iterator[Row]:
    for name, predictor, rows in cases(bench):
        call, x = functools.partial(predictor, rows), predictor.data.preprocess(rows)
        ours, alone = _rates(bench, call, functools.partial(predictor.model.predict_on_batch, x))
        yield Row(
            f"`Predictor`, one {name}", "`predict_on_batch`", ours, alone, _MOST, as_time=True
        )
        if name == "row":
            theirs = functools.partial(_scikit_learn(_table(bench)), rows)
            both = _rates(bench, call, theirs)
            yield Row("`Predictor`, one row", "A scikit-learn pipeline", *both, as_time=True)


def scale(bench: Bench) -> Iterator[Figure]:
    _, predictor, _ = next(cases(bench))
    table = _table(bench).drop("species")
    rows, expected = table.to_dicts(), kdm.predict(predictor.model, predictor.data, table).rows()

    def is_wrong(call: int) -> bool:
        _, name, probability = expected[call % len(rows)]
        [(_, ours, our_probability)] = predictor([rows[call % len(rows)]]).rows()
        return ours != name or abs(our_probability - probability) > 1e-5

    calls, wrong, sizes = bench.size(10_000, 40), 0, []
    with ThreadPoolExecutor(_THREADS) as pool:
        for tenth in np.array_split(np.arange(calls), 10):
            wrong += sum(pool.map(is_wrong, tenth))
            gc.collect()
            sizes.append(psutil.Process().memory_full_info().uss / 1e6)
    if wrong:
        raise AssertionError(f"{wrong} of {calls} answers differ from those of kdm.predict.")
    yield Figure(
        f"{calls:,} `Predictor` calls from {_THREADS} threads",
        f"None wrong; {sizes[0]:.0f} MB after the first tenth, and {sizes[-1]:.0f} MB at the end",
    )
