"""The sweep loop: solve the items against the users, then the users against the items."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from mfspark.als import priors
from mfspark.als.estimate import Estimate, Pair
from mfspark.als.half_step import HalfStep, Solver, is_balanced
from mfspark.als.objective import Objective
from mfspark.blocks.grid import ITEMS, USERS, Grid
from mfspark.blocks.tasks import one_blas_thread
from mfspark.errors import InputError
from mfspark.progress import Progress


@dataclass(frozen=True)
class State:
    objective: Objective
    estimates: Pair
    loss: float = np.inf
    """Of these estimates: in the ratings' units, or the free energy where the priors are learned."""
    settling: int = 0
    """Sweeps still to go before the priors are learned."""


def sweep(grid: Grid, state: State, solver: Solver) -> State:
    objective, estimates = state.objective, list(state.estimates)
    for role in ITEMS, USERS:
        own, other = estimates[role], estimates[1 - role]
        estimates[role], estimates[1 - role] = _half_step(grid, objective, role, solver, own, other)
        if objective.priors:
            objective = priors.with_spread(objective, role, estimates[role].sums)
    users, items = estimates
    if objective.priors:
        sizes = [side.size for side in grid.sides]
        objective, loss = priors.learn(objective, [users.sums, items.sums], sizes, grid.ratings, not state.settling)
    else:
        loss = max(users.sums.objective + items.sums.penalty, 0.0) * objective.scale**2  # In this order, NaN stays.
    if not np.isfinite(loss):
        raise InputError("The fit overflowed. Rescale the ratings, or lower --alpha.")
    return State(objective, (users, items), loss, max(0, state.settling - 1))


def converge(
    grid: Grid, state: State, solver: Solver, most: int, tolerance: float | None, progress: Progress | None = None
) -> tuple[State, list[dict[str, float]]]:
    """Sweep until the loss changes by less than `tolerance` of itself. Returns each sweep's loss and seconds too."""
    history = []
    if tolerance is None:
        tolerance = 2e-4 if state.objective.priors else 5e-4
    for _ in range(most):
        before, state = state.loss, sweep(grid, state, solver)
        history.append({"loss": state.loss, "seconds": progress.step(f"loss {state.loss:.7g}") if progress else 0.0})
        # A free energy has no natural zero, and may pass through it.
        size = max(abs(state.loss), grid.ratings) if state.objective.priors else state.loss
        if tolerance and abs(before - state.loss) <= tolerance * size:
            break
    return state, history


def _half_step(grid: Grid, objective: Objective, role: int, solver: Solver, own: Estimate, other: Estimate) -> Pair:
    """The side's new estimate, and the other side's, which may have been turned."""
    gram = other.sums.gram if np.ndim(other.sums.gram) else None
    # Turning costs a product with the fixed side in every task, so it waits until that is the shorter side.
    longer = USERS if grid.users.size >= grid.items.size else ITEMS
    if objective.rotatable and gram is not None and (role == longer or objective.feedback == "full"):
        with one_blas_thread:  # Idle BLAS threads would go on spinning beside the next tasks.
            if is_balanced(objective):
                own, other = _balanced(objective, role, own, other)
            gram, axes = np.linalg.eigh(other.sums.gram)
            gram = np.where(gram > 1e-12 * gram[-1], gram, 0)
            own, other = own.turned(axes), other.turned(axes)
    solve = functools.partial(HalfStep(objective, role, solver, gram).solve, turn=own.turn)
    return Estimate.of(grid.sides[role], solve, own.factors.rows, other.neighbours), other


def _balanced(objective: Objective, role: int, own: Estimate, other: Estimate) -> Pair:
    """X T and Y T⁻ᵀ give the same scores. Take the T with the least penalty, which ALS would creep towards."""
    ours, theirs = _penalty_gram(objective, role, own), _penalty_gram(objective, 1 - role, other)
    if not (np.trace(ours) > 1e-20 and np.trace(theirs) > 1e-20):
        return own, other
    left, right = (np.linalg.cholesky(P + 1e-7 * np.trace(P) / len(P) * np.eye(len(P))) for P in (ours, theirs))
    u, singular, vt = np.linalg.svd(left.T @ right)
    own, other = own.turned(right @ vt.T / np.sqrt(singular)), other.turned(left @ u / np.sqrt(singular))
    saved = np.trace(theirs) - np.trace(_penalty_gram(objective, 1 - role, other))
    return own, replace(other, sums=replace(other.sums, penalty=other.sums.penalty - saved))


def _penalty_gram(objective: Objective, role: int, estimate: Estimate) -> np.ndarray:
    """The matrix whose trace is the ridge penalty of a side's factors."""
    flat, per_count = objective.ridges(role)[:, 0]
    return flat * estimate.sums.gram + per_count * estimate.sums.counted_gram + np.zeros((objective.rank,) * 2)
