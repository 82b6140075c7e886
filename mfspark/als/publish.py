"""From a fit's blocks to a model's tables."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mfspark.als.estimate import Estimate
from mfspark.als.factorization import Coding, Factorization
from mfspark.als.half_step import ratings_of
from mfspark.als.sums import gram_of
from mfspark.als.sweeps import State
from mfspark.als.training import Training
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import Grid, Side
from mfspark.blocks.results import to_table
from mfspark.errors import InputError
from mfspark.io.table import Table

_ROWS_A_BATCH = 1 << 16
_NEGLIGIBLE = 0.005  # Of the ratings' spread: a direction that moves scores less than this is not counted in the rank.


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
        training.header,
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
