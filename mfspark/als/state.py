"""The factors of a fit in progress."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mfspark.blocks.exchange import DistributedRows
from mfspark.blocks.matrix import SideBlocks
from mfspark.engines.shards import Shards
from mfspark.objective.layout import transform_factors
from mfspark.objective.objective import Objective
from mfspark.objective.statistics import SideStatistics


@dataclass(frozen=True)
class SideFactors:
    """One side's factors: the `stored` rows times a `pending` transform, which their next reader applies."""

    stored: DistributedRows
    statistics: SideStatistics
    pending: np.ndarray | None = None

    @classmethod
    def computed(
        cls,
        side: SideBlocks,
        width: int,
        compute: Callable[..., tuple[np.ndarray, SideStatistics]],
        *inputs: Shards[np.ndarray],
    ) -> Self:
        """The rows, (rows, width), and statistics that compute(block, *inputs) gives for each block of a side."""
        return cls(*side.exchange.distribute(side.blocks.map(compute, *inputs), 16 * width**2))

    def transformed(self, by: np.ndarray) -> Self:
        """These factors times a (rank, rank) matrix."""
        return type(self)(
            self.stored, self.statistics.transformed(by), by if self.pending is None else self.pending @ by
        )

    @property
    def gram(self) -> np.ndarray:
        """XᵀX, where the objective has had it summed."""
        assert self.statistics.gram is not None
        return self.statistics.gram

    @property
    def rows(self) -> Shards[np.ndarray]:
        """For each of this side's blocks, a private copy of its rows."""
        pending = self.pending
        return self.stored.partitions.map(lambda X: transform_factors(X.copy(), pending))

    def deliver(self) -> Shards[np.ndarray]:
        """For each of the other side's blocks, a private copy of the rows of its columns."""
        pending = self.pending
        return self.stored.deliver().map(lambda Y: transform_factors(Y, pending))


class State(NamedTuple):
    """Both sides' factors, and the objective that they belong to."""

    users: SideFactors
    items: SideFactors
    objective: Objective
