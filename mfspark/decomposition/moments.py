"""Column means and variances that a large mean can't spoil."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from mfspark.io.matrices import Data

_TILE_CELLS = 1 << 15


@dataclass(frozen=True)
class Moments:
    """Of each column's values, without its gaps."""

    count: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray
    """Σ (x - mean)²."""

    @classmethod
    def of(cls, data: Data) -> Self:
        return cls._of_sparse(data) if sparse.issparse(data) else cls._of_dense(data)

    def __add__(self, other: Self) -> Self:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return type(self)(count, self.mean + gap * share, self.scatter + other.scatter + gap**2 * self.count * share)

    @classmethod
    def _of_dense(cls, data: np.ndarray) -> Self:
        """Sums are taken around a value of the column itself, so they don't cancel."""
        rows, width = data.shape
        pivot = data[0].astype(np.float64)
        if len(unset := np.flatnonzero(np.isnan(pivot))):
            pivot[unset] = np.nan_to_num(np.fmax.reduce(data[:, unset], 0))
        count, total, squares = np.full(width, float(rows)), np.zeros(width), np.zeros(width)
        step = max(8, _TILE_CELLS // max(width, 1))
        for lo in range(0, rows, step):
            offsets = data[lo : lo + step].astype(np.float64)
            offsets -= pivot
            if np.isnan(own := np.ones(len(offsets)) @ offsets).any():
                count -= np.isnan(offsets).sum(0)
                own = np.nan_to_num(offsets, copy=False).sum(0)
            total += own
            squares += np.einsum("nk,nk->k", offsets, offsets)
        shift = total / np.maximum(count, 1)
        return cls(count, pivot + shift, np.maximum(squares - shift * total, 0))

    @classmethod
    def _of_sparse(cls, data: Data) -> Self:
        rows, width = data.shape
        known = ~np.isnan(data.data)
        columns, values = data.indices[known], data.data[known]
        zeros = rows - np.bincount(data.indices, minlength=width)
        count, mean = (zeros + np.bincount(columns, minlength=width)).astype(float), np.zeros(width)
        for _ in range(2):  # The second pass removes the rounding of the first.
            mean = mean + (np.bincount(columns, values - mean[columns], width) - zeros * mean) / np.maximum(count, 1)
        return cls(count, mean, np.bincount(columns, (values - mean[columns]) ** 2, width) + zeros * mean**2)
