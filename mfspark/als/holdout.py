"""Judging factors on ratings that they have not seen, without leaving the blocks. The search and the gates share this.

A pair is held out by its hash, so the same pairs are held out in every run; or the latest events are. A sample of users
goes to the item blocks, which score their own items; that costs the same under either exchange.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from mfspark.als.samples import Sample, sample_of, split_by_age, split_by_mask
from mfspark.als.state import State
from mfspark.als.training import Training
from mfspark.als.trends import item_trends
from mfspark.blocks.matrix import BlockedRatings, pair_keys
from mfspark.data.block import USERS, RatingBlock
from mfspark.engines.shards import Shards
from mfspark.kernels import hashing
from mfspark.kernels.blending import Links
from mfspark.objective.losses import Loss
from mfspark.scoring.blend import Blend
from mfspark.scoring.blended import BlendScorer, ItemTerms, links_between
from mfspark.scoring.metrics import ranking_metrics
from mfspark.scoring.popularity import PopularityScorer
from mfspark.scoring.scorer import Queries, Scorer
from mfspark.topk.heaps import TopK, merged

TOP = 20
_SALT = 0x5EED  # Keeps these pairs independent of those that `split` picks with the same seed.


@dataclass(frozen=True)
class Holdout(ABC):
    """The `ratings` left to train on, and a sample of users to judge by, each with a merit: higher is better."""

    metric: ClassVar[str]

    ratings: BlockedRatings
    sample: Sample
    shared: Shards[Sample]
    horizon: float | None = None
    """For a split by time, the days that are held out."""
    blend: Blend = field(default_factory=Blend)
    """What `lists` adds to the factors."""

    @staticmethod
    def of(whole: BlockedRatings, loss: Loss, share: float, seed: int) -> "Holdout":
        """Hold out a share of the pairs, to be judged in the way that suits the loss."""

        def is_held_out(block: RatingBlock, side: int) -> np.ndarray:
            return hashing.below(pair_keys(block, side, seed + _SALT), share)

        ranks = loss.covers_absent_pairs
        sample = sample_of(whole.users.blocks, lambda block: split_by_mask(block, is_held_out(block, USERS), ranks))
        kind = RankingHoldout if ranks else RatingHoldout
        return kind(whole.without(is_held_out), sample, whole.users.blocks.broadcast(sample))

    @staticmethod
    def of_latest(training: Training, events: Shards[RatingBlock], horizon: float) -> "RankingHoldout":
        """Hold out the events of the last days."""
        loss = training.loss

        def before(block: RatingBlock) -> RatingBlock:
            return block.before(horizon).merged(loss.repeats).with_values(loss.kernel_values).without_empty_columns()

        ratings = BlockedRatings.build(events.map(before), training.scanned.reader, training.plan)
        sample = sample_of(events, lambda block: split_by_age(block, horizon, loss.repeats))
        return RankingHoldout(ratings, sample, ratings.users.blocks.broadcast(sample), horizon)

    def __len__(self) -> int:
        return len(self.sample.seen.ids)

    @abstractmethod
    def merits(self, state: State) -> np.ndarray:
        """Each sampled user's merit under some factors."""

    @abstractmethod
    def baseline_merits(self) -> np.ndarray:
        """Each sampled user's merit under a model that is the same for everyone."""

    @abstractmethod
    def value(self, merits: np.ndarray, users: np.ndarray | slice = slice(None)) -> float:
        """The metric over some of the sampled users."""

    def user_rows(self, state: State) -> np.ndarray:
        """The sampled users' rows, (len(self), width)."""

        def pick(block: RatingBlock, X: np.ndarray, sample: Sample) -> np.ndarray:
            rows = block.ids.find(sample.seen.ids.values)
            return X[rows[rows >= 0]]

        return np.concatenate(self.ratings.users.blocks.map(pick, state.users.rows, self.shared).collect())

    def user_vectors(self, state: State) -> Shards[np.ndarray]:
        """The used columns of `user_rows`, beside each block of items."""
        return self.ratings.items.blocks.broadcast(self.user_rows(state)[:, : state.objective.layout.used])

    def links(self, graph: Shards[RatingBlock]) -> Shards[Links]:
        """For each block of items, a graph's edges to them from the sampled users' histories."""

        def link(block: RatingBlock, parts: list[RatingBlock], sample: Sample) -> Links:
            return links_between(parts, sample.seen.column_ids.values, block.ids.values)

        whole = graph.map(lambda block: [block]).to_all(graph.count)
        return self.ratings.items.blocks.map(link, whole, self.shared).persist()

    def lists(self, state: State) -> TopK:
        """The sampled users' best unseen items."""
        return self.blended_lists(state, self.user_vectors(state), self.blend, None)

    def blended_lists(
        self,
        state: State,
        vectors: Shards[np.ndarray],
        blend: Blend,
        links: Shards[Links] | None,
        include_seen: bool = False,
    ) -> TopK:
        """The best items under a blend, for users with these `user_vectors`."""
        used, ages = state.objective.layout.used, self.ratings.ages

        def scorer(block: RatingBlock, Y: np.ndarray, sample: Sample, found: Links | None = None) -> Scorer:
            ids, half_life = block.ids.values, blend.trend_half_life
            trends = item_trends(block, ages, half_life) if half_life else ()
            terms = ItemTerms(ids, Y[:, :used], block.positive_counts, *trends)
            return BlendScorer(blend, terms, found or links_between([], sample.seen.column_ids.values, ids))

        def describe(sample: Sample, users: np.ndarray) -> Queries:
            weights = blend.lent(sample.seen) if blend.neighbour_weight else None
            repeats = blend.repeats(sample.events) if include_seen and sample.events else None
            return replace(_queries(sample, users), excludes_history=not include_seen, weights=weights, repeats=repeats)

        scorers = self.ratings.items.blocks.map(scorer, state.items.rows, self.shared, *filter(None, [links]))
        return self._top_k(scorers, self.shared.map(describe, vectors))

    def _top_k(self, scorers: Shards[Scorer], queries: Shards[Queries]) -> TopK:
        parts = scorers.map(lambda scorer, asked: scorer.top_k(asked, TOP), queries)
        return parts.reduce(lambda a, b: merged([a, b], TOP), len(self) * TOP * 32)


class RankingHoldout(Holdout):
    """Judges by each user's NDCG@20, beside the most popular items."""

    metric = "ndcg"

    def merits(self, state: State) -> np.ndarray:
        return self.ndcg(self.lists(state))

    def baseline_merits(self) -> np.ndarray:
        scorers = self.ratings.items.blocks.map(lambda block: PopularityScorer(block.ids.values, block.positive_counts))
        return self.ndcg(
            self._top_k(
                scorers, self.shared.map(lambda sample: _queries(sample, np.zeros((len(sample.held.counts), 0))))
            )
        )

    def value(self, merits: np.ndarray, users: np.ndarray | slice = slice(None)) -> float:
        return float(merits[users].mean())

    def ndcg(self, lists: TopK, include_seen: bool = False) -> np.ndarray:
        """Each sampled user's NDCG for some lists."""
        relevant = (include_seen and self.sample.held_with_repeats) or self.sample.held
        return ranking_metrics(lists, relevant, self.sample.seen.column_ids, TOP)["ndcg"]


class RatingHoldout(Holdout):
    """Judges by the negated sum of each user's squared errors, beside the mean rating."""

    metric = "rmse"

    def merits(self, state: State) -> np.ndarray:
        def score(block: RatingBlock, Y: np.ndarray, X: np.ndarray, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
            rows = block.ids.find(sample.seen.column_ids.values)[sample.held.indices]
            here = np.flatnonzero(rows >= 0)
            return here, np.einsum("nk,nk->n", X[sample.held.row_indices()[here]], Y[rows[here]])

        items, loss, values = self.ratings.items.blocks, state.objective.loss, self.ratings.values
        scores = np.zeros(len(self.sample.held.values))
        for here, part in items.map(
            score, state.items.rows, items.broadcast(self.user_rows(state)), self.shared
        ).collect():
            scores[here] = loss.offset + loss.scale * part
        return self._merits_of(np.clip(scores, values.low, values.high) if loss.has_biases else scores)

    def baseline_merits(self) -> np.ndarray:
        return self._merits_of(self.ratings.values.mean)

    def value(self, merits: np.ndarray, users: np.ndarray | slice = slice(None)) -> float:
        return float(np.sqrt(-merits[users].sum() / self.sample.held.counts[users].sum()))

    def _merits_of(self, scores: np.ndarray | float) -> np.ndarray:
        return -self.sample.held.sums((self.sample.held.values - scores) ** 2)


def _queries(sample: Sample, vectors: np.ndarray) -> Queries:
    return Queries(vectors, np.zeros(len(vectors)), sample.seen.ratings, sample.seen.column_ids.values)
