"""Top-N lists for a whole audience."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.als.factorization import Factorization
from mfspark.blocks.cells import Block, ScannedRatings, scan_ratings
from mfspark.blocks.delivery import Placement
from mfspark.blocks.grid import ITEMS, USERS
from mfspark.blocks.plan import Size, plan_serving
from mfspark.blocks.results import to_table
from mfspark.blocks.scans import fetch, scan
from mfspark.blocks.shards import Shards
from mfspark.blocks.workspace import Workspace, restarting
from mfspark.errors import InputError
from mfspark.io import columns
from mfspark.io.arrays import whole
from mfspark.io.ids import Ids, as_ids
from mfspark.io.table import Table
from mfspark.kernels.sparse import starts_of
from mfspark.options.recommendation import Recommend
from mfspark.options.tables import Reading, Spread
from mfspark.progress import log
from mfspark.serving.lists import POPULAR, SOURCES, Lister, Rules
from mfspark.serving.matching import reader_for, shared_type


@dataclass(frozen=True)
class Request:
    options: Recommend
    reading: Reading
    spread: Spread
    history: Table | None = None
    users: Table | None = None
    items: Table | None = None
    nested: bool = False
    """One row for each user that the model knows, with a list of (item, rating), as MLlib gives."""


@dataclass(frozen=True)
class Desk:
    """Everything that making lists needs, in blocks by user."""

    placement: Placement
    listers: Shards[Lister]
    history: ScannedRatings | None
    user_type: pa.DataType
    item_type: pa.DataType


@restarting
def recommend(model: Factorization, request: Request) -> tuple[Table, dict[str, Any]]:
    options = request.options
    if options.explain and model.objective.constrained:
        raise InputError("An L1 or non-negative model's scores don't split between history items. Drop --explain.")
    if request.history is None and (options.explain or options.refresh):
        raise InputError(f"--{'explain' if options.explain else 'refresh'} needs each user's ratings. Give --history.")
    audience = (
        None if request.users is None else (request.users, _id_column(model, USERS, request.users, request.reading))
    )
    with Workspace(model.tables[USERS].spark) as workspace:
        desk = open_desk(workspace, model, request, [audience] if audience else [], [])
        schema, rows = _schema(model, desk, request), _nested_rows if request.nested else _rows

        def write(lister: Lister, named: pa.Table | None = None) -> tuple[Iterator[pa.Table], Counter[str]]:
            users = lister.everyone() if named is None else Ids.encode(whole(named.column(0)).drop_null())[0]
            lister.counts["missing_ids"] += 0 if named is None else named.column(0).null_count
            return rows(lister, users, schema), lister.counts

        named = [desk.placement.by_id(audience[0], [audience[1]], desk.user_type)] if audience else []
        table, notes = to_table(desk.listers.map(write, *named), schema)
    counts = sum(notes, Counter[str]())
    report = {
        "users": sum(counts[source] for source in SOURCES),
        "sources": {source: counts[source] for source in SOURCES},
    }
    report |= {"recommendations": counts["rows"], "users_without_id": counts["missing_ids"]}
    if desk.history:
        report["history"] = {
            **desk.history.tally.rows,
            "unknown_items": counts["unknown_items"],
            "unrated": counts["unrated"],
        }
    return table, report


def open_desk(
    workspace: Workspace,
    model: Factorization,
    request: Request,
    user_columns: list[tuple[Table, str]],
    item_columns: list[tuple[Table, str]],
) -> Desk:
    """The columns are other ids that the caller will compare with the model's."""
    history, objective = request.history, model.objective
    if history is None and not request.options.include_seen:
        raise InputError("Give --history, so that lists leave out what users have seen, or --include-seen to keep it.")
    reader = None if history is None else reader_for(model, history, request.reading)
    stock = None if request.items is None else (request.items, _id_column(model, ITEMS, request.items, request.reading))
    if history is not None and reader:
        user_columns, item_columns = [*user_columns, (history, reader.user)], [*item_columns, (history, reader.item)]
    user_type = shared_type(model, USERS, *user_columns)
    item_type = shared_type(model, ITEMS, *item_columns, *([stock] if stock else []))
    scanned = None
    if history is not None and reader:
        reader = replace(reader, user_type=user_type, item_type=item_type, keeps_gaps=True)  # Unrated is seen too.
        scanned = scan_ratings(workspace, history, reader)
    named = [table.rows for table, _ in user_columns if table is not history]
    ratings = (scanned.tally.values.size if scanned else 0) + sum(rows or 0 for rows in named)
    users = max(model.sizes[USERS], scanned.tally.users.estimate if scanned else 0)
    size = Size(ratings, users, model.sizes[ITEMS], objective.width)
    size = replace(size, id_bytes=Size.of(scanned.tally, 1).id_bytes) if scanned else size
    plan = plan_serving(size, request.options.top, workspace.resources, request.spread, None not in named)
    placement = Placement(workspace, plan.blocks, plan.on_driver)
    if scanned is None:
        histories = placement.share(Block.empty(user_type, item_type))
    else:
        histories = scanned.user_blocks(plan.blocks, objective.repeats, skips_gaps=True)
        histories = placement.keep(histories) if plan.on_driver else histories
    has_values = reader is not None and (reader.has_values or objective.feedback != "explicit")
    rules = Rules(model.coding, request.options, model.typical[USERS], model.sizes[USERS], has_values, request.nested)
    candidates = None if stock is None else _candidates(workspace, model, *stock, item_type)
    listers = placement.by_id(model.tables[USERS], ["id", "features", "bias", "count"], user_type).map(
        lambda *parts: Lister(rules, *parts),
        histories,
        placement.to_all(model.tables[ITEMS], plan.routed_items),
        placement.share(candidates),
    )
    return Desk(placement, listers, scanned, user_type, item_type)


def _id_column(model: Factorization, role: int, table: Table, reading: Reading) -> str:
    name, given = (("user", reading.user_col), ("item", reading.item_col))[role]
    if len(table.names) == 1:
        return table.names[0]
    trained = given or model.column_name(role)
    return columns.find(table, name, None, trained) or columns.find(table, "id") or columns.require(table, name, given)


def _candidates(workspace: Workspace, model: Factorization, table: Table, name: str, kind: pa.DataType) -> pa.Array:
    """The ids that --items allows."""
    users = [other for other in table.names if other == model.column_name(USERS) or columns.is_usual(other, "user")]
    if users := [other for other in users if other != name]:
        raise InputError(
            f"--items has the user column {users[0]!r}, but its items would be allowed for every user alike. "
            "Drop that column if that is what you mean."
        )
    ids = as_ids(whole(fetch(workspace, table, [name]).column(0)), kind, name).drop_null().unique()

    def count_known(batches: Iterable[pa.RecordBatch]) -> int:
        return sum(pc.is_in(batch.column(0).cast(kind), ids).true_count for batch in batches)

    known = sum(scan(workspace, model.tables[ITEMS], ["id"]).map(count_known).collect())
    if not known:
        example = f", such as {ids[0].as_py()!r}" if ids else ""
        raise InputError(
            f"--items names no item of the model{example}, so every list would be empty. Check that table."
        )
    if known < len(ids):
        log.info("The model lacks %s of the %s --items", f"{len(ids) - known:,}", f"{len(ids):,}")
    return ids


def _schema(model: Factorization, desk: Desk, request: Request) -> pa.Schema:
    fields = [(model.column_name(USERS), desk.user_type), (model.column_name(ITEMS), desk.item_type)]
    if request.nested:
        return pa.schema([fields[0], ("recommendations", pa.list_(pa.struct([fields[1], ("rating", pa.float32())])))])
    fields += [("rank", pa.int32()), ("score", pa.float32()), ("source", pa.string())]
    if request.options.explain:
        reason = pa.struct({"item": desk.item_type, "share": pa.float32()})
        fields += [("explanation", pa.list_(reason)), ("remainder", pa.float32())]
    if len(dict(fields)) < len(fields):
        raise InputError("The model's user or item column has the name of an output column. Rename it, and retrain.")
    return pa.schema(fields)


def _rows(lister: Lister, users: Ids, schema: pa.Schema) -> Iterator[pa.Table]:
    for listed in lister.lists(users):
        found = listed.found
        lister.counts["rows"] += len(found.ids)
        row = [listed.users.values.take(found.queries), found.ids, found.ranks.astype(np.int32), found.scores]
        row.append(pa.array(SOURCES).take(listed.sources[found.queries]))
        yield pa.table([*row, *(lister.explanations(listed) if lister.rules.options.explain else ())], schema.names)


def _nested_rows(lister: Lister, users: Ids, schema: pa.Schema) -> Iterator[pa.Table]:
    for listed in lister.lists(users):
        found = listed.found
        entries = pa.StructArray.from_arrays(
            [found.ids, pa.array(found.scores)], fields=list(schema.types[1].value_type)
        )
        starts = starts_of(np.bincount(found.queries, minlength=len(listed.users))).astype(np.int32)
        rows = pa.table([listed.users.values, pa.ListArray.from_arrays(starts, entries)], schema.names)
        yield rows.filter(listed.sources != POPULAR)
