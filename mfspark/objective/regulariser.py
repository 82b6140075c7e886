"""Regularisers: the part of an objective that keeps rows small. This one has the penalties that a user gives."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mfspark.data.block import ITEMS, USERS
from mfspark.kernels.direct import Constraints
from mfspark.objective.layout import RowLayout
from mfspark.objective.statistics import SideStatistics
from mfspark.options.als import Als


@dataclass(frozen=True)
class Penalty:
    """(ridge + n ridge_per_count) ‖x‖² + (l1 + n l1_per_count) ‖x‖₁ for a row of n ratings, in the ratings' units."""

    ridge: float = 0.0
    ridge_per_count: float = 0.0
    l1: float = 0.0
    l1_per_count: float = 0.0


class SolvedRows(NamedTuple):
    """Some rows X and the diagonals of their systems, both (rows, width), with their counts and any features."""

    X: np.ndarray
    curvatures: np.ndarray
    counts: np.ndarray
    features: np.ndarray | None


@dataclass(frozen=True)
class Regulariser:
    """Fixed ridge and L1 penalties for the users and the items. `LearnedPrior` replaces the ridge."""

    is_learned: ClassVar[bool] = False
    """Whether rows have posterior variances, and the penalty differs from factor to factor."""
    tolerance: ClassVar[float] = 5e-4
    """The default --tol."""

    penalties: tuple[Penalty, Penalty] = (Penalty(), Penalty())
    nonnegative: bool = False

    @classmethod
    def from_options(cls, options: Als) -> Self:
        """The regulariser that the options ask for, with no ridge where they leave that to the fit."""
        by_count, extra = options.reg_scaling == "count" or options.preset == "mllib", options.count_reg or 0.0
        user, item = (
            Penalty(0.0, ridge + extra, 0.0, options.l1) if by_count else Penalty(ridge, extra, options.l1, 0.0)
            for ridge in options.ridges or (0.0, 0.0)
        )
        return cls((user, item), options.nonnegative)

    @property
    def has_l1(self) -> bool:
        return any(penalty.l1 or penalty.l1_per_count for penalty in self.penalties)

    @property
    def is_constrained(self) -> bool:
        """Whether rows need coordinate descent, and have zeros or signs that a rotation would spoil."""
        return self.nonnegative or self.has_l1

    def without_l1(self) -> Self:
        """The same regulariser with its ridge alone."""
        user, item = (replace(penalty, l1=0.0, l1_per_count=0.0) for penalty in self.penalties)
        return replace(self, penalties=(user, item))

    def constraints(self, layout: RowLayout, side: int) -> Constraints:
        """One side's L1 penalty in the fit's units, and its sign constraint."""
        penalty, unit = self.penalties[side], layout.scale**1.5
        return Constraints(layout.rank, penalty.l1 / unit, penalty.l1_per_count / unit, self.nonnegative)

    def ridges(self, layout: RowLayout, side: int) -> np.ndarray:
        """Each column's flat and per-count ridge in the fit's units, (2, width)."""
        ridges, penalty = np.zeros((2, layout.width)), self.penalties[side]
        ridges[:, layout.free_columns(side)] = [[penalty.ridge], [penalty.ridge_per_count]]
        ridges[:, : layout.rank] /= layout.scale
        return ridges

    def bias_mean(self, side: int) -> float:
        """The value that a side's biases are shrunk towards."""
        return 0.0

    def feature_pulls(self, layout: RowLayout, side: int) -> np.ndarray | None:
        """The (features, width) matrix that takes a row's features to its ridge times its prior mean, if any does."""
        return None

    def variance_shares(self, side: int) -> list[float] | float:
        """How the posterior variance of one of a side's rows divides between its factors."""
        return 0.0

    def observe(self, layout: RowLayout, side: int, solved: SolvedRows) -> SideStatistics:
        """Sum up freshly solved rows."""
        squares = np.array([np.ones(len(solved.X)), solved.counts]) @ np.square(solved.X, dtype=np.float64)
        flat, per_count = self.ridges(layout, side)
        return SideStatistics(penalty=flat @ squares[0] + per_count @ squares[1])

    def after_half_step(self, side: int, statistics: SideStatistics) -> Self:
        """The regulariser for the next half-step."""
        return self

    def after_sweep(
        self, layout: RowLayout, statistics: tuple[SideStatistics, SideStatistics], shape: tuple[int, int], ratings: int
    ) -> tuple[Self, float]:
        """The regulariser for the next sweep, and the objective's value once the users have been solved."""
        # In this order of arguments, max passes a NaN on.
        return self, max(statistics[USERS].loss + statistics[ITEMS].penalty, 0.0) * layout.scale**2

    def warmed_by(self, previous: "Regulariser") -> Self:
        """This regulariser with what a previous fit's has learned."""
        return self
