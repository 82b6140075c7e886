"""Explicit ratings that choose their own regularisation, by mean-field variational Bayes.

Each factor and the bias has a normal prior on each side. A row's posterior mean solves the usual system
with ridge = noise × precision, plus the neighbours' variances; its variances are noise / diag(A).
"""

import numpy as np

from mfspark.als.objective import Objective, Prior
from mfspark.als.sums import Sums

BIAS_PRECISION = 8.0
_FIRST_NOISE = 0.6
_LEAST_NOISE = 1e-6


def first_precision(rank: int) -> np.ndarray:
    """Tighter for each further factor; with one prior for all, a surplus rank costs accuracy on small data."""
    return 4 * np.sqrt(np.arange(1, rank + 1))


def first(objective: Objective) -> Objective:
    prior = Prior([*first_precision(objective.rank).tolist(), BIAS_PRECISION], 0.0, [0.0] * objective.rank)
    return objective.but(priors=(prior, prior), noise=_FIRST_NOISE)


def reopened(objective: Objective, columns: np.ndarray) -> Objective:
    """With the priors of some factors loosened again."""

    def loosen(prior: Prior) -> Prior:
        precision = np.array(prior.precision)
        precision[columns] = np.minimum(precision[columns], first_precision(objective.rank)[columns])
        return Prior(precision.tolist(), prior.bias_mean, prior.spread)

    return objective.but(priors=tuple(map(loosen, objective.priors or ())))


def observe(objective: Objective, role: int, X: np.ndarray, curvatures: np.ndarray, counts: np.ndarray) -> Sums:
    """Sum up freshly solved rows, and write their doubt."""
    rank, bias = objective.rank, objective.bias_column(role)
    means = np.column_stack([X[:, :rank], X[:, bias]]).astype(np.float64)
    variances = np.float32(objective.noise) / np.column_stack([curvatures[:, :rank], curvatures[:, bias]])
    X[:, objective.doubt_column(role)] = np.sqrt(np.einsum("nk->n", variances[:, :rank]))
    plain, counted = np.array([np.ones(len(X)), counts]) @ variances.astype(np.float64)
    return Sums(
        totals=np.ones(len(X)) @ means,
        squares=np.einsum("nk,nk->k", means, means),
        variances=plain,
        counted_variances=counted,
        log_variances=np.log(variances).sum(0, np.float64),
    )


def with_spread(objective: Objective, role: int, sums: Sums) -> Objective:
    assert objective.priors
    own, counted = objective.priors[role], sums.counted_variances[:-1]
    updated = Prior(own.precision, own.bias_mean, (counted / counted.sum()).tolist())
    return objective.but(priors=(updated, objective.priors[1]) if role == 0 else (objective.priors[0], updated))


def learn(
    objective: Objective, sums: list[Sums], sizes: list[int], ratings: int, update: bool
) -> tuple[Objective, float]:
    """After the users' half-step: the objective with new priors and noise if `update`, and its free energy."""
    assert objective.priors
    error = _expected_error(objective, sums, sizes[0])
    if update:
        learned = tuple(map(_fitted_prior, objective.priors, sums, sizes))
        objective = objective.but(priors=learned, noise=max(error / ratings, _LEAST_NOISE))
    assert objective.priors
    energy = ratings * np.log(2 * np.pi * objective.noise) + error / objective.noise
    for prior, own, size in zip(objective.priors, sums, sizes, strict=True):
        precision = np.array(prior.precision)
        scatter = _scatter(own, size, prior.bias_mean)
        energy += np.sum(precision * scatter - size * (np.log(precision) + 1) - own.log_variances)
    return objective, float(energy / 2)


def _expected_error(objective: Objective, sums: list[Sums], users: int) -> float:
    """Σ E[(rating - score)²], from the kernel's objective and Σ variance × diag(A) = noise for each entry."""
    assert objective.priors
    (own, other), prior = sums, objective.priors[0]
    ridge = objective.noise * np.array(prior.precision)
    penalty = ridge @ own.squares - 2 * ridge[-1] * prior.bias_mean * own.totals[-1] + own.penalty
    uncertainty = users * len(ridge) * objective.noise - ridge @ own.variances + other.counted_variances[-1]
    return float(own.objective - penalty + uncertainty)


def _scatter(sums: Sums, size: int, bias_mean: float) -> np.ndarray:
    """Σ E[(x - prior mean)²] for each column."""
    scatter = sums.squares + sums.variances
    scatter[-1] += bias_mean * (size * bias_mean - 2 * sums.totals[-1])
    return scatter


def _fitted_prior(old: Prior, sums: Sums, size: int) -> Prior:
    mean = float(sums.totals[-1] / size)
    return Prior((1 / (_scatter(sums, size, mean) / size + 1e-9)).tolist(), mean, old.spread)
