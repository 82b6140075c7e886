"""Scoring by the inner product of a user's and an item's factors."""

import numpy as np
import pyarrow as pa

from mfspark.data.arrays import factor_matrix
from mfspark.scoring.metadata import AlsMetadata
from mfspark.scoring.scorer import Queries, Scorer
from mfspark.topk.heaps import TopK
from mfspark.topk.inner_products import InnerProductIndex


class FactorScorer(Scorer):
    """score(u, j) = offset[u] + vector[u] · vectors[j], for `vectors` of shape (len(ids), dimensions)."""

    def __init__(self, ids: pa.Array, vectors: np.ndarray) -> None:
        self._index = InnerProductIndex(ids, vectors)

    def top_k(self, queries: Queries, k: int) -> TopK:
        best = self._index.top_k(queries.vectors, k, queries.excluded)
        return best._replace(scores=(best.scores + queries.offsets[best.queries]).astype(np.float32))


def item_vectors(model: AlsMetadata, items: pa.Table) -> np.ndarray:
    """The features of some rows of a model's item factors, and then any bias."""
    features = factor_matrix(items["features"], model.objective.rank, items["bias"])
    return np.column_stack([features, items["bias"].to_numpy()]) if model.objective.loss.has_biases else features
