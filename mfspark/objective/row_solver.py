"""Solving one block's rows with the other side held fixed. Training and fold-in both come through here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mfspark.data.block import RatingBlock
from mfspark.kernels import conjugate_gradient, direct
from mfspark.kernels import row_system as rs
from mfspark.kernels.arrays import aligned_rows, aligned_zeros
from mfspark.objective.layout import transform_factors
from mfspark.objective.objective import Objective
from mfspark.objective.regulariser import SolvedRows
from mfspark.objective.statistics import SideStatistics, gram_of
from mfspark.options.als import Solver

_TILE_FLOATS = 1 << 16  # Rows are transformed, solved and summed while they are in the L2 cache.
_LONG_ROWS_A_TILE = 512


@dataclass(frozen=True)
class RowSolver:
    """The least-squares problem of each row of one side, and the way to solve it."""

    objective: Objective
    side: int
    solver: Solver
    gram: np.ndarray | None
    """The other side's YᵀY, as `Objective.system` takes it."""

    def solve(
        self,
        block: RatingBlock,
        X: np.ndarray,
        Y: np.ndarray,
        features: np.ndarray | None = None,
        transform: np.ndarray | None = None,
    ) -> tuple[np.ndarray, SideStatistics]:
        """A block's new rows, starting from X times `transform`. X is (rows, width), and Y (columns, width)."""
        objective, width = self.objective, X.shape[1]
        system, statistics, solved = objective.system(self.side, self.gram), SideStatistics(), aligned_zeros(*X.shape)
        rows = kernel_rows(block, objective)
        buffers = checked_buffers(block, rows, Y, system)
        pulls = objective.regulariser.feature_pulls(objective.layout, self.side)
        for positions, tile in tiles(rows, width):
            described = None if features is None else features[positions]
            if described is not None and pulls is not None:
                tile = tile._replace(priors=np.matmul(described, pulls, out=aligned_zeros(len(positions), width)))
            factors = transform_factors(aligned_rows(X, positions), transform)
            curvatures = aligned_zeros(len(factors) * objective.regulariser.is_learned, width)
            loss = self._run(tile, factors, curvatures, system, buffers)
            statistics += replace(self._observe(SolvedRows(factors, curvatures, tile.counts, described)), loss=loss)
            solved[positions] = factors
        return solved, statistics

    def _run(
        self, rows: rs.Rows, X: np.ndarray, curvatures: np.ndarray, system: rs.System, buffers: rs.Buffers
    ) -> float:
        objective, problem = self.objective, (rows, X, curvatures, system, buffers)
        if objective.regulariser.is_constrained:
            constraints = objective.regulariser.constraints(objective.layout, self.side)
            stop = direct.Stop(5000, 1e-6) if self.solver == "exact" else direct.Stop(100, 0.02)
            return direct.descend(*problem, direct.normal_equation(system), constraints, stop)
        is_diagonal = system.kind == rs.FULL and not len(system.off_diagonal)  # One step is then the closed form.
        if self.solver == "exact" and not is_diagonal:
            return direct.solve_exactly(*problem, direct.normal_equation(system))
        # Only a system of ratings alone, with a given ridge, can be too ill-conditioned for a few steps.
        steps = 3 if objective.loss.covers_absent_pairs or objective.regulariser.is_learned else 30
        tolerance = 0.02 if objective.loss.is_mllib else 0.1  # MLlib solves exactly, and its users expect its results.
        return conjugate_gradient.solve_rows(*problem, direct.Stop(steps, tolerance))

    def _observe(self, solved: SolvedRows) -> SideStatistics:
        objective, regulariser = self.objective, self.objective.regulariser
        factors, counts = solved.X[:, : objective.rank], solved.counts
        statistics = regulariser.observe(objective.layout, self.side, solved)
        if objective.loss.covers_absent_pairs or objective.is_balanced:
            by_count = objective.is_balanced and regulariser.penalties[self.side].ridge_per_count
            statistics += SideStatistics(
                gram=gram_of(factors), counted_gram=gram_of(factors, counts) if by_count else None
            )
        if regulariser.has_l1:
            _, flat, per_count, _ = regulariser.constraints(objective.layout, self.side)
            statistics += SideStatistics(penalty=(flat + per_count * counts) @ np.abs(factors).sum(1, np.float64))
        return statistics


def kernel_rows(block: RatingBlock, objective: Objective) -> rs.Rows:
    """A block's ratings as the kernels take them."""
    (indptr, indices, _), loss = block.ratings, objective.loss
    return rs.Rows(indptr[:-1], indptr[1:], indices, loss.aged_values(block), loss.counts(block), aligned_zeros(0, 1))


def checked_buffers(block: RatingBlock, rows: rs.Rows, Y: np.ndarray, system: rs.System) -> rs.Buffers:
    """The kernels' scratch arrays, once it is sure that Y has a row for each of the block's columns."""
    if len(Y) != len(block.column_ids):  # The kernel would read out of bounds.
        raise RuntimeError("The input changed while lost blocks were being rebuilt from it. Run the job again.")
    return rs.buffers_for(rows, Y, system)


def tiles(rows: rs.Rows, width: int) -> Iterator[tuple[np.ndarray, rs.Rows]]:
    """Every row once, as (positions, those rows). Long rows go with their like, to share their reads."""
    lengths = rows.ends - rows.starts
    is_long = 4 * width * lengths > conjugate_gradient.NEAR_BYTES
    long, short = np.flatnonzero(is_long), np.flatnonzero(~is_long)
    for order, step in (long[np.argsort(-lengths[long])], _LONG_ROWS_A_TILE), (short, max(512, _TILE_FLOATS // width)):
        yield from ((order[lo : lo + step], rows.take(order[lo : lo + step])) for lo in range(0, len(order), step))
