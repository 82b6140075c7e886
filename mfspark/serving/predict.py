"""A score for each row of a table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.grid import ITEMS, USERS
from mfspark.blocks.scans import fetch
from mfspark.blocks.workspace import Workspace
from mfspark.io import columns
from mfspark.io.arrays import factor_matrix, whole
from mfspark.io.ids import Ids, as_ids
from mfspark.io.table import Table, column
from mfspark.options.tables import Pairs
from mfspark.serving.matching import shared_type

_JOINED = "__mfspark_"


@dataclass(frozen=True)
class Rows:
    """For each row of a batch, `positions` into features and biases whose last entry stands for an unknown id."""

    features: np.ndarray
    biases: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, features: pa.Array, biases: pa.Array, typical: np.ndarray, positions: np.ndarray) -> "Rows":
        matrix = np.vstack([factor_matrix(features, len(typical), biases), typical.astype(np.float32)])
        return cls(matrix, np.append(biases.drop_null().to_numpy(), 0).astype(np.float64), positions)


@dataclass(frozen=True)
class Scores:
    predicted: np.ndarray
    from_biases: np.ndarray
    cold: np.ndarray


def predict(model: Factorization, table: Table, pairs: Pairs, exchange: str = "auto") -> Table:
    added = pa.schema({"prediction": pa.float64(), "cold": pa.bool_()})
    return with_scores(model, table, pairs, exchange, added, lambda scores: [scores.predicted, scores.cold])


def with_scores(
    model: Factorization,
    table: Table,
    pairs: Pairs,
    exchange: str,
    added: pa.Schema,
    pick: Callable[[Scores], list[np.ndarray]],
) -> Table:
    """The table with the columns that `pick` takes from its rows' scores. Nothing is computed until it is used."""
    names = (
        columns.require(table, "user", pairs.user_col, model.reading.user_col),
        columns.require(table, "item", pairs.item_col, model.reading.item_col),
    )
    joined, finders, needed = table, [], list(names)
    with Workspace(table.spark) as workspace:
        for role in USERS, ITEMS:
            kind = shared_type(model, role, (table, names[role]))
            too_large = model.bytes_of(role) > workspace.resources.broadcast_limit // 2
            if exchange == "routed" or (exchange == "auto" and too_large):
                joined, finder = _by_join(model, role, joined, names[role], kind)
                needed += joined.names[-2:]
            else:
                finder = _by_lookup(workspace, model, role, names[role], kind)
            finders.append(finder)
    offset, bounds = model.coding.offset, model.range or (-np.inf, np.inf)

    def score(batch: pa.RecordBatch) -> list[pa.Array]:
        users, items = (find(batch) for find in finders)
        from_biases = offset + users.biases[users.positions] + items.biases[items.positions]
        predicted = from_biases.copy()
        for part in (slice(lo, lo + 2048) for lo in range(0, len(batch), 2048)):
            vectors = users.features.take(users.positions[part], 0), items.features.take(items.positions[part], 0)
            predicted[part] += np.einsum("nk,nk->n", *vectors)
        scores = Scores(
            predicted.clip(*bounds), from_biases.clip(*bounds), (users.positions < 0) | (items.positions < 0)
        )
        return [pa.array(values, kind) for values, kind in zip(pick(scores), added.types, strict=True)]

    scored = joined.with_columns(needed, added, score)
    return scored if joined is table else Table.of(scored.frame.drop(*needed[2:]))


Finder = Callable[[pa.RecordBatch], Rows]


def _by_lookup(workspace: Workspace, model: Factorization, role: int, name: str, kind: pa.DataType) -> Finder:
    """The factors travel with the function, which Spark broadcasts and frees along with the DataFrame."""
    factors = fetch(workspace, model.tables[role], ["id", "features", "bias"])
    ids, codes = Ids.encode(whole(factors["id"]).cast(kind))
    ordered = factors.take(np.argsort(codes))
    known = Rows.of(whole(ordered["features"]), whole(ordered["bias"]), model.typical[role], codes[:0])
    return lambda batch: Rows(known.features, known.biases, ids.find(as_ids(batch.column(name), kind, name)))


def _by_join(model: Factorization, role: int, table: Table, name: str, kind: pa.DataType) -> tuple[Table, Finder]:
    id_, features, bias = (f"{_JOINED}{role}_{part}" for part in ("id", "features", "bias"))
    factors = model.tables[role].frame.select("id", "features", "bias").toDF(id_, features, bias)

    def convert(batch: pa.RecordBatch) -> list[pa.Array]:
        return [as_ids(batch.column(name), kind, name)]

    converted = table.type_of(name) != kind
    keyed = table.with_columns([name], pa.schema({f"{id_}_given": kind}), convert) if converted else table
    frame = keyed.frame.join(factors, column(f"{id_}_given" if converted else name) == column(id_), "left")
    typical = model.typical[role]

    def find(batch: pa.RecordBatch) -> Rows:
        known = batch.column(features).is_valid().to_numpy(zero_copy_only=False)
        return Rows.of(batch.column(features), batch.column(bias), typical, np.where(known, np.cumsum(known) - 1, -1))

    return Table.of(frame.drop(id_, f"{id_}_given")), find
