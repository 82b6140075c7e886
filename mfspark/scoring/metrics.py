"""Ranking metrics, user by user. docs/jobs.md defines them."""

import numpy as np

from mfspark.data.ids import IdIndex
from mfspark.kernels.sparse import Csr
from mfspark.topk.heaps import TopK


def ranking_metrics(lists: TopK, relevant: Csr, items: IdIndex, k: int) -> dict[str, np.ndarray]:
    """Each metric for each query, whose row of `relevant`, (queries, len(items)), must not be empty."""
    columns, wanted = items.find(lists.ids), relevant.counts
    pairs = relevant.row_indices().astype(np.int64) * len(items) + relevant.indices
    is_hit = (columns >= 0) & np.isin(lists.queries * len(items) + columns, pairs)
    queries, ranks, reachable = lists.queries[is_hit], lists.ranks[is_hit], np.minimum(wanted, k)

    def summed(each_hit: np.ndarray | None) -> np.ndarray:
        return np.bincount(queries, each_hit, len(wanted)).astype(float)

    hits, hits_so_far = summed(None), np.arange(1, len(queries) + 1) - np.searchsorted(queries, queries)
    ideal = np.cumsum(1 / np.log2(np.arange(k) + 2))
    return {
        "ndcg": summed(1 / np.log2(ranks + 1)) / ideal[reachable - 1],
        "recall": hits / wanted,
        "precision": hits / k,
        "map": summed(hits_so_far / ranks) / reachable,
        "hit_rate": (hits > 0).astype(float),
    }
