"""The scorers that a model offers, by name."""

from collections.abc import Callable

import pyarrow as pa

from mfspark.scoring.factors import FactorScorer
from mfspark.scoring.metadata import AlsMetadata
from mfspark.scoring.popularity import PopularityScorer
from mfspark.scoring.scorer import Scorer

SCORERS: dict[str, Callable[[AlsMetadata, pa.Table], Scorer]] = {
    "model": FactorScorer.of,
    "popular": PopularityScorer.of,
}
"""Each is made from a model's metadata and a slab of its items."""
