"""A block of a ratings matrix: some rows, with their ids and the ids of the columns that they use."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from mfspark.data.ids import IdIndex
from mfspark.kernels.sparse import Csr

USERS, ITEMS = 0, 1
"""The two sides of a ratings matrix. Every pair of things in the code is in this order."""

Repeats = Literal["average", "sum", "keep"]
"""What becomes of several ratings of one (user, item) pair."""


@dataclass(frozen=True)
class RatingBlock:
    """All the ratings of the ids that hash to one partition."""

    ids: IdIndex
    column_ids: IdIndex
    ratings: Csr
    positive_counts: np.ndarray

    @classmethod
    def of(cls, ids: IdIndex, column_ids: IdIndex, ratings: Csr) -> Self:
        """A block of ratings whose shape is (len(ids), len(column_ids))."""
        return cls(ids, column_ids, ratings, ratings.sums(ratings.values > 0))

    @classmethod
    def empty(cls, id_type: pa.DataType, column_type: pa.DataType) -> Self:
        """A block with no rows."""
        ids, column_ids = (IdIndex.union([], kind)[0] for kind in (id_type, column_type))
        return cls.of(ids, column_ids, Csr.empty(0))

    def ratings_of(self, ids: pa.Array) -> Csr:
        """A row for each of the given ids, empty where this block lacks it."""
        return self.ratings.take(self.ids.find(ids))

    def with_ratings(self, ratings: Csr) -> Self:
        """The same rows and columns with other ratings."""
        return self.of(self.ids, self.column_ids, ratings)
