"""Splitting listed scores between the items of each user's history."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.data.ids import IdIndex
from mfspark.kernels import direct
from mfspark.kernels import row_system as rs
from mfspark.kernels.blending import liking
from mfspark.kernels.selection import NOTHING, Heaps
from mfspark.kernels.sparse import indptr_of
from mfspark.objective.row_solver import kernel_rows
from mfspark.scoring.blend import Blend
from mfspark.scoring.blended import ItemTerms, links_between
from mfspark.scoring.fold_in import FoldIn, rows_of_items
from mfspark.scoring.registry import Slab
from mfspark.topk.heaps import TopK


class Explainer(NamedTuple):
    """Explains the scores of one fold-in's factors and, if `blended`, of the model's other terms."""

    fold_in: FoldIn
    context: Slab
    blended: bool
    most: int

    def explain(
        self, lists: TopK, wanted: np.ndarray, histories: RatingBlock, tastes: np.ndarray | None
    ) -> tuple[pa.Array, np.ndarray]:
        """For each listed item, its largest (item, share) pairs if its user is `wanted`, and the rest of its score."""
        rows = np.flatnonzero((wanted & (histories.ratings.counts > 0))[lists.queries])
        shares, columns = self._shares(lists.take(rows), histories, tastes)
        filled, lengths, remainders = columns != NOTHING, np.zeros(len(lists.ids), int), lists.scores.copy()
        lengths[rows] = filled.sum(1)
        remainders[rows] -= shares.sum(1, where=filled)
        items = histories.column_ids.values.take(columns[filled])
        pairs = pa.StructArray.from_arrays([items, pa.array(shares[filled])], ["item", "share"])
        return pa.ListArray.from_arrays(indptr_of(lengths).astype(np.int32), pairs), remainders

    def _shares(self, lists: TopK, histories: RatingBlock, tastes: np.ndarray | None) -> Heaps:
        fold_in, (listed, positions) = self.fold_in, IdIndex.encode(lists.ids)
        items, objective = rows_of_items(fold_in.slabs, listed), fold_in.codec.objective
        targets, gains, blend = fold_in.codec.decode(ITEMS, items), np.zeros(len(items), np.float32), Blend()
        scales = np.full(len(positions), objective.loss.scale, np.float32)
        if self.blended:
            terms, blend = ItemTerms.of(self.context.model, items), self.context.model.blend
            targets, gains = targets * terms.boosts(blend)[:, None], terms.gains(blend)
            if tastes is not None and terms.qualities is not None:
                standardised = np.einsum("nk,nk->n", tastes[lists.queries], terms.qualities[positions])
                scales *= np.where(lists.scores > 0, liking(standardised), 1)
        links = links_between(self.context.graph if self.blended else [], self.context.history_items, listed.values)
        explained = direct.Explained(
            lists.queries, targets[positions], positions, gains[positions], blend.lent(histories).values, links
        )
        rows = kernel_rows(histories.with_values(objective.loss.kernel_values), objective)
        system, shares = objective.system(USERS, fold_in.gram), Heaps.empty(len(positions), self.most, np.dtype("f4"))
        scratch = rs.buffers_for(rows, fold_in.history_rows, system), direct.normal_equation(system)
        direct.explain_rows(rows, objective.prior_rows(USERS, 1), system, *scratch, explained, shares)
        return shares._replace(scores=shares.scores * scales[:, None]).best_first()
