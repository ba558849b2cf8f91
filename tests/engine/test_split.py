import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_datamodule.engine.plan.split import EVAL, TEST, HoldOut
from keras_datamodule.errors import DataError


@given(st.lists(st.integers(10, 60), min_size=1, max_size=8), st.integers(0, 99))
def test_a_stratified_hold_out_is_exact_and_proportional(sizes, seed):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    splits = HoldOut(0.2, 3, seed).stratified(classes)
    assert (splits == EVAL).sum() == round(0.2 * len(classes))
    assert (splits == TEST).sum() == 3
    held = np.bincount(classes[splits == EVAL], minlength=len(sizes))
    assert np.abs(held - 0.2 * np.array(sizes)).max() < 1.5


@given(st.lists(st.integers(1, 9), min_size=3, max_size=30), st.integers(0, 99))
def test_groups_stay_whole_and_every_split_gets_one(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    splits = HoldOut(0.3, 0.2, seed).by_group(groups)
    assert len(set(zip(groups, splits, strict=True))) == len(sizes)
    assert set(splits) == {0, 1, 2}


def test_one_group_cannot_be_split():
    with pytest.raises(DataError, match="1 group"):
        HoldOut(0.5).by_group(np.zeros(10, int))


def test_members_never_change_between_releases():
    assert np.flatnonzero(HoldOut(4).at_random(100)).tolist() == [30, 59, 88, 95]
