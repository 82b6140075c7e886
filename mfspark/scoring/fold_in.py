"""Solving users against a model's item factors, and splitting their scores between the items of their history."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mfspark.data.arrays import whole
from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.data.ids import IdIndex
from mfspark.kernels import direct, selection
from mfspark.kernels import row_system as rs
from mfspark.kernels.sparse import Csr
from mfspark.objective.codec import FactorCodec
from mfspark.objective.row_solver import RowSolver, kernel_rows
from mfspark.objective.statistics import gram_of


@dataclass
class FoldIn:
    """One exact half-step for users whose histories name the `history_items`."""

    codec: FactorCodec
    slabs: list[pa.Table]
    """All the model's item factors."""
    history_items: IdIndex

    def solve(self, users: IdIndex, histories: Csr) -> tuple[np.ndarray, np.ndarray]:
        """The features, (users, rank), and the biases, (users,), for histories of items that the model has."""
        objective = self.codec.objective
        solver, start = RowSolver(objective, USERS, "exact", self._gram), objective.prior_rows(USERS, len(users))
        return self.codec.published(USERS, solver.solve(self._block(users, histories), start, self._history_rows)[0])

    def explain(
        self, users: IdIndex, histories: Csr, owners: np.ndarray, listed: pa.Array, most: int
    ) -> selection.Heaps:
        """For item listed[i] of user owners[i], the `most` history items with the largest shares of its score."""
        objective, (items, positions) = self.codec.objective, IdIndex.encode(listed)
        rows, system = kernel_rows(self._block(users, histories), objective), objective.system(USERS, self._gram)
        shares, targets = selection.Heaps.empty(len(listed), most, np.dtype(np.float32)), self._rows(items)[positions]
        scratch = rs.buffers_for(rows, self._history_rows, system), direct.normal_equation(system)
        direct.explain_rows(rows, objective.prior_rows(USERS, 1), system, *scratch, owners, targets, shares)
        return shares._replace(scores=shares.scores * np.float32(objective.loss.scale)).best_first()

    def _block(self, users: IdIndex, histories: Csr) -> RatingBlock:
        values = self.codec.objective.loss.kernel_values(histories.values)
        return RatingBlock.of(users, self.history_items, histories._replace(values=values))

    def _rows(self, items: IdIndex) -> np.ndarray:
        Y = self.codec.objective.prior_rows(ITEMS, len(items))
        for slab in self.slabs:
            at = items.find(whole(slab["id"]))
            Y[at[at >= 0]] = self.codec.decode(ITEMS, slab.filter(at >= 0))
        return Y

    @cached_property
    def _history_rows(self) -> np.ndarray:
        return self._rows(self.history_items)

    @cached_property
    def _gram(self) -> np.ndarray | None:
        objective = self.codec.objective
        if not objective.loss.covers_absent_pairs:
            return None
        parts = (slab.slice(lo, 1 << 16) for slab in self.slabs for lo in range(0, len(slab), 1 << 16))
        return np.sum([gram_of(self.codec.decode(ITEMS, part)[:, : objective.rank]) for part in parts], 0)
