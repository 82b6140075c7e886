"""The ALS loop: solve the items against the users, then the users against the items."""

import functools
from dataclasses import replace

import numpy as np

from mfspark.als.rotation import rebalanced
from mfspark.als.state import SideFactors, State
from mfspark.blocks.matrix import BlockedRatings, SideBlocks
from mfspark.data.block import ITEMS, USERS
from mfspark.errors import InputError
from mfspark.objective.objective import Objective
from mfspark.objective.row_solver import RowSolver
from mfspark.options.als import Solver
from mfspark.progress import Progress


def sweep(ratings: BlockedRatings, state: State, solver: Solver) -> tuple[State, float]:
    """One half-step for each side. Also returns the objective's value: the loss, or a learned prior's free energy."""
    users, items, objective = state
    items, users, objective = half_step(ratings, ITEMS, items, users, objective, solver)
    users, items, objective = half_step(ratings, USERS, users, items, objective, solver)
    shape, statistics = (ratings.users.size, ratings.items.size), (users.statistics, items.statistics)
    regulariser, value = objective.regulariser.after_sweep(objective.layout, statistics, shape, ratings.count)
    if not np.isfinite(value):
        raise InputError("The fit overflowed. Rescale the ratings, or lower --alpha.")
    return State(users, items, replace(objective, regulariser=regulariser)), value


def half_step(
    ratings: BlockedRatings, side: int, X: SideFactors, Y: SideFactors, objective: Objective, solver: Solver
) -> tuple[SideFactors, SideFactors, Objective]:
    """Solve one side's rows, starting from X, with the other side's Y held fixed up to a change of basis."""
    X, Y, gram = rebalanced(ratings, side, X, Y, objective)
    blocks: SideBlocks = ratings.sides[side]
    solve = functools.partial(RowSolver(objective, side, solver, gram).solve, transform=X.pending)
    inputs = X.stored.partitions, Y.deliver(), *filter(None, [blocks.features])
    X = SideFactors.computed(blocks, objective.layout.width, solve, *inputs)
    return X, Y, replace(objective, regulariser=objective.regulariser.after_half_step(side, X.statistics))


def converge(
    ratings: BlockedRatings,
    state: State,
    solver: Solver,
    most: int,
    tolerance: float | None,
    progress: Progress | None = None,
) -> tuple[State, list[dict[str, float]]]:
    """Sweep until the loss changes by less than `tolerance` of itself. Also returns each sweep's loss and seconds."""
    regulariser, history, loss = state.objective.regulariser, list[dict[str, float]](), np.inf
    tolerance = regulariser.tolerance if tolerance is None else tolerance
    for _ in range(most):
        before, (state, loss) = loss, sweep(ratings, state, solver)
        history.append({"loss": loss, "seconds": progress.step(f"loss {loss:.7g}") if progress else 0.0})
        # A free energy has no natural zero, and may pass through it.
        if tolerance and abs(before - loss) <= tolerance * max(abs(loss), ratings.count * regulariser.is_learned):
            break
    return state, history
