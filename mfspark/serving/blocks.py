"""Bringing a model, the users' histories and the candidates together in blocks by user."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.als.factorization import Factorization
from mfspark.blocks.building import ScannedRatings, scan_ratings
from mfspark.blocks.delivery import partition_by_id, replicate
from mfspark.blocks.plan import Plan, Size, plan_serving
from mfspark.blocks.summary import RatingsSummary
from mfspark.data.arrays import whole
from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.data.ids import as_ids
from mfspark.engines.shards import Engine, Shards
from mfspark.errors import InputError
from mfspark.io import columns
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import Table
from mfspark.options.als import Recommend, RecommendJob
from mfspark.options.tables import Reading
from mfspark.progress import log
from mfspark.scoring.blended import Graph
from mfspark.scoring.recommender import BlockRecommender
from mfspark.serving.matching import IdColumn, id_column, reader_for, shared_type

_EDGES_A_TASK = 4_000_000


@dataclass(frozen=True)
class ListRequest:
    """What lists are wanted, and the tables that say for whom and from what."""

    options: RecommendJob
    history: Table | None = None
    users: Table | None = None
    items: Table | None = None
    like_mllib: bool = False
    """Whether to give one row for each user of the model, with a list of (item, rating)."""
    timed: bool = False
    """Whether to keep the history, with its times, for other uses than the model's."""


@dataclass(frozen=True)
class ServingBlocks:
    """A recommender for each block of users, and the types in which they compare ids."""

    recommenders: Shards[BlockRecommender]
    events: Shards[RatingBlock]
    """The blocks' histories before repeats are merged."""
    history: ScannedRatings | None
    user_type: pa.DataType
    item_type: pa.DataType


def serving_blocks(
    engine: Engine,
    model: Factorization,
    request: ListRequest,
    users: Sequence[IdColumn],
    items: Sequence[IdColumn] = (),
    like: ServingBlocks | None = None,
) -> ServingBlocks:
    """The blocks for a request. `users` and `items` are further ids that the caller will compare with the model's.

    `like` are another model's blocks, to be partitioned and typed alike.
    """
    options, history, metadata = request.options, request.history, model.metadata
    if history is None and not options.include_seen:
        raise InputError("Give --history, so that lists leave out what users have seen, or --include-seen to keep it.")
    blend, blended = metadata.blend, metadata.is_blended(options.by)
    timed = request.timed or bool(blend.half_life or blend.repeat_half_life)
    reader = history and reader_for(model, history, options.only(Reading), timed)
    stock = id_column(model, ITEMS, request.items, options.item_col) if request.items else None
    user_type = shared_type(model, USERS, *users, *([(history, reader.user)] if history and reader else []))
    item_type = shared_type(
        model, ITEMS, *items, *([(history, reader.item)] if history and reader else []), *filter(None, [stock])
    )
    user_type, item_type = (like.user_type, like.item_type) if like else (user_type, item_type)
    scanned, loss = None, metadata.objective.loss
    if history and reader:  # A row with no rating is seen all the same.
        reader = replace(reader, gaps="unrated", default_value=1.0 if loss.covers_absent_pairs else np.nan)
        scanned = scan_ratings(engine, history, replace(reader, user_type=user_type, item_type=item_type), timed=timed)
        scanned = replace(scanned, now=scanned.now and (metadata.now or scanned.now))
    size, named = (
        Size.of(scanned.summary if scanned else RatingsSummary(), metadata.objective.layout.width),
        [table.rows for table, _ in users],
    )
    ratings = size.ratings + sum(rows or 0 for rows in named)
    size = replace(size, ratings=ratings, users=max(metadata.sizes[USERS], size.users), items=metadata.sizes[ITEMS])
    plan = plan_serving(size, options.top, engine, options, sizes_known=None not in named)
    plan = replace(plan, engine=like.recommenders.engine, blocks=like.recommenders.count) if like else plan
    if scanned:
        histories = plan.engine.adopt(scanned.user_blocks(plan.blocks, "keep"))
        histories = histories.persist() if request.timed else histories
    else:
        histories = plan.engine.broadcast(RatingBlock.empty(user_type, item_type), plan.blocks)
    lists, like_mllib = options.only(Recommend), request.like_mllib

    def recommender(
        factors: pa.Table, block: RatingBlock, slabs: list[pa.Table], graph: Graph, allowed: pa.Array | None
    ) -> BlockRecommender:
        return BlockRecommender(
            model=metadata,
            options=lists,
            user_factors=factors,
            events=block,
            graph=graph,
            item_slabs=slabs,
            candidates=allowed,
            scores_blank_users=like_mllib,
        )

    recommenders = partition_by_id(
        plan.engine, model.tables[USERS], model.tables[USERS].names, user_type, plan.blocks
    ).map(
        recommender,
        histories,
        replicate(plan.engine, model.tables[ITEMS], plan.blocks, plan.routed_items),
        replicated_graph(plan, model.neighbours if blended and scanned else None),
        histories.broadcast(stock and _candidates(engine, model, *stock, item_type)),
    )
    return ServingBlocks(recommenders, histories, scanned, user_type, item_type)


def replicated_graph(plan: Plan, neighbours: Table | None) -> Shards[Graph]:
    """A model's table of neighbours, whole and in compact form, for each of a plan's blocks."""
    if neighbours is None:
        return plan.engine.broadcast([], plan.blocks)
    reader = RatingsReader.of(neighbours, Reading(user_col="id", item_col="neighbour", rating_col="weight"))
    parts = max(min(plan.blocks, plan.engine.resources.cores), (neighbours.rows or 0) // _EDGES_A_TASK)
    scanned = scan_ratings(plan.engine, neighbours, reader)
    if scanned.summary.dropped:
        raise InputError(
            "The model's neighbours are damaged: some are missing or not finite. Restore it, or train again."
        )
    blocks = scanned.user_blocks(parts, "keep")
    if plan.routed_items:
        return blocks.map(lambda block: [block]).to_all(plan.blocks)
    return plan.engine.all_gather(blocks.map(lambda block: (block, None)), plan.blocks)[0]


def _candidates(engine: Engine, model: Factorization, table: Table, name: str, kind: pa.DataType) -> pa.Array:
    """The ids that --items allows."""
    for other in table.names:
        if other != name and (other == model.metadata.column_name(USERS) or columns.is_usual(other, "user")):
            raise InputError(
                f"--items has the user column {other!r}, but its items would be allowed for every user alike. "
                "Drop that column if that is what you mean."
            )
    ids = as_ids(whole(engine.fetch(table, [name]).column(0)), kind, name).drop_null().unique()

    def count_known(batches: Iterable[pa.RecordBatch]) -> int:
        return sum(pc.is_in(as_ids(batch.column(0), kind, "id"), ids).true_count for batch in batches)

    known = sum(engine.scan(model.tables[ITEMS], ["id"]).map(count_known).collect())
    if not known:
        example = f", such as {ids[0].as_py()!r}" if ids else ""
        raise InputError(
            f"--items names no item of the model{example}, so every list would be empty. Check that table."
        )
    if known < len(ids):
        log.info("The model lacks %s of the %s candidates", f"{len(ids) - known:,}", f"{len(ids):,}")
    return ids
