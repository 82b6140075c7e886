"""From positions on a search's axes to options, by time scales that the data gives."""

from mfspark.blocks.building import UNKNOWN_AGE
from mfspark.data.histogram import Histogram
from mfspark.options.ranking import as_half_life


def rounded(value: float) -> float:
    """The value with few digits, so that typing it back gives the very same model."""
    return float(f"{value:.4g}")


def _span(ages: Histogram) -> float:
    """The days that hold nine tenths of the ratings whose age is known."""
    return ages.quantile(0.9 * ages.average(ages.values < UNKNOWN_AGE))


def half_life_at(ages: Histogram, position: float) -> str:
    """No fading at position 0, a half-life of the data's span at 1, and about half as long with each further step."""
    return as_half_life(_span(ages) / (2**position - 1)) if position > 0 else "none"


def trend_half_life_at(horizon: float, position: float) -> str:
    """A half-life that is as long as the held-out period at position 0, and doubles with each step."""
    return as_half_life(horizon * 2**position)
