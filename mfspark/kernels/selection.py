"""Keeping the top k of a stream of scores.

A list is a heap with its worst entry first. It starts full of (-inf, NOTHING). Of two equal scores the
smaller label is the better.
"""

from typing import NamedTuple

import numpy as np

from mfspark.kernels.compiling import helper, kernel
from mfspark.kernels.sparse import Csr

NOTHING = np.iinfo(np.int32).max
_STRETCH = 64


class Heaps(NamedTuple):
    """One heap for each query, as scores and labels of shape (queries, k)."""

    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def empty(cls, queries: int, k: int, dtype: np.dtype) -> "Heaps":
        """Heaps that nothing has been offered to."""
        return cls(np.full((queries, k), -np.inf, dtype), np.full((queries, k), NOTHING, np.int32))

    def best_first(self) -> "Heaps":
        """Each query's entries in order, with the unfilled ones last."""
        order = np.lexsort((self.labels, -self.scores))
        return Heaps(np.take_along_axis(self.scores, order, 1), np.take_along_axis(self.labels, order, 1))


@helper
def offer(scores: np.ndarray, labels: np.ndarray, score: float, label: int) -> None:
    """Put a candidate in one heap, if it beats the worst entry."""
    if not _worse(scores[0], labels[0], score, label):
        return
    at = 0
    while 2 * at + 1 < len(scores):
        child = 2 * at + 1
        if child + 1 < len(scores) and _worse(scores[child + 1], labels[child + 1], scores[child], labels[child]):
            child += 1
        if not _worse(scores[child], labels[child], score, label):
            break
        scores[at], labels[at], at = scores[child], labels[child], child
    scores[at], labels[at] = score, label


@helper
def _worse(score: float, label: int, other_score: float, other_label: int) -> bool:
    return score < other_score or (score == other_score and label > other_label)


@helper
def _holds(ascending: np.ndarray, wanted: int) -> bool:
    at, left = 0, len(ascending)
    while left > 1:  # Halved with no branch to mispredict.
        at += left // 2 * (ascending[at + left // 2] <= wanted)
        left -= left // 2
    return left > 0 and ascending[at] == wanted


@kernel
def select_from_tile(
    tile: np.ndarray,
    queries: np.ndarray,
    tile_labels: np.ndarray,
    tile_columns: np.ndarray,
    excluded: Csr,
    heaps: Heaps,
) -> None:
    """Offer tile[i], the scores of some candidates, to the list of queries[i].

    Query q skips those whose column is in row q of `excluded`, which ascends. Only the few that would
    enter its list are looked up.
    """
    size = len(tile_labels)
    for i in range(len(queries)):
        q, offered = queries[i], tile[i]
        kept, skipped = heaps.scores[q], excluded.indices[excluded.indptr[q] : excluded.indptr[q + 1]]
        for lo in range(0, size, _STRETCH):
            stretch, bar, promising = offered[lo:], kept[0], False
            if lo + _STRETCH <= size:
                for j in range(_STRETCH):  # No branch, so this becomes a few vector comparisons.
                    promising |= stretch[j] >= bar
                if not promising:
                    continue
            for j in range(min(_STRETCH, size - lo)):
                if stretch[j] >= kept[0] and not _holds(skipped, tile_columns[lo + j]):
                    offer(kept, heaps.labels[q], stretch[j], tile_labels[lo + j])
