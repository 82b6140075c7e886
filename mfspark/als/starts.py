"""Where a fit starts: at random, along the data's principal directions, or from a previous model's factors."""

from dataclasses import replace

import numpy as np

from mfspark.als.power_iteration import power_iteration, prior_factors, prior_state
from mfspark.als.state import SideFactors, State
from mfspark.als.sweeps import converge
from mfspark.blocks.matrix import BlockedRatings
from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.kernels import hashing
from mfspark.objective.learned_prior import LearnedPrior
from mfspark.objective.objective import Objective
from mfspark.objective.statistics import SideStatistics, gram_of

_BURN_IN = 2
_DEAD = 0.01  # A factor whose means hold less of its second moment than this has been switched off.
_REVIVED_AT_ONCE = 8
_STANDS_OUT = 1.5


def cold_start(ratings: BlockedRatings, objective: Objective, seed: int) -> State:
    """A first state that depends on the seed and the ids alone, not on the blocks."""
    regulariser = objective.regulariser
    if isinstance(regulariser, LearnedPrior):  # From noise, it would switch every factor off.
        columns = np.arange(objective.rank)
        directions, _ = power_iteration(ratings, prior_state(ratings, objective), columns, seed, 3)
        return _scaled_to(replace(regulariser, burn_in=_BURN_IN), ratings, directions, columns, columns)

    def random(block: RatingBlock) -> tuple[np.ndarray, SideStatistics]:
        X, noise = objective.prior_rows(USERS, len(block.ids)), hashing.noise(block.ids.keys, objective.rank, seed)
        noise /= np.linalg.norm(noise, axis=1, keepdims=True) + np.float32(1e-12)
        X[:, : objective.rank] = np.abs(noise) if regulariser.nonnegative and not objective.loss.is_mllib else noise
        return X, statistics_of(objective, X, block)

    users = SideFactors.computed(ratings.users, objective.layout.width, random)
    state = State(users, prior_factors(ratings, objective, ITEMS), objective)
    if regulariser.has_l1:  # Random factors explain too little to pay an L1 penalty, and 0 is a fixed point.
        smooth = state._replace(objective=replace(objective, regulariser=regulariser.without_l1()))
        state = converge(ratings, smooth, "cg", 3, 0)[0]._replace(objective=objective)
    return state


def warm_start(ratings: BlockedRatings, previous: State, seed: int) -> State:
    """A previous state with a way back for the factors that have died, in case the data now supports them."""
    users, _, objective = previous
    regulariser, rank = objective.regulariser, objective.rank
    if not isinstance(regulariser, LearnedPrior):
        size = 1e-3 * np.sqrt(np.trace(users.gram) / ratings.users.size / rank) or 0.1

        def nudge(block: RatingBlock, X: np.ndarray) -> tuple[np.ndarray, SideStatistics]:
            X[:, :rank] += np.float32(size) * hashing.noise(block.ids.keys, rank, seed)
            return X, statistics_of(objective, X, block)

        return previous._replace(users=SideFactors.computed(ratings.users, objective.layout.width, nudge, users.rows))
    moments = users.gram.diagonal() / ratings.users.size
    dead = np.flatnonzero(moments * regulariser.priors[USERS].precision[:-1] < _DEAD)[:_REVIVED_AT_ONCE]
    if len(dead) > 1:
        directions, squares = power_iteration(ratings, previous, dead, seed, 3)
        # Noise gives directions of one strength. Seeding those would only cost the sweeps that kill them again.
        if len(revived := dead[squares > _STANDS_OUT * squares[-1]]):
            return _scaled_to(regulariser.reopened(revived), ratings, directions, dead, revived)
    return previous


def statistics_of(objective: Objective, X: np.ndarray, block: RatingBlock) -> SideStatistics:
    """What a half-step needs to know about a block's rows X that no half-step has produced."""
    factors, counts = X[:, : objective.rank], objective.loss.counts(block)
    by_count = objective.is_balanced and any(penalty.ridge_per_count for penalty in objective.regulariser.penalties)
    statistics = SideStatistics(gram=np.zeros((objective.rank,) * 2))
    for tile in (slice(lo, lo + 4096) for lo in range(0, len(X), 4096)):
        counted = gram_of(factors[tile], counts[tile]) if by_count else None
        statistics += SideStatistics(gram=gram_of(factors[tile]), counted_gram=counted)
    return statistics


def _scaled_to(
    prior: LearnedPrior, ratings: BlockedRatings, directions: State, columns: np.ndarray, wanted: np.ndarray
) -> State:
    """Scale the `wanted` of the unit directions in `columns` to suit a prior, and clear the others."""
    sizes = np.ones(directions.objective.rank)
    sizes[columns] = 0
    sizes[wanted] = 0.7 * np.sqrt(ratings.users.size / np.array(prior.priors[USERS].precision)[wanted])
    return State(
        directions.users.transformed(np.diag(sizes)), directions.items, replace(directions.objective, regulariser=prior)
    )
