"""An objective is data: what is minimised, in enough detail to solve any one row again later.

Inside a fit, ratings are in units of `scale`, and a row is its `rank` factors and, with biases, four more:

    user   factors   bias   1      √doubt   0
    item   factors   1      bias   0        √doubt

so one dot product gives the whole score. Doubt is the summed posterior variance of a row's factors.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mfspark.kernels import row_system as rs
from mfspark.kernels.arrays import aligned_zeros, padded

EXTRA_COLUMNS = 4
_KINDS = {"explicit": rs.EXPLICIT, "implicit": rs.IMPLICIT, "full": rs.FULL}


@dataclass(frozen=True)
class Penalty:
    """(ridge + n ridge_per_count) ‖x‖² + (l1 + n l1_per_count) ‖x‖₁ for a row of n ratings, in the ratings' units."""

    ridge: float = 0.0
    ridge_per_count: float = 0.0
    l1: float = 0.0
    l1_per_count: float = 0.0


@dataclass(frozen=True)
class Prior:
    """What one side has learned about its rows, in units of the scale."""

    precision: list[float]
    """Of each factor, then of the bias."""
    bias_mean: float
    spread: list[float]
    """How a row's doubt divides between its factors."""


@dataclass(frozen=True)
class Objective:
    feedback: str
    rank: int
    penalties: tuple[Penalty, Penalty] = (Penalty(), Penalty())
    """For users and for items, as everywhere."""
    nonnegative: bool = False
    mllib: bool = False
    offset: float = 0.0
    scale: float = 1.0
    alpha: float = 1.0
    count_weight: float = 1.0
    """An event's confidence is 1 + alpha (1 - count_weight + count_weight × its weight)."""
    count_unit: float | None = None
    """Implicit weights are log(1 + |r| / count_unit) / mean_weight. None leaves them |r|."""
    mean_weight: float = 1.0
    priors: tuple[Prior, Prior] | None = None
    """Where the regularisation is learned; they replace the ridge penalties."""
    noise: float = 0.0

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        penalties = tuple(Penalty(**own) for own in fields["penalties"])
        priors = fields["priors"] and tuple(Prior(**own) for own in fields["priors"])
        return cls(**{**fields, "penalties": penalties, "priors": priors})

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def has_biases(self) -> bool:
        return self.feedback == "explicit" and not self.mllib

    @property
    def constrained(self) -> bool:
        return self.nonnegative or any(penalty.l1 or penalty.l1_per_count for penalty in self.penalties)

    @property
    def rotatable(self) -> bool:
        """Whether turning both sides by one orthogonal matrix leaves the loss as it is."""
        return not self.constrained and self.priors is None

    @property
    def used(self) -> int:
        return self.rank + EXTRA_COLUMNS * self.has_biases

    @property
    def width(self) -> int:
        return padded(self.used)

    @property
    def repeats(self) -> Any:
        return "keep" if self.mllib else "average" if self.feedback == "explicit" else "sum"

    def bias_column(self, role: int) -> int:
        return self.rank + role

    def doubt_column(self, role: int) -> int:
        return self.rank + 2 + role

    def bias_mean(self, role: int) -> float:
        return self.priors[role].bias_mean if self.priors else 0.0

    def blank(self, role: int, rows: int) -> np.ndarray:
        """Rows about which nothing is known."""
        X = aligned_zeros(rows, self.width)
        if self.has_biases:
            X[:, self.bias_column(role)], X[:, self.bias_column(1 - role)] = self.bias_mean(role), 1
        return X

    def weights(self, values: np.ndarray) -> np.ndarray:
        """The values as the kernel takes them."""
        if self.count_unit is None:
            return values
        tamed = np.abs(values) / np.float32(self.count_unit)
        return np.copysign(np.log1p(tamed, out=tamed) / np.float32(self.mean_weight), values, out=tamed)

    def l1(self, role: int) -> tuple[float, float]:
        """(flat, per count), in the fit's units."""
        penalty = self.penalties[role]
        return penalty.l1 / self.scale**1.5, penalty.l1_per_count / self.scale**1.5

    def ridges(self, role: int) -> np.ndarray:
        """(2, width): each column's flat and per-count ridge, in the fit's units."""
        ridges, penalty = np.zeros((2, self.width)), self.penalties[role]
        own = [*range(self.rank), *[self.bias_column(role)] * self.has_biases]
        if self.priors:
            ridges[0, own] = self.noise * np.array(self.priors[role].precision)
        else:
            ridges[:, own] = [[penalty.ridge], [penalty.ridge_per_count]]
            ridges[:, : self.rank] /= self.scale
        return ridges

    def system(self, role: int, gram: np.ndarray | None) -> rs.System:
        """The rows' system for one side. `gram` is the other side's YᵀY, or only its diagonal where the rest is 0."""
        rank, terms, off_diagonal = self.rank, aligned_zeros(5, self.width), aligned_zeros(0, self.width)
        terms[[rs.CONSTANT, rs.PER_COUNT]], terms[rs.FREE, :rank] = self.ridges(role), 1
        if self.has_biases:
            bias = self.bias_column(role)
            terms[rs.FREE, bias], terms[rs.PRIOR, bias] = 1, terms[rs.CONSTANT, bias] * self.bias_mean(role)
        if self.priors:
            terms[rs.PER_DOUBT, :rank] = self.priors[1 - role].spread
        if gram is not None and self.feedback != "explicit":
            terms[rs.CONSTANT, :rank] += gram if gram.ndim == 1 else gram.diagonal()
            if gram.ndim == 2:
                off_diagonal = aligned_zeros(self.width, self.width)
                off_diagonal[:rank, :rank] = gram - np.diag(gram.diagonal())
        offset, gain = self.offset, 1 / self.scale
        if self.feedback == "implicit":
            offset, gain = self.alpha * (1 - self.count_weight), self.alpha * self.count_weight
        doubt = self.doubt_column(1 - role) if self.priors else 0
        return rs.System(_KINDS[self.feedback], float(offset), float(gain), self.used, terms, off_diagonal, doubt)
