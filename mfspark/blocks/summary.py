"""What one pass learns about a ratings table. It is the same for any order or partitioning of the rows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mfspark.data.histogram import Histogram
from mfspark.io.window import latest

_SKETCH = 2048


@dataclass(frozen=True)
class DistinctSketch:
    """The k minimum values of some hashes, which tell how many distinct ones there are to about 2%."""

    smallest: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def of(cls, ascending_keys: np.ndarray) -> Self:
        """The sketch of distinct hashes that are in order."""
        return cls(ascending_keys[:_SKETCH].copy())

    def __add__(self, other: Self) -> Self:
        return self.of(np.union1d(self.smallest, other.smallest))

    @property
    def estimate(self) -> int:
        kept = len(self.smallest)
        return kept if kept < _SKETCH else int((kept - 1) * 2**64 / float(self.smallest[-1]))


@dataclass(frozen=True)
class RatingsSummary:
    """The values, sizes and dropped rows of a table or of a part of it. Parts add up."""

    values: Histogram = field(default_factory=Histogram)
    users: DistinctSketch = field(default_factory=DistinctSketch)
    items: DistinctSketch = field(default_factory=DistinctSketch)
    dropped: Counter[str] = field(default_factory=Counter)
    newest: int | None = None
    """The time of the latest usable event, in microseconds since 1970."""
    checksum: int = 0
    id_bytes: np.ndarray = field(default_factory=lambda: np.zeros(3, np.int64))
    """The bytes of each chunk's distinct users, of its distinct items, and of every row's item."""

    def __add__(self, other: Self) -> Self:
        sums = {
            name: getattr(self, name) + getattr(other, name)
            for name in ("values", "users", "items", "dropped", "id_bytes")
        }
        return type(self)(
            **sums, newest=latest(self.newest, other.newest), checksum=(self.checksum + other.checksum) % 2**64
        )

    def __str__(self) -> str:
        reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in sorted(self.dropped.items()))
        usable = f"{self.values.size:,}" if self.values.size else "no"
        return f"{usable} usable rows" + (f" (dropped: {reasons})" if reasons else "")

    @property
    def rows(self) -> dict[str, object]:
        """The report's account of every row."""
        return row_counts(self.values.size, self.dropped)


def row_counts(used: int, dropped: Counter[str]) -> dict[str, object]:
    """The rows that were read, used, and dropped for each reason, as reports give them."""
    return {"read": used + dropped.total(), "used": used, "dropped": dict(sorted(dropped.items()))}
