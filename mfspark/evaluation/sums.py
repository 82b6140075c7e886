"""Sums over a test's users, kept in buckets so that a difference between two models gets an interval."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

_BUCKETS = 256

Totals = dict[tuple[str, str], float]
Measure = Callable[[Totals, str], float]
"""A metric, from the totals and a contender's name."""

COUNT = ("", "count")


@dataclass
class UserSums:
    """For each (contender, figure), a sum for each bucket of users. Sums add up."""

    buckets: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)

    def add(self, name: tuple[str, str], user_keys: np.ndarray, numbers: np.ndarray | None = None) -> None:
        """Add one number for each key, or 1."""
        sums = np.bincount((user_keys % np.uint64(_BUCKETS)).astype(int), numbers, _BUCKETS)
        self.buckets[name] = self.buckets.get(name, 0.0) + sums

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.buckets | {name: sums + self.buckets.get(name, 0) for name, sums in other.buckets.items()}
        )

    def totals(self, without: int | None = None) -> Totals:
        """The sums over all buckets, or over all but one."""
        return {
            name: float(sums.sum() - (0 if without is None else sums[without])) for name, sums in self.buckets.items()
        }

    def difference(self, measure: Measure, first: str, second: str) -> dict[str, float | None]:
        """first - second with a 95% interval, by a jackknife over the buckets. One bucket alone gives no interval."""
        from scipy.special import stdtrit

        def between(totals: Totals) -> float:
            return measure(totals, first) - measure(totals, second)

        value, filled = between(self.totals()), np.flatnonzero(self.buckets[COUNT])
        if len(filled) < 2:
            return {"value": value, "low": None, "high": None}
        variance = (len(filled) - 1) * np.var([between(self.totals(bucket)) for bucket in filled.tolist()])
        margin = float(stdtrit(len(filled) - 1, 0.975) * np.sqrt(variance))
        return {"value": value, "low": value - margin, "high": value + margin}


def mean_of(figure: str, power: float = 1.0) -> Measure:
    """The metric that is a power of a figure's mean."""
    return lambda totals, contender: float(max(totals[contender, figure] / totals[COUNT], 0.0) ** power)
