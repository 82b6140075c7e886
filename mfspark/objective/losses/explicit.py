"""Marks on a scale: Σ (r - offset - biases - x·y)² over the ratings that exist."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mfspark.data.block import Repeats
from mfspark.data.histogram import Histogram
from mfspark.kernels.row_system import EXPLICIT, RatingTerms
from mfspark.objective.losses.base import Loss


@dataclass(frozen=True)
class ExplicitLoss(Loss):
    """The squared error of standardised ratings, with a bias for each user and item (Koren et al., 2009)."""

    feedback, has_biases, covers_absent_pairs = "explicit", True, False
    repeats: ClassVar[Repeats] = "average"

    @classmethod
    def for_data(cls, values: Histogram) -> Self:
        return cls(values.mean, values.deviation or 1.0)

    @property
    def terms(self) -> RatingTerms:
        return RatingTerms(EXPLICIT, self.offset, 1 / self.scale)

    def informative(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values), bool)


@dataclass(frozen=True)
class MllibExplicitLoss(ExplicitLoss):
    """MLlib's squared error: no biases and no rescaling, and each repeat is a term of its own."""

    repeats, has_biases, is_mllib = "keep", False, True

    @classmethod
    def for_data(cls, values: Histogram) -> Self:
        return cls()


LOSS, MLLIB_LOSS = ExplicitLoss, MllibExplicitLoss
