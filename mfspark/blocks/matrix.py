"""A ratings matrix in blocks, once by user and once by item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from mfspark.blocks.building import item_blocks
from mfspark.blocks.exchange import BroadcastExchange, Exchange, RoutedExchange
from mfspark.blocks.plan import Plan
from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.data.histogram import Histogram
from mfspark.engines.shards import Engine, Shards
from mfspark.io.ratings import RatingsReader
from mfspark.kernels import hashing, sparse


@dataclass(frozen=True)
class SideBlocks:
    """The ratings partitioned by user or by item, and the exchange that takes that side's factors to the other."""

    side: int
    id_type: pa.DataType
    blocks: Shards[RatingBlock]
    exchange: Exchange
    size: int
    effective_size: float
    """(Σn)² / Σn² of the rows' counts n: how many equally active rows they are worth."""
    features: Shards[np.ndarray] | None = None
    """What describes each block's rows, (rows, features), for a prior to learn from."""


@dataclass(frozen=True)
class BlockedRatings:
    """Both partitionings of one matrix of `count` ratings."""

    users: SideBlocks
    items: SideBlocks
    count: int
    values: Histogram
    """The distribution of the values as they were read, once repeats are merged."""
    ages: Histogram
    """The distribution of the ratings' ages, which is empty if they have none."""

    @property
    def sides(self) -> tuple[SideBlocks, SideBlocks]:
        return self.users, self.items

    @classmethod
    def build(cls, by_user: Shards[RatingBlock], reader: RatingsReader, plan: Plan) -> Self:
        """Partition the ratings by item too, and persist both forms on the plan's engine."""
        users = plan.engine.adopt(by_user).persist()
        items = item_blocks(users, reader.item_type).persist()
        user_moments, of_values, of_ages = zip(*users.map(_survey).collect(), strict=True)
        user_side = _side(USERS, reader.user_type, users, user_moments, plan.routed_users)
        item_side = _side(ITEMS, reader.item_type, items, items.map(_count_moments).collect(), plan.routed_items)
        values = sum(of_values, Histogram())
        return cls(user_side, item_side, values.size, values, sum(of_ages, Histogram()))

    def on(self, engine: Engine) -> Self:
        """The same blocks on another engine."""
        if self.users.blocks.engine is engine:
            return self
        moved = [engine.adopt(side.blocks) for side in self.sides]
        users, items = (
            replace(s, blocks=b, exchange=_exchange(b, False), features=s.features and engine.adopt(s.features))
            for s, b in zip(self.sides, moved, strict=True)
        )
        return replace(self, users=users, items=items)

    def with_values(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The same matrix with a function applied to its values."""
        return self._changed(lambda block, _: block.with_values(function))

    def without(self, is_held_out: Callable[[RatingBlock, int], np.ndarray]) -> Self:
        """The same rows and columns, less the ratings that is_held_out(block, side) marks."""
        rest = self._changed(lambda block, side: block.where(~is_held_out(block, side)))
        return replace(rest, count=sum(rest.users.blocks.map(lambda block: len(block.ratings.values)).collect()))

    def _changed(self, change: Callable[[RatingBlock, int], RatingBlock]) -> Self:
        def changed(blocks: Shards[RatingBlock], side: int) -> Shards[RatingBlock]:
            return blocks.map(lambda block: change(block, side)).persist()

        users, items = (replace(side, blocks=changed(side.blocks, side.side)) for side in self.sides)
        return replace(self, users=users, items=items)


def pair_keys(block: RatingBlock, side: int, seed: int) -> np.ndarray:
    """A hash of each rating's (user, item) pair, the same on both sides and in every run."""
    rows, columns = np.repeat(block.ids.keys, block.ratings.counts), block.column_ids.keys[block.ratings.indices]
    return hashing.pair_keys(rows, columns, seed) if side == USERS else hashing.pair_keys(columns, rows, seed)


def _survey(block: RatingBlock) -> tuple[np.ndarray, Histogram, Histogram]:
    ages = Histogram() if block.ages is None else Histogram.of(block.ages)
    return _count_moments(block), Histogram.of(block.ratings.values), ages


def _count_moments(block: RatingBlock) -> np.ndarray:
    """Σ1, Σn and Σn² of the rows' counts n."""
    return np.array([(block.ratings.counts.astype(float) ** power).sum() for power in range(3)])


def _side(
    side: int, id_type: pa.DataType, blocks: Shards[RatingBlock], moments: Sequence[np.ndarray], routed: bool
) -> SideBlocks:
    size, total, squares = np.sum(moments, 0).tolist()
    return SideBlocks(side, id_type, blocks, _exchange(blocks, routed), int(size), total**2 / squares)


def _exchange(blocks: Shards[RatingBlock], routed: bool) -> Exchange:
    count = blocks.count
    routes = blocks.map(
        lambda b: sparse.rows_by_label(b.ratings, hashing.partitions_of(b.column_ids.keys, count), count)
    )
    return RoutedExchange(routes) if routed else BroadcastExchange(blocks.engine, count, routes)
