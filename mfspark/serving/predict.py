"""The `predict` job: a score for each row of a table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.data.arrays import factor_matrix, whole
from mfspark.data.block import ITEMS, USERS
from mfspark.data.ids import IdIndex, as_ids
from mfspark.engines.shards import Engine
from mfspark.io import columns
from mfspark.io.table import Table, column
from mfspark.options.als import PredictJob
from mfspark.serving.matching import shared_type

_JOINED = "__mfspark_"


@dataclass(frozen=True)
class _Lookup:
    """For each row of a batch, `positions` into features and biases whose last entry stands for an unknown id."""

    features: np.ndarray
    biases: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, features: pa.Array, biases: pa.Array, typical: np.ndarray, positions: np.ndarray) -> Self:
        matrix = np.vstack([factor_matrix(features, len(typical), biases), typical.astype(np.float32)])
        return cls(matrix, np.append(biases.drop_null().to_numpy(), 0).astype(np.float64), positions)


class Predictions(NamedTuple):
    """A batch's predictions, those of the biases alone, and which rows have an unknown user or item."""

    predicted: np.ndarray
    from_biases: np.ndarray
    cold: np.ndarray


def predict(engine: Engine, model: Factorization, table: Table, options: PredictJob) -> Table:
    """The table with `prediction` and `cold`."""
    added = pa.schema({"prediction": pa.float64(), "cold": pa.bool_()})
    return with_predictions(engine, model, table, options, added, lambda batch: [batch.predicted, batch.cold])


def with_predictions(
    engine: Engine,
    model: Factorization,
    table: Table,
    options: PredictJob,
    added: pa.Schema,
    pick: Callable[[Predictions], list[np.ndarray]],
) -> Table:
    """The table with the `added` columns that `pick` takes from its predictions. It is lazy."""
    metadata, joined, finders = model.metadata, table, []
    needed = [
        columns.require(table, "user", options.user_col, metadata.reading.user_col),
        columns.require(table, "item", options.item_col, metadata.reading.item_col),
    ]
    for side in USERS, ITEMS:
        kind = shared_type(model, side, (table, needed[side]))
        too_large = metadata.sizes[side] * (4 * metadata.objective.rank + 32) > engine.resources.broadcast_limit // 2
        if options.exchange == "routed" or (options.exchange == "auto" and too_large):
            joined, finder = _by_join(model, side, joined, needed[side], kind)
            needed += joined.names[-2:]
        else:
            finder = _by_lookup(engine, model, side, needed[side], kind)
        finders.append(finder)
    offset, bounds = metadata.codec.offset, metadata.range or (-np.inf, np.inf)

    def score(batch: pa.RecordBatch) -> list[pa.Array]:
        users, items = (find(batch) for find in finders)
        from_biases = offset + users.biases[users.positions] + items.biases[items.positions]
        predicted, cold = from_biases.copy(), (users.positions < 0) | (items.positions < 0)
        for part in (slice(lo, lo + 2048) for lo in range(0, len(batch), 2048)):
            vectors = users.features.take(users.positions[part], 0), items.features.take(items.positions[part], 0)
            predicted[part] += np.einsum("nk,nk->n", *vectors)
        return list(
            map(pa.array, pick(Predictions(predicted.clip(*bounds), from_biases.clip(*bounds), cold)), added.types)
        )

    scored = joined.with_columns(needed, added, score)
    return scored if joined is table else Table.of(scored.frame.drop(*needed[2:]))


_Finder = Callable[[pa.RecordBatch], _Lookup]


def _by_lookup(engine: Engine, model: Factorization, side: int, name: str, kind: pa.DataType) -> _Finder:
    """A finder that holds all the factors, which Spark broadcasts with the function and frees with the DataFrame."""
    factors = engine.fetch(model.tables[side], ["id", "features", "bias"])
    ids, codes = IdIndex.encode(as_ids(whole(factors["id"]), kind, "id"))
    ordered = factors.take(np.argsort(codes))
    known = _Lookup.of(whole(ordered["features"]), whole(ordered["bias"]), model.metadata.typical[side], codes[:0])
    return lambda batch: replace(known, positions=ids.find(as_ids(batch.column(name), kind, name)))


def _by_join(model: Factorization, side: int, table: Table, name: str, kind: pa.DataType) -> tuple[Table, _Finder]:
    """The table joined with the factors, and a finder that reads them from each row."""
    id_, key, features, bias = (f"{_JOINED}{side}_{part}" for part in ("id", "key", "features", "bias"))
    factors, typical = (
        model.tables[side].frame.select("id", "features", "bias").toDF(id_, features, bias),
        model.metadata.typical[side],
    )
    if converted := table.type_of(name) != kind:
        table = table.with_columns(
            [name], pa.schema({key: kind}), lambda batch: [as_ids(batch.column(name), kind, name)]
        )
    frame = table.frame.join(factors, column(key if converted else name) == column(id_), "left")

    def find(batch: pa.RecordBatch) -> _Lookup:
        known = batch.column(features).is_valid().to_numpy(zero_copy_only=False)
        return _Lookup.of(
            batch.column(features), batch.column(bias), typical, np.where(known, np.cumsum(known) - 1, -1)
        )

    return Table.of(frame.drop(id_, key)), find
