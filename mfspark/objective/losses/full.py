"""A whole matrix whose absent cells are 0: ‖XYᵀ - R‖²."""

from dataclasses import dataclass
from typing import Self

from mfspark.data.histogram import Histogram
from mfspark.kernels.row_system import FULL, RatingTerms
from mfspark.objective.losses.base import Loss


@dataclass(frozen=True)
class FullLoss(Loss):
    """The squared error of every cell, for which a half-step is the closed form X = RY(YᵀY + λI)⁻¹."""

    feedback = "full"

    @classmethod
    def for_data(cls, values: Histogram) -> Self:
        return cls(scale=values.average(values.values**2) ** 0.5 or 1.0)

    @property
    def terms(self) -> RatingTerms:
        return RatingTerms(FULL, 0.0, 1 / self.scale)


LOSS = FullLoss
