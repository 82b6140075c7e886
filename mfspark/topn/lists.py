"""Each query's best candidates, kept as tiles of scores go by. Ties go to the smaller id."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.io.ids import positions_in
from mfspark.kernels import selection
from mfspark.kernels.sparse import Compressed


class Excluded(NamedTuple):
    """Query q must not list the ids at `cells.columns` of its row, which ascend."""

    cells: Compressed
    ids: pa.Array

    @classmethod
    def selves(cls, ids: pa.Array) -> "Excluded":
        columns = positions_in(ids, ids).copy()
        return cls(Compressed(np.arange(len(ids) + 1), columns, np.zeros(len(ids), np.float32)), ids)


class Found(NamedTuple):
    """Lists one after the other, each best first."""

    queries: np.ndarray
    ids: pa.Array
    scores: np.ndarray

    @property
    def ranks(self) -> np.ndarray:
        """From 1."""
        return np.arange(1, len(self.queries) + 1) - np.searchsorted(self.queries, self.queries)

    def take(self, positions: np.ndarray) -> "Found":
        return Found(self.queries[positions], self.ids.take(positions), self.scores[positions])


class Candidates:
    """Ids in the order in which their scores will come, with labels that follow the ids' own order."""

    def __init__(self, ids: pa.Array) -> None:
        by_id = pc.sort_indices(ids).to_numpy()
        self.ids, self.by_label, self.labels = ids, ids.take(by_id), np.empty(len(ids), np.int32)
        self.labels[by_id] = np.arange(len(ids))


class Lists:
    def __init__(
        self, queries: int, top: int, candidates: Candidates, excluded: Excluded | None, dtype: np.dtype
    ) -> None:
        self._candidates = candidates
        self._scores, self._labels = selection.empty_lists(queries, max(1, min(top, len(candidates.ids))), dtype)
        self._starts, self._excluded = np.zeros(queries + 1, np.int64), np.zeros(0, np.int32)
        self._columns = np.full(len(candidates.ids), -1, np.int32)
        if excluded is not None:
            self._starts, self._excluded = excluded.cells.starts, excluded.cells.columns
            self._columns[:] = positions_in(excluded.ids, candidates.ids)

    @property
    def bars(self) -> np.ndarray:
        """The score that a candidate needs to enter each list."""
        return self._scores[:, 0]

    def offer(self, tile: np.ndarray, queries: np.ndarray, first: int) -> None:
        """Row i of the tile holds queries[i]'s scores from candidate `first` on."""
        own = slice(first, first + tile.shape[1])
        labels, columns = self._candidates.labels[own], self._columns[own]
        selection.select_from_tile(
            tile, queries, labels, columns, self._starts, self._excluded, self._scores, self._labels
        )

    def found(self) -> Found:
        scores, labels = selection.best_first(self._scores, self._labels)
        filled = labels != selection.NOTHING
        return Found(np.nonzero(filled)[0], self._candidates.by_label.take(labels[filled]), scores[filled])


def merged(parts: Iterable[Found], top: int) -> Found:
    """The best of the lists that the same queries got from different candidates. There must be at least one part."""
    best = next(rest := iter(parts))
    for part in rest:
        both = Found(
            np.r_[best.queries, part.queries], pa.concat_arrays([best.ids, part.ids]), np.r_[best.scores, part.scores]
        )
        keys = [("queries", "ascending"), ("scores", "descending"), ("ids", "ascending")]
        both = both.take(pc.sort_indices(pa.table(both._asdict()), keys).to_numpy())
        best = both.take(np.flatnonzero(both.ranks <= top))
    return best
