"""Each query's best candidates, kept as tiles of scores go by. Ties go to the smaller id."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.ids import positions_in
from mfspark.kernels import selection
from mfspark.kernels.sparse import Csr


class Excluded(NamedTuple):
    """What may not be listed: for query q, the `ids` at the ascending columns of row q of `entries`."""

    entries: Csr
    ids: pa.Array

    @classmethod
    def selves(cls, ids: pa.Array) -> "Excluded":
        """The exclusion of each id from its own list."""
        columns = positions_in(ids, ids).copy()
        return cls(Csr(np.arange(len(ids) + 1), columns, np.zeros(len(ids), np.float32)), ids)


class TopK(NamedTuple):
    """Lists, one after the other and best first: entry n is ids[n] with scores[n] in the list of queries[n]."""

    queries: np.ndarray
    ids: pa.Array
    scores: np.ndarray

    @property
    def ranks(self) -> np.ndarray:
        """Each entry's place in its list, from 1."""
        return np.arange(1, len(self.queries) + 1) - np.searchsorted(self.queries, self.queries)

    def take(self, positions: np.ndarray) -> "TopK":
        """The entries at these positions."""
        return TopK(self.queries[positions], self.ids.take(positions), self.scores[positions])


class Candidates:
    """Ids in the order in which their scores will come, with labels that follow the ids' own order."""

    def __init__(self, ids: pa.Array) -> None:
        self.order = pc.sort_indices(ids).to_numpy().astype(np.int32)
        self.ids, self.by_label, self.labels = ids, ids.take(self.order), np.empty(len(ids), np.int32)
        self.labels[self.order] = np.arange(len(ids))


class TopKHeaps:
    """The k best candidates so far for each of some queries."""

    def __init__(
        self, queries: int, k: int, candidates: Candidates, excluded: Excluded | None, dtype: np.dtype
    ) -> None:
        self._candidates, self.heaps = (
            candidates,
            selection.Heaps.empty(queries, max(1, min(k, len(candidates.ids))), dtype),
        )
        self._excluded = excluded.entries if excluded else Csr.empty(queries)
        self._columns = np.full(len(candidates.ids), -1, np.int32)
        if excluded:
            self._columns[:] = positions_in(excluded.ids, candidates.ids)

    @property
    def thresholds(self) -> np.ndarray:
        """The score that a candidate needs to enter each heap."""
        return self.heaps.scores[:, 0]

    def offer(self, tile: np.ndarray, queries: np.ndarray, first: int) -> None:
        """Offer a tile, whose row i holds queries[i]'s scores of the candidates from number `first` on."""
        span = slice(first, first + tile.shape[1])
        selection.select_from_tile(
            tile, queries, self._candidates.labels[span], self._columns[span], self._excluded, self.heaps
        )

    def clear(self, queries: np.ndarray) -> None:
        """Empty some of the heaps."""
        self.heaps.scores[queries], self.heaps.labels[queries] = -np.inf, selection.NOTHING

    def lists(self) -> TopK:
        """What the heaps hold, best first."""
        scores, labels = self.heaps.best_first()
        filled = labels != selection.NOTHING
        return TopK(np.nonzero(filled)[0], self._candidates.by_label.take(labels[filled]), scores[filled])


def merged(parts: Iterable[TopK], top: int) -> TopK:
    """The best of the lists that the same queries got from different candidates. There must be at least one part."""
    best = next(rest := iter(parts))
    for part in rest:
        both = TopK(
            np.r_[best.queries, part.queries], pa.concat_arrays([best.ids, part.ids]), np.r_[best.scores, part.scores]
        )
        keys = [("queries", "ascending"), ("scores", "descending"), ("ids", "ascending")]
        both = both.take(pc.sort_indices(pa.table(both._asdict()), keys).to_numpy())
        best = both.take(np.flatnonzero(both.ranks <= top))
    return best
