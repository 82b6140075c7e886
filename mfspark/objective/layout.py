"""The columns of a row of factors inside a fit.

Ratings are in units of `scale`. A row is its `rank` factors and, with biases, four more columns:

    user   factors   bias   1      √variance   0
    item   factors   1      bias   0           √variance

so one dot product gives the whole score. The variance is the summed posterior variance of the row's factors.
"""

from dataclasses import dataclass

import numpy as np

from mfspark.kernels.arrays import padded

_TILE_FLOATS = 1 << 16


@dataclass(frozen=True)
class RowLayout:
    """Where a row keeps its factors, its bias and its variance."""

    rank: int
    has_biases: bool
    scale: float = 1.0

    @property
    def used(self) -> int:
        """The number of columns that are not padding."""
        return self.rank + 4 * self.has_biases

    @property
    def width(self) -> int:
        """The number of columns, in whole cache lines."""
        return padded(self.used)

    def bias_column(self, side: int) -> int:
        return self.rank + side

    def variance_column(self, side: int) -> int:
        return self.rank + 2 + side

    def free_columns(self, side: int) -> list[int]:
        """The columns that a half-step solves for: the factors, and then the bias."""
        return [*range(self.rank), *[self.bias_column(side)] * self.has_biases]


def transform_factors(X: np.ndarray, by: np.ndarray | None) -> np.ndarray:
    """Multiply the factor columns of X, (rows, width), by a (rank, rank) matrix in place, and return X."""
    if by is not None:
        single, step = by.astype(np.float32), max(512, _TILE_FLOATS // len(by))
        for lo in range(0, len(X), step):
            X[lo : lo + step, : len(by)] = X[lo : lo + step, : len(by)] @ single
    return X
