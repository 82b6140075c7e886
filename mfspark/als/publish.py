"""From a fit's blocks to a model's tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.als.ranker import Ranker
from mfspark.als.state import SideFactors, State
from mfspark.blocks.building import ScannedRatings
from mfspark.blocks.matrix import BlockedRatings, SideBlocks
from mfspark.data.arrays import to_lists
from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.engines.shards import Shards
from mfspark.errors import InputError
from mfspark.io.table import Table
from mfspark.objective.codec import FactorCodec
from mfspark.objective.statistics import gram_of
from mfspark.scoring.blend import Blend
from mfspark.scoring.metadata import AlsMetadata

_ROWS_A_BATCH = 1 << 16
_NEGLIGIBLE = 0.005  # Of the ratings' spread: a direction that moves scores less than this is not counted in the rank.


@dataclass(frozen=True)
class _FeatureMoments:
    """Σ1, Σx and Σxxᵀ of a side's published features, with each row weighted by its count."""

    weight: float
    first: np.ndarray
    second: np.ndarray

    def __add__(self, other: Self) -> Self:
        return type(self)(self.weight + other.weight, self.first + other.first, self.second + other.second)


def publish(
    scanned: ScannedRatings, ratings: BlockedRatings, state: State, codec: FactorCodec, ranker: Ranker | None = None
) -> Factorization:
    """The model that a state stands for. Factors that are not finite are refused."""
    loss, values, ranker = state.objective.loss, scanned.summary.values, ranker or Ranker(ratings, Blend())
    neighbours, edges = ranker.neighbours()
    users, items = _moments(ratings.users, state.users, codec), _moments(ratings.items, state.items, codec)
    # Biases already stand for the average user and item; without them the average row has to.
    typical_user, typical_item = (side.first / max(side.weight, 1) * (not loss.has_biases) for side in (users, items))
    strengths = np.sqrt(np.abs(np.linalg.eigvals(users.second @ items.second))) / (max(users.weight, 1) * loss.scale)
    least = max(1e-6, 1e-3 * strengths.max()) if loss.covers_absent_pairs else _NEGLIGIBLE
    metadata = AlsMetadata(
        codec=codec,
        sizes=(ratings.users.size, ratings.items.size),
        typical=(typical_user, typical_item),
        effective_rank=int((strengths > least).sum()),
        reading=scanned.reader.reading,
        range=(values.low, values.high) if loss.has_biases else None,
        header=scanned.reader.header,
        picks=ranker.picks.objective if ranker.picks else None,
        blend=ranker.blend,
        edges=edges,
        now=scanned.now,
    )
    user_table = _table(ratings.users, state.users, codec, ranker.columns(USERS))
    item_table = _table(ratings.items, state.items, codec, ranker.columns(ITEMS))
    return Factorization(metadata, (user_table, item_table), neighbours)


def _moments(blocked: SideBlocks, factors: SideFactors, codec: FactorCodec) -> _FeatureMoments:
    side, rank = blocked.side, codec.objective.rank

    def measure(block: RatingBlock, X: np.ndarray) -> _FeatureMoments:
        counts, first, second = codec.objective.loss.counts(block), np.zeros(rank), np.zeros((rank, rank))
        for part in _batches(X):
            features = codec.published(side, X[part])[0]
            first, second = first + counts[part] @ features, second + gram_of(features, counts[part])
        if not (np.isfinite(X).all() and np.isfinite(second).all()):
            raise InputError("The fit gave factors that are not finite. Rescale the ratings, or raise --reg.")
        return _FeatureMoments(counts.sum(), first, second)

    return blocked.blocks.map(measure, factors.rows).reduce(_FeatureMoments.__add__, 8 * rank * (rank + 1))


def _table(
    blocked: SideBlocks, factors: SideFactors, codec: FactorCodec, extras: dict[pa.Field, Shards[np.ndarray]]
) -> Table:
    side, schema = blocked.side, pa.schema([*codec.schema(blocked.id_type), *extras])

    def rows(block: RatingBlock, X: np.ndarray, *more: np.ndarray) -> Iterator[pa.Table]:
        ids, counts = block.ids.values, codec.objective.loss.counts(block)
        for part in _batches(X):
            added = [to_lists(column[part]) if column.ndim == 2 else column[part] for column in more]
            yield pa.table([*codec.encode(side, ids[part], X[part], counts[part]).columns, *added], schema.names)

    return blocked.blocks.map(rows, factors.rows, *extras.values()).to_table(schema)


def _batches(X: np.ndarray) -> list[slice]:
    return [slice(lo, lo + _ROWS_A_BATCH) for lo in range(0, len(X), _ROWS_A_BATCH)]
