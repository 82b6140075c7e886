"""Solvers that form each row's matrix A outright: Cholesky, and coordinate descent under constraints."""

from typing import Any, NamedTuple

import numpy as np

from mfspark.kernels import row_system as rs
from mfspark.kernels.arrays import aligned_zeros
from mfspark.kernels.blending import Links, edge_from
from mfspark.kernels.compiling import helper, kernel
from mfspark.kernels.passes import add_combination, dots
from mfspark.kernels.selection import Heaps, offer
from mfspark.kernels.simd import floats_at, row

# A is summed in float32, so a pivot this small beside its diagonal is a dependent column, not information.
_DEPENDENT = 1e-5
_NOISE = 1e-12  # Of the trace: a column of the factors that holds nothing but rounding.


class NormalEquation(NamedTuple):
    """One row's A, (used, used), as float32 partial sums and in float64, and a right-hand side or solution."""

    summed: np.ndarray
    matrix: np.ndarray
    vector: np.ndarray


class Stop(NamedTuple):
    """An iterative solver stops after this many steps, or once a row is within this relative tolerance."""

    steps: int
    tolerance: float


class Constraints(NamedTuple):
    """The L1 penalty and the sign constraint on the first `rank` columns; biases are left alone."""

    rank: int
    l1: float
    l1_per_count: float
    nonnegative: bool


class Explained(NamedTuple):
    """Scores to split between history items. Number i is that of row owners[i] for the item with the row targets[i]."""

    owners: np.ndarray
    targets: np.ndarray
    candidates: np.ndarray
    """Each item's place among the candidates of the `links`."""
    gains: np.ndarray
    """What each item's edges are multiplied by."""
    weights: np.ndarray
    """What each rating's edges are multiplied by."""
    links: Links


def normal_equation(system: rs.System) -> NormalEquation:
    """Room for the normal equation of one row at a time."""
    used = system.used
    return NormalEquation(aligned_zeros(used, system.terms.shape[1]), np.zeros((used, used)), np.zeros(used))


@kernel
def solve_exactly(
    rows: rs.Rows,
    X: np.ndarray,
    curvatures: np.ndarray,
    system: rs.System,
    buffers: rs.Buffers,
    equation: NormalEquation,
) -> float:
    """Set each row of X to its system's solution, leaving dependent columns as they are. Returns the objective."""
    objective = 0.0
    for u in range(len(X)):
        x, n = row(X, u), rs.unpack(rows, rows.starts[u], rows.ends[u], system, buffers)
        reached = 0.0
        for attempt in range(2):  # The second removes the error of the float32 sums.
            reached = rs.start(x, n, rows, u, system, buffers)
            if attempt == 0:
                _form(n, u, curvatures, system, buffers, equation)
                _factor(equation.matrix)
            _substitute(equation, row(buffers.vectors, rs.RESIDUAL))
            for k in range(system.used):
                x[k] += equation.vector[k]
                reached -= equation.vector[k] * buffers.vectors[rs.RESIDUAL, k]
        objective += reached
    return objective


@kernel
def descend(
    rows: rs.Rows,
    X: np.ndarray,
    curvatures: np.ndarray,
    system: rs.System,
    buffers: rs.Buffers,
    equation: NormalEquation,
    constraints: Constraints,
    stop: Stop,
) -> float:
    """Minimise each row's objective plus λ‖x‖₁ by coordinate descent (Friedman, Hastie and Tibshirani, 2010).

    A row stops once a cycle gains under tolerance² of its whole gain. Returns the objective.
    """
    A, r = equation.matrix, equation.vector
    objective = 0.0
    for u in range(len(X)):
        x, n = row(X, u), rs.unpack(rows, rows.starts[u], rows.ends[u], system, buffers)
        objective += rs.start(x, n, rows, u, system, buffers)
        _form(n, u, curvatures, system, buffers, equation)
        l1, gained = constraints.l1 + constraints.l1_per_count * rows.counts[u], 0.0
        for k in range(system.used):
            r[k] = buffers.vectors[rs.RESIDUAL, k]
        for _ in range(stop.steps):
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
            if gain <= stop.tolerance**2 * gained:
                break
        for k in range(constraints.rank):
            objective += l1 * abs(x[k])
    return objective


@kernel
def explain_rows(
    rows: rs.Rows,
    blank: np.ndarray,
    system: rs.System,
    buffers: rs.Buffers,
    equation: NormalEquation,
    explained: Explained,
    shares: Heaps,
) -> None:
    """For each target y, keep the largest terms of <x, y> = Σ_j yᵀA⁻¹y_j t_j, each with the edge from j added.

    This is the explanation of Hu, Koren and Volinsky (2008). `blank` is one row with its free columns at 0.
    """
    span, _ = rs.shape_of(system)
    z, s = row(buffers.vectors, rs.DIRECTION), row(buffers.numbers, rs.SCORE)
    current, n = -1, 0
    for i in range(len(explained.targets)):
        u = explained.owners[i]
        if u != current:
            current, n = u, rs.unpack(rows, rows.starts[u], rows.ends[u], system, buffers)
            rs.start(row(blank, 0), n, rows, u, system, buffers)
            _form(n, u, blank[:0], system, buffers, equation)
            _factor(equation.matrix)
            rs.start(row(blank, 0), n, rows, u, system, buffers)  # _form overwrote the COEFFICIENTs.
        _substitute(equation, row(explained.targets, i))
        for k in range(system.used):
            z[k] = equation.vector[k]
        dots(buffers.addresses, 0, n, span, z, s, False)
        first = rows.starts[u]
        for j in range(rows.ends[u] - first):
            item = rows.columns[first + j]
            edge = explained.weights[first + j] * edge_from(explained.links, item, explained.candidates[i])
            share = s[j] * buffers.numbers[rs.COEFFICIENT, j] + explained.gains[i] * edge
            offer(shares.scores[i], shares.labels[i], np.float32(share), item)


@helper
def _form(
    n: int, u: int, curvatures: np.ndarray, system: rs.System, buffers: rs.Buffers, equation: NormalEquation
) -> None:
    """Fill equation.matrix with A, with zeros for the fixed columns. Follows `rs.start`."""
    _, tile = rs.shape_of(system)
    w, e, free = row(buffers.numbers, rs.WEIGHT), row(buffers.numbers, rs.COEFFICIENT), row(system.terms, rs.FREE)
    A = equation.matrix
    for k in range(system.used):
        for other in range(k + 1):
            equation.summed[k, other] = 0
            A[k, other] = system.off_diagonal[k, other] if len(system.off_diagonal) else 0.0
    for lo in range(0, 0 if system.kind == rs.FULL else n, tile):
        hi = min(lo + tile, n)
        for k in range(system.used):
            for j in range(lo, hi):
                e[j] = w[j] * floats_at(buffers.addresses[j])[k]
            add_combination(buffers.addresses, lo, hi, k + 1, e, row(equation.summed, k))
        if hi == n or lo // tile % 64 == 63:  # Move to float64 before long sums lose their small terms.
            for k in range(system.used):
                for other in range(k + 1):
                    A[k, other] += equation.summed[k, other]
                    equation.summed[k, other] = 0
    for k in range(system.used):
        A[k, k] += buffers.vectors[rs.DIAGONAL, k]
        if len(curvatures):
            curvatures[u, k] = A[k, k]
        for other in range(k + 1):
            A[k, other] = A[other, k] = A[k, other] * free[k] * free[other]


@helper
def _factor(A: np.ndarray) -> None:
    """Replace A's lower triangle by its Cholesky factor, with the diagonal inverted, or 0 for a dependent column."""
    floor = 0.0
    for k in range(len(A)):
        floor += _NOISE * A[k, k]
    for k in range(len(A)):
        current = A[k]
        for other in range(k + 1):
            above, rest = A[other], current[other]
            for j in range(other):
                rest -= current[j] * above[j]
            if other < k:
                current[other] = rest * above[other]
            else:
                current[k] = 1 / np.sqrt(rest) if rest > _DEPENDENT * current[k] + floor else 0.0


@helper
def _substitute(equation: NormalEquation, given: Any) -> None:
    """Set equation.vector to A⁻¹ given, from the Cholesky factor."""
    L, v = equation.matrix, equation.vector
    for k in range(len(L)):
        current, rest = L[k], np.float64(given[k])
        for j in range(k):
            rest -= current[j] * v[j]
        v[k] = rest * current[k]
    for k in range(len(L) - 1, -1, -1):
        current = L[k]
        v[k] = solved = v[k] * current[k]
        for j in range(k):
            v[j] -= current[j] * solved
