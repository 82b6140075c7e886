"""The lists that a shop gets with no model: its bestsellers, its recent bestsellers, and what each user had before."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mfspark.blocks.building import UNKNOWN_AGE
from mfspark.data.arrays import whole
from mfspark.data.block import RatingBlock
from mfspark.data.ids import positions_in
from mfspark.engines.shards import Shards
from mfspark.scoring.blend import Blend
from mfspark.scoring.blended import BlendScorer, ItemTerms, links_between
from mfspark.scoring.popularity import PopularityScorer
from mfspark.scoring.recommender import BlockRecommender, Recommendations
from mfspark.scoring.scorer import Scorer
from mfspark.topk.heaps import TopK

_SPANS = (4, 16, 64, 256)
"""Recent bestsellers are tried with half-lives of the history's span over each of these."""
_LEADERS = 100_000


def bestsellers(events: Shards[RatingBlock], least: float | None) -> pa.Table:
    """The history's leading items: `id`, and a column of scores for each "baseline/variant".

    Only ratings of `least` or more count, or else positive values. There are recent ones if the events have ages.
    """

    def extent(block: RatingBlock) -> np.ndarray:
        known = np.zeros(0) if block.ages is None else block.ages[block.ages < UNKNOWN_AGE]
        return np.array([known.sum(dtype=np.float64), len(known)])

    def count(block: RatingBlock) -> pa.Table:
        liked = block if least is None else block.with_values(lambda values: (values >= least).astype(np.float32))
        pairs = liked.where(liked.ratings.values > 0).merged("sum")
        scores = {
            name: np.bincount(pairs.ratings.indices, pairs.faded(days).ratings.values, len(pairs.column_ids)).astype(
                float
            )
            for name, days in half_lives.items()
        }
        return _leaders(pa.table({"id": block.column_ids.values, **scores}))

    total, known = events.map(extent).reduce(np.add, 16)
    half_lives: dict[str, float | None] = {"popular/history": None}
    half_lives |= {f"recent/{share}": 2 * total / known / share for share in _SPANS} if total else {}
    return events.map(count).reduce(lambda a, b: _leaders(pa.concat_tables([a, b])), 64 * _LEADERS)


def _leaders(rows: pa.Table) -> pa.Table:
    names = rows.column_names[1:]
    summed = rows.group_by("id", use_threads=False).aggregate([(name, "sum") for name in names])
    summed = summed.select(["id", *(f"{name}_sum" for name in names)]).rename_columns(rows.column_names)
    return summed.take(np.unique([np.argsort(-summed[name].to_numpy())[:_LEADERS] for name in names]))


class Baselines:
    """Makes every baseline's lists for one block's users."""

    def __init__(self, recommender: BlockRecommender, leaders: pa.Table | None) -> None:
        self._recommender, history_items = recommender, recommender.history.column_ids.values
        self._scorers: dict[str, Scorer] = {"popular/model": recommender.scorer("popular")}
        self._again: Scorer | None = None
        if recommender.model.has_trends:
            self._scorers["recent/model"] = recommender.scorer("recent")
        if leaders is None:
            return
        ids, scores = whole(leaders["id"]), leaders.drop_columns("id")
        self._scorers |= {name: PopularityScorer(ids, scores[name].to_numpy()) for name in scores.column_names}
        if recommender.options.include_seen:  # Popularity breaks the ties, and fills the rest of a short list.
            others = history_items.filter(positions_in(ids, history_items) < 0)
            counts = np.r_[scores.column(0).to_numpy(), np.zeros(len(others))]
            ties = (1e-2 * counts / max(counts.max(initial=0), 1)).astype(np.float32)[:, None]
            terms = ItemTerms(pa.concat_arrays([ids, others]), ties, counts)
            self._again = BlendScorer(Blend(), terms, links_between([], history_items, terms.ids))

    def lists(self, made: Recommendations, top: int) -> Iterator[tuple[str, TopK]]:
        """Each "baseline/variant", with its lists for the users of a model's recommendations."""
        yield from ((name, scorer.top_k(made.queries, top)) for name, scorer in self._scorers.items())
        if self._again:
            events = self._recommender.events.rows_of(made.users)
            events = (
                events
                if self._recommender.model.objective.loss.covers_absent_pairs
                else events.with_values(np.ones_like)
            )
            repeats, ones = Blend(repeat_weight=1).repeats(events), np.ones((len(made.users), 1), np.float32)
            yield (
                "repeat/count",
                self._again.top_k(replace(made.queries, vectors=ones, repeats=repeats, tastes=None), top),
            )
