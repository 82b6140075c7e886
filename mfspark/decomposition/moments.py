"""Column means, variances and covariances that a large mean can't spoil."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mfspark.io.matrices import Data

TILE_CELLS = 1 << 15
PRODUCT_ROWS = 512
"""BLAS reaches its speed on tiles of this many rows."""

_SAMPLED_ROWS = 256


@dataclass(frozen=True)
class Moments:
    """The count, mean and scatter of each column's values, without its gaps. Moments add up (Chan et al., 1983)."""

    count: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray
    """Σ (x - mean)²."""
    products: np.ndarray | None = None
    """Σ (x - mean)(x - mean)ᵀ in the upper triangle, where that was asked for and all rows are dense."""

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        pull, products = gap * self.count * share, None
        if self.products is not None and other.products is not None:
            products = add_outer(self.products + other.products, gap, pull)
        return Moments(count, self.mean + gap * share, self.scatter + other.scatter + gap * pull, products)


def moments_of(parts: Iterable[Data], products_up_to: int) -> Moments | None:
    """The moments of some parts of one width, with products if they are dense and at most `products_up_to` wide."""
    found, dense = None, None
    for data in parts:
        if isinstance(data, sparse.sparray):
            found = merged(found, _of_sparse(data))
        else:
            dense = dense or _DenseSums(data.shape[1], data.shape[1] <= products_up_to)
            dense.add(data)
    return merged(found, dense.moments() if dense else None)


def merged(first: Moments | None, second: Moments | None) -> Moments | None:
    """The sum of two moments, either of which may be absent."""
    return first + second if first and second else first or second


def add_products(upper: np.ndarray, tile: Data) -> None:
    """Add tileᵀ tile to the upper triangle of a matrix."""
    if isinstance(tile, sparse.sparray):
        product = (tile.T @ tile).tocoo()
        upper[product.row, product.col] += product.data
    else:  # BLAS takes Fortran order, in which `upper` is its own transpose.
        by_columns = tile.flags.f_contiguous
        blas.dsyrk(1.0, tile if by_columns else tile.T, 1.0, upper.T, by_columns, lower=True, overwrite_c=True)


def add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Add left rightᵀ to a matrix in place, and return it."""
    return blas.dger(1.0, right, left, a=matrix.T, overwrite_a=True).T


class _DenseSums:
    """Sums around each column's centre in the first part that has values of it, so that they don't cancel."""

    def __init__(self, width: int, with_products: bool) -> None:
        self.pivot, self.count, self.total, self.squares = np.zeros((4, width))
        self.upper = np.zeros((width, width)) if with_products and width else None

    def add(self, data: np.ndarray) -> None:
        if len(unset := np.flatnonzero(self.count == 0)):
            self.pivot[unset] = _centres(data)[unset]
        self.count += len(data)
        step = max(8 if self.upper is None else PRODUCT_ROWS, TILE_CELLS // max(data.shape[1], 1))
        for lo in range(0, len(data), step):
            offsets = data[lo : lo + step].astype(np.float64)
            offsets -= self.pivot
            if np.isnan(total := np.ones(len(offsets)) @ offsets).any():
                self.count -= np.isnan(offsets).sum(0)
                total = np.nan_to_num(offsets, copy=False).sum(0)
            self.total += total
            if self.upper is None:
                self.squares += np.einsum("nk,nk->k", offsets, offsets)
            else:
                add_products(self.upper, offsets)

    def moments(self) -> Moments:
        shift = self.total / np.maximum(self.count, 1)
        products = None if self.upper is None else add_outer(self.upper, -shift, self.total)
        scatter = self.squares - shift * self.total if products is None else products.diagonal()
        return Moments(self.count, self.pivot + shift, np.maximum(scatter, 0), products)


def _centres(data: np.ndarray) -> np.ndarray:
    """The means of a sample of the rows: exact for a constant column, and 0 for one with no values."""
    largest = np.nan_to_num(np.fmax.reduce(data, 0)).astype(np.float64)
    below = data[:: max(1, len(data) // _SAMPLED_ROWS)] - largest
    return largest + np.nansum(below, 0) / np.maximum((~np.isnan(below)).sum(0), 1)


def _of_sparse(data: sparse.csr_array) -> Moments:
    rows, width = data.shape
    known = ~np.isnan(data.data)
    columns, values = data.indices[known], data.data[known]
    zeros = rows - np.bincount(data.indices, minlength=width)
    count, mean = (zeros + np.bincount(columns, minlength=width)).astype(float), np.zeros(width)
    for _ in range(2):  # The second pass removes the rounding of the first.
        mean = mean + (np.bincount(columns, values - mean[columns], width) - zeros * mean) / np.maximum(count, 1)
    return Moments(count, mean, np.bincount(columns, (values - mean[columns]) ** 2, width) + zeros * mean**2)
