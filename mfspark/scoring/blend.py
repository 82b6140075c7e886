"""The weights with which a model's lists add other terms to its factors. docs/mathematics.md has the formula."""

from dataclasses import dataclass
from typing import Self

from mfspark.data.block import RatingBlock
from mfspark.kernels.sparse import Csr
from mfspark.options.ranking import Ranking, days_in

_REPEAT_POWER = 0.7  # The tenth purchase says less than the second.


@dataclass(frozen=True, kw_only=True)
class Blend:
    """The defaults leave the factors' score as it is. Half-lives are in days."""

    neighbour_weight: float = 0.0
    neighbour_tilt: float = 0.0
    half_life: float | None = None
    trend: float = 0.0
    trend_half_life: float | None = None
    popularity_weight: float = 0.0
    repeat_weight: float = 0.0
    repeat_half_life: float | None = None

    @classmethod
    def of(cls, options: Ranking) -> Self:
        """The blend that some options describe. A term that they leave `auto` is off."""

        def number(given: float | str) -> float:
            return 0.0 if isinstance(given, str) else given

        return cls(
            neighbour_weight=number(options.neighbour_weight) if options.neighbours else 0.0,
            neighbour_tilt=number(options.neighbour_tilt),
            half_life=days_in(options.half_life),
            trend=number(options.trend),
            trend_half_life=days_in(options.trend_half_life),
            popularity_weight=number(options.popularity_weight),
            repeat_weight=number(options.repeat_weight),
            repeat_half_life=days_in(options.repeat_half_life),
        )

    def lent(self, histories: RatingBlock) -> Csr:
        """The weight with which each item of a history speaks for its neighbours."""
        return histories.faded(self.half_life).ratings

    def repeats(self, events: RatingBlock) -> Csr:
        """What each item that a user has had before gets for that, from their unmerged events."""
        counts = events.faded(self.repeat_half_life).merged("sum").ratings
        return counts._replace(values=self.repeat_weight * counts.values**_REPEAT_POWER)
