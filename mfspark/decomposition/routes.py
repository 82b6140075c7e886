"""Three ways to the top right singular vectors of M, chosen by its shape."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from mfspark.decomposition.centring import Centring, gram_matrix
from mfspark.decomposition.iterative import Eigenpairs, Goal, combined, inner, top_eigenpairs, working_bytes
from mfspark.decomposition.matrix import Chunk, Matrix
from mfspark.decomposition.products import DistributedProduct, FormedProduct, Product, Vectors
from mfspark.engines.resources import Resources, machine_memory
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.json_types import Json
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
    """The top right singular vectors of M, (columns, rank), with the report's `account` of how they were found."""

    squares: np.ndarray
    """The squared singular values, falling."""
    vectors: np.ndarray
    total: float
    """‖M‖²."""
    similarity_error: float
    """‖MMᵀ - YYᵀ‖ for Y = M vectors."""
    account: Json = field(default_factory=dict)


def top_directions(matrix: Matrix, centring: Centring, options: Svd, centred: bool, exchange: str) -> Directions:
    """The top directions of a matrix, by the route that suits its shape."""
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

    parts = flipped.chunks.map(project, flipped.chunks.broadcast(weights)).reduce(
        list.__add__, 8 * matrix.columns * len(left.squares)
    )
    return Directions(left.squares, np.linalg.qr(np.vstack(parts))[0], left.total, left.similarity_error, left.account)


def surely_by_columns(least_rows: int, options: Svd, resources: Resources) -> int:
    """The most columns with which a matrix of at least this many rows is sure to take the columns route."""
    widest = min(max(least_rows, _CHEAP_SIDE), GRAM_SIDE, _affordable_side(resources))
    return widest if options.route in ("auto", "columns") else 0


def _affordable_side(resources: Resources) -> int:
    return int((min(resources.task_memory, machine_memory() // 2) / 32) ** 0.5)


def _choose(matrix: Matrix, options: Svd) -> str:
    affordable = _affordable_side(matrix.chunks.engine.resources)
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
    squares, vectors = _top_of(gram, options.rank or most, matrix.chunks.engine)
    count = options.rank or _enough(squares, total, options) or most
    squares, vectors = np.maximum(squares[:count], 0), vectors[:, :count]
    gram -= (vectors * squares) @ vectors.T
    return Directions(squares, vectors, total, float(linalg.norm(gram.ravel())), {"route": route})


def _top_of(gram: np.ndarray, count: int, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    """The top eigenpairs of a Gram matrix. A few of a large one are iterated, as LAPACK's time is cubic."""
    side, goal = len(gram), Goal(count, tolerance=1e-15, most_passes=100, narrow=True, floor=1e-16)
    if side > _QUICK_SIDE and count <= _FEW_COMPONENTS:
        pairs = top_eigenpairs(FormedProduct(engine.driver, gram), goal)
        if pairs.residual <= goal.tolerance:
            return pairs.values, _as_columns(pairs.vectors, side * count)
    values, vectors = linalg.eigh(gram, subset_by_index=(side - count, side - 1))
    return values[::-1], vectors[:, ::-1]


def _iterate(matrix: Matrix, centring: Centring, options: Svd, exchange: str) -> Directions:
    total, most = centring.total(matrix), min(matrix.rows, matrix.columns)
    count, passes = options.rank or min(16, most), 0
    while True:
        routed = _is_routed(matrix, count, exchange)
        product = DistributedProduct(matrix, centring, routed)
        goal = Goal(count, options.residual, options.max_passes, narrow=options.max_passes > _FEW_PASSES)
        pairs = _converged(product, goal)
        passes += pairs.passes
        if enough := options.rank or _enough(pairs.values, total, options) or (count == most and most):
            break
        count = min(2 * count, most)
    kept = combined(np.eye(count)[:enough], [pairs.vectors])
    error = _norm_beside(product, kept, matrix.chunks.engine.resources)
    account: Json = {"route": "iterative", "exchange": "routed" if routed else "broadcast", "passes": passes}
    account |= {"residual": pairs.residual, "similarity_error_is_estimate": True}
    vectors = _as_columns(kept, matrix.columns * enough)
    return Directions(np.maximum(pairs.values[:enough], 0), vectors, total, error, account)


def _norm_beside(product: Product, kept: Vectors, resources: Resources) -> float:
    """An estimate of the norm of G off the kept directions, from E‖Gz‖² = ‖G‖² for unit noise z (Hutchinson, 1990)."""
    probes, squares = product.noise(_PROBES, 1), 0.0
    weights = np.hstack([np.eye(_PROBES), -inner(probes, [kept])])
    for part in np.split(weights, 1 if 8 * product.size * _PROBES <= resources.broadcast_limit else 4):
        missed = product.times(combined(part, [probes, kept]))
        squares += np.trace(inner(missed, [missed]))
    return product.unit * float(np.sqrt(squares / _PROBES))


def _converged(product: Product, goal: Goal) -> Eigenpairs:
    with Progress("pass", goal.most_passes) as progress:
        pairs = top_eigenpairs(product, goal, lambda reached: progress.step(f"residual {reached:.1e}"))
    if pairs.residual > goal.tolerance:
        raise InputError(
            f"The iterative route reached a residual of {pairs.residual:.1e} in {goal.most_passes} passes, not "
            f"{goal.tolerance:g}. A nearly flat spectrum takes many. Raise --max-passes or --residual."
        )
    return pairs


def _as_columns(vectors: Vectors, cells: int) -> np.ndarray:
    return np.hstack(vectors.map(lambda slab: [slab]).reduce(list.__add__, 8 * cells)).T


def _is_routed(matrix: Matrix, count: int, exchange: str) -> bool:
    resources, loadings = matrix.chunks.engine.resources, 8 * matrix.columns * count
    if 3 * loadings > min(resources.task_memory, machine_memory() // 2):
        raise InputError(
            f"{count} components of {matrix.columns:,} columns take {loadings >> 20:,} MB, and the driver and each "
            f"task need room for three copies. Ask for fewer, or raise {resources.memory_setting}."
        )
    too_large = loadings > resources.broadcast_limit or working_bytes(matrix.columns, count) > machine_memory() // 4
    return exchange == "routed" or (exchange == "auto" and too_large)


def _enough(squares: np.ndarray, total: float, options: Svd) -> int:
    """The fewest components that reach --variance, or 0 if these don't."""
    reached = np.flatnonzero(np.cumsum(squares) >= ((options.variance or 0) - 1e-12) * total)
    return int(reached[0]) + 1 if len(reached) else 0
