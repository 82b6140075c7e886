"""A row's prior mean as a linear function of its features, learned by ridge regression from two small sums.

Any numbers that describe a row can be its features. Their last column is 1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_FIRST_RIDGE = 400.0


def pick_features(picks: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The features that say who rated what: the direction of a row's picks, (rows, rank), and the log of its count."""
    lengths = np.linalg.norm(picks, axis=1, keepdims=True) / np.float32(picks.shape[1] ** 0.5) + np.float32(1e-12)
    return np.column_stack([picks / lengths, np.log1p(counts, dtype=np.float32), np.ones(len(picks), np.float32)])


def feature_sums(features: np.ndarray, means: np.ndarray) -> np.ndarray:
    """FᵀF beside FᵀX, for features F and posterior means X."""
    wide = features.astype(np.float64)
    return np.hstack([wide.T @ wide, wide.T @ means])


@dataclass(frozen=True)
class PriorMeans:
    """features @ weights is each row's prior mean for its factors and then its bias."""

    weights: list[list[float]]
    ridge: float
    """The ridge for the next regression."""
    cost: float
    """Twice the weights' share of the free energy."""
    fitted: float
    """The regression's degrees of freedom."""

    @classmethod
    def learned(cls, sums: np.ndarray, precision: np.ndarray, old: Self | None) -> Self:
        """The regression that `feature_sums` give. Its ridge follows the evidence, by MacKay's (1992) update."""
        count, ridge = len(sums), old.ridge if old else _FIRST_RIDGE
        rows, totals = sums[-1, count - 1], sums[-1]
        centred = (sums - np.outer(totals[:count], totals) / rows)[:-1]
        strengths, axes = np.linalg.eigh(centred[:, : count - 1])
        strengths = np.maximum(strengths, 0)
        slopes = axes @ (axes.T @ centred[:, count:] / (strengths[:, None] + ridge))
        intercepts = -totals[: count - 1] / rows @ slopes
        intercepts[-1] += totals[-1] / rows
        sizes, fitted = precision * (slopes**2).sum(0), float((strengths / (strengths + ridge)).sum())
        # Factors that have been switched off have no slopes, and would vote for an ever larger ridge.
        voters = sizes.sum() ** 2 / ((sizes**2).sum() + 1e-30)
        next_ridge = float(np.clip(fitted * voters / (sizes.sum() + 1e-12), 10, 1e9))
        weights = np.vstack([slopes, intercepts]).astype(np.float32)
        return cls(weights.tolist(), next_ridge, float(ridge * sizes.sum()), fitted)

    def moments(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each column, Σ x m and Σ m² of the posterior means x and the prior means m."""
        weights, count = np.array(self.weights), len(sums)
        return (weights * sums[:, count:]).sum(0), (weights * (sums[:, :count] @ weights)).sum(0)
