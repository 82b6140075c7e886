"""Judging factors on ratings that they have not seen, without leaving the blocks.

A pair is held out by its hash, so the same pairs are held out in every run. A sample of users goes to the item
blocks, which score their own items; that costs the same under either exchange.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from mfspark.als.estimate import Pair
from mfspark.als.objective import Objective
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import ITEMS, USERS, Grid, pair_keys
from mfspark.blocks.shards import Shards
from mfspark.evaluation.metrics import hits_in, ranking_metrics
from mfspark.io.ids import Ids
from mfspark.kernels import hashing
from mfspark.kernels.sparse import Compressed, starts_of
from mfspark.topn.lists import Excluded, Found, merged
from mfspark.topn.products import Catalogue

TOP = 20
_USERS = 6000
_CELLS = 2_000_000
_SALT = 0x5EED  # Keeps these pairs independent of those that `split` picks with the same seed.


class Sample(NamedTuple):
    """Some users' ratings, on the driver."""

    users: Ids
    items: Ids
    seen: Compressed
    held: Compressed


@dataclass(frozen=True)
class Holdout:
    grid: Grid
    """Without the held-out pairs."""
    sample: Sample
    shared: Shards[Sample]

    @classmethod
    def of(cls, whole: Grid, share: float, seed: int, by_ranking: bool) -> Self:
        def held_out(block: Block, role: int) -> np.ndarray:
            return hashing.below(pair_keys(block, role, seed + _SALT), share)

        sample = _sample(whole, lambda block: held_out(block, USERS), by_ranking)
        return cls(whole.without(held_out), sample, whole.placement.share(sample))

    def __len__(self) -> int:
        return len(self.sample.users)

    def lists(self, estimates: Pair, objective: Objective) -> Found:
        """The sampled users' best unseen items."""
        used = objective.used
        vectors = estimates[ITEMS].rows.map(lambda Y: Y[:, :used])
        return self._rank(self.user_rows(estimates)[:, :used], vectors)

    def ndcg(self, estimates: Pair, objective: Objective) -> np.ndarray:
        """Of each sampled user."""
        return self._ndcg(self.lists(estimates, objective))

    def popularity_ndcg(self) -> np.ndarray:
        popularity = self.grid.items.blocks.map(lambda block: block.liked[:, None].astype(np.float32))
        return self._ndcg(self._rank(np.ones((len(self), 1), np.float32), popularity))

    def squared_errors(self, estimates: Pair, objective: Objective) -> np.ndarray:
        """Summed over each sampled user's held-out ratings."""

        def score(block: Block, Y: np.ndarray, X: np.ndarray, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
            rows = block.ids.find(sample.items.values)[sample.held.columns]
            own = np.flatnonzero(rows >= 0)
            return own, np.einsum("nk,nk->n", X[sample.held.row_of_each()[own]], Y[rows[own]])

        users, scores = self.grid.placement.share(self.user_rows(estimates)), np.zeros(len(self.sample.held.values))
        for own, part in self.grid.items.blocks.map(score, estimates[ITEMS].rows, users, self.shared).collect():
            scores[own] = objective.offset + objective.scale * part
        values = self.grid.values
        return self.errors_of(np.clip(scores, values.low, values.high) if objective.has_biases else scores)

    def errors_of(self, scores: np.ndarray | float) -> np.ndarray:
        return self.sample.held.sums((self.sample.held.values - scores) ** 2)

    def rmse(self, squared_errors: np.ndarray) -> float:
        return float(np.sqrt(squared_errors.sum() / len(self.sample.held.values)))

    def user_rows(self, estimates: Pair) -> np.ndarray:
        def pick(block: Block, X: np.ndarray, sample: Sample) -> np.ndarray:
            rows = block.ids.find(sample.users.values)
            return X[rows[rows >= 0]]

        return np.concatenate(self.grid.users.blocks.map(pick, estimates[USERS].rows, self.shared).collect())

    def _rank(self, queries: np.ndarray, vectors: Shards[np.ndarray]) -> Found:
        def best(block: Block, own: np.ndarray, users: np.ndarray, sample: Sample) -> Found:
            return Catalogue(block.ids.values, own).best(users, TOP, Excluded(sample.seen, sample.items.values))

        parts = self.grid.items.blocks.map(best, vectors, self.grid.placement.share(queries), self.shared)
        return parts.reduce(lambda a, b: merged([a, b], TOP), len(self) * TOP * 32)

    def _ndcg(self, found: Found) -> np.ndarray:
        held = self.sample.held
        return ranking_metrics(found, hits_in(found, held, self.sample.items), held.counts, TOP)["ndcg"]


def _sample(grid: Grid, held_out: Callable[[Block], np.ndarray], by_ranking: bool) -> Sample:
    """The first users, in key order, who have ratings on both sides of the split."""

    def split(block: Block) -> tuple[Compressed, Compressed, np.ndarray]:
        held = held_out(block)
        seen = block.ratings.where(~held)
        tested = block.ratings.where(held & (block.ratings.values > 0) if by_ranking else held)
        return seen, tested, np.flatnonzero((seen.counts > 0) & (tested.counts > 0))[:_USERS]

    def pick(block: Block, quotas: list[int], index: int) -> Sample:
        seen, held, rows = split(block)
        seen, held = seen.take(rows[: quotas[index]]), held.take(rows[: quotas[index]])
        used = np.unique(np.r_[seen.columns, held.columns])
        new = np.searchsorted(used, np.arange(len(block.column_ids)))
        return Sample(
            block.ids.take(rows[: quotas[index]]),
            block.column_ids.take(used),
            seen.renumbered(new),
            held.renumbered(new),
        )

    blocks = grid.users.blocks
    counts = blocks.map(lambda block: block.ratings.counts[split(block)[2]]).collect()
    total = min(_USERS, int(np.searchsorted(np.cumsum(np.concatenate(counts)), _CELLS)) + 1)
    quotas = np.diff(np.minimum(starts_of(np.array(list(map(len, counts)))), total)).tolist()
    return functools.reduce(_joined, blocks.map(pick, blocks.share(quotas), blocks.index).collect())


def _joined(first: Sample, second: Sample) -> Sample:
    if not len(second.users):
        return first
    items, (old, new) = Ids.union([first.items.values, second.items.values], first.items.values.type)

    def stacked(upper: Compressed, lower: Compressed) -> Compressed:
        upper, lower = upper.renumbered(old), lower.renumbered(new)
        starts = starts_of(np.r_[upper.counts, lower.counts])
        return Compressed(starts, np.r_[upper.columns, lower.columns], np.r_[upper.values, lower.values])

    users = Ids(pa.concat_arrays([first.users.values, second.users.values]), np.r_[first.users.keys, second.users.keys])
    return Sample(users, items, stacked(first.seen, second.seen), stacked(first.held, second.held))
