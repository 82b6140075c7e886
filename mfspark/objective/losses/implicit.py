"""Events: Σ c (p - x·y)² over all pairs, with p = 1 where the value is positive (Hu, Koren and Volinsky, 2008)."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mfspark.data.block import RatingBlock, Repeats, fade
from mfspark.data.histogram import Histogram
from mfspark.kernels.row_system import IMPLICIT, RatingTerms
from mfspark.objective.losses.base import Loss
from mfspark.options.als import Als
from mfspark.options.ranking import days_in


@dataclass(frozen=True)
class MllibImplicitLoss(Loss):
    """The paper's loss as MLlib has it, with the confidence c = 1 + alpha |r|."""

    feedback, has_confidence, is_mllib = "implicit", True, True
    repeats: ClassVar[Repeats] = "keep"

    alpha: float = 1.0

    def with_options(self, options: Als) -> Self:
        return self if options.alpha == "auto" else replace(self, alpha=options.alpha)

    @property
    def terms(self) -> RatingTerms:
        return RatingTerms(IMPLICIT, 0.0, self.alpha)

    def informative(self, values: np.ndarray) -> np.ndarray:
        return values > 0

    def counts(self, block: RatingBlock) -> np.ndarray:
        return block.positive_counts


@dataclass(frozen=True)
class ImplicitLoss(MllibImplicitLoss):
    """The paper's loss with a confidence that tames large counts, and fades with age.

    c = 1 + alpha (1 - count_weight + count_weight log(1 + |r| / count_unit) / mean_weight) 2^(-age / half_life)
    """

    repeats, is_mllib = "sum", False

    count_weight: float = 0.5
    count_unit: float = 1.0
    mean_weight: float = 1.0
    half_life: float | None = None

    @classmethod
    def for_data(cls, values: Histogram) -> Self:
        loss = cls(count_unit=values.median_size)
        weights = np.abs(loss.kernel_values(values.values))
        return replace(loss, mean_weight=values.average(weights) / values.average(weights > 0))

    def with_options(self, options: Als) -> Self:
        share = self.count_weight if options.count_weight is None else options.count_weight
        return replace(super().with_options(options), count_weight=share, half_life=days_in(options.half_life))

    @property
    def terms(self) -> RatingTerms:
        if self.half_life:  # The values carry the whole confidence.
            return super().terms
        return RatingTerms(IMPLICIT, self.alpha * (1 - self.count_weight), self.alpha * self.count_weight)

    def kernel_values(self, values: np.ndarray) -> np.ndarray:
        tamed = np.abs(values) / np.float32(self.count_unit)
        return np.copysign(np.log1p(tamed, out=tamed) / np.float32(self.mean_weight), values, out=tamed)

    def aged_values(self, block: RatingBlock) -> np.ndarray:
        values, share = block.ratings.values, np.float32(self.count_weight)
        if not self.half_life:
            return values
        return ((1 - share) * np.sign(values) + share * values) * fade(block.ages, self.half_life)


LOSS, MLLIB_LOSS = ImplicitLoss, MllibImplicitLoss
