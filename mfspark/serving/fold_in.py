"""Solving users against a model's item factors, and splitting their scores between the items of their history."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Coding
from mfspark.als.half_step import HalfStep, Solver, ratings_of
from mfspark.als.sums import gram_of
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import ITEMS, USERS
from mfspark.io.arrays import whole
from mfspark.io.ids import Ids
from mfspark.kernels import direct, selection
from mfspark.kernels import row_system as rs
from mfspark.kernels.sparse import Compressed


@dataclass
class FoldIn:
    coding: Coding
    slabs: list[pa.Table]
    """All the model's item factors."""
    columns: Ids
    """The items that the histories name."""

    def known(self, items: Ids) -> np.ndarray:
        """Which of the items the model has."""
        found = np.zeros(len(items) + 1, bool)
        for slab in self.slabs:
            found[items.find(whole(slab["id"]))] = True
        return found[:-1]

    def solve(self, users: Ids, histories: Compressed) -> tuple[np.ndarray, np.ndarray]:
        """(features, biases) for histories of known items."""
        objective = self.coding.objective
        step = HalfStep(objective, USERS, Solver.EXACT, self._gram)
        solved, _ = step.solve(self._block(users, histories), objective.blank(USERS, len(users)), self._neighbours)
        return self.coding.published(USERS, solved)

    def explain(
        self, users: Ids, histories: Compressed, owners: np.ndarray, listed: pa.Array, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For item listed[i] of user owners[i]: the largest shares of its score, and their columns or NOTHING."""
        objective = self.coding.objective
        items, positions = Ids.encode(listed)
        ratings, system = ratings_of(self._block(users, histories), objective), objective.system(USERS, self._gram)
        shares, columns = selection.empty_lists(len(listed), most, np.dtype(np.float32))
        work = rs.workspace(ratings, self._neighbours, system), direct.dense_workspace(system)
        targets = self._rows(items)[positions]
        direct.explain_rows(ratings, objective.blank(USERS, 1), system, *work, owners, targets, shares, columns)
        return selection.best_first(shares * np.float32(objective.scale), columns)

    def _block(self, users: Ids, histories: Compressed) -> Block:
        return Block.of(users, self.columns, histories._replace(values=self.coding.objective.weights(histories.values)))

    def _rows(self, items: Ids) -> np.ndarray:
        Y = self.coding.objective.blank(ITEMS, len(items))
        for slab in self.slabs:
            at = items.find(whole(slab["id"]))
            Y[at[at >= 0]] = self.coding.from_rows(ITEMS, slab.filter(at >= 0))
        return Y

    @cached_property
    def _neighbours(self) -> np.ndarray:
        return self._rows(self.columns)

    @cached_property
    def _gram(self) -> np.ndarray | None:
        objective = self.coding.objective
        if objective.feedback == "explicit":
            return None
        parts = (slab.slice(lo, 1 << 16) for slab in self.slabs for lo in range(0, len(slab), 1 << 16))
        return np.sum([gram_of(self.coding.from_rows(ITEMS, part)[:, : objective.rank]) for part in parts], 0)
