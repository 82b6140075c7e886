"""Which items are rising, from the ages of their ratings."""

import numpy as np

from mfspark.data.block import RatingBlock, fade
from mfspark.data.histogram import Histogram

_SMOOTHING = 0.5  # Added to both counts, so that one event doesn't make a trend.


def item_trends(block: RatingBlock, ages: Histogram, half_life: float) -> tuple[np.ndarray, np.ndarray]:
    """Each item's recent events over those expected of it, and its share of all recent events.

    `ages` are those of the whole matrix. An item is expected to have the same share of recent events as of all.
    """
    faded, usual = block.faded(half_life).ratings, ages.average(np.asarray(fade(ages.values, half_life)))
    recent = faded.sums(faded.values)
    trends = (recent + _SMOOTHING) / (block.positive_counts * usual + _SMOOTHING)
    return trends.astype(np.float32), (recent / (usual * ages.size)).astype(np.float32)
