"""The top eigenpairs of a symmetric matrix that can only be multiplied by.

Block Krylov iteration in Davidson's form: each pass adds the residuals of the pairs that have not converged, so
passes get cheaper towards the end. A restart keeps the best vectors and their predecessors. The long vectors are
only ever combined and multiplied slab by slab, so they can lie on the driver or on the executors.
"""

from typing import NamedTuple

import numpy as np

from mfspark.decomposition.products import Product, Vectors
from mfspark.errors import InputError
from mfspark.progress import Progress

_SPARE = 4
_BASIS_BLOCKS = 6
_MOST_PARTS = 12
_WELL_APART = 1e-3
_FLOOR = 1e-13  # Residuals this small beside the largest eigenvalue are rounding.


class Eigenpairs(NamedTuple):
    values: np.ndarray
    vectors: Vectors
    passes: int
    residual: float


def working_bytes(size: int, count: int) -> int:
    return 8 * size * (count + _SPARE) * (2 * _BASIS_BLOCKS + 8)


def top_eigenpairs(product: Product, size: int, count: int, tolerance: float, most_passes: int) -> Eigenpairs:
    """Runs until ‖Gv - λv‖ ≤ tolerance × λ for each of `count` pairs."""
    block = min(size, count + _SPARE)
    basis, images, projected = list[Vectors](), list[Vectors](), np.zeros((0, 0))
    fresh, previous, progress = (
        _orthonormal(product.noise(block, 0), []),
        np.zeros((0, 0)),
        Progress("pass", most_passes),
    )
    for passes in range(1, most_passes + 1):
        basis.append(fresh)
        images.append(product.times(fresh))
        added = inner(images[-1], basis)
        projected = np.block([[projected, added[:, : len(projected)].T], [added]])
        values, weights = (part[..., ::-1] for part in np.linalg.eigh(projected))
        best, used = np.ascontiguousarray(weights[:, :block].T), len(values)
        residuals = combined(np.hstack([best, -values[:block, None] * best]), images + basis)
        allowed = np.maximum(values[:block], _FLOOR / tolerance * values[0]) + 1e-300
        errors = np.sqrt(inner(residuals, [residuals]).diagonal()) / allowed
        reached, open_pairs = float(errors[:count].max()), np.flatnonzero(errors > tolerance)
        progress.step(f"residual {reached:.1e}")
        if reached <= tolerance or used == size:
            progress.close()
            return Eigenpairs(values[:count], combined(best[:count], basis), passes, reached)
        if size > used > 3 * block and (used + len(open_pairs) > _BASIS_BLOCKS * block or len(basis) == _MOST_PARTS):
            older = np.pad(previous, ((0, 0), (0, used - previous.shape[1])))[open_pairs]
            kept = np.linalg.qr(np.hstack([weights[:, : 2 * block], older.T]))[0].T
            basis, images = [combined(kept, basis)], [combined(kept, images)]
            projected, best = kept @ projected @ kept.T, best @ kept.T
        wanted = open_pairs[: size - len(projected)]
        previous, fresh = best, _orthonormal(residuals, basis, np.eye(block)[wanted] / (errors * allowed)[wanted, None])
    progress.close()
    raise InputError(
        f"The iterative route reached a residual of {reached:.1e} in {most_passes} passes, not {tolerance:g}: "
        "the spectrum is nearly flat at this rank. Raise --max-passes or --residual."
    )


def inner(left: Vectors, parts: list[Vectors]) -> np.ndarray:
    """The inner products of some vectors with those of all the parts."""
    return left.map(lambda own, *others: np.hstack([own @ other.T for other in others]), *parts).reduce(np.add, 1 << 20)


def combined(weights: np.ndarray, parts: list[Vectors]) -> Vectors:
    """`weights` times the vectors of all the parts, stacked."""

    def combine(*own: np.ndarray) -> np.ndarray:
        total = np.empty((len(weights), own[0].shape[1]))
        for lo in range(0, total.shape[1], 1024):  # Stacked a stretch at a time, in the cache.
            total[:, lo : lo + 1024] = weights @ np.vstack([part[:, lo : lo + 1024] for part in own])
        return total

    return parts[0].map(combine, *parts[1:]).keep(final=True)


def _orthonormal(vectors: Vectors, basis: list[Vectors], mix: np.ndarray | None = None) -> Vectors:
    """Orthonormal vectors for what `mix` times `vectors` adds to the basis. `mix` gives about unit lengths."""
    for _ in range(2):
        products = inner(vectors, [vectors, *basis])
        count = len(products)
        mix = np.eye(count) if mix is None else mix
        overlap = mix @ products[:, count:]
        squares, axes = np.linalg.eigh(mix @ products[:, :count] @ mix.T - overlap @ overlap.T)
        independent = squares > 1e-12 * squares[-1]
        whiten = (axes[:, independent] / np.sqrt(squares[independent])).T
        vectors, mix = combined(whiten @ np.hstack([mix, -overlap]), [vectors, *basis]), None
        if squares[0] > _WELL_APART * max(squares[-1], 1):  # Otherwise a second round removes the first's rounding.
            break
    return vectors
