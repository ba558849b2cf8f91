"""The metrics of `kdm.evaluate`. Each is a function of some `Scored` rows."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from keras_datamodule.errors import import_extra, quote, suggest
from keras_datamodule.evaluation.rows import Ranks, Scored

DEFAULTS = {
    "numbers": ("mae", "rmse", "r2"),
    "classes": ("accuracy", "macro_f1"),
    "lists": ("ndcg@10", "mrr"),
    "ranks": ("hit@10", "ndcg@10", "mrr"),
    "texts": ("bleu", "chrf"),
    "tokens": ("perplexity",),
    "tags": ("entity_f1", "accuracy"),
}


class Metric(NamedTuple):
    """A metric's function, and the forms of `Task` that it suits."""

    compute: Callable[..., float]
    forms: tuple[str, ...]
    parameter: str = ""  # What a number after "@" means, if it takes one.


def mae(rows: Scored) -> float:
    return np.abs(np.subtract(*rows.numbers())).mean()


def rmse(rows: Scored) -> float:
    return np.sqrt(np.square(np.subtract(*rows.numbers())).mean())


def r2(rows: Scored) -> float:
    """As in scikit-learn: the mean over a vector's places, and 1 or 0 for a constant truth."""
    shape = (len(rows.rows), -1) if isinstance(rows.truth.dtype, pl.Array) else (-1, 1)
    truth, prediction = (own.reshape(shape) for own in rows.numbers())
    error, spread = np.square(truth - prediction).mean(axis=0), truth.var(axis=0)
    return np.where((spread != 0) | np.isnan(error), 1 - error / spread, error == 0).mean()


def wape(rows: Scored) -> float:
    truth, prediction = rows.numbers()
    return np.abs(truth - prediction).sum() / np.abs(truth).sum()


def smape(rows: Scored) -> float:
    """From 0 to 200. Predicting 0 for 0 is no error."""
    truth, prediction = rows.numbers()
    size = np.abs(truth) + np.abs(prediction)
    return 200 * rows.mean_by_group(np.abs(truth - prediction) / np.where(size, size, 1)).mean()


def mase(rows: Scored, season: int = 1) -> float:
    if rows.task.naive_error is None:
        raise ValueError('"mase" needs the history of a series, so it is only for forecasts.')
    errors = np.abs(np.subtract(*rows.numbers()))
    return rows.mean_by_group(errors / rows.task.naive_error(season)[rows.rows]).mean()


def pinball(rows: Scored) -> float:
    errors, levels = np.subtract(*rows.quantiles()), np.array(rows.extras.quantiles)
    return np.maximum(levels * errors, (levels - 1) * errors).mean()


def coverage(rows: Scored) -> float:
    """The share of the truth that lies between the lowest and the highest quantile."""
    (truth, predicted), levels = rows.quantiles(), rows.extras.quantiles
    if len(levels) < 2:
        raise ValueError('"coverage" needs two `quantiles` or more.')
    low, high = predicted[:, np.argmin(levels)], predicted[:, np.argmax(levels)]
    return ((low <= truth[:, 0]) & (truth[:, 0] <= high)).mean()


def accuracy(rows: Scored) -> float:
    """Where a row can have several classes, it is right only if all of them are."""
    truth, prediction, count, unanswered = rows.classes
    pairs = pl.concat([truth, prediction])
    wrong = pairs.filter(pairs.is_unique())["row"].to_numpy()
    return 1 - len(np.union1d(wrong, unanswered)) / count


def macro_f1(rows: Scored) -> float:
    """The mean over the classes that are true or predicted somewhere."""
    pairs = pl.concat(rows.classes[:2])
    by_class = pairs.with_columns(right=pairs.is_duplicated()).group_by("class").mean()
    return by_class["right"].to_numpy().mean()


def auc(rows: Scored) -> float:
    """Of each class against the rest, averaged. For two classes that is the usual ROC AUC."""
    truth, areas = rows.classes.truth, []
    for name, scores in rows.class_scores().items():
        members = truth.filter(pl.col("class") == name)["row"].to_numpy()
        if 0 < (count := len(members)) < len(scores):
            ranks = pl.Series(scores).rank().to_numpy()
            area = (ranks[members].mean() - (count + 1) / 2) / (len(scores) - count)
            areas.append(np.nan if np.isnan(scores).any() else area)
    return float(np.mean(areas)) if areas else np.nan


def ndcg(rows: Scored, k: float = np.inf) -> float:
    """With keras-rs's gains and discounts. A query with nothing relevant scores 0."""
    ranks = rows.ranks

    def total(rank: np.ndarray) -> np.ndarray:
        gains = np.where(rank <= k, (2**ranks.relevance - 1) / np.log2(1 + rank), 0)
        return np.bincount(ranks.query, gains, ranks.queries)

    best = total(ranks.best_rank)
    return (total(ranks.rank) / np.where(best, best, 1)).mean()


def hit(rows: Scored, k: int = 1) -> float:
    return (_first_relevant(rows.ranks) <= k).mean()


def mrr(rows: Scored, k: float = np.inf) -> float:
    first = _first_relevant(rows.ranks)
    return np.where(first <= k, 1 / first, 0).mean()


def _first_relevant(ranks: Ranks) -> np.ndarray:
    first = np.full(ranks.queries, np.inf)
    np.minimum.at(first, ranks.query, ranks.rank)
    return first


def _sacrebleu(function: str, rows: Scored) -> float:
    score = getattr(import_extra("sacrebleu", "text"), function)
    return score(rows.prediction.fill_null("").to_list(), [rows.truth.to_list()]).score


def entity_f1(rows: Scored) -> float:
    """An entity counts only if its type, its first word and its last are all right."""
    sentences = rows.uncut_groups()
    entities = pl.concat([_entities(tags, sentences) for tags in (rows.truth, rows.prediction)])
    return entities.is_duplicated().to_numpy().mean() if entities.height else 0.0


def _entities(tags: pl.Series, sentences: np.ndarray) -> pl.DataFrame:
    """Reads tags such as B-PER, I-PER and O as the CoNLL script does; E- and S- also end one."""
    tag, mark, type_ = pl.col("tag"), pl.col("mark"), pl.col("type")
    words = pl.DataFrame({"tag": tags.cast(pl.String).fill_null("O"), "sentence": sentences})
    words = words.with_row_index().with_columns(
        mark=tag.str.extract(r"^([BIESLU])(-|$)").fill_null("I"),
        type=tag.str.replace(r"^[BIESLU](-|$)", ""),
    )
    begins = (
        mark.is_in(["B", "S", "U"])
        | mark.shift().is_in(["E", "S", "L", "U"])
        | type_.ne_missing(type_.shift())
        | pl.col("sentence").ne_missing(pl.col("sentence").shift())
    )
    inside = words.with_columns(entity=begins.fill_null(True).cum_sum()).filter(tag != "O")
    spans = inside.group_by("entity").agg(type_.first(), pl.col("index").first(), pl.len())
    return spans.drop("entity")


def perplexity(rows: Scored) -> float:
    return np.exp(rows.frame["loss"].to_numpy().sum(dtype=float) / rows.frame["tokens"].sum())


_NUMBERS, _CLASSES, _RANKS = ("numbers",), ("classes", "tags"), ("lists", "ranks")
METRICS = {
    **{f.__name__: Metric(f, _NUMBERS) for f in (mae, rmse, r2, wape, smape, pinball, coverage)},
    "mase": Metric(mase, _NUMBERS, "season"),
    **{f.__name__: Metric(f, _CLASSES) for f in (accuracy, macro_f1)},
    "auc": Metric(auc, ("classes",)),
    **{f.__name__: Metric(f, _RANKS, "k") for f in (ndcg, hit, mrr)},
    "bleu": Metric(functools.partial(_sacrebleu, "corpus_bleu"), ("texts",)),
    "chrf": Metric(functools.partial(_sacrebleu, "corpus_chrf"), ("texts",)),
    "entity_f1": Metric(entity_f1, ("tags",)),
    "perplexity": Metric(perplexity, ("tokens",)),
}


def find_metric(name: str) -> Metric:
    """The metric called "mae" or "ndcg@10", with that number filled in."""
    stem, has_number, number = name.partition("@")
    if (metric := METRICS.get(stem)) is None:
        hint = suggest(stem, METRICS) or f" The metrics are: {', '.join(METRICS)}."
        raise ValueError(f"There is no metric {quote(name)}.{hint}")
    if not has_number:
        return metric
    if not (metric.parameter and re.fullmatch(r"[1-9]\d*", number)):
        how = f'a whole number from 1, such as "{stem}@10"' if metric.parameter else "no number"
        raise ValueError(f'There is no metric {quote(name)}: "{stem}" takes {how}.')
    compute = functools.partial(metric.compute, **{metric.parameter: int(number)})
    return metric._replace(compute=compute)
