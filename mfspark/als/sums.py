"""What a half-step reports about its side, so that no other job has to look at the factors."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np


@dataclass
class Sums:
    """Sums over a side's rows. Fields that the objective has no use for stay 0."""

    objective: float = 0.0
    """The kernel's: the data's loss, and this side's penalty."""
    penalty: float = 0.0
    gram: Any = 0.0
    """XᵀX of the factors."""
    counted_gram: Any = 0.0
    """Xᵀ diag(counts) X."""
    # The rest are for learned priors, with one entry for each factor and then the bias.
    totals: Any = 0.0
    squares: Any = 0.0
    variances: Any = 0.0
    counted_variances: Any = 0.0
    log_variances: Any = 0.0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


def gram_of(X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """In float64, so that how the rows are split between blocks can't show in a float32 result."""
    scaled = X.astype(np.float64) if weights is None else X * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
