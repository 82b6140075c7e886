"""An earlier model in a new fit: its rows by id, and turning the new factors towards them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mfspark.als.estimate import Estimate, Pair
from mfspark.als.factorization import Coding, Factorization
from mfspark.als.objective import Objective
from mfspark.als.starts import sums_of
from mfspark.als.sums import Sums, gram_of
from mfspark.als.sweeps import State
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import ITEMS, USERS, Grid
from mfspark.io.arrays import whole
from mfspark.io.ids import common_type


def attach(grid: Grid, earlier: Factorization, objective: Objective) -> Pair:
    """An earlier model's rows by id, laid out for `objective`. Ids that it lacks get blank rows."""
    coding = earlier.coding

    def side(role: int) -> Estimate:
        own, table = grid.sides[role], earlier.tables[role]
        kind = common_type(own.id_type, earlier.id_type(role))

        def place(block: Block, rows: pa.Table) -> tuple[np.ndarray, Sums]:
            at = replace(block.ids, values=block.ids.values.cast(kind)).find(whole(rows["id"]))
            X, known = objective.blank(role, len(block.ids)), coding.from_rows(role, rows.filter(at >= 0))
            shared = min(objective.used, coding.objective.used)
            X[at[at >= 0], :shared] = known[:, :shared]
            return X, sums_of(objective, X, block)

        return Estimate.of(own, place, grid.placement.by_id(table, table.names, kind))

    return side(USERS), side(ITEMS)


def aligned(grid: Grid, state: State, earlier: Factorization, attached: Pair) -> tuple[State, Coding, float]:
    """Turn the factors as close to an earlier model's as leaves every score unchanged. Also returns the drift:

    ‖new - old‖ / ‖old‖ over the features of the ids that both models have.
    """
    objective, rank, old_coding = state.objective, state.objective.rank, earlier.coding

    def compare(X: np.ndarray, old_rows: np.ndarray) -> np.ndarray:
        known = old_rows[:, :rank].any(1)
        both = np.hstack([X[known, :rank] * objective.scale**0.5, old_coding.published(USERS, old_rows[known])[0]])
        return gram_of(both)

    gram: Any = sum(
        side.blocks.map(lambda _, X, old: compare(X, old), new.rows, old.rows).reduce(np.add, 32 * rank**2)
        for side, new, old in zip(grid.sides, state.estimates, attached, strict=True)
    )
    cross, new_size, old_size = gram[:rank, rank:], np.trace(gram[:rank, :rank]), np.trace(gram[rank:, rank:])
    if objective.constrained:  # Any other turn would spoil the zeros and the signs.
        from scipy.optimize import linear_sum_assignment

        turn = np.eye(rank)[linear_sum_assignment(cross, maximize=True)[1]]
    else:
        u, _, vt = np.linalg.svd(cross)
        turn = u @ vt
    drift = float(np.sqrt(max(0.0, new_size + old_size - 2 * np.sum(turn * cross)) / old_size)) if old_size else 0.0
    if objective.priors:
        return state, Coding(objective, turn), drift
    users, items = state.estimates
    return replace(state, estimates=(users.turned(turn), items.turned(turn))), Coding(objective), drift
