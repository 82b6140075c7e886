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
# The rows of Workspace.vectors, once for each row that is being solved.
VECTORS = 6
RESIDUAL, DIAGONAL, CURVATURE, DIRECTION, PRODUCT, INVERSE = range(VECTORS)
# The rows of Workspace.numbers.
WEIGHT, TARGET, SCORE, COEFFICIENT = range(4)

_TILE_BYTES = 12 << 10  # The neighbours of a tile stay in the L1 cache between its passes.


class Ratings(NamedTuple):
    """Row u rates `columns[starts[u]:ends[u]]`."""

    starts: np.ndarray
    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    """The count that D scales with, for each row."""

    def take(self, rows: np.ndarray) -> "Ratings":
        return self._replace(starts=self.starts[rows], ends=self.ends[rows], counts=self.counts[rows])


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
    """The addresses of the unpacked cells' neighbours."""
    off_diagonal: np.ndarray
    """The addresses of the rows of System.off_diagonal."""
    other_side: tuple[int, int, int]
    """The other side's first address, bytes a row, and rows."""


def workspace(ratings: Ratings, Y: np.ndarray, system: System) -> Workspace:
    """Scratch arrays for solving against Y. They hold addresses, so Y and the system must outlive them."""
    longest = padded(int((ratings.ends - ratings.starts).max(initial=0)) + 2 * AHEAD)
    stride, shared = 4 * Y.shape[1], system.off_diagonal
    return Workspace(
        aligned_zeros(VECTORS, Y.shape[1]),
        aligned_zeros(4, longest),
        np.full(longest, Y.ctypes.data),
        shared.ctypes.data + stride * np.arange(min(len(shared), -(-system.used // GROUP) * GROUP)),
        (Y.ctypes.data, stride, len(Y)),
    )


@helper
def shape_of(system: System) -> tuple[int, int]:
    """(floats that a pass covers, neighbours in a tile)."""
    span = (system.used + LANES - 1) // LANES * LANES
    return span, max(1, _TILE_BYTES // (64 * span)) * 16


@helper
def unpack(ratings: Ratings, lo: int, hi: int, system: System, work: Workspace) -> int:
    """Fill in the neighbours, weights and targets of cells lo to hi. Returns their number, padded to whole groups."""
    n, values, following = hi - lo, ratings.values[lo:], ratings.columns[lo:]
    w, t = row(work.numbers, WEIGHT), row(work.numbers, TARGET)
    # Running on into the next cells gives valid padding, and prefetches their neighbours.
    base, stride, _ = work.other_side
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
    clear(0, system, work)
    return add_ratings(x, n, 0.0, 0, system, work) + add_penalty(x, count, 0, system, work)


@helper
def clear(own: int, system: System, work: Workspace) -> None:
    """The first part of `start`, for the row whose vectors begin at `own`."""
    for k in range(0, shape_of(system)[0], LANES):
        for vector in RESIDUAL, CURVATURE, PRODUCT:
            store(row(work.vectors, own + vector), k, splat(0))


@helper
def add_ratings(x: Any, n: int, objective: float, own: int, system: System, work: Workspace) -> float:
    """The second, for the n cells that are unpacked. Returns `objective` with their part added."""
    span, tile = shape_of(system)
    w, t = row(work.numbers, WEIGHT), row(work.numbers, TARGET)
    s, e = row(work.numbers, SCORE), row(work.numbers, COEFFICIENT)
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
        add_combination(work.neighbours, lo, hi, span, e, row(work.vectors, own + RESIDUAL))
        if system.kind != FULL:
            add_squares(work.neighbours, lo, hi, span, w, row(work.vectors, own + CURVATURE))
    return objective


@helper
def add_penalty(x: Any, count: int, own: int, system: System, work: Workspace) -> float:
    """The last: the terms in G, D and the prior."""
    span, _ = shape_of(system)
    r, shared = row(work.vectors, own + RESIDUAL), row(work.vectors, own + PRODUCT)
    add_combination(work.off_diagonal, 0, len(work.off_diagonal), span, x, shared)
    counted, doubt, penalty = splat(count), splat(work.vectors[own + CURVATURE, system.doubt_column]), splat(0)
    for k in range(0, span, LANES):
        d = load(row(system.terms, CONSTANT), k) + counted * load(row(system.terms, PER_COUNT), k)
        d = d + doubt * load(row(system.terms, PER_DOUBT), k)
        prior = load(row(system.terms, PRIOR), k)
        pull = load(shared, k) + d * load(x, k) - prior
        store(row(work.vectors, own + DIAGONAL), k, d)
        store(r, k, load(r, k) - pull)
        penalty = penalty + (pull - prior) * load(x, k)
    return total(penalty)
