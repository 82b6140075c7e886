"""Between a fit's blocks and a model's tables: reading an earlier model in, aligning to it, and writing out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mfspark.als.estimate import Estimate, Pair
from mfspark.als.factorization import Coding, Factorization
from mfspark.als.half_step import ratings_of
from mfspark.als.objective import Objective
from mfspark.als.starts import sums_of
from mfspark.als.sums import Sums, gram_of
from mfspark.als.sweeps import State
from mfspark.als.training import Training
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import ITEMS, USERS, Grid, Side
from mfspark.blocks.tables import to_table
from mfspark.errors import InputError
from mfspark.io.arrays import whole
from mfspark.io.ids import common_type
from mfspark.io.table import Table

_ROWS_A_BATCH = 1 << 16
_NEGLIGIBLE = 0.005  # Of the ratings' spread: a direction that moves scores less than this is not counted in the rank.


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


@dataclass(frozen=True)
class _Moments:
    """Of a side's published features, each row weighted by its count."""

    weight: float
    first: np.ndarray
    second: np.ndarray
    finite: bool

    def __add__(self, other: "_Moments") -> "_Moments":
        sums = self.weight + other.weight, self.first + other.first, self.second + other.second
        return _Moments(*sums, self.finite and other.finite)


def publish(training: Training, grid: Grid, state: State, coding: Coding | None = None) -> Factorization:
    objective, values = state.objective, training.tally.values
    coding = coding or Coding(objective)
    user_moments, item_moments = (_moments(side, state.estimates[side.role], coding) for side in grid.sides)
    if not (user_moments.finite and item_moments.finite):
        raise InputError("The fit gave factors that are not finite. Rescale the ratings, or raise --reg.")
    # Biases already stand for the average user and item; without them the average row has to.
    typical_user, typical_item = (
        own.first / max(own.weight, 1) * (not objective.has_biases) for own in (user_moments, item_moments)
    )
    strengths = np.sqrt(np.abs(np.linalg.eigvals(user_moments.second @ item_moments.second)))
    strengths /= max(user_moments.weight, 1) * objective.scale
    least = _NEGLIGIBLE if objective.feedback == "explicit" else max(1e-6, 1e-3 * strengths.max())
    users, items = (_table(side, state.estimates[side.role], coding) for side in grid.sides)
    return Factorization(
        coding,
        (users, items),
        (grid.users.size, grid.items.size),
        (typical_user, typical_item),
        (values.low, values.high) if objective.has_biases else None,
        training.reading,
        int((strengths > least).sum()),
    )


def _moments(side: Side, estimate: Estimate, coding: Coding) -> _Moments:
    role, rank = side.role, coding.objective.rank

    def measure(block: Block, X: np.ndarray) -> _Moments:
        counts, first, second = ratings_of(block, coding.objective).counts, np.zeros(rank), np.zeros((rank, rank))
        for part in _batches(X):
            features = coding.published(role, X[part])[0]
            first, second = first + counts[part] @ features, second + gram_of(features, counts[part])
        return _Moments(counts.sum(), first, second, bool(np.isfinite(X).all() and np.isfinite(second).all()))

    return side.blocks.map(measure, estimate.rows).reduce(_Moments.__add__, 8 * rank * (rank + 1))


def _table(side: Side, estimate: Estimate, coding: Coding) -> Table:
    role = side.role

    def rows(block: Block, X: np.ndarray) -> tuple[Iterator[pa.Table], None]:
        ids, counts = block.ids.values, ratings_of(block, coding.objective).counts
        return (coding.to_rows(role, ids[part], X[part], counts[part]) for part in _batches(X)), None

    return to_table(side.blocks.map(rows, estimate.rows), coding.schema(side.id_type))[0]


def _batches(X: np.ndarray) -> list[slice]:
    return [slice(lo, lo + _ROWS_A_BATCH) for lo in range(0, len(X), _ROWS_A_BATCH)]
