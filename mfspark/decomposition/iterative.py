"""The top eigenpairs of a symmetric matrix that can only be multiplied by.

Block Krylov iteration in Davidson's form: each pass adds the residuals of the pairs that have not converged, so
passes get cheaper towards the end. A restart keeps the best vectors and their predecessors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfspark.errors import InputError
from mfspark.progress import Progress

_SPARE = 4
_BASIS_BLOCKS = 6
_FLOOR = 1e-13  # Residuals this small beside the largest eigenvalue are rounding.


class Eigenpairs(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray
    passes: int = 1
    residual: float = 0.0


def driver_bytes(size: int, count: int) -> int:
    return 8 * size * (count + _SPARE) * (2 * _BASIS_BLOCKS + 8)


def top_eigenpairs(
    multiply: Callable[[np.ndarray], np.ndarray], size: int, count: int, tolerance: float, most_passes: int
) -> Eigenpairs:
    """Runs until ‖Gv - λv‖ ≤ tolerance × λ for each of `count` pairs."""
    block = min(size, count + _SPARE)
    room = min(size, _BASIS_BLOCKS * block)
    basis, images, projected = np.empty((room, size)), np.empty((room, size)), np.empty((room, room))
    used, previous, progress = 0, np.zeros((0, 0)), Progress("pass", most_passes)
    fresh = _orthonormal(np.random.default_rng(0).standard_normal((block, size)), basis[:0])
    for passes in range(1, most_passes + 1):
        new = slice(used, used + len(fresh))
        basis[new], images[new], used = fresh, multiply(fresh.T).T, new.stop
        projected[new, :used] = images[new] @ basis[:used].T
        projected[:used, new] = projected[new, :used].T
        values, weights = (part[..., ::-1] for part in np.linalg.eigh(projected[:used, :used]))
        best = np.ascontiguousarray(weights[:, :block].T)
        vectors = best @ basis[:used]
        residuals = best @ images[:used] - values[:block, None] * vectors
        allowed = np.maximum(values[:block], _FLOOR / tolerance * values[0]) + 1e-300
        errors = np.sqrt(np.einsum("kn,kn->k", residuals, residuals)) / allowed
        reached = float(errors[:count].max())
        progress.step(f"residual {reached:.1e}")
        open_pairs = np.flatnonzero(errors > tolerance)
        if reached <= tolerance or used == size:
            progress.close()
            return Eigenpairs(values[:count], vectors[:count].T, passes, reached)
        if used + len(open_pairs) > room and room < size:
            older = np.pad(previous, ((0, 0), (0, used - previous.shape[1])))[open_pairs]
            kept = np.linalg.qr(np.hstack([weights[:, : 2 * block], older.T]))[0].T
            count_kept = len(kept)
            basis[:count_kept], images[:count_kept] = kept @ basis[:used], kept @ images[:used]
            projected[:count_kept, :count_kept] = kept @ projected[:used, :used] @ kept.T
            best, used = best @ kept.T, count_kept
        previous, fresh = best, _orthonormal(residuals[open_pairs], basis[:used])[: room - used]
    progress.close()
    raise InputError(
        f"The iterative route reached a residual of {reached:.1e} in {most_passes} passes, not {tolerance:g}: "
        "the spectrum is nearly flat at this rank. Raise --max-passes or --residual."
    )


def _orthonormal(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Orthonormal rows for what `rows` add to the basis. Twice, as once leaves an error of ε times the condition."""
    rows = rows / np.sqrt(np.einsum("kn,kn->k", rows, rows))[:, None]
    for _ in range(2):
        rows -= (rows @ basis.T) @ basis
        squares, axes = np.linalg.eigh(rows @ rows.T)
        independent = squares > 1e-12 * squares[-1]
        rows = (axes[:, independent] / np.sqrt(squares[independent])).T @ rows
    return rows
