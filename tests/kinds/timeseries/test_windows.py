import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_datamodule.kinds.timeseries.windows import Intervals, Shape, find_windows

SHAPES = st.builds(
    Shape, st.integers(1, 4), st.integers(1, 3), st.integers(0, 2), st.integers(1, 3)
)
SERIES = st.lists(st.lists(st.integers(0, 20), min_size=3, max_size=3).map(sorted), max_size=4)
HOLES = st.lists(st.tuples(st.integers(-5, 60), st.integers(-2, 6)), max_size=6)


def intervals(pairs):
    return Intervals(*np.array(pairs, np.int64).reshape(-1, 2).T)


@settings(max_examples=300)
@given(SHAPES, SERIES, HOLES)
def test_runs_hold_the_windows_that_a_loop_finds(shape, series, holes):
    holes = [(start, start + length) for start, length in holes]
    firsts, spans, expected, first = [], [], [], 0
    for start, stop, length in series:
        fitting = [
            position
            for position in range(first, first + length)
            if first + start <= position + shape.offset and position + shape.span <= first + stop
        ]
        expected += [p for p in fitting[:: shape.stride] if not any(a <= p < b for a, b in holes)]
        firsts.append(first)
        spans.append((first + start, first + stop))
        first += length

    windows = find_windows(shape, np.array(firsts, np.int64), intervals(spans), intervals(holes))

    assert windows.positions(np.arange(len(windows))).tolist() == expected


def test_a_trillion_windows_are_two_runs():
    windows = find_windows(
        Shape(3, 1), np.array([0]), intervals([(0, 10**12)]), intervals([(5, 7)])
    )
    assert (len(windows), len(windows.starts)) == (10**12 - 5, 2)
    assert windows.positions(np.array([4, 5, 10**11])).tolist() == [4, 7, 10**11 + 2]
