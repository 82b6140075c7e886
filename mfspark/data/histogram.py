"""The distribution of a table's values, which is the same for any order or partitioning of its rows."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

_DROPPED_BITS = 12  # Leaves 12 significant bits: whole numbers up to 4096 stay exact.


@dataclass(frozen=True)
class Histogram:
    """Counts of rounded values, with the exact extremes and total. Histograms add up."""

    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The distinct values in ascending order, rounded towards 0."""
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    low: float = np.inf
    high: float = -np.inf
    total: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """The histogram of some values."""
        if not len(values):
            return cls()
        buckets = np.sort(values.astype(np.float32, copy=False).view(np.uint32) >> _DROPPED_BITS)
        firsts = np.r_[0, np.flatnonzero(buckets[1:] != buckets[:-1]) + 1]
        rounded = (buckets[firsts] << _DROPPED_BITS).view(np.float32).astype(np.float64)
        extremes = float(values.min()), float(values.max())
        return cls() + cls(rounded, np.diff(firsts, append=len(values)), *extremes, float(values.sum(dtype=np.float64)))

    def __add__(self, other: Self) -> Self:
        values, position = np.unique(np.r_[self.values, other.values], return_inverse=True)
        counts = np.bincount(position, np.r_[self.counts, other.counts], len(values)).astype(np.int64)
        return type(self)(
            values, counts, min(self.low, other.low), max(self.high, other.high), self.total + other.total
        )

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    @property
    def mean(self) -> float:
        return self.total / self.size

    def average(self, numbers: np.ndarray) -> float:
        """The mean over all rows of one number for each of `values`."""
        return float(np.average(numbers, weights=self.counts))

    def quantile(self, share: float) -> float:
        """The smallest of `values` that this share of the rows doesn't pass."""
        return float(self.values[np.searchsorted(np.cumsum(self.counts), share * self.size)])

    @property
    def deviation(self) -> float:
        """The standard deviation, or a stand-in where rounding hides it."""
        rounded = self.average((self.values - self.average(self.values)) ** 2) ** 0.5
        return min(rounded, (self.high - self.low) / 2) or (self.high - self.low) / 4

    @property
    def median_size(self) -> float:
        """The median of |value| where that is not 0; 1 if there is none."""
        order = np.argsort(np.abs(self.values))
        order = order[self.values[order] != 0]
        seen = np.cumsum(self.counts[order])
        return float(abs(self.values[order[np.searchsorted(seen, seen[-1] / 2)]])) if len(order) else 1.0
