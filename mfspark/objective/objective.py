"""An objective is a loss, a regulariser and a rank: enough to solve any one row, in the fit or long after it."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np

from mfspark.json_types import Json
from mfspark.kernels import row_system as rs
from mfspark.kernels.arrays import aligned_zeros
from mfspark.objective.layout import RowLayout
from mfspark.objective.learned_prior import LearnedPrior, Prior
from mfspark.objective.losses import Loss, loss_class
from mfspark.objective.regulariser import Penalty, Regulariser
from mfspark.options.als import Als


@dataclass(frozen=True)
class Objective:
    """What ALS minimises."""

    loss: Loss
    regulariser: Regulariser
    rank: int

    @classmethod
    def of(cls, loss: Loss, options: Als) -> Self:
        """The objective for some options. A loss with biases learns the ridge that they leave open."""
        regulariser = LearnedPrior if loss.has_biases and not options.ridges else Regulariser
        return cls(loss.with_options(options), regulariser.from_options(options), options.rank)

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        """The objective that `to_json` wrote."""
        kind = loss_class(saved["feedback"], saved["mllib"])
        loss = kind(**{field.name: saved[field.name] for field in dataclasses.fields(kind) if field.name in saved})
        given = (Penalty(**saved["penalties"][0]), Penalty(**saved["penalties"][1])), saved["nonnegative"]
        if not saved.get("priors"):
            return cls(loss, Regulariser(*given), saved["rank"])
        priors = Prior.from_json(saved["priors"][0]), Prior.from_json(saved["priors"][1])
        return cls(loss, LearnedPrior(*given, priors=priors, noise=saved["noise"]), saved["rank"])

    def to_json(self) -> Json:
        """The `objective` of model.json."""
        fields = {"feedback": self.loss.feedback, "mllib": self.loss.is_mllib, "rank": self.rank, "count_unit": None}
        return fields | dataclasses.asdict(self.loss) | dataclasses.asdict(self.regulariser)

    @property
    def layout(self) -> RowLayout:
        return RowLayout(self.rank, self.loss.has_biases, self.loss.scale)

    @property
    def is_rotation_invariant(self) -> bool:
        """Whether rotating both sides alike leaves the objective's value as it is."""
        return not (self.regulariser.is_constrained or self.regulariser.is_learned)

    @property
    def is_balanced(self) -> bool:
        """Whether sweeps move weight between the sides. MLlib's don't, and its users expect its results."""
        has_ridge = all(penalty.ridge or penalty.ridge_per_count for penalty in self.regulariser.penalties)
        return self.is_rotation_invariant and has_ridge and not self.loss.is_mllib

    def prior_rows(self, side: int, rows: int) -> np.ndarray:
        """Rows about which nothing is known, (rows, width)."""
        layout = self.layout
        X = aligned_zeros(rows, layout.width)
        if layout.has_biases:
            X[:, layout.bias_column(side)], X[:, layout.bias_column(1 - side)] = self.regulariser.bias_mean(side), 1
        return X

    def system(self, side: int, gram: np.ndarray | None) -> rs.System:
        """What all rows of a side share. `gram` is the other side's YᵀY, or its diagonal where the rest is 0."""
        layout, regulariser, rank = self.layout, self.regulariser, self.rank
        terms, off_diagonal = aligned_zeros(5, layout.width), aligned_zeros(0, layout.width)
        terms[[rs.CONSTANT, rs.PER_COUNT]] = regulariser.ridges(layout, side)
        terms[rs.FREE, layout.free_columns(side)] = 1
        terms[rs.PER_VARIANCE, :rank] = regulariser.variance_shares(1 - side)
        if layout.has_biases:
            bias = layout.bias_column(side)
            terms[rs.PRIOR, bias] = terms[rs.CONSTANT, bias] * regulariser.bias_mean(side)
        if gram is not None and self.loss.covers_absent_pairs:
            terms[rs.CONSTANT, :rank] += gram if gram.ndim == 1 else gram.diagonal()
            if gram.ndim == 2:
                off_diagonal = aligned_zeros(layout.width, layout.width)
                off_diagonal[:rank, :rank] = gram - np.diag(gram.diagonal())
        kind, offset, gain = self.loss.terms
        variance_column = layout.variance_column(1 - side) if regulariser.is_learned else 0
        return rs.System(kind, float(offset), float(gain), layout.used, terms, off_diagonal, variance_column)
