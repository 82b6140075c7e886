"""Keeping the best N of a stream of scores.

A list is a heap with its worst entry first. It starts full of (-inf, NOTHING). Of two equal scores the
smaller label is the better.
"""

import numpy as np

from mfspark.kernels.compiling import helper, kernel

NOTHING = np.iinfo(np.int32).max
_STRETCH = 64


def empty_lists(count: int, length: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    return np.full((count, length), -np.inf, dtype), np.full((count, length), NOTHING, np.int32)


def best_first(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((labels, -scores))
    return np.take_along_axis(scores, order, 1), np.take_along_axis(labels, order, 1)


@helper
def offer(scores: np.ndarray, labels: np.ndarray, score: float, label: int) -> None:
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
    starts: np.ndarray,
    excluded: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Offer tile[i], the scores of some candidates, to the list of queries[i].

    Query q skips those whose column is in the ascending excluded[starts[q]:starts[q + 1]]. Only the few that would
    enter its list are looked up.
    """
    size = len(tile_labels)
    for i in range(len(queries)):
        q, offered = queries[i], tile[i]
        kept, skipped = scores[q], excluded[starts[q] : starts[q + 1]]
        for lo in range(0, size, _STRETCH):
            stretch, bar, promising = offered[lo:], kept[0], False
            if lo + _STRETCH <= size:
                for j in range(_STRETCH):  # No branch, so this becomes a few vector comparisons.
                    promising |= stretch[j] >= bar
                if not promising:
                    continue
            for j in range(min(_STRETCH, size - lo)):
                if stretch[j] >= kept[0] and not _holds(skipped, tile_columns[lo + j]):
                    offer(kept, labels[q], stretch[j], tile_labels[lo + j])
