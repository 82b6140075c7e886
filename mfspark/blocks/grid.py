"""A ratings matrix in blocks, once by user and once by item."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from mfspark.blocks.cells import Block, Repeats, ScannedRatings, item_blocks
from mfspark.blocks.delivery import Placement
from mfspark.blocks.exchange import Broadcast, Exchange, Routed
from mfspark.blocks.plan import Plan
from mfspark.blocks.shards import Shards
from mfspark.blocks.tally import Histogram
from mfspark.kernels import hashing
from mfspark.kernels.sparse import Compressed

USERS, ITEMS = 0, 1


@dataclass(frozen=True)
class Side:
    role: int
    """USERS or ITEMS."""
    id_type: pa.DataType
    blocks: Shards[Block]
    exchange: Exchange
    size: int
    ratings: int
    effective_size: float
    """(Σn)² / Σn² of the rows' counts n: how many equally active rows they are worth."""


@dataclass(frozen=True)
class Grid:
    sides: tuple[Side, Side]
    placement: Placement
    values: Histogram
    """Of the values as read, once repeats are merged."""

    @property
    def users(self) -> Side:
        return self.sides[USERS]

    @property
    def items(self) -> Side:
        return self.sides[ITEMS]

    @property
    def ratings(self) -> int:
        return self.users.ratings

    @classmethod
    def build(cls, scanned: ScannedRatings, plan: Plan, repeats: Repeats, width: int) -> Self:
        placement = Placement(scanned.chunks.workspace, plan.blocks, plan.on_driver)
        users = placement.keep(scanned.user_blocks(plan.blocks, repeats))
        items = item_blocks(users, scanned.reader.item_type).keep()
        of_users = users.map(lambda block: (_moments(block), Histogram.of(block.ratings.values))).collect()
        user_moments, merged = zip(*of_users, strict=True)
        sides = (
            _side(USERS, scanned.reader.user_type, users, user_moments, plan.routed_users, width),
            _side(ITEMS, scanned.reader.item_type, items, items.map(_moments).collect(), plan.routed_items, width),
        )
        return cls(sides, placement, sum(merged, Histogram()))

    def on_driver(self) -> Self:
        placement = replace(self.placement, on_driver=True)

        def moved(side: Side) -> Side:
            blocks = placement.keep(side.blocks)
            return replace(side, blocks=blocks, exchange=Broadcast(blocks))

        return replace(self, sides=(moved(self.users), moved(self.items)), placement=placement)

    def with_values(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        return self._changed(lambda block, _: block.ratings._replace(values=function(block.ratings.values)))

    def without(self, held_out: Callable[[Block, int], np.ndarray]) -> Self:
        """The same rows and columns, less the cells that held_out(block, role) marks."""
        grid = self._changed(lambda block, role: block.ratings.where(~held_out(block, role)))
        left = sum(grid.users.blocks.map(lambda block: len(block.ratings.values)).collect())
        return replace(grid, sides=(replace(grid.users, ratings=left), replace(grid.items, ratings=left)))

    def _changed(self, change: Callable[[Block, int], Compressed]) -> Self:
        def changed(side: Side) -> Side:
            role = side.role
            return replace(side, blocks=side.blocks.map(lambda block: block.with_ratings(change(block, role))).keep())

        return replace(self, sides=(changed(self.users), changed(self.items)))


def pair_keys(block: Block, role: int, seed: int) -> np.ndarray:
    """A key for each cell, the same on both sides and in every run."""
    own, other = np.repeat(block.ids.keys, block.ratings.counts), block.column_ids.keys[block.ratings.columns]
    return hashing.pair_keys(own, other, seed) if role == USERS else hashing.pair_keys(other, own, seed)


def _moments(block: Block) -> np.ndarray:
    """Σ1, Σn and Σn² of the rows' counts n."""
    return np.array([(block.ratings.counts.astype(float) ** power).sum() for power in range(3)])


def _side(
    role: int, id_type: pa.DataType, blocks: Shards[Block], moments: Sequence[np.ndarray], routed: bool, width: int
) -> Side:
    size, total, squares = np.sum(moments, 0).tolist()
    exchange = Routed(blocks, width) if routed else Broadcast(blocks)
    return Side(role, id_type, blocks, exchange, int(size), int(total), total**2 / squares)
