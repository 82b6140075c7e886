"""Where a fit starts: at random, along the data's principal directions, or from an earlier model."""

from dataclasses import replace

import numpy as np

from mfspark.als import priors
from mfspark.als.directions import blank, blanks, power_iteration
from mfspark.als.estimate import Estimate, Pair
from mfspark.als.half_step import Solver, ratings_of
from mfspark.als.objective import Objective
from mfspark.als.sums import Sums, gram_of
from mfspark.als.sweeps import State, sweep
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import ITEMS, USERS, Grid
from mfspark.kernels import hashing

_DEAD = 0.01  # A factor whose means hold less of its second moment than this has been switched off.
_REVIVED_AT_ONCE = 8
_STANDS_OUT = 1.5


def cold_start(grid: Grid, objective: Objective, seed: int) -> State:
    if objective.priors:  # From noise, the priors would switch every factor off.
        columns = np.arange(objective.rank)
        directions, _ = power_iteration(grid, objective, blanks(grid, objective), columns, seed, 3)
        return State(objective, _sized(grid, objective, directions, columns, columns), settling=2)

    def random(block: Block) -> tuple[np.ndarray, Sums]:
        X, noise = objective.blank(USERS, len(block.ids)), hashing.noise(block.ids.keys, objective.rank, seed)
        noise /= np.linalg.norm(noise, axis=1, keepdims=True) + np.float32(1e-12)
        X[:, : objective.rank] = np.abs(noise) if objective.nonnegative and not objective.mllib else noise
        return X, sums_of(objective, X, block)

    state = State(objective, (Estimate.of(grid.users, random), blank(grid, objective, ITEMS)))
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
        directions, squares = power_iteration(grid, objective, earlier, dead, seed, 3)
        # Noise gives directions of one strength. Seeding those would only cost the sweeps that kill them again.
        if len(revived := dead[squares > _STANDS_OUT * squares[-1]]):
            objective = priors.reopened(objective, revived)
            return State(objective, _sized(grid, objective, directions, dead, revived))
    return State(objective, earlier)


def sums_of(objective: Objective, X: np.ndarray, block: Block) -> Sums:
    """What a half-step needs to know about rows that no half-step has produced."""
    factors, counts = X[:, : objective.rank], ratings_of(block, objective).counts
    sums = Sums(gram=np.zeros((objective.rank,) * 2), counted_gram=np.zeros((objective.rank,) * 2))
    for lo in range(0, len(X), 4096):
        sums.gram += gram_of(factors[lo : lo + 4096])
        if not objective.mllib and any(penalty.ridge_per_count for penalty in objective.penalties):
            sums.counted_gram += gram_of(factors[lo : lo + 4096], counts[lo : lo + 4096])
    return sums


def _sized(grid: Grid, objective: Objective, directions: Pair, columns: np.ndarray, wanted: np.ndarray) -> Pair:
    """Scale the `wanted` of the unit directions in `columns` to suit their priors, and clear the others."""
    assert objective.priors
    sizes = np.ones(objective.rank)
    sizes[columns] = 0
    sizes[wanted] = 0.7 * np.sqrt(grid.users.size / np.array(objective.priors[USERS].precision)[wanted])
    return directions[USERS].turned(np.diag(sizes)), directions[ITEMS]
