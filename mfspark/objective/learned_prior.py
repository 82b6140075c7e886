"""Explicit ratings that choose their own regularisation, by mean-field variational Bayes (Lim and Teh, 2007).

Each factor and the bias has a normal prior on each side. A row's posterior mean solves the usual system with
ridge = noise × precision, plus the other side's posterior variances; its own variances are noise / diag(A).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mfspark.data.block import USERS
from mfspark.json_types import Json
from mfspark.objective.layout import RowLayout
from mfspark.objective.prior_means import PriorMeans, feature_sums
from mfspark.objective.regulariser import Regulariser, SolvedRows
from mfspark.objective.statistics import SideStatistics
from mfspark.options.als import Als

_BIAS_PRECISION = 8.0
_FIRST_NOISE = 0.6
_LEAST_NOISE = 1e-6


@dataclass(frozen=True)
class Prior:
    """What one side has learned about its rows, in units of the scale."""

    precision: list[float]
    """One precision for each factor, and then the bias's."""
    bias_mean: float
    spread: list[float]
    """Each factor's share of a row's posterior variance."""
    means: PriorMeans | None = None
    """Where rows have features, what they say. Without them a factor's mean is 0."""

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        """The prior that `dataclasses.asdict` wrote."""
        means = PriorMeans(**saved["means"]) if saved.get("means") else None
        return cls(saved["precision"], saved["bias_mean"], saved["spread"], means)

    def moments(self, statistics: SideStatistics, size: int) -> tuple[np.ndarray, np.ndarray]:
        """For each column, Σ x m and Σ m² of the posterior means x and the prior means m."""
        if self.means and statistics.features is not None:
            return self.means.moments(statistics.features)
        means = np.append(np.zeros(len(self.spread)), self.bias_mean)
        return means * PosteriorSums.of(statistics).means, size * means**2

    def scatter(self, statistics: SideStatistics, size: int) -> np.ndarray:
        """Σ E[(x - prior mean)²] for each column."""
        sums, (products, squares) = PosteriorSums.of(statistics), self.moments(statistics, size)
        return sums.squares + sums.variances + (squares - 2 * products)


class PosteriorSums(NamedTuple):
    """Sums over a side's rows, each with an entry for every factor and then the bias."""

    means: np.ndarray
    squares: np.ndarray
    variances: np.ndarray
    counted_variances: np.ndarray
    log_variances: np.ndarray

    @classmethod
    def of(cls, statistics: SideStatistics) -> Self:
        """The sums that `LearnedPrior.observe` has put in a side's statistics."""
        assert statistics.posterior is not None
        return cls(*statistics.posterior)


@dataclass(frozen=True, kw_only=True)
class LearnedPrior(Regulariser):
    """Priors and a noise variance that are estimated again after each sweep."""

    is_learned, tolerance = True, 2e-4

    priors: tuple[Prior, Prior]
    noise: float = _FIRST_NOISE
    burn_in: int = 0
    """Sweeps still to go before anything is estimated."""

    @classmethod
    def from_options(cls, options: Als) -> Self:
        prior = Prior([*_first_precision(options.rank).tolist(), _BIAS_PRECISION], 0.0, [0.0] * options.rank)
        return cls(Regulariser.from_options(options).penalties, options.nonnegative, priors=(prior, prior))

    def reopened(self, factors: np.ndarray) -> Self:
        """The same priors, with those of some factors as loose again as at the start."""

        def loosen(prior: Prior) -> Prior:
            precision = np.array(prior.precision)
            precision[factors] = np.minimum(precision[factors], _first_precision(len(prior.spread))[factors])
            return replace(prior, precision=precision.tolist())

        return replace(self, priors=(loosen(self.priors[0]), loosen(self.priors[1])))

    def ridges(self, layout: RowLayout, side: int) -> np.ndarray:
        ridges = np.zeros((2, layout.width))
        ridges[0, layout.free_columns(side)] = self.noise * np.array(self.priors[side].precision)
        return ridges

    def bias_mean(self, side: int) -> float:
        return self.priors[side].bias_mean

    def feature_pulls(self, layout: RowLayout, side: int) -> np.ndarray | None:
        if not (means := self.priors[side].means):
            return None
        pulls = np.zeros((len(means.weights), layout.width))
        pulls[:, layout.free_columns(side)] = means.weights
        return (pulls * self.ridges(layout, side)[0]).astype(np.float32)

    def variance_shares(self, side: int) -> list[float]:
        return self.priors[side].spread

    def observe(self, layout: RowLayout, side: int, solved: SolvedRows) -> SideStatistics:
        """Sum up freshly solved rows, and write each one's posterior variance into X."""
        (X, curvatures, counts, features), rank, bias = solved, layout.rank, layout.bias_column(side)
        means = np.column_stack([X[:, :rank], X[:, bias]]).astype(np.float64)
        variances = np.float32(self.noise) / np.column_stack([curvatures[:, :rank], curvatures[:, bias]])
        X[:, layout.variance_column(side)] = np.sqrt(np.einsum("nk->n", variances[:, :rank]))
        plain, counted = np.array([np.ones(len(X)), counts]) @ variances.astype(np.float64)
        squares, logs = np.einsum("nk,nk->k", means, means), np.log(variances).sum(0, np.float64)
        posterior = np.array(PosteriorSums(np.ones(len(X)) @ means, squares, plain, counted, logs))
        return SideStatistics(posterior=posterior, features=None if features is None else feature_sums(features, means))

    def after_half_step(self, side: int, statistics: SideStatistics) -> Self:
        counted, priors = PosteriorSums.of(statistics).counted_variances[:-1], list(self.priors)
        priors[side] = replace(priors[side], spread=(counted / counted.sum()).tolist())
        return replace(self, priors=(priors[0], priors[1]))

    def after_sweep(
        self, layout: RowLayout, statistics: tuple[SideStatistics, SideStatistics], shape: tuple[int, int], ratings: int
    ) -> tuple[Self, float]:
        """The re-estimated priors and noise, and the free energy."""
        sums = [PosteriorSums.of(side) for side in statistics]
        error = self._expected_error(statistics[USERS], sums[0], sums[1], shape[USERS])
        if self.burn_in:
            new = replace(self, burn_in=self.burn_in - 1)
        else:
            user, item = map(_estimated, self.priors, statistics, shape)
            new = replace(self, priors=(user, item), noise=max(error / ratings, _LEAST_NOISE))
        energy = ratings * np.log(2 * np.pi * new.noise) + error / new.noise
        for prior, side, size in zip(new.priors, statistics, shape, strict=True):
            precision, logs = np.array(prior.precision), PosteriorSums.of(side).log_variances
            energy += np.sum(precision * prior.scatter(side, size) - size * (np.log(precision) + 1) - logs)
            energy += prior.means.cost if prior.means else 0.0
        return new, float(energy / 2)

    def warmed_by(self, previous: Regulariser) -> Self:
        return (
            replace(self, priors=previous.priors, noise=previous.noise) if isinstance(previous, LearnedPrior) else self
        )

    def _expected_error(
        self, solved: SideStatistics, of_users: PosteriorSums, of_items: PosteriorSums, users: int
    ) -> float:
        """Σ E[(rating - score)²], from the kernel's loss and from variance × diag(A) = noise for each entry."""
        ridge = self.noise * np.array(self.priors[USERS].precision)
        penalty = ridge @ of_users.squares - 2 * ridge @ self.priors[USERS].moments(solved, users)[0] + solved.penalty
        uncertainty = users * len(ridge) * self.noise - ridge @ of_users.variances + of_items.counted_variances[-1]
        return float(solved.loss - penalty + uncertainty)


def _first_precision(rank: int) -> np.ndarray:
    """Precisions that tighten with each factor; with one prior for all, a surplus rank costs accuracy on small data."""
    return 4 * np.sqrt(np.arange(1, rank + 1))


def _estimated(old: Prior, statistics: SideStatistics, size: int) -> Prior:
    sums = statistics.features
    means = None if sums is None else PriorMeans.learned(sums, np.array(old.precision), old.means)
    centred = replace(old, bias_mean=float(PosteriorSums.of(statistics).means[-1] / size), means=means)
    variances = centred.scatter(statistics, size) / (size - (means.fitted if means else 0))
    return replace(centred, precision=(1 / (variances + 1e-9)).tolist())
