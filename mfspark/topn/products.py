"""The exact top N of inner products, by tiles that stay in the cache."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mfspark.topn.lists import Candidates, Excluded, Found, Lists

_TILE = 512
_QUERIES_A_TILE = 256
_SLACK = 1 + 1e-4  # Covers the rounding in a float32 score and in the bound on it.


class Catalogue:
    """Candidates by falling norm: a query is done once |query| |next candidate| can't reach its list."""

    def __init__(self, ids: pa.Array, vectors: np.ndarray) -> None:
        norms = np.linalg.norm(vectors, axis=1)
        order = np.argsort(-norms)
        self._candidates, self._longest = Candidates(ids.take(order)), norms[order][::_TILE] * _SLACK
        # Whole tiles only: BLAS rounds its edge cases differently, which would break ties between equal vectors.
        self._tiles = np.zeros((len(self._longest), vectors.shape[1], _TILE), np.float32)
        for n, tile in enumerate(self._tiles):
            own = vectors[order[n * _TILE : (n + 1) * _TILE]]
            tile[:, : len(own)] = own.T

    def best(self, queries: np.ndarray, top: int, excluded: Excluded | None = None) -> Found:
        lists = Lists(len(queries), top, self._candidates, excluded, np.dtype(np.float32))
        norms, active = np.linalg.norm(queries, axis=1), np.arange(len(queries))
        batch = np.zeros((_QUERIES_A_TILE, queries.shape[1]), np.float32)
        scores = np.empty((_QUERIES_A_TILE, _TILE), np.float32)
        for n, tile in enumerate(self._tiles):
            active = active[norms[active] * self._longest[n] >= lists.bars[active]]
            for lo in range(0, len(active), _QUERIES_A_TILE):
                own = active[lo : lo + _QUERIES_A_TILE]
                batch[: len(own)], rows = queries[own], -(-len(own) // 32) * 32
                np.matmul(batch[:rows], tile, out=scores[:rows])
                lists.offer(scores, own, n * _TILE)
            if not len(active):
                break
        return lists.found()


def stretches(queries: int, top: int) -> Iterator[slice]:
    """Runs of queries whose lists fit comfortably in memory together."""
    step = int(np.clip(2_000_000 // top, 1, 16_384))
    return (slice(lo, min(lo + step, queries)) for lo in range(0, queries, step))
