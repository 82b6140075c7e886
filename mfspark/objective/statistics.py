"""The sums that a half-step reports about its side, so that no other job has to look at the factors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class SideStatistics:
    """Sums over some rows of one side. Those that the objective has no use for are None."""

    loss: float = 0.0
    """The data's loss and this side's penalty, as the kernel found them."""
    penalty: float = 0.0
    gram: np.ndarray | None = None
    """XᵀX of the factors, (rank, rank)."""
    counted_gram: np.ndarray | None = None
    """Xᵀ diag(counts) X, (rank, rank)."""
    posterior: np.ndarray | None = None
    """For a learned prior, the sums that `learned_prior.PosteriorSums` names, (5, rank + 1)."""
    features: np.ndarray | None = None
    """For a learned prior whose rows have features, `prior_means.feature_sums`."""

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(b if a is None else a if b is None else a + b for a, b in pairs))

    def transformed(self, by: np.ndarray) -> Self:
        """The statistics of the factors times a (rank, rank) matrix."""
        gram, counted = (None if one is None else by.T @ one @ by for one in (self.gram, self.counted_gram))
        return replace(self, gram=gram, counted_gram=counted)


def gram_of(X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Xᵀ diag(weights) X in float64, so that how the rows are split between blocks can't show in a float32 result."""
    scaled = X.astype(np.float64) if weights is None else X * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
