"""Warm-started, diagonally preconditioned conjugate gradients for each row's system A x = b.

This is the solver of Takács, Pilászy and Tikk (2011), "Applications of the conjugate gradient method for implicit
feedback collaborative filtering".

A row passes over its rated rows once for each step. A short row finds them in the cache from the second pass on, and
is solved alone. Long rows are solved as a batch: all pass over one stretch of the other side before any moves on to
the next, so that they share what is fetched from memory. A row's arithmetic is the same either way.
"""

from typing import Any, NamedTuple

import numpy as np

from mfspark.kernels import row_system as rs
from mfspark.kernels.arrays import aligned_zeros
from mfspark.kernels.compiling import helper, kernel
from mfspark.kernels.direct import Stop
from mfspark.kernels.passes import add_combination, dots
from mfspark.kernels.simd import LANES, inverse_above, load, row, splat, store, total

NEAR_BYTES = 256 << 10
"""Rated rows up to this size are still in the L2 cache on the next pass."""

_LEAST_SHARING = 3  # A batch pays if it uses each row of the other side this often.
_CELLS_A_VISIT = 128  # Fewer, and coming back to a row costs more than the sharing saves.
_ROUNDING = 1e-6  # Relative sizes under this are float32 noise, which a singular system would amplify.
_FLUSH = 1e-9  # Adding and subtracting this zeroes dying factors before they become slow denormals.


class _Batch(NamedTuple):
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
    rows: rs.Rows,
    X: np.ndarray,
    curvatures: np.ndarray,
    system: rs.System,
    buffers: rs.Buffers,
    stop: Stop,
) -> float:
    """Improve each row of X in place, until its residual is `stop.tolerance` of what it was. Returns the objective.

    If `curvatures` has rows, each gets its row's diagonal of A. With no steps it gets the residual instead.
    """
    lengths, (_, stride, others) = rows.ends - rows.starts, buffers.other_side
    members = stretches = 1
    if lengths.min() * stride > NEAR_BYTES and lengths.sum() >= _LEAST_SHARING * others:
        members, stretches = len(X), max(1, min(int(lengths.mean()) // _CELLS_A_VISIT, others * stride // NEAR_BYTES))
        buffers = buffers._replace(vectors=aligned_zeros(rs.VECTORS * members, X.shape[1]))
    batch = _Batch(-(-others // stretches), stretches, np.zeros(members, np.int64), *np.zeros((3, members)))
    return _solve_batches(rows, X, curvatures, system, buffers, batch, stop)


@kernel
def _solve_batches(
    rows: rs.Rows,
    X: np.ndarray,
    curvatures: np.ndarray,
    system: rs.System,
    buffers: rs.Buffers,
    batch: _Batch,
    stop: Stop,
) -> float:
    members, objective, n = len(batch.sums), 0.0, 0
    tile, (max_steps, tolerance) = rs.shape_of(system)[1], stop
    for first in range(0, len(X), members):
        for m in range(members):
            rs.clear(rs.VECTORS * m, system, buffers)
            batch.cursors[m], batch.sums[m] = rows.starts[first + m], 0.0

        for step in range(max_steps + 1):  # Step 0 finds the residuals.
            for stretch in range(batch.stretches):
                for m in range(members):
                    lo, end, base = batch.cursors[m], rows.ends[first + m], rs.VECTORS * m
                    hi = end if stretch == batch.stretches - 1 else lo
                    while hi < end and rows.columns[hi] < (stretch + 1) * batch.stretch:
                        hi = min(hi + tile, end)
                    if hi == lo:
                        continue
                    batch.cursors[m] = hi
                    if step == 0 or members > 1 or batch.stretches > 1:
                        n = rs.unpack(rows, lo, hi, system, buffers)
                    if step == 0:
                        batch.sums[m] = rs.add_ratings(row(X, first + m), n, batch.sums[m], base, system, buffers)
                    else:
                        far = members > 1 or n * buffers.other_side[1] > NEAR_BYTES
                        batch.sums[m] = _multiply_ratings(
                            n, batch.sums[m], base, far, step == max_steps, system, buffers
                        )

            solved = True
            for m in range(members):
                u, base = first + m, rs.VECTORS * m
                if step == 0:
                    objective += batch.sums[m] + rs.add_penalty(row(X, u), rows, u, base, system, buffers)
                    energy, size = _precondition(row(X, u), base, system, buffers)
                    batch.energies[m], batch.goals[m] = (
                        energy,
                        max(energy * tolerance**2, (energy + size) * _ROUNDING**2),
                    )
                    for k in range(curvatures.shape[1] if len(curvatures) else 0):
                        curvatures[u, k] = buffers.vectors[base + (rs.CURVATURE if max_steps else rs.RESIDUAL), k]
                elif batch.energies[m] > batch.goals[m]:
                    gain, batch.energies[m] = _advance(
                        row(X, u), batch.energies[m], batch.sums[m], base, system, buffers
                    )
                    objective -= gain
                if step < max_steps and batch.energies[m] > batch.goals[m]:
                    batch.sums[m], solved = _multiply_shared(base, system, buffers), False
                    batch.cursors[m] = rows.ends[u] if system.kind == rs.FULL else rows.starts[u]
            if solved:
                break
    return objective


@helper
def _precondition(x: Any, base: int, system: rs.System, buffers: rs.Buffers) -> tuple[float, float]:
    """Make CURVATURE all of diag(A), and set its INVERSE and the DIRECTION. Returns the energy and xᵀ diag(A) x."""
    span, free = rs.shape_of(system)[0], row(system.terms, rs.FREE)
    r, p = row(buffers.vectors, base + rs.RESIDUAL), row(buffers.vectors, base + rs.DIRECTION)
    curvature, trace = row(buffers.vectors, base + rs.CURVATURE), splat(0)
    size = energy = splat(0)
    for k in range(0, span, LANES):
        a = load(row(buffers.vectors, base + rs.DIAGONAL), k) + load(curvature, k)
        store(curvature, k, a)
        trace, size = trace + a * load(free, k), size + a * load(x, k) * load(x, k)
    floor = splat(total(trace) * _ROUNDING**2)
    for k in range(0, span, LANES):
        scale = inverse_above(load(curvature, k), floor) * load(free, k)
        store(row(buffers.vectors, base + rs.INVERSE), k, scale)
        store(p, k, scale * load(r, k))
        energy = energy + load(p, k) * load(r, k)
    return total(energy), total(size)


@helper
def _multiply_shared(base: int, system: rs.System, buffers: rs.Buffers) -> float:
    """Set PRODUCT = (G + D) p, and return pᵀ times that."""
    span, pAp = rs.shape_of(system)[0], splat(0)
    p, q = row(buffers.vectors, base + rs.DIRECTION), row(buffers.vectors, base + rs.PRODUCT)
    for k in range(0, span, LANES):
        store(q, k, load(row(buffers.vectors, base + rs.DIAGONAL), k) * load(p, k))
    add_combination(buffers.off_diagonal, 0, len(buffers.off_diagonal), span, p, q)
    for k in range(0, span, LANES):
        pAp = pAp + load(p, k) * load(q, k)
    return total(pAp)


@helper
def _multiply_ratings(
    n: int, pAp: float, base: int, far: bool, last: bool, system: rs.System, buffers: rs.Buffers
) -> float:
    """Add the unpacked cells' part of pᵀAp to `pAp`, and of A p to PRODUCT, which the last step does without."""
    span, tile = rs.shape_of(system)
    w, s, e = row(buffers.numbers, rs.WEIGHT), row(buffers.numbers, rs.SCORE), row(buffers.numbers, rs.COEFFICIENT)
    for lo in range(0, n, tile):
        hi = min(lo + tile, n)
        dots(buffers.addresses, lo, hi, span, row(buffers.vectors, base + rs.DIRECTION), s, far)
        part = splat(0)
        for j in range(lo, hi, LANES):
            store(e, j, load(w, j) * load(s, j))
            part = part + load(e, j) * load(s, j)
        pAp += total(part)
        if not last:
            add_combination(buffers.addresses, lo, hi, span, e, row(buffers.vectors, base + rs.PRODUCT))
    return pAp


@helper
def _advance(
    x: Any, energy: float, pAp: float, base: int, system: rs.System, buffers: rs.Buffers
) -> tuple[float, float]:
    """Move x to the best point along p, and make p the next direction. Returns the gain and the new energy."""
    span, inverse = rs.shape_of(system)[0], row(buffers.vectors, base + rs.INVERSE)
    r, p = row(buffers.vectors, base + rs.RESIDUAL), row(buffers.vectors, base + rs.DIRECTION)
    diagonal_pAp = left = splat(0)
    for k in range(0, span, LANES):
        diagonal_pAp = diagonal_pAp + load(p, k) * load(p, k) * load(row(buffers.vectors, base + rs.CURVATURE), k)
    if pAp <= total(diagonal_pAp) * _ROUNDING:
        return 0.0, 0.0
    length = splat(energy / pAp)
    for k in range(0, span, LANES):
        store(x, k, load(x, k) + length * load(p, k) + splat(_FLUSH) - splat(_FLUSH))
        store(r, k, load(r, k) - length * load(row(buffers.vectors, base + rs.PRODUCT), k))
        left = left + load(r, k) * load(r, k) * load(inverse, k)
    keep = splat(total(left) / energy)
    for k in range(0, span, LANES):
        store(p, k, load(inverse, k) * load(r, k) + keep * load(p, k))
    return energy * energy / pAp, np.float64(total(left))
