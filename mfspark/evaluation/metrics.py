"""Ranking metrics, user by user. docs/jobs.md defines them."""

import numpy as np

from mfspark.io.ids import Ids
from mfspark.kernels.sparse import Compressed
from mfspark.topn.lists import Found


def hits_in(found: Found, truth: Compressed, truth_ids: Ids) -> np.ndarray:
    """Whether each listed id is in its query's row of `truth`."""
    columns, count = truth_ids.find(found.ids), len(truth_ids)
    wanted = truth.row_of_each().astype(np.int64) * count + truth.columns
    return (columns >= 0) & np.isin(found.queries * count + columns, wanted)


def ranking_metrics(found: Found, hit: np.ndarray, wanted: np.ndarray, top: int) -> dict[str, np.ndarray]:
    """For each query, which has wanted[q] > 0 relevant items."""
    queries, ranks, reachable = found.queries[hit], found.ranks[hit], np.minimum(wanted, top)

    def summed(each_hit: np.ndarray | None) -> np.ndarray:
        return np.bincount(queries, each_hit, len(wanted)).astype(float)

    hits, hits_so_far = summed(None), np.arange(1, len(queries) + 1) - np.searchsorted(queries, queries)
    ideal = np.cumsum(1 / np.log2(np.arange(top) + 2))
    return {
        "ndcg": summed(1 / np.log2(ranks + 1)) / ideal[reachable - 1],
        "recall": hits / wanted,
        "precision": hits / top,
        "map": summed(hits_so_far / ranks) / reachable,
        "hit_rate": (hits > 0).astype(float),
    }
