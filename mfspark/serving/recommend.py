"""The `recommend` job: top-k lists for a whole audience."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.delivery import partition_by_id
from mfspark.data.arrays import whole
from mfspark.data.block import ITEMS, USERS
from mfspark.data.ids import IdIndex
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.kernels.sparse import indptr_of
from mfspark.progress import log
from mfspark.scoring.metrics import DistinctItems
from mfspark.scoring.recommender import POPULAR, SOURCES, BlockRecommender, Recommendations
from mfspark.serving.blocks import ListRequest, ServingBlocks, serving_blocks
from mfspark.serving.matching import id_column


def recommend(engine: Engine, model: Factorization, request: ListRequest) -> tuple[Table, Json]:
    """The lists, and their report."""
    options = request.options
    listed_by = model.metadata.pick_codec if options.by == "picks" else model.metadata.codec
    if options.explain and listed_by.objective.regulariser.is_constrained:
        raise InputError("An L1 or non-negative model's scores don't split between history items. Drop --explain.")
    if request.history is None and (options.explain or options.refresh):
        raise InputError(f"--{'explain' if options.explain else 'refresh'} needs each user's ratings. Give --history.")
    audience = [id_column(model, USERS, request.users, options.user_col)] if request.users else []
    blocks = serving_blocks(engine, model, request, audience)
    schema, rows = _schema(model, blocks, request), _nested_rows if request.like_mllib else _rows

    def write(
        recommender: BlockRecommender, named: pa.Table | None = None
    ) -> tuple[Iterator[pa.Table], tuple[Counter[str], DistinctItems]]:
        users = recommender.everyone() if named is None else IdIndex.encode(whole(named.column(0)).drop_null())[0]
        recommender.counts["missing_ids"] += 0 if named is None else named.column(0).null_count
        listed = DistinctItems()

        def batches() -> Iterator[Recommendations]:
            for made in recommender.recommend(users):
                listed.add(made.lists)
                yield made

        return rows(recommender, batches(), schema), (recommender.counts, listed)

    engine, count = blocks.recommenders.engine, blocks.recommenders.count
    named = [partition_by_id(engine, table, [name], blocks.user_type, count) for table, name in audience]
    table, notes = engine.to_table(blocks.recommenders.map(write, *named), schema)
    counts = sum((counts for counts, _ in notes), Counter[str]())
    sources = {source: counts[source] for source in SOURCES}
    report: Json = {"users": sum(sources.values()), "sources": sources}
    report |= {"recommendations": counts["rows"], "users_without_id": counts["missing_ids"]}
    report["distinct_items"] = DistinctItems.total(listed for _, listed in notes)
    if blocks.history:
        report["history"] = blocks.history.summary.rows | {name: counts[name] for name in ("unknown_items", "unrated")}
    each = ", ".join(f"{n:,} {name}" for name, n in sources.items())
    log.info(
        "Listed for %s users: %s; %s distinct items", f"{report['users']:,}", each, f"{report['distinct_items']:,}"
    )
    return table, report


def _schema(model: Factorization, blocks: ServingBlocks, request: ListRequest) -> pa.Schema:
    user, item = (
        (model.metadata.column_name(USERS), blocks.user_type),
        (model.metadata.column_name(ITEMS), blocks.item_type),
    )
    if request.like_mllib:
        return pa.schema([user, ("recommendations", pa.list_(pa.struct([item, ("rating", pa.float32())])))])
    fields = [user, item, ("rank", pa.int32()), ("score", pa.float32()), ("source", pa.string())]
    if request.options.explain:
        reason = pa.struct({"item": blocks.item_type, "share": pa.float32()})
        fields += [("explanation", pa.list_(reason)), ("remainder", pa.float32())]
    if len(dict(fields)) < len(fields):
        raise InputError("The model's user or item column has the name of an output column. Rename it, and retrain.")
    return pa.schema(fields)


def _rows(recommender: BlockRecommender, batches: Iterable[Recommendations], schema: pa.Schema) -> Iterator[pa.Table]:
    for made in batches:
        lists = made.lists
        recommender.counts["rows"] += len(lists.ids)
        row = [made.users.values.take(lists.queries), lists.ids, lists.ranks.astype(np.int32), lists.scores]
        row.append(pa.array(SOURCES).take(made.sources[lists.queries]))
        yield pa.table([*row, *(recommender.explanations(made) if recommender.options.explain else ())], schema.names)


def _nested_rows(_: BlockRecommender, batches: Iterable[Recommendations], schema: pa.Schema) -> Iterator[pa.Table]:
    for made in batches:
        lists, fields = made.lists, list(schema.types[1].value_type)
        entries = pa.StructArray.from_arrays([lists.ids, pa.array(lists.scores)], fields=fields)
        offsets = indptr_of(np.bincount(lists.queries, minlength=len(made.users))).astype(np.int32)
        rows = pa.table([made.users.values, pa.ListArray.from_arrays(offsets, entries)], schema.names)
        yield rows.filter(made.sources != POPULAR)
