"""Scoring that is the same for every user."""

from typing import Self

import numpy as np
import pyarrow as pa

from mfspark.data.arrays import factor_matrix, whole
from mfspark.data.block import USERS
from mfspark.scoring.metadata import AlsMetadata
from mfspark.scoring.scorer import Queries, Scorer
from mfspark.topk.heaps import TopK
from mfspark.topk.inner_products import InnerProductIndex


class PopularityScorer(Scorer):
    """score(u, j) = popularity[j]."""

    def __init__(self, ids: pa.Array, popularity: np.ndarray) -> None:
        self._index = InnerProductIndex(ids, popularity[:, None])

    @classmethod
    def of(cls, model: AlsMetadata, items: pa.Table) -> Self:
        """The share of the model's users who have each item. MLlib keeps no counts, so there the mean user scores."""
        if items["count"].null_count:
            return cls(
                whole(items["id"]), factor_matrix(items["features"], model.objective.rank) @ model.typical[USERS]
            )
        return cls(whole(items["id"]), items["count"].to_numpy() / model.sizes[USERS])

    def top_k(self, queries: Queries, k: int) -> TopK:
        return self._index.top_k(np.ones((len(queries), 1), np.float32), k, queries.excluded)
