"""The scorers that a model offers, by name."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from mfspark.data.arrays import whole
from mfspark.scoring.blended import BlendScorer, Graph, ItemTerms, links_between
from mfspark.scoring.factors import FactorScorer, item_vectors
from mfspark.scoring.metadata import AlsMetadata
from mfspark.scoring.popularity import PopularityScorer
from mfspark.scoring.scorer import Scorer


class Slab(NamedTuple):
    """Some rows of a model's item factors, with all that a scorer of them may need."""

    model: AlsMetadata
    items: pa.Table
    graph: Graph
    history_items: pa.Array


def _by_rating(slab: Slab) -> Scorer:
    return FactorScorer(whole(slab.items["id"]), item_vectors(slab.model, slab.items))


def _by_picks(slab: Slab) -> Scorer:
    terms = ItemTerms.of(slab.model, slab.items)
    return BlendScorer(slab.model.blend, terms, links_between(slab.graph, slab.history_items, terms.ids))


SCORERS: dict[str, Callable[[Slab], Scorer]] = {
    "rating": _by_rating,
    "picks": _by_picks,
    "popular": lambda slab: PopularityScorer.of(slab.model, slab.items),
    "recent": lambda slab: PopularityScorer(whole(slab.items["id"]), slab.items["recent"].to_numpy()),
}
