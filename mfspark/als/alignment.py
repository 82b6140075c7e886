"""A previous model in a new fit: its rows by id, and rotating the new factors towards them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.als.starts import statistics_of
from mfspark.als.state import SideFactors, State
from mfspark.blocks.delivery import partition_by_id
from mfspark.blocks.matrix import BlockedRatings, SideBlocks
from mfspark.data.arrays import whole
from mfspark.data.block import USERS, RatingBlock
from mfspark.data.ids import as_ids, common_type
from mfspark.objective.codec import FactorCodec
from mfspark.objective.objective import Objective
from mfspark.objective.statistics import SideStatistics, gram_of


def state_from(
    ratings: BlockedRatings, previous: Factorization, objective: Objective, codec: FactorCodec | None = None
) -> State:
    """A previous model's rows and learned priors, laid out for `objective`. Ids that it lacks get the prior's rows."""
    codec = codec or previous.metadata.codec

    def factors(blocked: SideBlocks) -> SideFactors:
        side, table = blocked.side, previous.tables[blocked.side]
        kind = common_type(blocked.id_type, previous.id_type(side))

        def place(block: RatingBlock, rows: pa.Table) -> tuple[np.ndarray, SideStatistics]:
            at = replace(block.ids, values=as_ids(block.ids.values, kind, "id")).find(whole(rows["id"]))
            X, known = objective.prior_rows(side, len(block.ids)), codec.decode(side, rows.filter(at >= 0))
            shared = min(objective.layout.used, codec.objective.layout.used)
            X[at[at >= 0], :shared] = known[:, :shared]
            return X, statistics_of(objective, X, block)

        rows = partition_by_id(blocked.blocks.engine, table, table.names, kind, blocked.blocks.count)
        return SideFactors.computed(blocked, objective.layout.width, place, rows)

    warmed = replace(objective, regulariser=objective.regulariser.warmed_by(codec.objective.regulariser))
    return State(factors(ratings.users), factors(ratings.items), warmed)


def aligned(
    ratings: BlockedRatings, state: State, previous: State, previous_codec: FactorCodec
) -> tuple[State, FactorCodec, float]:
    """The state and codec whose features are closest to a previous model's, by an orthogonal Procrustes rotation.

    Every score stays as it is. Also returns the drift, ‖new - old‖ / ‖old‖ over the ids that both models have.
    """
    objective, rank = state.objective, state.objective.rank

    def compare(_: RatingBlock, X: np.ndarray, old: np.ndarray) -> np.ndarray:
        known = old[:, :rank].any(1)
        return gram_of(
            np.hstack([X[known, :rank] * objective.loss.scale**0.5, previous_codec.published(USERS, old[known])[0]])
        )

    sides = zip(ratings.sides, state[:2], previous[:2], strict=True)
    gram = np.sum(
        [side.blocks.map(compare, new.rows, old.rows).reduce(np.add, 32 * rank**2) for side, new, old in sides], 0
    )
    cross, new_size, old_size = gram[:rank, rank:], np.trace(gram[:rank, :rank]), np.trace(gram[rank:, rank:])
    if objective.regulariser.is_constrained:  # Anything but a permutation would spoil the zeros and the signs.
        from scipy.optimize import linear_sum_assignment

        rotation = np.eye(rank)[linear_sum_assignment(cross, maximize=True)[1]]
    else:
        u, _, vt = np.linalg.svd(cross)
        rotation = u @ vt
    drift = float(np.sqrt(max(0.0, new_size + old_size - 2 * np.sum(rotation * cross)) / old_size)) if old_size else 0.0
    if objective.regulariser.is_learned:
        return state, FactorCodec(objective, rotation), drift
    return (
        State(state.users.transformed(rotation), state.items.transformed(rotation), objective),
        FactorCodec(objective),
        drift,
    )
