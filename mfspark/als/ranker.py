"""What a model's lists use beside the factors of `predict`, as further columns and a table of neighbours."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from mfspark.als.neighbours import build_graph, neighbours_for
from mfspark.als.state import State
from mfspark.als.trends import item_trends
from mfspark.blocks.matrix import BlockedRatings
from mfspark.data.block import ITEMS, RatingBlock
from mfspark.engines.shards import Shards
from mfspark.io.table import Table
from mfspark.objective.codec import PICKS
from mfspark.options.als import Als
from mfspark.scoring.blend import Blend

_EDGES_A_BATCH = 1 << 18


@dataclass(frozen=True)
class Ranker:
    """A blend with the events that it was made for, any neighbours, and for stars the factors of the picks."""

    events: BlockedRatings
    blend: Blend
    graph: Shards[RatingBlock] | None = None
    picks: State | None = None

    @classmethod
    def of(cls, events: BlockedRatings, options: Als, picks: State | None) -> Self:
        """The ranker for options that leave nothing open. It builds the neighbours if they have a weight."""
        blend, most = Blend.of(options), neighbours_for(events.items.size, options.neighbours)
        return cls(events, blend, build_graph(events, most, options.seed) if blend.neighbour_weight else None, picks)

    def columns(self, side: int) -> dict[pa.Field, Shards[np.ndarray]]:
        """The columns that one side's factor table gains, with each block's values."""
        columns, ages, half_life = {}, self.events.ages, self.blend.trend_half_life
        if self.picks:
            rank, factors = self.picks.objective.rank, self.picks[:2][side]
            columns[pa.field(PICKS, pa.list_(pa.float32()))] = factors.rows.map(lambda X: X[:, :rank])
        if side == ITEMS and half_life:
            both = self.events.items.blocks.map(lambda block: item_trends(block, ages, half_life))
            for n, name in enumerate(("trend", "recent")):
                columns[pa.field(name, pa.float32())] = both.map(operator.itemgetter(n))
        return columns

    def neighbours(self) -> tuple[Table | None, int]:
        """The table of neighbours, if there are any, and its number of rows."""
        kind = self.events.items.id_type
        schema = pa.schema({"id": kind, "neighbour": kind, "weight": pa.float32()})

        def rows(block: RatingBlock) -> Iterator[pa.Table]:
            sources, (_, targets, weights) = block.ratings.row_indices(), block.ratings
            for part in (slice(lo, lo + _EDGES_A_BATCH) for lo in range(0, len(weights), _EDGES_A_BATCH)):
                ids = block.ids.values.take(sources[part]), block.column_ids.values.take(targets[part])
                yield pa.table([*ids, weights[part]], schema.names)

        if not self.graph:
            return None, 0
        parts = self.graph.map(lambda block: (rows(block), len(block.ratings.values)))
        table, counts = parts.engine.to_table(parts, schema)
        return table if sum(counts) else None, sum(counts)
