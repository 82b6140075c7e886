"""Warm-started, diagonally preconditioned conjugate gradients for each row's system.

A row passes over its neighbours once for each step. A short row finds them in the cache from the second pass on, and
is solved alone. Long rows are solved as a team: all pass over one stretch of the other side before any moves on to
the next, so that they share what is fetched from memory. A row's arithmetic is the same either way.
"""

from typing import Any, NamedTuple

import numpy as np

from mfspark.kernels import row_system as rs
from mfspark.kernels.arrays import aligned_zeros
from mfspark.kernels.compiling import helper, kernel
from mfspark.kernels.neighbours import add_combination, dots
from mfspark.kernels.simd import LANES, inverse_above, load, row, splat, store, total

NEAR_BYTES = 256 << 10
"""Neighbours up to this size are still in the L2 cache on the next pass."""

_LEAST_SHARING = 3  # A team pays if it uses each row of the other side this often.
_CELLS_A_VISIT = 128  # Fewer, and coming back to a row costs more than the sharing saves.
_ROUNDING = 1e-6  # Relative sizes under this are float32 noise, which a singular system would amplify.
_FLUSH = 1e-9  # Adding and subtracting this zeroes dying factors before they become slow denormals.


class _Team(NamedTuple):
    """The rows that are being solved together. Each array has an entry for each."""

    stretch: int
    """The rows of the other side in one stretch."""
    stretches: int
    cursors: np.ndarray
    """The next cell of the current pass."""
    sums: np.ndarray
    """What the pass has added up: the objective, or pᵀAp."""
    energies: np.ndarray
    """The preconditioned residual's; 0 once the row is solved."""
    goals: np.ndarray


def solve_rows(
    ratings: rs.Ratings,
    X: np.ndarray,
    curvatures: np.ndarray,
    system: rs.System,
    work: rs.Workspace,
    max_steps: int,
    tolerance: float,
) -> float:
    """Improve each row of X in place, until its residual has shrunk by `tolerance`. Returns the summed objective.

    If `curvatures` has rows, each gets its row's diagonal of A. With no steps it gets the residual instead.
    """
    lengths, (_, stride, others) = ratings.ends - ratings.starts, work.other_side
    members = stretches = 1
    if lengths.min() * stride > NEAR_BYTES and lengths.sum() >= _LEAST_SHARING * others:
        members, stretches = len(X), max(1, min(int(lengths.mean()) // _CELLS_A_VISIT, others * stride // NEAR_BYTES))
        work = work._replace(vectors=aligned_zeros(rs.VECTORS * members, X.shape[1]))
    team = _Team(-(-others // stretches), stretches, np.zeros(members, np.int64), *np.zeros((3, members)))
    return _solve_teams(ratings, X, curvatures, system, work, team, max_steps, tolerance)


@kernel
def _solve_teams(
    ratings: rs.Ratings,
    X: np.ndarray,
    curvatures: np.ndarray,
    system: rs.System,
    work: rs.Workspace,
    team: _Team,
    max_steps: int,
    tolerance: float,
) -> float:
    members, objective, n = len(team.sums), 0.0, 0
    tile = rs.shape_of(system)[1]
    for first in range(0, len(X), members):
        for m in range(members):
            rs.clear(rs.VECTORS * m, system, work)
            team.cursors[m], team.sums[m] = ratings.starts[first + m], 0.0

        for step in range(max_steps + 1):  # Step 0 finds the residuals.
            for stretch in range(team.stretches):
                for m in range(members):
                    lo, end, own = team.cursors[m], ratings.ends[first + m], rs.VECTORS * m
                    hi = end if stretch == team.stretches - 1 else lo
                    while hi < end and ratings.columns[hi] < (stretch + 1) * team.stretch:
                        hi = min(hi + tile, end)
                    if hi == lo:
                        continue
                    team.cursors[m] = hi
                    if step == 0 or members > 1 or team.stretches > 1:
                        n = rs.unpack(ratings, lo, hi, system, work)
                    if step == 0:
                        team.sums[m] = rs.add_ratings(row(X, first + m), n, team.sums[m], own, system, work)
                    else:
                        far = members > 1 or n * work.other_side[1] > NEAR_BYTES
                        team.sums[m] = _multiply_ratings(n, team.sums[m], own, far, step == max_steps, system, work)

            solved = True
            for m in range(members):
                u, own = first + m, rs.VECTORS * m
                if step == 0:
                    objective += team.sums[m] + rs.add_penalty(row(X, u), ratings.counts[u], own, system, work)
                    energy, size = _precondition(row(X, u), own, system, work)
                    team.energies[m], team.goals[m] = energy, max(energy * tolerance**2, (energy + size) * _ROUNDING**2)
                    for k in range(curvatures.shape[1] if len(curvatures) else 0):
                        curvatures[u, k] = work.vectors[own + (rs.CURVATURE if max_steps else rs.RESIDUAL), k]
                elif team.energies[m] > team.goals[m]:
                    gain, team.energies[m] = _advance(row(X, u), team.energies[m], team.sums[m], own, system, work)
                    objective -= gain
                if step < max_steps and team.energies[m] > team.goals[m]:
                    team.sums[m], solved = _multiply_shared(own, system, work), False
                    team.cursors[m] = ratings.ends[u] if system.kind == rs.FULL else ratings.starts[u]
            if solved:
                break
    return objective


@helper
def _precondition(x: Any, own: int, system: rs.System, work: rs.Workspace) -> tuple[float, float]:
    """Make CURVATURE all of diag(A), and set its INVERSE and the DIRECTION. Returns the energy and xᵀ diag(A) x."""
    span, free = rs.shape_of(system)[0], row(system.terms, rs.FREE)
    r, p = row(work.vectors, own + rs.RESIDUAL), row(work.vectors, own + rs.DIRECTION)
    curvature, trace = row(work.vectors, own + rs.CURVATURE), splat(0)
    size = energy = splat(0)
    for k in range(0, span, LANES):
        a = load(row(work.vectors, own + rs.DIAGONAL), k) + load(curvature, k)
        store(curvature, k, a)
        trace, size = trace + a * load(free, k), size + a * load(x, k) * load(x, k)
    floor = splat(total(trace) * _ROUNDING**2)
    for k in range(0, span, LANES):
        scale = inverse_above(load(curvature, k), floor) * load(free, k)
        store(row(work.vectors, own + rs.INVERSE), k, scale)
        store(p, k, scale * load(r, k))
        energy = energy + load(p, k) * load(r, k)
    return total(energy), total(size)


@helper
def _multiply_shared(own: int, system: rs.System, work: rs.Workspace) -> float:
    """Set PRODUCT = (G + D) p, and return pᵀ times that."""
    span, bend = rs.shape_of(system)[0], splat(0)
    p, q = row(work.vectors, own + rs.DIRECTION), row(work.vectors, own + rs.PRODUCT)
    for k in range(0, span, LANES):
        store(q, k, load(row(work.vectors, own + rs.DIAGONAL), k) * load(p, k))
    add_combination(work.off_diagonal, 0, len(work.off_diagonal), span, p, q)
    for k in range(0, span, LANES):
        bend = bend + load(p, k) * load(q, k)
    return total(bend)


@helper
def _multiply_ratings(
    n: int, bend: float, own: int, far: bool, last: bool, system: rs.System, work: rs.Workspace
) -> float:
    """Add the unpacked cells' part of pᵀAp to `bend`, and of A p to PRODUCT, which the last step does without."""
    span, tile = rs.shape_of(system)
    w, s, e = row(work.numbers, rs.WEIGHT), row(work.numbers, rs.SCORE), row(work.numbers, rs.COEFFICIENT)
    for lo in range(0, n, tile):
        hi = min(lo + tile, n)
        dots(work.neighbours, lo, hi, span, row(work.vectors, own + rs.DIRECTION), s, far)
        part = splat(0)
        for j in range(lo, hi, LANES):
            store(e, j, load(w, j) * load(s, j))
            part = part + load(e, j) * load(s, j)
        bend += total(part)
        if not last:
            add_combination(work.neighbours, lo, hi, span, e, row(work.vectors, own + rs.PRODUCT))
    return bend


@helper
def _advance(
    x: Any, energy: float, bend: float, own: int, system: rs.System, work: rs.Workspace
) -> tuple[float, float]:
    """Move x to the best point along p, and turn p. Returns the objective's gain and the new energy."""
    span, inverse = rs.shape_of(system)[0], row(work.vectors, own + rs.INVERSE)
    r, p = row(work.vectors, own + rs.RESIDUAL), row(work.vectors, own + rs.DIRECTION)
    diagonal_bend = left = splat(0)
    for k in range(0, span, LANES):
        diagonal_bend = diagonal_bend + load(p, k) * load(p, k) * load(row(work.vectors, own + rs.CURVATURE), k)
    if bend <= total(diagonal_bend) * _ROUNDING:
        return 0.0, 0.0
    length = splat(energy / bend)
    for k in range(0, span, LANES):
        store(x, k, load(x, k) + length * load(p, k) + splat(_FLUSH) - splat(_FLUSH))
        store(r, k, load(r, k) - length * load(row(work.vectors, own + rs.PRODUCT), k))
        left = left + load(r, k) * load(r, k) * load(inverse, k)
    keep = splat(total(left) / energy)
    for k in range(0, span, LANES):
        store(p, k, load(inverse, k) * load(r, k) + keep * load(p, k))
    return energy * energy / bend, np.float64(total(left))
