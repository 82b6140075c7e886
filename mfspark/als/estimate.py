"""One side's factors during a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mfspark.als.half_step import apply_turn
from mfspark.als.sums import Sums
from mfspark.blocks.exchange import Factors
from mfspark.blocks.grid import Side
from mfspark.blocks.shards import Shards


@dataclass(frozen=True)
class Estimate:
    """The factors are `factors` times `turn`. A turn is applied by the next task that reads them anyway."""

    factors: Factors
    sums: Sums
    turn: np.ndarray | None = None

    @classmethod
    def of(cls, side: Side, compute: Callable[..., tuple[np.ndarray, Sums]], *inputs: Shards[Any]) -> Self:
        """Run compute(block, *inputs) on each block."""
        return cls(*side.exchange.hold(side.blocks.map(compute, *inputs)))

    def turned(self, by: np.ndarray) -> Self:
        def moved(gram: Any) -> Any:
            return by.T @ gram @ by if np.ndim(gram) else gram

        sums = replace(self.sums, gram=moved(self.sums.gram), counted_gram=moved(self.sums.counted_gram))
        return type(self)(self.factors, sums, by if self.turn is None else self.turn @ by)

    @property
    def rows(self) -> Shards[np.ndarray]:
        """For each own block, a private copy of its rows."""
        turn = self.turn
        return self.factors.rows.map(lambda X: apply_turn(X.copy(), turn))

    @property
    def neighbours(self) -> Shards[np.ndarray]:
        """For each block of the other side, a private copy of the rows of its columns."""
        turn = self.turn
        return self.factors.neighbours().map(lambda Y: apply_turn(Y, turn))


Pair = tuple[Estimate, Estimate]
"""Users, then items."""
