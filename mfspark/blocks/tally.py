"""Summaries of a ratings table that are the same for any order or partitioning of its rows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mfspark.io.window import latest

_DROPPED_BITS = 12  # Leaves 12 significant bits: whole numbers up to 4096 stay exact.
_SKETCH = 2048


@dataclass(frozen=True)
class Histogram:
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Ascending, and rounded towards 0."""
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    low: float = np.inf
    high: float = -np.inf
    total: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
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

    @property
    def deviation(self) -> float:
        rounded = self.average((self.values - self.average(self.values)) ** 2) ** 0.5
        return min(rounded, (self.high - self.low) / 2) or (self.high - self.low) / 4

    @property
    def median_size(self) -> float:
        """The median of |value| where that is not 0; 1 if there is none."""
        order = np.argsort(np.abs(self.values))
        order = order[self.values[order] != 0]
        seen = np.cumsum(self.counts[order])
        return float(abs(self.values[order[np.searchsorted(seen, seen[-1] / 2)]])) if len(order) else 1.0


@dataclass(frozen=True)
class Distinct:
    """The smallest keys seen, which tell how many there are to about 2%."""

    smallest: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def of(cls, ascending_keys: np.ndarray) -> Self:
        return cls(ascending_keys[:_SKETCH].copy())

    def __add__(self, other: Self) -> Self:
        return self.of(np.union1d(self.smallest, other.smallest))

    @property
    def estimate(self) -> int:
        kept = len(self.smallest)
        return kept if kept < _SKETCH else int((kept - 1) * 2**64 / float(self.smallest[-1]))


@dataclass(frozen=True)
class Tally:
    values: Histogram = field(default_factory=Histogram)
    users: Distinct = field(default_factory=Distinct)
    items: Distinct = field(default_factory=Distinct)
    dropped: Counter[str] = field(default_factory=Counter)
    newest: int | None = None
    """The latest usable event, in microseconds since 1970."""
    checksum: int = 0
    id_bytes: np.ndarray = field(default_factory=lambda: np.zeros(3, np.int64))
    """Of each chunk's distinct users, of its distinct items, and of every row's item."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.values + other.values,
            self.users + other.users,
            self.items + other.items,
            self.dropped + other.dropped,
            latest(self.newest, other.newest),
            (self.checksum + other.checksum) % 2**64,
            self.id_bytes + other.id_bytes,
        )

    def __str__(self) -> str:
        reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in sorted(self.dropped.items()))
        return f"{f'{self.values.size:,}' if self.values.size else 'no'} usable rows" + (
            f" (dropped: {reasons})" if reasons else ""
        )

    @property
    def rows(self) -> dict[str, object]:
        """The report's account of every row."""
        used = self.values.size
        return {"read": used + self.dropped.total(), "used": used, "dropped": dict(sorted(self.dropped.items()))}
