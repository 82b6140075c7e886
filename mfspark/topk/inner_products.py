"""The exact top k of inner products, by tiles that stay in the cache."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mfspark.topk.heaps import Candidates, Excluded, TopK, TopKHeaps

_TILE = 512
_QUERIES_A_TILE = 256
_SLACK = 1 + 1e-4  # Covers the rounding in a float32 score and in the bound on it.


class InnerProductIndex:
    """Vectors, (len(ids), dimensions), by falling norm: a search stops once |query| |next vector| is too small."""

    def __init__(self, ids: pa.Array, vectors: np.ndarray) -> None:
        norms = np.linalg.norm(vectors, axis=1)
        order = np.argsort(-norms)
        self._candidates, self._longest = Candidates(ids.take(order)), norms[order][::_TILE] * _SLACK
        # Whole tiles only: BLAS rounds its edge cases differently, which would break ties between equal vectors.
        self._tiles = np.zeros((len(self._longest), vectors.shape[1], _TILE), np.float32)
        for n, tile in enumerate(self._tiles):
            members = vectors[order[n * _TILE : (n + 1) * _TILE]]
            tile[:, : len(members)] = members.T

    def top_k(self, queries: np.ndarray, k: int, excluded: Excluded | None = None) -> TopK:
        """The k largest inner products of each of the queries, (queries, dimensions)."""
        return self.search(queries, k, excluded).lists()

    def search(
        self, queries: np.ndarray, k: int, excluded: Excluded | None, least: np.ndarray | None = None
    ) -> TopKHeaps:
        """The same as `top_k`, still in heaps, and with nothing below each query's `least`."""
        heaps = TopKHeaps(len(queries), k, self._candidates, excluded, np.dtype(np.float32))
        if least is not None:
            heaps.heaps.scores[:] = least[:, None]
        norms, active = np.linalg.norm(queries, axis=1), np.arange(len(queries))
        batch = np.zeros((_QUERIES_A_TILE, queries.shape[1]), np.float32)
        scores = np.empty((_QUERIES_A_TILE, _TILE), np.float32)
        for n, tile in enumerate(self._tiles):
            active = active[norms[active] * self._longest[n] >= heaps.thresholds[active]]
            for lo in range(0, len(active), _QUERIES_A_TILE):
                some = active[lo : lo + _QUERIES_A_TILE]
                batch[: len(some)], rows = queries[some], -(-len(some) // 32) * 32
                np.matmul(batch[:rows], tile, out=scores[:rows])
                heaps.offer(scores, some, n * _TILE)
            if not len(active):
                break
        return heaps


def query_batches(queries: int, top: int) -> Iterator[slice]:
    """Runs of queries whose lists fit comfortably in memory together."""
    step = int(np.clip(2_000_000 // top, 1, 16_384))
    return (slice(lo, min(lo + step, queries)) for lo in range(0, queries, step))
