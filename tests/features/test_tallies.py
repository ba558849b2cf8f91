"""One pass learns every feature, and the tallies of pieces merge into those of the whole."""

import numpy as np
import polars as pl
import pytest

from keras_datamodule.features import scalers
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.numeric import Numeric
from keras_datamodule.features.vocabulary import Vocabulary
from keras_datamodule.ledger import Ledger
from keras_datamodule.readers.chunk import Chunk


def test_all_features_share_one_pass():
    frame = pl.DataFrame({"a": [1.0, 3.0], "b": [0.0, 4.0], "c": ["x", "y"], "v": [[1.0], [2.0]]})
    specs = {"a": Numeric(scale="standard"), "b": Numeric(scale="minmax"), "c": Categorical()}
    passes = []

    def rows(columns):
        passes.append(columns)
        return [Chunk.at(frame, "t", "row", 1)]

    learnt = FeatureSet.fit(specs | {"v": Numeric((1,))}, rows).encoders
    assert len([columns for columns in passes if columns]) == 1
    assert [learnt[name].mean[0] for name in "abv"] == [2, 2, 1.5]
    assert learnt["c"].names[2:] == ["x", "y"]


@pytest.mark.parametrize("method", ["standard", "minmax", "robust"])
def test_merged_statistics_are_those_of_one_pass(method, monkeypatch):
    monkeypatch.setattr(scalers, "_SAMPLE_CELLS", 2048)  # So that quartiles are of a sample.
    values = np.random.default_rng(0).normal(1e6, 1, (9000, 2))
    values[::7, 0] = np.nan
    whole, total = scalers.Statistics(2, method), scalers.Statistics(2, method)
    whole.add(values)
    for start, stop in [(0, 10), (10, 10), (10, 5000), (5000, 9000)]:
        piece = scalers.Statistics(2, method)
        piece.skip(start)
        piece.add(values[start:stop])
        total.merge(piece)
    np.testing.assert_allclose(total.scaler().center, whole.scaler().center, rtol=1e-13)
    np.testing.assert_allclose(total.scaler().spread, whole.scaler().spread, rtol=1e-8)


def test_a_large_vocabulary_finds_its_values_and_their_other_spellings():
    vocabulary, ledger = Vocabulary([f"User{i}" for i in range(70_000)], 2), Ledger()
    asked = pl.Series(["User69999", None, "user7", "User0", "nobody"])
    assert vocabulary.lookup(asked, 1).tolist() == [70_001, 1, 1, 2, 1]
    vocabulary.count_lookalikes("u", asked, ledger)
    assert ledger.counts == {
        'values kept apart from a near-identical spelling in "u", as "user7" from "User7"': 1
    }


def test_many_strings_get_the_ids_that_a_few_get():
    ids = {f"user{i}": i + 2 for i in range(5000)}
    vocabulary = Vocabulary(list(ids), 2)
    asked = pl.Series([None, "", *(f"user{i}" for i in range(10_000))])
    expected = [ids.get(value, 1) for value in asked]
    assert vocabulary.lookup(asked, 1).tolist() == expected
    assert vocabulary.lookup(asked[::100], 1).tolist() == expected[::100]
