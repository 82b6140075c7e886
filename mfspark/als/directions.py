"""The principal directions of the ratings, by power iteration on the sweeps' own kernel."""

import numpy as np

from mfspark.als.estimate import Estimate, Pair
from mfspark.als.half_step import checked_workspace, ratings_of, tiles
from mfspark.als.objective import Objective
from mfspark.als.sums import Sums, gram_of
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import ITEMS, USERS, Grid
from mfspark.kernels import conjugate_gradient, hashing
from mfspark.kernels.arrays import aligned_rows, aligned_zeros
from mfspark.kernels.row_system import CONSTANT

_DAMPING = 10.0  # Added to counts, so that rows with few ratings don't lead the principal directions.


def singular_value(grid: Grid, objective: Objective, position: int, seed: int) -> float:
    """Roughly the position-th largest singular value of the matrix of targets, in the ratings' units."""
    objective = objective.but(rank=position)
    _, squares = power_iteration(grid, objective, blanks(grid, objective), np.arange(position), seed, 2)
    return float(np.sqrt(squares[-1])) * objective.scale


def blank(grid: Grid, objective: Objective, role: int) -> Estimate:
    return Estimate.of(grid.sides[role], lambda block: (objective.blank(role, len(block.ids)), Sums()))


def blanks(grid: Grid, objective: Objective) -> Pair:
    return blank(grid, objective, USERS), blank(grid, objective, ITEMS)


def power_iteration(
    grid: Grid, objective: Objective, estimates: Pair, columns: np.ndarray, seed: int, rounds: int
) -> tuple[Pair, np.ndarray]:
    """Put the residual matrix's leading left singular vectors in the users' `columns`, and 0 in the items'.

    With biases, the matrix is scaled by counts and the biases are fitted along the way. Also returns the squared
    singular values.
    """
    rank, damped = objective.rank, objective.has_biases

    def probe(block: Block, X: np.ndarray) -> tuple[np.ndarray, Sums]:
        X[:, columns] = hashing.noise(block.ids.keys, len(columns), seed)
        return X, Sums()

    def multiply(role: int, last: bool) -> Estimate:
        def run(block: Block, X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, Sums]:
            ratings, system = ratings_of(block, objective), objective.system(role, None)
            work, sums = checked_workspace(block, ratings, Y, system), Sums(gram=np.zeros((len(columns),) * 2))
            for tile, own in tiles(ratings, objective.width):
                rows, residuals = aligned_rows(X, tile), aligned_zeros(len(own.counts), objective.width)
                rows[:, span] = 0
                conjugate_gradient.solve_rows(own, rows, residuals, system, work, 0, 0.0)
                shrink = (own.counts[:, None] + _DAMPING).astype(np.float32) ** -0.5 if damped else np.float32(1)
                vectors = residuals[:, span] * shrink
                rows[:, span] = vectors if last else vectors * shrink
                sums.gram += gram_of(vectors)
                if damped:
                    bias = objective.bias_column(role)
                    rows[:, bias] += residuals[:, bias] / (own.counts + system.terms[CONSTANT, bias])
                X[tile] = rows
            return X, sums

        return Estimate.of(grid.sides[role], run, current[role].rows, current[1 - role].neighbours)

    span = slice(0, rank) if len(columns) == rank else columns
    current = [Estimate.of(grid.users, probe, estimates[USERS].rows), estimates[ITEMS]]
    squares = np.zeros(0)
    for n, role in enumerate([ITEMS, USERS] * rounds):
        product = multiply(role, last=n == 2 * rounds - 1)
        squares, axes = (part[..., ::-1] for part in np.linalg.eigh(product.sums.gram))
        squares = np.where(squares > 1e-10 * squares[0] + 1e-30, squares, 0)
        axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))])
        turn = np.eye(rank)
        turn[np.ix_(columns, columns)] = axes / np.sqrt(np.where(squares > 0, squares, np.inf))
        current[role] = Estimate(product.factors, Sums(), turn)
    others = np.diag(np.isin(np.arange(rank), columns, invert=True).astype(float))
    return (current[USERS], current[ITEMS].turned(others)), squares
