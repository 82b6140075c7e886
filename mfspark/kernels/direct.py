"""Solvers that form each row's matrix A outright: Cholesky, and coordinate descent under constraints."""

from typing import Any, NamedTuple

import numpy as np

from mfspark.kernels import row_system as rs
from mfspark.kernels.arrays import aligned_zeros
from mfspark.kernels.compiling import helper, kernel
from mfspark.kernels.neighbours import add_combination, dots
from mfspark.kernels.selection import offer
from mfspark.kernels.simd import floats_at, row

# A is summed in float32, so a pivot this small beside its diagonal is a dependent column, not information.
_DEPENDENT = 1e-5
_NOISE = 1e-12  # Of the trace: a column of the factors that holds nothing but rounding.


class Dense(NamedTuple):
    summed: np.ndarray
    matrix: np.ndarray
    vector: np.ndarray


class Constraints(NamedTuple):
    """What applies to the first `rank` columns; biases are left alone."""

    rank: int
    l1: float
    l1_per_count: float
    nonnegative: bool


def dense_workspace(system: rs.System) -> Dense:
    used = system.used
    return Dense(aligned_zeros(used, system.terms.shape[1]), np.zeros((used, used)), np.zeros(used))


@kernel
def solve_exactly(
    ratings: rs.Ratings, X: np.ndarray, curvatures: np.ndarray, system: rs.System, work: rs.Workspace, dense: Dense
) -> float:
    """Set each row of X to its system's solution, leaving dependent columns as they are. Returns the objective."""
    objective = 0.0
    for u in range(len(X)):
        x, n = row(X, u), rs.unpack(ratings, ratings.starts[u], ratings.ends[u], system, work)
        reached = 0.0
        for attempt in range(2):  # The second removes the error of the float32 sums.
            reached = rs.start(x, n, ratings.counts[u], system, work)
            if attempt == 0:
                _form(n, u, curvatures, system, work, dense)
                _factor(dense.matrix)
            _substitute(dense, row(work.vectors, rs.RESIDUAL))
            for k in range(system.used):
                x[k] += dense.vector[k]
                reached -= dense.vector[k] * work.vectors[rs.RESIDUAL, k]
        objective += reached
    return objective


@kernel
def descend(
    ratings: rs.Ratings,
    X: np.ndarray,
    curvatures: np.ndarray,
    system: rs.System,
    work: rs.Workspace,
    dense: Dense,
    constraints: Constraints,
    max_cycles: int,
    tolerance: float,
) -> float:
    """Coordinate descent, until a cycle gains under `tolerance`² of the row's whole gain. Returns the objective."""
    A, r = dense.matrix, dense.vector
    objective = 0.0
    for u in range(len(X)):
        x, n = row(X, u), rs.unpack(ratings, ratings.starts[u], ratings.ends[u], system, work)
        objective += rs.start(x, n, ratings.counts[u], system, work)
        _form(n, u, curvatures, system, work, dense)
        l1, gained = constraints.l1 + constraints.l1_per_count * ratings.counts[u], 0.0
        for k in range(system.used):
            r[k] = work.vectors[rs.RESIDUAL, k]
        for _ in range(max_cycles):
            gain = 0.0
            for k in range(system.used):
                if system.terms[rs.FREE, k] == 0:
                    continue
                column, old = A[k], np.float64(x[k])
                pull = r[k] + column[k] * old
                if k < constraints.rank:
                    pull = max(pull - l1 / 2, 0.0) + (0.0 if constraints.nonnegative else min(pull + l1 / 2, 0.0))
                x[k] = pull / column[k] if column[k] > 1e-20 else 0.0
                change = x[k] - old
                if change != 0:
                    objective += change * (column[k] * change - 2 * r[k])
                    gain += column[k] * change * change
                    for other in range(system.used):
                        r[other] -= change * column[other]
            gained += gain
            if gain <= tolerance**2 * gained:
                break
        for k in range(constraints.rank):
            objective += l1 * abs(x[k])
    return objective


@kernel
def explain_rows(
    ratings: rs.Ratings,
    blank: np.ndarray,
    system: rs.System,
    work: rs.Workspace,
    dense: Dense,
    owners: np.ndarray,
    targets: np.ndarray,
    shares: np.ndarray,
    columns: np.ndarray,
) -> None:
    """For each y in `targets`, the largest terms of <x, y> = Σ_j yᵀA⁻¹y_j t_j, where x solves row `owners[i]`.

    `blank` is one row with its free columns at 0. `shares` and `columns` are filled as by `selection.offer`.
    """
    span, _ = rs.shape_of(system)
    z, s = row(work.vectors, rs.DIRECTION), row(work.numbers, rs.SCORE)
    current, n = -1, 0
    for i in range(len(targets)):
        u = owners[i]
        if u != current:
            current, n = u, rs.unpack(ratings, ratings.starts[u], ratings.ends[u], system, work)
            rs.start(row(blank, 0), n, ratings.counts[u], system, work)
            _form(n, u, blank[:0], system, work, dense)
            _factor(dense.matrix)
            rs.start(row(blank, 0), n, ratings.counts[u], system, work)  # _form overwrote the COEFFICIENTs.
        _substitute(dense, row(targets, i))
        for k in range(system.used):
            z[k] = dense.vector[k]
        dots(work.neighbours, 0, n, span, z, s, False)
        first = ratings.starts[u]
        for j in range(ratings.ends[u] - first):
            offer(shares[i], columns[i], s[j] * work.numbers[rs.COEFFICIENT, j], ratings.columns[first + j])


@helper
def _form(n: int, u: int, curvatures: np.ndarray, system: rs.System, work: rs.Workspace, dense: Dense) -> None:
    """Fill dense.matrix with A, with zeros for the fixed columns. Follows `rs.start`."""
    _, tile = rs.shape_of(system)
    w, e, free = row(work.numbers, rs.WEIGHT), row(work.numbers, rs.COEFFICIENT), row(system.terms, rs.FREE)
    A = dense.matrix
    for k in range(system.used):
        for other in range(k + 1):
            dense.summed[k, other] = 0
            A[k, other] = system.off_diagonal[k, other] if len(system.off_diagonal) else 0.0
    for lo in range(0, 0 if system.kind == rs.FULL else n, tile):
        hi = min(lo + tile, n)
        for k in range(system.used):
            for j in range(lo, hi):
                e[j] = w[j] * floats_at(work.neighbours[j])[k]
            add_combination(work.neighbours, lo, hi, k + 1, e, row(dense.summed, k))
        if hi == n or lo // tile % 64 == 63:  # Move to float64 before long sums lose their small terms.
            for k in range(system.used):
                for other in range(k + 1):
                    A[k, other] += dense.summed[k, other]
                    dense.summed[k, other] = 0
    for k in range(system.used):
        A[k, k] += work.vectors[rs.DIAGONAL, k]
        if len(curvatures):
            curvatures[u, k] = A[k, k]
        for other in range(k + 1):
            A[k, other] = A[other, k] = A[k, other] * free[k] * free[other]


@helper
def _factor(A: np.ndarray) -> None:
    """Cholesky in the lower triangle, with the diagonal inverted, and 0 there for a dependent column."""
    floor = 0.0
    for k in range(len(A)):
        floor += _NOISE * A[k, k]
    for k in range(len(A)):
        own = A[k]
        for other in range(k + 1):
            above, rest = A[other], own[other]
            for j in range(other):
                rest -= own[j] * above[j]
            if other < k:
                own[other] = rest * above[other]
            else:
                own[k] = 1 / np.sqrt(rest) if rest > _DEPENDENT * own[k] + floor else 0.0


@helper
def _substitute(dense: Dense, given: Any) -> None:
    """dense.vector = A⁻¹ given, from the factor."""
    L, v = dense.matrix, dense.vector
    for k in range(len(L)):
        own, rest = L[k], np.float64(given[k])
        for j in range(k):
            rest -= own[j] * v[j]
        v[k] = rest * own[k]
    for k in range(len(L) - 1, -1, -1):
        own = L[k]
        v[k] = solved = v[k] * own[k]
        for j in range(k):
            v[j] -= own[j] * solved
