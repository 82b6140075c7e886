"""Changes of basis that speed ALS up. X T and Y T⁻ᵀ give the same scores for any invertible T."""

from dataclasses import replace

import numpy as np

from mfspark.als.state import SideFactors
from mfspark.blocks.matrix import BlockedRatings
from mfspark.data.block import ITEMS, USERS
from mfspark.engines.workers import one_blas_thread
from mfspark.kernels.row_system import FULL
from mfspark.objective.objective import Objective


def rebalanced(
    ratings: BlockedRatings, side: int, X: SideFactors, Y: SideFactors, objective: Objective
) -> tuple[SideFactors, SideFactors, np.ndarray | None]:
    """X and Y in the basis of least penalty in which YᵀY is diagonal, if that pays now; and YᵀY or its diagonal."""
    # Transforming costs a product with Y in every task, so it waits until Y is the shorter side,
    # unless a diagonal YᵀY is all that the closed form needs.
    longer = USERS if ratings.users.size >= ratings.items.size else ITEMS
    pays = side == longer or objective.loss.terms.kind == FULL
    if not (pays and objective.is_rotation_invariant) or Y.statistics.gram is None:
        return X, Y, Y.statistics.gram
    with one_blas_thread:  # Idle BLAS threads would go on spinning beside the next tasks.
        if objective.is_balanced:
            X, Y = _with_least_penalty(objective, side, X, Y)
        diagonal, axes = np.linalg.eigh(Y.gram)
        return X.transformed(axes), Y.transformed(axes), np.where(diagonal > 1e-12 * diagonal[-1], diagonal, 0)


def _with_least_penalty(
    objective: Objective, side: int, X: SideFactors, Y: SideFactors
) -> tuple[SideFactors, SideFactors]:
    """The factors under the T with the least ridge penalty, which ALS alone would only creep towards."""
    of_x, of_y = _penalty_gram(objective, side, X), _penalty_gram(objective, 1 - side, Y)
    if not (np.trace(of_x) > 1e-20 and np.trace(of_y) > 1e-20):
        return X, Y
    left, right = (np.linalg.cholesky(P + 1e-7 * np.trace(P) / len(P) * np.eye(len(P))) for P in (of_x, of_y))
    u, singular, vt = np.linalg.svd(left.T @ right)
    X, Y = X.transformed(right @ vt.T / np.sqrt(singular)), Y.transformed(left @ u / np.sqrt(singular))
    saved = np.trace(of_y) - np.trace(_penalty_gram(objective, 1 - side, Y))
    return X, replace(Y, statistics=replace(Y.statistics, penalty=Y.statistics.penalty - saved))


def _penalty_gram(objective: Objective, side: int, factors: SideFactors) -> np.ndarray:
    """The (rank, rank) matrix whose trace is the ridge penalty of a side's factors."""
    ridges, grams = (
        objective.regulariser.ridges(objective.layout, side)[:, 0],
        (factors.statistics.gram, factors.statistics.counted_gram),
    )
    terms = (ridge * gram for ridge, gram in zip(ridges, grams, strict=True) if gram is not None)
    return sum(terms, np.zeros((objective.rank,) * 2))
