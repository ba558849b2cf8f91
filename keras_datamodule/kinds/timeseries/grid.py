"""Where the stored rows lie among the steps. Absent steps have a position, and no row."""

from dataclasses import dataclass

import numpy as np

from keras_datamodule.engine.arrays import span_of
from keras_datamodule.kinds.timeseries.windows import Intervals


@dataclass(frozen=True)
class Grid:
    """Segments of rows that are consecutive steps. A gap costs one entry, however long it is.

    Rows at the steps 0, 1, 2, 7 and 8 give the rows [0, 3, 5] and the positions [0, 7, 9].

    Attributes:
        rows: `[segments + 1]`, each segment's first row, and then the number of rows.
        positions: `[segments + 1]`, the positions of those rows.
    """

    rows: np.ndarray
    positions: np.ndarray

    def position_of(self, rows: np.ndarray) -> np.ndarray:
        """The positions of rows. One past the last row is one past the last position."""
        segments = np.searchsorted(self.rows, rows, side="right") - 1
        return self.positions[segments] + (rows - self.rows[segments])

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The latest row at or before each position, and how many rows are left in its segment.

        That count is 0 at the first step of a gap, -1 at the next, and so on. In the example above,
        the positions [1, 3, 4, 7] give the rows [1, 2, 2, 3] and the counts [2, 0, -1, 2].
        """
        segments = span_of(self.positions, positions)
        rows = self.rows[segments] + (positions - self.positions[segments])
        ends = self.rows[segments + 1]
        return np.minimum(rows, ends - 1), ends - rows

    def rows_before(self, positions: np.ndarray) -> np.ndarray:
        """How many rows lie before each position."""
        rows, _ = self.locate(np.maximum(positions - 1, 0))
        return np.where(positions > 0, rows + 1, 0)

    def gaps(self) -> Intervals:
        """The absent steps."""
        starts, stops = self.positions[:-1] + np.diff(self.rows), self.positions[1:]
        return Intervals(starts[starts < stops], stops[starts < stops])

    def cover(self, marked: np.ndarray) -> Intervals:
        """The positions of the marked rows, each with the gap that follows it."""
        edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
        return Intervals(self.position_of(edges[::2]), self.position_of(edges[1::2]))
