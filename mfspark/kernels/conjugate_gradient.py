"""Warm-started, diagonally preconditioned conjugate gradients for each row's system."""

import numpy as np

from mfspark.kernels import row_system as rs
from mfspark.kernels.compiling import helper, kernel
from mfspark.kernels.neighbours import add_combination, dots
from mfspark.kernels.simd import LANES, inverse_above, load, row, splat, store, total

_NEAR_BYTES = 256 << 10  # Neighbours up to this size are still in the L2 cache on the next pass.
_ROUNDING = 1e-6  # Relative sizes under this are float32 noise, which a singular system would amplify.
_FLUSH = 1e-9  # Adding and subtracting this zeroes dying factors before they become slow denormals.


@kernel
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
    span, _ = rs.shape_of(system)
    r, p, q = row(work.vectors, rs.RESIDUAL), row(work.vectors, rs.DIRECTION), row(work.vectors, rs.PRODUCT)
    inverse, diagonal = row(work.vectors, rs.INVERSE), row(work.vectors, rs.DIAGONAL)
    curvature, free = row(work.vectors, rs.CURVATURE), row(system.terms, rs.FREE)
    objective = 0.0
    for u in range(len(X)):
        x = row(X, u)
        n = rs.unpack(ratings, u, system, work)
        objective += rs.start(x, n, ratings.counts[u], system, work)

        trace = size = splat(0)
        for k in range(0, span, LANES):
            a = load(diagonal, k) + load(curvature, k)
            store(curvature, k, a)
            trace = trace + a * load(free, k)
            size = size + a * load(x, k) * load(x, k)
            if len(curvatures):
                store(row(curvatures, u), k, a if max_steps else load(r, k))
        floor, energy = splat(total(trace) * _ROUNDING**2), splat(0)
        for k in range(0, span, LANES):
            scale = inverse_above(load(curvature, k), floor) * load(free, k)
            store(inverse, k, scale)
            store(p, k, scale * load(r, k))
            energy = energy + load(p, k) * load(r, k)
        rz = total(energy)
        enough = max(rz * tolerance**2, (rz + total(size)) * _ROUNDING**2)

        for step in range(max_steps):
            if rz <= enough:
                break
            last = step == max_steps - 1
            bend, bend_of_diagonal = _multiply(0 if system.kind == rs.FULL else n, system, work, last)
            if bend <= bend_of_diagonal * _ROUNDING:
                break
            objective -= np.float64(rz) * rz / bend
            length, energy = splat(rz / bend), splat(0)
            for k in range(0, span, LANES):
                store(x, k, load(x, k) + length * load(p, k) + splat(_FLUSH) - splat(_FLUSH))
                left = load(r, k) - length * load(q, k)
                store(r, k, left)
                energy = energy + left * left * load(inverse, k)
            keep, rz = splat(total(energy) / rz), total(energy)
            for k in range(0, span, LANES):
                store(p, k, load(inverse, k) * load(r, k) + keep * load(p, k))
    return objective


@helper
def _multiply(n: int, system: rs.System, work: rs.Workspace, last: bool) -> tuple[float, float]:
    """Return (pᵀAp, pᵀ diag(A) p) and set PRODUCT = A p, which the last step does without."""
    span, tile = rs.shape_of(system)
    p, q = row(work.vectors, rs.DIRECTION), row(work.vectors, rs.PRODUCT)
    w, s, e = row(work.numbers, rs.WEIGHT), row(work.numbers, rs.SCORE), row(work.numbers, rs.COEFFICIENT)
    for k in range(0, span, LANES):
        store(q, k, load(row(work.vectors, rs.DIAGONAL), k) * load(p, k))
    add_combination(work.off_diagonal, 0, len(work.off_diagonal), span, p, q)
    shared = plain = splat(0)
    for k in range(0, span, LANES):
        shared = shared + load(p, k) * load(q, k)
        plain = plain + load(p, k) * load(p, k) * load(row(work.vectors, rs.CURVATURE), k)

    bend = np.float64(total(shared))
    for lo in range(0, n, tile):
        hi = min(lo + tile, n)
        dots(work.neighbours, lo, hi, span, p, s, 4 * n * span > _NEAR_BYTES)
        part = splat(0)
        for j in range(lo, hi, LANES):
            store(e, j, load(w, j) * load(s, j))
            part = part + load(e, j) * load(s, j)
        bend += total(part)
        if not last:
            add_combination(work.neighbours, lo, hi, span, e, q)
    return bend, total(plain)
