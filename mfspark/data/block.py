"""A block of a ratings matrix: some rows, with their ids and the ids of the columns that they use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from mfspark.data.ids import IdIndex
from mfspark.kernels.sparse import Csr, merge_repeats, occurrences

USERS, ITEMS = 0, 1
"""The two sides of a ratings matrix. Every pair of things in the code is in this order."""

Repeats = Literal["average", "sum", "keep"]
"""What becomes of several ratings of one (user, item) pair."""

_DATED = np.dtype([("value", np.float32), ("age", np.float32)])
_LEAST_FADE = 1e-4  # Keeps an old event's sign.


@dataclass(frozen=True)
class RatingBlock:
    """All the ratings of the ids that hash to one partition."""

    ids: IdIndex
    column_ids: IdIndex
    ratings: Csr
    positive_counts: np.ndarray
    ages: np.ndarray | None = None
    """Where times are used, the days since each rating."""

    @classmethod
    def of(cls, ids: IdIndex, column_ids: IdIndex, ratings: Csr) -> Self:
        """A block of ratings whose shape is (len(ids), len(column_ids)). Their values may be `dated`."""
        ages = None
        if ratings.values.dtype == _DATED:
            ratings, ages = ratings._replace(values=ratings.values["value"].copy()), ratings.values["age"].copy()
        return cls(ids, column_ids, ratings, ratings.sums(ratings.values > 0), ages)

    @classmethod
    def empty(cls, id_type: pa.DataType, column_type: pa.DataType) -> Self:
        """A block with no rows."""
        ids, column_ids = (IdIndex.union([], kind)[0] for kind in (id_type, column_type))
        return cls.of(ids, column_ids, Csr.empty(0))

    @classmethod
    def stacked(cls, blocks: Sequence[Self]) -> Self:
        """The rows of consecutive partitions as one block."""
        columns, moves = IdIndex.union([one.column_ids.values for one in blocks], blocks[0].column_ids.values.type)
        filled = [(one, move) for one, move in zip(blocks, moves, strict=True) if len(one.ids)]
        if not filled:
            return blocks[0]
        ids = IdIndex(
            pa.concat_arrays([one.ids.values for one in blocks]), np.concatenate([one.ids.keys for one in blocks])
        )
        return cls.of(ids, columns, Csr.stacked([one.entries.renumbered(move) for one, move in filled]))

    @property
    def entries(self) -> Csr:
        """The ratings with their ages, if they have any, in the form that `of` takes."""
        return self.ratings._replace(values=dated(self.ratings.values, self.ages))

    def ratings_of(self, ids: pa.Array) -> Csr:
        """A row for each of the given ids, empty where this block lacks it."""
        return self.ratings.take(self.ids.find(ids))

    def rows_of(self, ids: IdIndex) -> Self:
        """A block with a row for each of the given ids, empty where this block lacks it."""
        return self.of(ids, self.column_ids, self.entries.take(self.ids.find(ids.values)))

    def where(self, wanted: np.ndarray) -> Self:
        """The same rows and columns with only the wanted ratings."""
        return self if wanted.all() else self.of(self.ids, self.column_ids, self.entries.where(wanted))

    def with_values(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The same block with a function applied to its values."""
        ratings = self.ratings._replace(values=function(self.ratings.values))
        return replace(self, ratings=ratings, positive_counts=ratings.sums(ratings.values > 0))

    def without_empty_columns(self) -> Self:
        """The same ratings, with the ids of only the columns that they use."""
        used = occurrences(self.ratings.indices, len(self.column_ids)) > 0
        ratings = self.ratings.renumbered(np.maximum(np.cumsum(used) - 1, 0))
        return replace(self, column_ids=self.column_ids.take(np.flatnonzero(used)), ratings=ratings)

    def before(self, age: float) -> Self:
        """The ratings as they stood this many days ago."""
        assert self.ages is not None
        return replace(self, ages=self.ages - np.float32(age)).where(self.ages > age)

    def merged(self, repeats: Repeats, skips_gaps: bool = False) -> Self:
        """The block with one rating for each pair, as old as the pair's latest. See `merge_repeats` for the gaps."""
        if repeats == "keep":
            return self
        ratings, firsts = merge_repeats(self.ratings, repeats == "average", skips_gaps)
        ages = None if self.ages is None else np.minimum.reduceat(self.ages, np.flatnonzero(firsts))
        return replace(self.of(self.ids, self.column_ids, ratings), ages=ages)

    def faded(self, half_life: float | None) -> Self:
        """The block with each positive value replaced by the weight that its age leaves it, and any other by 0."""
        return self.with_values(lambda values: (values > 0) * fade(self.ages, half_life))


def dated(values: np.ndarray, ages: np.ndarray | None) -> np.ndarray:
    """Values and their ages as one array, so that they are sorted and sent together."""
    if ages is None:
        return values
    both = np.empty(len(values), _DATED)
    both["value"], both["age"] = values, ages
    return both


def fade(ages: np.ndarray | None, half_life: float | None) -> np.ndarray | np.float32:
    """The weight that is left of an event of each age. It is 1 with no ages or no half-life."""
    if ages is None or half_life is None:
        return np.float32(1)
    return np.exp2(np.maximum(ages * np.float32(-1 / half_life), np.float32(np.log2(_LEAST_FADE))))
