"""The linear system of one row, which every objective and solver shares.

With the other side's factors y fixed, a row x minimises

    xᵀ(G + D)x - 2 <prior, x> + Σ_j (w_j s_j² - 2 t_j s_j + c_j),     s_j = <x, y_j>

so it solves A x = prior + Σ_j t_j y_j with A = G + D + Σ_j w_j y_j y_jᵀ. A rating v gives

    EXPLICIT   w = 1                               t = (v - offset) gain      c = t²
    IMPLICIT   w = offset + gain |v|, 0 for v = 0  t = 1 + w if v > 0 else 0  c = t
    FULL       w = 0                               t = v gain                 c = t²
"""

from typing import Any, NamedTuple

import numpy as np

from mfspark.kernels.arrays import aligned_zeros, padded
from mfspark.kernels.compiling import helper
from mfspark.kernels.passes import AHEAD, GROUP, add_combination, add_squares, dots
from mfspark.kernels.simd import LANES, load, row, splat, store, total

EXPLICIT, IMPLICIT, FULL = range(3)

# The rows of System.terms.
CONSTANT, PER_COUNT, PER_VARIANCE, PRIOR, FREE = range(5)
# The rows of Buffers.vectors, once for each row that is being solved.
VECTORS = 6
RESIDUAL, DIAGONAL, CURVATURE, DIRECTION, PRODUCT, INVERSE = range(VECTORS)
# The rows of Buffers.numbers.
WEIGHT, TARGET, SCORE, COEFFICIENT = range(4)

_TILE_BYTES = 12 << 10  # The rated rows of a tile stay in the L1 cache between its passes.


class RatingTerms(NamedTuple):
    """Which of the three kinds of term a rating gives, and that kind's two numbers."""

    kind: int
    offset: float
    gain: float


class Rows(NamedTuple):
    """Row u rates `columns[starts[u]:ends[u]]`."""

    starts: np.ndarray
    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    """Each row's count, which D scales with."""
    priors: np.ndarray
    """Each row's stand-in for System.terms[PRIOR], (rows, width), or no rows where all share that."""

    def take(self, at: np.ndarray) -> "Rows":
        """The rows at these positions."""
        return self._replace(starts=self.starts[at], ends=self.ends[at], counts=self.counts[at])


class System(NamedTuple):
    """What the systems of all rows of one side share."""

    kind: int
    offset: float
    gain: float
    used: int
    """Leading columns of the factors that are not padding."""
    terms: np.ndarray
    """diag(G + D) is CONSTANT + count PER_COUNT + variance PER_VARIANCE, and FREE is 0 where x is fixed; (5, width)."""
    off_diagonal: np.ndarray
    """G without its diagonal, (width, width), or no rows where that is 0."""
    variance_column: int
    """The column of the other side whose squares, summed over the rated rows, multiply PER_VARIANCE."""


class Buffers(NamedTuple):
    """A task's scratch arrays, which the constants above index."""

    vectors: np.ndarray
    numbers: np.ndarray
    addresses: np.ndarray
    """The addresses of the unpacked cells' rated rows."""
    off_diagonal: np.ndarray
    """The addresses of the rows of System.off_diagonal."""
    other_side: tuple[int, int, int]
    """The other side's first address, bytes a row, and rows."""


def buffers_for(rows: Rows, Y: np.ndarray, system: System) -> Buffers:
    """Scratch arrays for solving against Y. They hold addresses, so Y and the system must outlive them."""
    longest = padded(int((rows.ends - rows.starts).max(initial=0)) + 2 * AHEAD)
    stride, shared = 4 * Y.shape[1], system.off_diagonal
    return Buffers(
        aligned_zeros(VECTORS, Y.shape[1]),
        aligned_zeros(4, longest),
        np.full(longest, Y.ctypes.data),
        shared.ctypes.data + stride * np.arange(min(len(shared), -(-system.used // GROUP) * GROUP)),
        (Y.ctypes.data, stride, len(Y)),
    )


@helper
def shape_of(system: System) -> tuple[int, int]:
    """The number of floats that a pass covers, and the number of rated rows in a tile."""
    span = (system.used + LANES - 1) // LANES * LANES
    return span, max(1, _TILE_BYTES // (64 * span)) * 16


@helper
def unpack(rows: Rows, lo: int, hi: int, system: System, buffers: Buffers) -> int:
    """Fill in the rated rows, weights and targets of cells lo to hi. Returns their number, padded to whole groups."""
    n, values, following = hi - lo, rows.values[lo:], rows.columns[lo:]
    w, t = row(buffers.numbers, WEIGHT), row(buffers.numbers, TARGET)
    # Running on into the next cells gives valid padding, and prefetches their rated rows.
    first, stride, _ = buffers.other_side
    for j in range(min(n + AHEAD + GROUP, len(following))):
        buffers.addresses[j] = first + np.int64(following[j]) * np.int32(stride)
    offset, gain = np.float32(system.offset), np.float32(system.gain)
    if system.kind == IMPLICIT:
        for j in range(n):
            w[j] = offset + gain * abs(values[j]) if values[j] != 0 else np.float32(0)
            t[j] = np.float32(1) + w[j] if values[j] > 0 else np.float32(0)
    else:
        for j in range(n):
            w[j] = system.kind == EXPLICIT
            t[j] = (values[j] - offset) * gain
    store(w, n, splat(0))
    store(t, n, splat(0))
    return (n + GROUP - 1) // GROUP * GROUP


@helper
def start(x: Any, n: int, rows: Rows, u: int, system: System, buffers: Buffers) -> float:
    """Set a row's RESIDUAL b - A x, DIAGONAL diag(G + D) and CURVATURE diag(Σ w y yᵀ), and return its objective."""
    clear(0, system, buffers)
    return add_ratings(x, n, 0.0, 0, system, buffers) + add_penalty(x, rows, u, 0, system, buffers)


@helper
def clear(base: int, system: System, buffers: Buffers) -> None:
    """Zero the sums of the row whose vectors begin at row `base` of the buffers."""
    for k in range(0, shape_of(system)[0], LANES):
        for vector in RESIDUAL, CURVATURE, PRODUCT:
            store(row(buffers.vectors, base + vector), k, splat(0))


@helper
def add_ratings(x: Any, n: int, objective: float, base: int, system: System, buffers: Buffers) -> float:
    """Add Σ (t - w s) y of n unpacked ratings to RESIDUAL and Σ w y² to CURVATURE, and their loss to `objective`."""
    span, tile = shape_of(system)
    w, t = row(buffers.numbers, WEIGHT), row(buffers.numbers, TARGET)
    s, e = row(buffers.numbers, SCORE), row(buffers.numbers, COEFFICIENT)
    for lo in range(0, n, tile):
        hi = min(lo + tile, n)
        dots(buffers.addresses, lo, hi, span, x, s, True)
        error = splat(0)
        for j in range(lo, hi, LANES):
            score, target = load(s, j), load(t, j)
            miss = target - load(w, j) * score
            store(e, j, miss)
            if system.kind == EXPLICIT:
                error = error + miss * miss
            else:
                error = error + (target if system.kind == IMPLICIT else target * target) - score * (target + miss)
        objective += total(error)
        add_combination(buffers.addresses, lo, hi, span, e, row(buffers.vectors, base + RESIDUAL))
        if system.kind != FULL:
            add_squares(buffers.addresses, lo, hi, span, w, row(buffers.vectors, base + CURVATURE))
    return objective


@helper
def add_penalty(x: Any, rows: Rows, u: int, base: int, system: System, buffers: Buffers) -> float:
    """Add prior - (G + D) x to RESIDUAL, set DIAGONAL, and return xᵀ(G + D)x - 2 <prior, x>."""
    span, _ = shape_of(system)
    r, shared = row(buffers.vectors, base + RESIDUAL), row(buffers.vectors, base + PRODUCT)
    add_combination(buffers.off_diagonal, 0, len(buffers.off_diagonal), span, x, shared)
    counted, variance, penalty = (
        splat(rows.counts[u]),
        splat(buffers.vectors[base + CURVATURE, system.variance_column]),
        splat(0),
    )
    priors = row(rows.priors, u) if len(rows.priors) else row(system.terms, PRIOR)
    for k in range(0, span, LANES):
        d = load(row(system.terms, CONSTANT), k) + counted * load(row(system.terms, PER_COUNT), k)
        d = d + variance * load(row(system.terms, PER_VARIANCE), k)
        prior = load(priors, k)
        pull = load(shared, k) + d * load(x, k) - prior
        store(row(buffers.vectors, base + DIAGONAL), k, d)
        store(r, k, load(r, k) - pull)
        penalty = penalty + (pull - prior) * load(x, k)
    return total(penalty)
