"""The top eigenpairs of a symmetric matrix G that can only be multiplied by: block Lanczos with thick restarts
(Wu and Simon, 2000).

Each pass multiplies the newest block of an orthonormal basis B by G, and what the product adds to B is the next
block. So the small matrix BGBᵀ gives both the eigenpairs and their residuals. The long vectors are only ever
combined and multiplied slab by slab, so they can lie on the driver or on the executors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfspark.decomposition.products import Product, Vectors
from mfspark.kernels.arrays import DOUBLES_A_LINE

_PAIRS_A_LINE = 48
_SPARE_PAIRS = 4
_WELL_APART = 0.1
_MOST_ROUNDS = 12
_STRETCH = 4096


class Goal(NamedTuple):
    """When to stop: once ‖Gv - λv‖ ≤ tolerance × λ for each of the top `pairs`."""

    pairs: int
    tolerance: float
    most_passes: int
    narrow: bool
    """Narrow blocks take the least arithmetic, and wide ones the fewest passes."""
    floor: float = 1e-13
    """Residuals this small beside the largest eigenvalue are rounding."""


class Eigenpairs(NamedTuple):
    """The top eigenvalues, falling, and their vectors."""

    values: np.ndarray
    vectors: Vectors
    passes: int
    residual: float
    """The largest relative residual, which is above the tolerance if the passes ran out."""


def working_bytes(size: int, count: int) -> int:
    """The memory that iterating for `count` pairs of a matrix of this `size` takes."""
    block = _wide_block(count)
    return 8 * size * (sum(_basis_sizes(count, block)) + 4 * block)


def top_eigenpairs(product: Product, goal: Goal, on_pass: Callable[[float], object] = lambda _: None) -> Eigenpairs:
    """The top eigenpairs of a product's matrix. `on_pass` is told each pass's residual."""
    block = _narrow_block(goal.pairs) if goal.narrow else _wide_block(goal.pairs)
    pairs = _lanczos(product, goal, block, on_pass)
    # A block finds only as many copies of an eigenvalue as it has vectors.
    margins = 10 * goal.tolerance * pairs.values + goal.floor * pairs.values[:1]
    runs = zip(pairs.values, pairs.values[block - 1 :], margins, strict=False)
    may_hide_copies = any(first - last <= margin < last - pairs.values[-1] for first, last, margin in runs)
    if pairs.residual > goal.tolerance or not may_hide_copies:
        return pairs
    rest = goal._replace(most_passes=max(1, goal.most_passes - pairs.passes))
    wide = _lanczos(product, rest, _wide_block(goal.pairs), on_pass)
    return wide._replace(passes=pairs.passes + wide.passes)


def _narrow_block(count: int) -> int:
    return DOUBLES_A_LINE * -(-count // _PAIRS_A_LINE)


def _wide_block(count: int) -> int:
    return DOUBLES_A_LINE * -(-(count + _SPARE_PAIRS) // DOUBLES_A_LINE)


def _basis_sizes(count: int, block: int) -> tuple[int, int]:
    """How many vectors a restart keeps, and how many there may be before the next."""
    narrow = _narrow_block(count)
    kept = count + max(3 * narrow, block)
    return kept, kept + max(10 * narrow, 6 * block)


def _lanczos(product: Product, goal: Goal, block: int, on_pass: Callable[[float], object]) -> Eigenpairs:
    count, (kept, most) = goal.pairs, _basis_sizes(goal.pairs, block)
    if product.size <= most + block:
        return _at_once(product, count)
    basis = [_next_block(product, product.noise(block, 0), [], 0)]
    projected, used = np.zeros((most + block, most)), 0  # Only its lower triangle is read.
    for passes in range(1, goal.most_passes + 1):
        image = product.times(basis[-1])
        basis.append(_next_block(product, image, basis, passes))
        projected[used : used + 2 * block, used : used + block] = inner(image, basis[-2:]).T
        used += block
        values, weights = (part[..., ::-1] for part in np.linalg.eigh(projected[:used, :used]))
        residuals = projected[used : used + block, :used] @ weights
        allowed = np.maximum(values, goal.floor / goal.tolerance * values[0]) + 1e-300
        reached = float((np.linalg.norm(residuals, axis=0) / allowed)[:count].max()) if used >= count else np.inf
        on_pass(reached)
        if reached <= goal.tolerance or passes == goal.most_passes:
            break
        if used + block > most:
            basis, used = [combined(weights[:, :kept].T, basis[:-1]), basis[-1]], kept
            projected[:] = 0
            projected[: kept + block, :kept] = np.vstack([np.diag(values[:kept]), residuals[:, :kept]])
    return Eigenpairs(values[:count] * product.unit, combined(weights[:, :count].T, basis[:-1]), passes, reached)


def _at_once(product: Product, count: int) -> Eigenpairs:
    """The top eigenpairs of a G so small that the basis would fill its space."""
    size = product.size
    units = product.slabs.map(lambda slab: (np.arange(size)[:, None] == slab) * 1.0).persist(checkpoint=True)
    values, weights = (part[..., ::-1] for part in np.linalg.eigh(inner(product.times(units), [units])))
    return Eigenpairs(values[:count] * product.unit, combined(weights[:, :count].T, [units]), 1, 0.0)


def _next_block(product: Product, vectors: Vectors, basis: list[Vectors], seed: int) -> Vectors:
    """As many orthonormal vectors, which span what these add to the basis. Noise makes up for what they don't."""
    against = basis[-2:]  # Only rounding lies along the older ones, and a second round takes that off.
    for _ in range(_MOST_ROUNDS):
        products = inner(vectors, [vectors, *against])
        inner_products, overlap = np.hsplit(products, [len(products)])
        squares, axes = np.linalg.eigh(inner_products - overlap @ overlap.T)
        rounding = 1e-14 * np.trace(inner_products) + 1e-300
        weights = (axes / np.sqrt(np.maximum(squares, rounding))).T @ np.hstack([np.eye(len(inner_products)), -overlap])
        parts = [vectors, *against]
        if squares[0] < rounding:  # Later rounds magnify this only where nothing else is left.
            parts.append(product.noise(len(inner_products), seed + 2))
            weights = np.hstack([weights, np.eye(len(inner_products)) * 1e-16 / product.size**0.5])
        vectors = combined(weights, parts)
        if len(against) == len(basis) and squares[0] > max(_WELL_APART * inner_products.max(), rounding):
            return vectors
        against = basis
    raise ArithmeticError("The iteration's basis can't be made orthonormal.")


def inner(left: Vectors, parts: list[Vectors]) -> np.ndarray:
    """The inner products of some vectors with those of all the parts."""
    return left.map(lambda slab, *others: np.hstack([slab @ other.T for other in others]), *parts).reduce(
        np.add, 1 << 20
    )


def combined(weights: np.ndarray, parts: list[Vectors]) -> Vectors:
    """`weights` times the vectors of all the parts, stacked."""

    def combine(*slabs: np.ndarray) -> np.ndarray:
        total = np.empty((len(weights), slabs[0].shape[1]))
        shares = np.hsplit(np.ascontiguousarray(weights), np.cumsum(list(map(len, slabs)))[:-1])
        for lo in range(0, total.shape[1], _STRETCH):  # A stretch of the sum stays in the cache.
            stretch = np.s_[:, lo : lo + _STRETCH]
            total[stretch] = sum(share @ part[stretch] for share, part in zip(shares, slabs, strict=True))
        return total

    return parts[0].map(combine, *parts[1:]).persist(checkpoint=True)
