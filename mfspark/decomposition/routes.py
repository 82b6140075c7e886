"""Three ways to the top right singular vectors of M, chosen by its shape."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg

from mfspark.blocks.resources import Resources, machine_memory
from mfspark.blocks.workspace import Workspace
from mfspark.decomposition.centring import Centring, gram_matrix
from mfspark.decomposition.iterative import Eigenpairs, Goal, combined, inner, top_eigenpairs, working_bytes
from mfspark.decomposition.matrix import Chunk, Matrix
from mfspark.decomposition.products import Broadcast, Formed, Product, Routed, Vectors
from mfspark.errors import InputError
from mfspark.options.decomposition import Svd
from mfspark.progress import Progress

GRAM_SIDE = 4096
"""Past this, solving the Gram matrix on the driver takes longer than iterating."""

_GRAM_SIDE_FOR_MANY = 12_000
_MANY_COMPONENTS = 256
_CHEAP_SIDE = 1024
_PROBES = 32
_FEW_PASSES = 300
_QUICK_SIDE = 1800
_FEW_COMPONENTS = 96


@dataclass(frozen=True)
class Directions:
    squares: np.ndarray
    """The squared singular values, falling."""
    vectors: np.ndarray
    total: float
    """‖M‖²."""
    similarity_error: float
    """‖MMᵀ - YYᵀ‖ for Y = M vectors."""
    account: dict[str, Any] = field(default_factory=dict)


def top_directions(matrix: Matrix, centring: Centring, options: Svd, centred: bool, exchange: str) -> Directions:
    route = _choose(matrix, options)
    if route == "iterative":
        return _iterate(matrix, centring, options, exchange)
    if route == "columns":
        return _solve(gram_matrix(matrix, centring), matrix, options, "columns")
    flipped = matrix.transposed(centring.adjusted)
    gram = gram_matrix(flipped, Centring.of(flipped, centre=False))
    if centred:  # Centring the columns of C centres both sides of CCᵀ.
        gram -= gram.mean(0)
        gram -= gram.mean(1, keepdims=True)
    left = _solve(gram, matrix, options, "rows")
    weights = left.vectors - left.vectors.mean(0) * centred

    def project(chunks: Iterable[Chunk], by: np.ndarray) -> list[np.ndarray]:
        return [chunk.data @ by for chunk in chunks]

    parts = flipped.chunks.map(project, flipped.chunks.share(weights)).reduce(
        list.__add__, 8 * matrix.columns * len(left.squares)
    )
    return Directions(left.squares, np.linalg.qr(np.vstack(parts))[0], left.total, left.similarity_error, left.account)


def surely_by_columns(least_rows: int, options: Svd, resources: Resources) -> int:
    """A matrix with up to this many columns will take the columns route."""
    widest = min(max(least_rows, _CHEAP_SIDE), GRAM_SIDE, _affordable_side(resources))
    return widest if options.route in ("auto", "columns") else 0


def _affordable_side(resources: Resources) -> int:
    return int((min(resources.task_memory, machine_memory() // 2) / 32) ** 0.5)


def _choose(matrix: Matrix, options: Svd) -> str:
    affordable = _affordable_side(matrix.chunks.workspace.resources)
    shorter = "columns" if matrix.columns <= max(matrix.rows, _CHEAP_SIDE) else "rows"
    route = shorter if options.route == "auto" else options.route
    side = matrix.columns if route == "columns" else matrix.rows
    if options.route == "auto":
        limit = _GRAM_SIDE_FOR_MANY if (options.rank or 0) > _MANY_COMPONENTS else GRAM_SIDE
        return route if side <= min(limit, affordable) else "iterative"
    if route != "iterative" and side > affordable:
        raise InputError(f"A Gram matrix of {side:,} {route} takes {8 * side**2 >> 20:,} MB a copy. Use --route auto.")
    return route


def _solve(gram: np.ndarray, matrix: Matrix, options: Svd, route: str) -> Directions:
    total, most = float(np.trace(gram)), min(matrix.rows, matrix.columns)
    squares, vectors = _top_of(gram, options.rank or most, matrix.chunks.workspace)
    count = options.rank or _enough(squares, total, options) or most
    squares, vectors = np.maximum(squares[:count], 0), vectors[:, :count]
    gram -= (vectors * squares) @ vectors.T
    return Directions(squares, vectors, total, float(linalg.norm(gram.ravel())), {"route": route})


def _top_of(gram: np.ndarray, count: int, workspace: Workspace) -> tuple[np.ndarray, np.ndarray]:
    """LAPACK's time grows with the side's cube, so a few pairs of a large matrix are iterated to the same accuracy."""
    side, goal = len(gram), Goal(count, tolerance=1e-15, most_passes=100, narrow=True, floor=1e-16)
    if side > _QUICK_SIDE and count <= _FEW_COMPONENTS:
        pairs = top_eigenpairs(Formed(workspace, gram), goal)
        if pairs.residual <= goal.tolerance:
            return pairs.values, _as_columns(pairs.vectors, side * count)
    values, vectors = linalg.eigh(gram, subset_by_index=(side - count, side - 1))
    return values[::-1], vectors[:, ::-1]


def _iterate(matrix: Matrix, centring: Centring, options: Svd, exchange: str) -> Directions:
    total, most = centring.total(matrix), min(matrix.rows, matrix.columns)
    count, passes = options.rank or min(16, most), 0
    while True:
        product = _product(matrix, centring, count, exchange)
        goal = Goal(count, options.residual, options.max_passes, narrow=options.max_passes > _FEW_PASSES)
        pairs = _converged(product, goal)
        passes += pairs.passes
        if enough := options.rank or _enough(pairs.values, total, options) or (count == most and most):
            break
        count = min(2 * count, most)
    kept = combined(np.eye(count)[:enough], [pairs.vectors])
    error = _norm_beside(product, kept, matrix.chunks.workspace.resources)
    account: dict[str, Any] = {"route": "iterative", "exchange": type(product).__name__.lower(), "passes": passes}
    account |= {"residual": pairs.residual, "similarity_error_is_estimate": True}
    vectors = _as_columns(kept, matrix.columns * enough)
    return Directions(np.maximum(pairs.values[:enough], 0), vectors, total, error, account)


def _norm_beside(product: Product, kept: Vectors, resources: Resources) -> float:
    """E‖Gz‖² = ‖G‖² for unit noise z; off the kept directions, that is the part of G that they miss."""
    probes, squares = product.noise(_PROBES, 1), 0.0
    weights = np.hstack([np.eye(_PROBES), -inner(probes, [kept])])
    for part in np.split(weights, 1 if 8 * product.size * _PROBES <= resources.broadcast_limit else 4):
        missed = product.times(combined(part, [probes, kept]))
        squares += np.trace(inner(missed, [missed]))
    return product.unit * float(np.sqrt(squares / _PROBES))


def _converged(product: Product, goal: Goal) -> Eigenpairs:
    progress = Progress("pass", goal.most_passes)
    pairs = top_eigenpairs(product, goal, lambda reached: progress.step(f"residual {reached:.1e}"))
    progress.close()
    if pairs.residual > goal.tolerance:
        raise InputError(
            f"The iterative route reached a residual of {pairs.residual:.1e} in {goal.most_passes} passes, not "
            f"{goal.tolerance:g}. A nearly flat spectrum takes many. Raise --max-passes or --residual."
        )
    return pairs


def _as_columns(vectors: Vectors, cells: int) -> np.ndarray:
    return np.hstack(vectors.map(lambda own: [own]).reduce(list.__add__, 8 * cells)).T


def _product(matrix: Matrix, centring: Centring, count: int, exchange: str) -> Product:
    resources, loadings = matrix.chunks.workspace.resources, 8 * matrix.columns * count
    if 3 * loadings > min(resources.task_memory, machine_memory() // 2):
        raise InputError(
            f"{count} components of {matrix.columns:,} columns take {loadings >> 20:,} MB, and the driver and each "
            f"task need room for three copies. Ask for fewer, or raise {resources.memory_setting}."
        )
    too_large = loadings > resources.broadcast_limit or working_bytes(matrix.columns, count) > machine_memory() // 4
    return (Routed if exchange == "routed" or (exchange == "auto" and too_large) else Broadcast)(matrix, centring)


def _enough(squares: np.ndarray, total: float, options: Svd) -> int:
    """The fewest components that reach --variance, or 0 if these don't."""
    reached = np.flatnonzero(np.cumsum(squares) >= ((options.variance or 0) - 1e-12) * total)
    return int(reached[0]) + 1 if len(reached) else 0
