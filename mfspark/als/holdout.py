"""Judging factors on ratings that they have not seen, without leaving the blocks. The search and the gates share this.

A pair is held out by its hash, so the same pairs are held out in every run. A sample of users goes to the item
blocks, which score their own items; that costs the same under either exchange.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from mfspark.als.state import State
from mfspark.blocks.matrix import BlockedRatings, pair_keys
from mfspark.data.block import USERS, RatingBlock
from mfspark.data.ids import IdIndex
from mfspark.engines.shards import Shards
from mfspark.kernels import hashing
from mfspark.kernels.sparse import Csr, indptr_of
from mfspark.objective.losses import Loss
from mfspark.scoring.factors import FactorScorer
from mfspark.scoring.metrics import ranking_metrics
from mfspark.scoring.popularity import PopularityScorer
from mfspark.scoring.scorer import Queries, Scorer
from mfspark.topk.heaps import TopK, merged

TOP = 20
_USERS = 6000
_CELLS = 2_000_000
_SALT = 0x5EED  # Keeps these pairs independent of those that `split` picks with the same seed.


class Sample(NamedTuple):
    """Some users' seen and held-out ratings, each (len(users), len(items)), on the driver."""

    users: IdIndex
    items: IdIndex
    seen: Csr
    held: Csr


@dataclass(frozen=True)
class Holdout(ABC):
    """The `ratings` left to train on, and a sample of users to judge by, each with a merit: higher is better."""

    metric: ClassVar[str]

    ratings: BlockedRatings
    sample: Sample
    shared: Shards[Sample]

    @staticmethod
    def of(whole: BlockedRatings, loss: Loss, share: float, seed: int) -> "Holdout":
        """Hold out a share of the pairs, to be judged in the way that suits the loss."""

        def is_held_out(block: RatingBlock, side: int) -> np.ndarray:
            return hashing.below(pair_keys(block, side, seed + _SALT), share)

        sample = _sample(whole, lambda block: is_held_out(block, USERS), loss.covers_absent_pairs)
        kind = RankingHoldout if loss.covers_absent_pairs else RatingHoldout
        return kind(whole.without(is_held_out), sample, whole.users.blocks.broadcast(sample))

    def __len__(self) -> int:
        return len(self.sample.users)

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
            rows = block.ids.find(sample.users.values)
            return X[rows[rows >= 0]]

        return np.concatenate(self.ratings.users.blocks.map(pick, state.users.rows, self.shared).collect())

    def lists(self, state: State) -> TopK:
        """The sampled users' best unseen items."""
        used, items = state.objective.layout.used, self.ratings.items.blocks
        scorers = items.map(lambda block, Y: FactorScorer(block.ids.values, Y[:, :used]), state.items.rows)
        return self._top_k(scorers, self.user_rows(state)[:, :used])

    def _top_k(self, scorers: Shards[Scorer], vectors: np.ndarray) -> TopK:
        def best(scorer: Scorer, users: np.ndarray, sample: Sample) -> TopK:
            return scorer.top_k(Queries(users, np.zeros(len(users)), sample.seen, sample.items.values), TOP)

        parts = scorers.map(best, scorers.broadcast(vectors), self.shared)
        return parts.reduce(lambda a, b: merged([a, b], TOP), len(self) * TOP * 32)


class RankingHoldout(Holdout):
    """Judges by each user's NDCG@20, beside the most popular items."""

    metric = "ndcg"

    def merits(self, state: State) -> np.ndarray:
        return self._ndcg(self.lists(state))

    def baseline_merits(self) -> np.ndarray:
        scorers = self.ratings.items.blocks.map(lambda block: PopularityScorer(block.ids.values, block.positive_counts))
        return self._ndcg(self._top_k(scorers, np.zeros((len(self), 0))))

    def value(self, merits: np.ndarray, users: np.ndarray | slice = slice(None)) -> float:
        return float(merits[users].mean())

    def _ndcg(self, lists: TopK) -> np.ndarray:
        return ranking_metrics(lists, self.sample.held, self.sample.items, TOP)["ndcg"]


class RatingHoldout(Holdout):
    """Judges by the negated sum of each user's squared errors, beside the mean rating."""

    metric = "rmse"

    def merits(self, state: State) -> np.ndarray:
        def score(block: RatingBlock, Y: np.ndarray, X: np.ndarray, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
            rows = block.ids.find(sample.items.values)[sample.held.indices]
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


def _sample(ratings: BlockedRatings, is_held_out: Callable[[RatingBlock], np.ndarray], positive_only: bool) -> Sample:
    """The first users, in key order, who have ratings on both sides of the split."""

    def split(block: RatingBlock) -> tuple[Csr, Csr, np.ndarray]:
        held = is_held_out(block)
        seen, tested = (
            block.ratings.where(~held),
            block.ratings.where(held & (block.ratings.values > 0) if positive_only else held),
        )
        return seen, tested, np.flatnonzero((seen.counts > 0) & (tested.counts > 0))[:_USERS]

    def pick(block: RatingBlock, index: int) -> Sample:
        seen, held, eligible = split(block)
        rows = eligible[: quotas[index]]
        seen, held = seen.take(rows), held.take(rows)
        used = np.unique(np.r_[seen.indices, held.indices])
        new = np.searchsorted(used, np.arange(len(block.column_ids)))
        return Sample(block.ids.take(rows), block.column_ids.take(used), seen.renumbered(new), held.renumbered(new))

    blocks = ratings.users.blocks
    counts = blocks.map(lambda block: block.ratings.counts[split(block)[2]]).collect()
    total = min(_USERS, int(np.searchsorted(np.cumsum(np.concatenate(counts)), _CELLS)) + 1)
    quotas = np.diff(np.minimum(indptr_of(np.array(list(map(len, counts)))), total)).tolist()
    return functools.reduce(_joined, blocks.map(pick, blocks.index).collect())


def _joined(first: Sample, second: Sample) -> Sample:
    if not len(second.users):
        return first
    items, (old, new) = IdIndex.union([first.items.values, second.items.values], first.items.values.type)
    users = IdIndex(
        pa.concat_arrays([first.users.values, second.users.values]), np.r_[first.users.keys, second.users.keys]
    )
    seen, held = (
        Csr.stacked([a.renumbered(old), b.renumbered(new)]) for a, b in zip(first[2:], second[2:], strict=True)
    )
    return Sample(users, items, seen, held)
