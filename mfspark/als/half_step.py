"""Solving one block's rows with the other side held fixed. Training and fold-in both come through here."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np

from mfspark.als import priors
from mfspark.als.objective import Objective
from mfspark.als.sums import Sums, gram_of
from mfspark.blocks.cells import Block
from mfspark.kernels import conjugate_gradient, direct
from mfspark.kernels import row_system as rs
from mfspark.kernels.arrays import aligned_rows, aligned_zeros

_TILE_FLOATS = 1 << 16  # Rows are turned, solved and summed while they are in the L2 cache.
_TEAM = 512


class Solver(Enum):
    CG = "cg"
    EXACT = "exact"


@dataclass(frozen=True)
class HalfStep:
    objective: Objective
    role: int
    solver: Solver
    gram: np.ndarray | None
    """Of the other side's factors; see `Objective.system`."""

    def solve(
        self, block: Block, X: np.ndarray, Y: np.ndarray, turn: np.ndarray | None = None
    ) -> tuple[np.ndarray, Sums]:
        """New rows for a block, starting from X times `turn`. Y holds the rows of its columns."""
        objective = self.objective
        system, sums, solved = objective.system(self.role, self.gram), Sums(), aligned_zeros(*X.shape)
        ratings = ratings_of(block, objective)
        work = checked_workspace(block, ratings, Y, system)
        for tile, own in tiles(ratings, objective.width):
            rows = apply_turn(aligned_rows(X, tile), turn)
            curvatures = aligned_zeros(len(rows) if objective.priors else 0, objective.width)
            sums.objective += self._run(own, rows, curvatures, system, work)
            sums += self._observe(rows, curvatures, own.counts)
            solved[tile] = rows
        return solved, sums

    def _run(
        self, ratings: rs.Ratings, X: np.ndarray, curvatures: np.ndarray, system: rs.System, work: rs.Workspace
    ) -> float:
        objective, exact = self.objective, self.solver is Solver.EXACT
        if objective.constrained:
            limits = direct.Constraints(objective.rank, *objective.l1(self.role), objective.nonnegative)
            effort = (5000, 1e-6) if exact else (100, 0.02)
            return direct.descend(ratings, X, curvatures, system, work, direct.dense_workspace(system), limits, *effort)
        diagonal = objective.feedback == "full" and not len(system.off_diagonal)  # One step is then the closed form.
        if exact and not diagonal:
            return direct.solve_exactly(ratings, X, curvatures, system, work, direct.dense_workspace(system))
        # Only explicit systems with a given ridge can be too ill-conditioned for a few steps.
        steps = 30 if objective.feedback == "explicit" and not objective.priors else 3
        tolerance = 0.02 if objective.mllib else 0.1  # MLlib solves exactly, and its users expect its results.
        return conjugate_gradient.solve_rows(ratings, X, curvatures, system, work, steps, tolerance)

    def _observe(self, X: np.ndarray, curvatures: np.ndarray, counts: np.ndarray) -> Sums:
        objective, role = self.objective, self.role
        factors = X[:, : objective.rank]
        if objective.priors:
            sums = priors.observe(objective, role, X, curvatures, counts)
        else:
            flat, per_count = objective.ridges(role)
            squares = np.array([np.ones(len(X)), counts]) @ np.square(X, dtype=np.float64)
            sums = Sums(penalty=flat @ squares[0] + per_count @ squares[1])
            if objective.feedback != "explicit" or is_balanced(objective):
                sums.gram = gram_of(factors)
            if is_balanced(objective) and per_count.any():
                sums.counted_gram = gram_of(factors, counts)
        if objective.constrained:
            flat_l1, l1_per_count = objective.l1(role)
            sums.penalty += (flat_l1 + l1_per_count * counts) @ np.abs(factors).sum(1, np.float64)
        return sums


def is_balanced(objective: Objective) -> bool:
    """Whether sweeps move weight between the sides. MLlib's don't, and its users expect its results."""
    ridged = all(penalty.ridge or penalty.ridge_per_count for penalty in objective.penalties)
    return objective.rotatable and ridged and not objective.mllib


def ratings_of(block: Block, objective: Objective) -> rs.Ratings:
    """Implicit feedback counts only the positive values, as MLlib does."""
    starts, columns, values = block.ratings
    counts = block.liked if objective.feedback == "implicit" else block.ratings.counts
    return rs.Ratings(starts[:-1], starts[1:], columns, values, counts)


def checked_workspace(block: Block, ratings: rs.Ratings, Y: np.ndarray, system: rs.System) -> rs.Workspace:
    if len(Y) != len(block.column_ids):  # The kernel would read out of bounds.
        raise RuntimeError("The input changed while lost blocks were being rebuilt from it. Run the job again.")
    return rs.workspace(ratings, Y, system)


def tiles(ratings: rs.Ratings, width: int) -> Iterator[tuple[np.ndarray, rs.Ratings]]:
    """Every row once, as (positions, their ratings). Long rows go with their like, to be solved as a team."""
    lengths = ratings.ends - ratings.starts
    is_long = 4 * width * lengths > conjugate_gradient.NEAR_BYTES
    long, short = np.flatnonzero(is_long), np.flatnonzero(~is_long)
    for rows, step in (long[np.argsort(-lengths[long])], _TEAM), (short, max(_TEAM, _TILE_FLOATS // width)):
        yield from ((rows[lo : lo + step], ratings.take(rows[lo : lo + step])) for lo in range(0, len(rows), step))


def apply_turn(X: np.ndarray, turn: np.ndarray | None) -> np.ndarray:
    """Multiply the factor columns by a square matrix, in place."""
    if turn is not None:
        by, step = turn.astype(np.float32), max(512, _TILE_FLOATS // len(turn))
        for lo in range(0, len(X), step):
            X[lo : lo + step, : len(turn)] = X[lo : lo + step, : len(turn)] @ by
    return X
