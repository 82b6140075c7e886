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
from mfspark.kernels.neighbours import AHEAD, GROUP, add_combination, add_squares, dots
from mfspark.kernels.simd import LANES, load, row, splat, store, total

EXPLICIT, IMPLICIT, FULL = range(3)

# The rows of System.terms.
CONSTANT, PER_COUNT, PER_DOUBT, PRIOR, FREE = range(5)
# The rows of Workspace.vectors.
RESIDUAL, DIAGONAL, CURVATURE, DIRECTION, PRODUCT, INVERSE = range(6)
# The rows of Workspace.numbers.
WEIGHT, TARGET, SCORE, COEFFICIENT = range(4)

_TILE_BYTES = 12 << 10  # The neighbours of a tile stay in the L1 cache between its passes.


class Ratings(NamedTuple):
    """Compressed sparse rows: row u rates `columns[starts[u]:starts[u + 1]]`."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    """The count that D scales with, for each row."""


class System(NamedTuple):
    kind: int
    offset: float
    gain: float
    used: int
    """Leading columns of the factors that are not padding."""
    terms: np.ndarray
    """(5, width): diag(G + D) is CONSTANT + count PER_COUNT + doubt PER_DOUBT. FREE is 0 where x is held fixed."""
    off_diagonal: np.ndarray
    """(width, width): G without its diagonal; no rows where that is 0."""
    doubt_column: int
    """A row's doubt is the sum of squares of this column over its neighbours."""


class Workspace(NamedTuple):
    vectors: np.ndarray
    numbers: np.ndarray
    neighbours: np.ndarray
    """The addresses of the current row's neighbours."""
    off_diagonal: np.ndarray
    """The addresses of the rows of System.off_diagonal."""
    other_side: tuple[int, int]
    """The other side's first address, and its bytes a row."""


def workspace(ratings: Ratings, Y: np.ndarray, system: System) -> Workspace:
    """Scratch arrays for solving against Y. They hold addresses, so Y and the system must outlive them."""
    longest = padded(int(np.diff(ratings.starts).max(initial=0)) + 2 * AHEAD)
    stride, shared = 4 * Y.shape[1], system.off_diagonal
    return Workspace(
        aligned_zeros(6, Y.shape[1]),
        aligned_zeros(4, longest),
        np.full(longest, Y.ctypes.data),
        shared.ctypes.data + stride * np.arange(min(len(shared), -(-system.used // GROUP) * GROUP)),
        (Y.ctypes.data, stride),
    )


@helper
def shape_of(system: System) -> tuple[int, int]:
    """(floats that a pass covers, neighbours in a tile)."""
    span = (system.used + LANES - 1) // LANES * LANES
    return span, max(1, _TILE_BYTES // (64 * span)) * 16


@helper
def unpack(ratings: Ratings, u: int, system: System, work: Workspace) -> int:
    """Fill in row u's neighbours, weights and targets. Returns their number, padded to whole groups."""
    lo = ratings.starts[u]
    n = ratings.starts[u + 1] - lo
    values, following = ratings.values[lo:], ratings.columns[lo:]
    w, t = row(work.numbers, WEIGHT), row(work.numbers, TARGET)
    # Running on into the next row gives valid padding, and prefetches that row's first neighbours.
    base, stride = work.other_side
    for j in range(min(n + AHEAD + GROUP, len(following))):
        work.neighbours[j] = base + np.int64(following[j]) * np.int32(stride)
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
def start(x: Any, n: int, count: int, system: System, work: Workspace) -> float:
    """Set the RESIDUAL of x, DIAGONAL (of G + D) and CURVATURE (of the rest of A); return its objective."""
    span, tile = shape_of(system)
    r, diagonal, curvature = row(work.vectors, RESIDUAL), row(work.vectors, DIAGONAL), row(work.vectors, CURVATURE)
    w, t = row(work.numbers, WEIGHT), row(work.numbers, TARGET)
    s, e = row(work.numbers, SCORE), row(work.numbers, COEFFICIENT)
    shared = row(work.vectors, PRODUCT)
    for k in range(0, span, LANES):
        store(r, k, splat(0)), store(curvature, k, splat(0)), store(shared, k, splat(0))

    objective = 0.0
    for lo in range(0, n, tile):
        hi = min(lo + tile, n)
        dots(work.neighbours, lo, hi, span, x, s, True)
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
        add_combination(work.neighbours, lo, hi, span, e, r)
        if system.kind != FULL:
            add_squares(work.neighbours, lo, hi, span, w, curvature)

    add_combination(work.off_diagonal, 0, len(work.off_diagonal), span, x, shared)
    counted, doubt, penalty = splat(count), splat(curvature[system.doubt_column]), splat(0)
    for k in range(0, span, LANES):
        d = load(row(system.terms, CONSTANT), k) + counted * load(row(system.terms, PER_COUNT), k)
        d = d + doubt * load(row(system.terms, PER_DOUBT), k)
        prior = load(row(system.terms, PRIOR), k)
        pull = load(shared, k) + d * load(x, k) - prior
        store(diagonal, k, d)
        store(r, k, load(r, k) - pull)
        penalty = penalty + (pull - prior) * load(x, k)
    return objective + total(penalty)
