"""Solving users against a model's item factors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mfspark.data.arrays import whole
from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.data.ids import IdIndex
from mfspark.objective.codec import FactorCodec
from mfspark.objective.row_solver import RowSolver
from mfspark.objective.statistics import gram_of


@dataclass
class FoldIn:
    """One exact half-step for users whose histories name the `history_items`."""

    codec: FactorCodec
    slabs: list[pa.Table]
    """All the model's item factors."""
    history_items: IdIndex

    def solve(self, histories: RatingBlock, features: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The factors, (users, rank), and the biases, (users,), for histories of items that the model has."""
        objective = self.codec.objective
        solver, start = RowSolver(objective, USERS, "exact", self.gram), objective.prior_rows(USERS, len(histories.ids))
        block = histories.with_values(objective.loss.kernel_values)
        return self.codec.published(USERS, solver.solve(block, start, self.history_rows, features)[0])

    @cached_property
    def history_rows(self) -> np.ndarray:
        """The fit's row for each history item."""
        Y = self.codec.objective.prior_rows(ITEMS, len(self.history_items))
        for slab in self.slabs:
            at = self.history_items.find(whole(slab["id"]))
            Y[at[at >= 0]] = self.codec.decode(ITEMS, slab.filter(at >= 0))
        return Y

    @cached_property
    def gram(self) -> np.ndarray | None:
        """YᵀY of all items, where the loss needs it."""
        objective = self.codec.objective
        if not objective.loss.covers_absent_pairs:
            return None
        parts = (slab.slice(lo, 1 << 16) for slab in self.slabs for lo in range(0, len(slab), 1 << 16))
        return np.sum([gram_of(self.codec.decode(ITEMS, part)[:, : objective.rank]) for part in parts], 0)


def rows_of_items(slabs: list[pa.Table], items: IdIndex) -> pa.Table:
    """The slabs' rows for some of their items, in the order of those."""
    found = pa.concat_tables(slab.filter(items.find(whole(slab["id"])) >= 0) for slab in slabs)
    return found.take(np.argsort(items.find(whole(found["id"]))))
