"""What every loss offers: how a rating becomes a term of a row's weighted least-squares problem."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mfspark.data.block import RatingBlock, Repeats
from mfspark.data.histogram import Histogram
from mfspark.kernels.row_system import RatingTerms
from mfspark.options.als import Als


@dataclass(frozen=True)
class Loss(ABC):
    """The data's part of an objective. Its fields are saved in model.json under their own names."""

    feedback: ClassVar[str]
    repeats: ClassVar[Repeats] = "sum"
    has_biases: ClassVar[bool] = False
    covers_absent_pairs: ClassVar[bool] = True
    """Whether pairs with no rating count as 0. Such a loss is judged by its lists, and any other by its errors."""
    has_confidence: ClassVar[bool] = False
    """Whether values are confidences, which --alpha and --count-weight set, and not targets."""
    is_mllib: ClassVar[bool] = False

    offset: float = 0.0
    scale: float = 1.0
    """The fit works on (rating - offset) / scale."""

    @classmethod
    def for_data(cls, values: Histogram) -> Self:
        """The loss with the units that suit these values."""
        return cls()

    def with_options(self, options: Als) -> Self:
        """The loss with whatever the options set in it."""
        return self

    @property
    @abstractmethod
    def terms(self) -> RatingTerms:
        """How the kernel turns a value into a weight and a target."""

    def kernel_values(self, values: np.ndarray) -> np.ndarray:
        """The values as the kernel takes them."""
        return values

    def aged_values(self, block: RatingBlock) -> np.ndarray:
        """A block's `kernel_values`, with whatever their ages do to them."""
        return block.ratings.values

    def informative(self, values: np.ndarray) -> np.ndarray:
        """Which values say something about a user's taste."""
        return values != 0

    def counts(self, block: RatingBlock) -> np.ndarray:
        """Each row's count, which a penalty may scale with."""
        return block.ratings.counts
