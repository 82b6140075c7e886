"""Where a fit starts: at random, along the data's principal directions, or from an earlier model."""

from dataclasses import replace

import numpy as np

from mfspark.als import priors
from mfspark.als.estimate import Estimate, Pair
from mfspark.als.half_step import Solver, checked_workspace, ratings_of, tiles
from mfspark.als.objective import Objective
from mfspark.als.sums import Sums, gram_of
from mfspark.als.sweeps import State, sweep
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import ITEMS, USERS, Grid
from mfspark.kernels import conjugate_gradient, hashing
from mfspark.kernels.arrays import aligned_zeros
from mfspark.kernels.row_system import CONSTANT

_DAMPING = 10.0  # Added to counts, so that rows with few ratings don't lead the principal directions.
_DEAD = 0.01  # A factor whose means hold less of its second moment than this has been switched off.
_REVIVED_AT_ONCE = 8
_STANDS_OUT = 1.5


def cold_start(grid: Grid, objective: Objective, seed: int) -> State:
    if objective.priors:  # From noise, the priors would switch every factor off.
        columns = np.arange(objective.rank)
        directions, _ = _power_iteration(grid, objective, _blanks(grid, objective), columns, seed, 3)
        return State(objective, _sized(grid, objective, directions, columns, columns), settling=2)

    def random(block: Block) -> tuple[np.ndarray, Sums]:
        X, noise = objective.blank(USERS, len(block.ids)), hashing.noise(block.ids.keys, objective.rank, seed)
        noise /= np.linalg.norm(noise, axis=1, keepdims=True) + np.float32(1e-12)
        X[:, : objective.rank] = np.abs(noise) if objective.nonnegative and not objective.mllib else noise
        return X, sums_of(objective, X, block)

    state = State(objective, (Estimate.of(grid.users, random), _blank(grid, objective, ITEMS)))
    if any(objective.l1(USERS)):
        # Random factors explain too little to pay an L1 penalty, and 0 is a fixed point.
        smooth = objective.but(penalties=tuple(replace(own, l1=0.0, l1_per_count=0.0) for own in objective.penalties))
        for _ in range(3):
            state = sweep(grid, replace(state, objective=smooth), Solver.CG)
    return State(objective, state.estimates)


def warm_start(grid: Grid, objective: Objective, earlier: Pair, seed: int) -> State:
    """Factors that have died stay dead, so give them a way back in case the data now supports them."""
    if not objective.priors:
        size = 1e-3 * np.sqrt(np.trace(earlier[USERS].sums.gram) / grid.users.size / objective.rank) or 0.1

        def nudge(block: Block, X: np.ndarray) -> tuple[np.ndarray, Sums]:
            X[:, : objective.rank] += np.float32(size) * hashing.noise(block.ids.keys, objective.rank, seed)
            return X, sums_of(objective, X, block)

        return State(objective, (Estimate.of(grid.users, nudge, earlier[USERS].rows), earlier[ITEMS]))
    moments = earlier[USERS].sums.gram.diagonal() / grid.users.size
    dead = np.flatnonzero(moments * objective.priors[USERS].precision[:-1] < _DEAD)[:_REVIVED_AT_ONCE]
    if len(dead) > 1:
        directions, squares = _power_iteration(grid, objective, earlier, dead, seed, 3)
        # Noise gives directions of one strength. Seeding those would only cost the sweeps that kill them again.
        if len(revived := dead[squares > _STANDS_OUT * squares[-1]]):
            objective = priors.reopened(objective, revived)
            return State(objective, _sized(grid, objective, directions, dead, revived))
    return State(objective, earlier)


def singular_value(grid: Grid, objective: Objective, position: int, seed: int) -> float:
    """Roughly the position-th largest singular value of the matrix of targets, in the ratings' units."""
    objective = objective.but(rank=position)
    _, squares = _power_iteration(grid, objective, _blanks(grid, objective), np.arange(position), seed, 2)
    return float(np.sqrt(squares[-1])) * objective.scale


def sums_of(objective: Objective, X: np.ndarray, block: Block) -> Sums:
    """What a half-step needs to know about rows that no half-step has produced."""
    factors, counts = X[:, : objective.rank], ratings_of(block, objective).counts
    sums = Sums(gram=np.zeros((objective.rank,) * 2), counted_gram=np.zeros((objective.rank,) * 2))
    for lo in range(0, len(X), 4096):
        sums.gram += gram_of(factors[lo : lo + 4096])
        if not objective.mllib and any(penalty.ridge_per_count for penalty in objective.penalties):
            sums.counted_gram += gram_of(factors[lo : lo + 4096], counts[lo : lo + 4096])
    return sums


def _blank(grid: Grid, objective: Objective, role: int) -> Estimate:
    return Estimate.of(grid.sides[role], lambda block: (objective.blank(role, len(block.ids)), Sums()))


def _blanks(grid: Grid, objective: Objective) -> Pair:
    return _blank(grid, objective, USERS), _blank(grid, objective, ITEMS)


def _sized(grid: Grid, objective: Objective, directions: Pair, columns: np.ndarray, wanted: np.ndarray) -> Pair:
    """Scale the `wanted` of the unit directions in `columns` to suit their priors, and clear the others."""
    assert objective.priors
    sizes = np.ones(objective.rank)
    sizes[columns] = 0
    sizes[wanted] = 0.7 * np.sqrt(grid.users.size / np.array(objective.priors[USERS].precision)[wanted])
    return directions[USERS].turned(np.diag(sizes)), directions[ITEMS]


def _power_iteration(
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
                rows, residuals = X[tile], aligned_zeros(len(own.counts), objective.width)
                rows[:, span] = 0
                conjugate_gradient.solve_rows(own, rows, residuals, system, work, 0, 0.0)
                shrink = (own.counts[:, None] + _DAMPING).astype(np.float32) ** -0.5 if damped else np.float32(1)
                vectors = residuals[:, span] * shrink
                rows[:, span] = vectors if last else vectors * shrink
                sums.gram += gram_of(vectors)
                if damped:
                    bias = objective.bias_column(role)
                    rows[:, bias] += residuals[:, bias] / (own.counts + system.terms[CONSTANT, bias])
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
