from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

from keras_datamodule.module.core import Core
from keras_datamodule.prepare.spread import portions


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(portions, "PIECES", 4)
    monkeypatch.setattr(portions, "LEAST_SPAN_BYTES", 200)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def _assert_alike(spread, alone):
    assert spread.splits == alone.splits
    for split in alone.splits:
        own, expected = (list(Core(m).dataset(split).as_numpy_iterator()) for m in (spread, alone))
        for pair in zip(*map(keras.tree.flatten, (own, expected)), strict=True):
            assert pair[0].dtype == pair[1].dtype
            np.testing.assert_allclose(*pair, rtol=1e-6, atol=1e-6)
    own, expected = (Core(module).stored() for module in (spread, alone))
    for source, ledger in expected.ledgers.items():
        assert own.ledgers[source].counts == ledger.counts
        assert own.ledgers[source].first_fault == ledger.first_fault
        for frame in [n for n in expected.parts[source] if n == "places" or n.endswith("ids")]:
            if getattr(expected.parts[source][frame], "values", np.zeros(0)).dtype == np.uint8:
                found, wanted = (s.parts[source].frame(frame) for s in (own, expected))
                assert found.drop("source", strict=False).equals(
                    wanted.drop("source", strict=False)
                )


@pytest.fixture
def assert_alike():
    """Checks that two modules have the same batches, ledgers and ids."""
    return _assert_alike


@pytest.fixture
def compare(tmp_path, threads):
    """Prepares a module on workers and by itself, and checks that the two are alike."""

    def run(cls, *sources, **options):
        spread = cls(*sources, cache_dir=tmp_path / "cache", **options).prepare(executor=threads)
        _assert_alike(spread, cls(*sources, **options))
        return spread

    return run
