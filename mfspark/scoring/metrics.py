"""Ranking metrics, user by user. docs/jobs.md defines them."""

from collections.abc import Iterable

import numpy as np

from mfspark.data.ids import IdIndex, keys_of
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


class DistinctItems:
    """The items that some lists hold, by their keys."""

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.uint64)

    def add(self, lists: TopK) -> None:
        """Note the items of more lists."""
        self._keys = np.union1d(self._keys, keys_of(lists.ids.unique()))

    @staticmethod
    def total(parts: Iterable["DistinctItems"]) -> int:
        """The number of items that any of the parts has."""
        return len(np.unique(np.concatenate([part._keys for part in parts])))
