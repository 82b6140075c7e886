"""The matrix that is decomposed, M = (A - mean) / scale, without making sparse data dense.

Tasks work on C = (A - shift) / scale, and M = C - leftover. Dense data is shifted by its whole mean. Sparse data
is shifted only in columns whose mean dwarfs their spread: those are nearly full anyway, and in the others the
leftover can be taken off afterwards without cancellation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from mfspark.decomposition.matrix import Chunk, Matrix
from mfspark.decomposition.moments import PRODUCT_ROWS, TILE_CELLS, add_outer, add_products
from mfspark.io.matrices import Data

_ROUNDING = 4e-15


@dataclass(frozen=True)
class Centring:
    """What is taken off and divided out of each column, with arrays of shape (columns,)."""

    shift: np.ndarray
    scale: np.ndarray
    leftover: np.ndarray
    fill: np.ndarray | None
    """What stands in each column's gaps, if there can be any."""

    @classmethod
    def of(cls, matrix: Matrix, centre: bool, standardize: bool = False) -> Self:
        """The centring of a matrix, from its moments."""
        moments = matrix.moments
        mean, spread = moments.mean * centre, np.sqrt(moments.scatter / max(matrix.rows - 1, 1))
        scale = np.where(spread > _ROUNDING * np.abs(mean), spread, 1) if standardize else np.ones(matrix.columns)
        shift = np.where(np.abs(mean) > 4 * spread, mean, 0) if matrix.is_sparse else mean
        return cls(shift, scale, (mean - shift) / scale, moments.mean if (moments.count < matrix.rows).any() else None)

    def total(self, matrix: Matrix) -> float:
        """The squared Frobenius norm of M."""
        means = (matrix.moments.mean - self.shift) / self.scale - self.leftover
        return float(np.sum(matrix.moments.scatter / self.scale**2 + matrix.rows * means**2))

    def filled(self, data: Data) -> Data:
        """Some rows of A with their gaps filled."""
        if self.fill is None:
            return data
        if not isinstance(data, sparse.sparray):
            return np.where(np.isnan(data), self.fill, data)
        values = np.where(np.isnan(data.data), self.fill[data.indices], data.data)
        return sparse.csr_array((values, data.indices, data.indptr), data.shape)

    def adjusted(self, data: Data) -> Data:
        """Some rows of C, in float64."""
        data, scaled = self.filled(data), bool((self.scale != 1).any())
        if not isinstance(data, sparse.sparray):
            shifted = data.astype(np.float64)  # Faster than subtracting across types.
            shifted -= self.shift
            return np.divide(shifted, self.scale, out=shifted) if scaled else shifted
        if self.shift.any():
            data = data - sparse.csr_array(np.ones((data.shape[0], 1))) @ sparse.csr_array(self.shift[None])
        return (
            sparse.csr_array((data.data / self.scale[data.indices], data.indices, data.indptr), data.shape)
            if scaled
            else data
        )

    def tiles(self, data: Data, least_rows: int = 32) -> Iterator[Data]:
        """Some rows of C, in parts that stay in the cache."""
        if isinstance(data, sparse.sparray):
            yield self.adjusted(data)
            return
        step = max(least_rows, TILE_CELLS // data.shape[1])
        yield from (self.adjusted(data[lo : lo + step]) for lo in range(0, len(data), step))

    def times(self, data: Data, vectors: np.ndarray) -> np.ndarray:
        """Some rows of M, times a (columns, k) matrix."""
        return np.vstack([tile @ vectors for tile in self.tiles(data)]) - self.leftover @ vectors


def gram_matrix(matrix: Matrix, centring: Centring) -> np.ndarray:
    """MᵀM, (columns, columns). It takes a pass, unless the matrix's moments have their products."""
    width, moments = matrix.columns, matrix.moments

    def partial(chunks: Iterable[Chunk], shared: Centring) -> np.ndarray:
        upper = np.zeros((width, width))
        for chunk in chunks:
            for tile in shared.tiles(chunk.data, PRODUCT_ROWS):
                add_products(upper, tile)
        return upper

    if moments.products is None:
        upper = matrix.chunks.map(partial, matrix.chunks.broadcast(centring)).reduce(np.add, 8 * width**2)
        upper = add_outer(upper, -matrix.rows * centring.leftover, centring.leftover)
    else:
        unshifted = moments.mean - centring.shift
        upper = add_outer(moments.products / centring.scale, matrix.rows * unshifted, unshifted / centring.scale)
        upper /= centring.scale[:, None]
    for row in range(1, width):
        upper[row, :row] = upper[:row, row]
    return upper
