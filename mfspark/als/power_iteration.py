"""The principal directions of the ratings, by subspace iteration on the sweeps' own kernel."""

from dataclasses import replace

import numpy as np

from mfspark.als.state import SideFactors, State
from mfspark.blocks.matrix import BlockedRatings
from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.kernels import conjugate_gradient, hashing
from mfspark.kernels.arrays import aligned_rows, aligned_zeros
from mfspark.kernels.direct import Stop
from mfspark.kernels.row_system import CONSTANT
from mfspark.objective.objective import Objective
from mfspark.objective.row_solver import checked_buffers, kernel_rows, tiles
from mfspark.objective.statistics import SideStatistics, gram_of

_DAMPING = 10.0  # Added to counts, so that rows with few ratings don't lead the principal directions.


def singular_value(ratings: BlockedRatings, objective: Objective, position: int, seed: int) -> float:
    """Roughly the position-th largest singular value of the matrix of targets, in the ratings' units."""
    start = prior_state(ratings, replace(objective, rank=position))
    return float(np.sqrt(power_iteration(ratings, start, np.arange(position), seed, 2)[1][-1])) * objective.loss.scale


def prior_factors(ratings: BlockedRatings, objective: Objective, side: int) -> SideFactors:
    """A side about which nothing is known yet."""
    return SideFactors.computed(
        ratings.sides[side],
        objective.layout.width,
        lambda b: (objective.prior_rows(side, len(b.ids)), SideStatistics()),
    )


def prior_state(ratings: BlockedRatings, objective: Objective) -> State:
    """A state in which nothing is known about either side."""
    return State(prior_factors(ratings, objective, USERS), prior_factors(ratings, objective, ITEMS), objective)


def power_iteration(
    ratings: BlockedRatings, state: State, columns: np.ndarray, seed: int, rounds: int
) -> tuple[State, np.ndarray]:
    """Put the residual matrix's leading left singular vectors in the users' `columns`, and 0 in the items'.

    With biases, the matrix is scaled by counts and the biases are fitted along the way. Also returns the squared
    singular values.
    """
    objective, layout = state.objective, state.objective.layout
    span = slice(0, layout.rank) if len(columns) == layout.rank else columns

    def randomise(block: RatingBlock, X: np.ndarray) -> tuple[np.ndarray, SideStatistics]:
        X[:, columns] = hashing.noise(block.ids.keys, len(columns), seed)
        return X, SideStatistics()

    def multiply(side: int, last: bool) -> SideFactors:
        def run(block: RatingBlock, X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, SideStatistics]:
            rows, system = kernel_rows(block, objective), objective.system(side, None)
            buffers, gram = checked_buffers(block, rows, Y, system), np.zeros((len(columns),) * 2)
            for positions, tile in tiles(rows, layout.width):
                factors, residuals = aligned_rows(X, positions), aligned_zeros(len(positions), layout.width)
                factors[:, span] = 0
                conjugate_gradient.solve_rows(tile, factors, residuals, system, buffers, Stop(0, 0.0))
                shrink = (
                    (tile.counts[:, None] + _DAMPING).astype(np.float32) ** -0.5 if layout.has_biases else np.float32(1)
                )
                vectors = residuals[:, span] * shrink
                factors[:, span] = vectors if last else vectors * shrink
                gram += gram_of(vectors)
                if layout.has_biases:
                    bias = layout.bias_column(side)
                    factors[:, bias] += residuals[:, bias] / (tile.counts + system.terms[CONSTANT, bias])
                X[positions] = factors
            return X, SideStatistics(gram=gram)

        return SideFactors.computed(ratings.sides[side], layout.width, run, sides[side].rows, sides[1 - side].deliver())

    sides, squares = (
        [SideFactors.computed(ratings.users, layout.width, randomise, state.users.rows), state.items],
        np.zeros(0),
    )
    for n, side in enumerate([ITEMS, USERS] * rounds):
        product = multiply(side, last=n == 2 * rounds - 1)
        squares, axes = (part[..., ::-1] for part in np.linalg.eigh(product.gram))
        squares = np.where(squares > 1e-10 * squares[0] + 1e-30, squares, 0)
        axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))])
        orthonormalise = np.eye(layout.rank)
        orthonormalise[np.ix_(columns, columns)] = axes / np.sqrt(np.where(squares > 0, squares, np.inf))
        sides[side] = SideFactors(product.stored, SideStatistics(), orthonormalise)
    others = np.diag(np.isin(np.arange(layout.rank), columns, invert=True).astype(float))
    return State(sides[USERS], sides[ITEMS].transformed(others), objective), squares
