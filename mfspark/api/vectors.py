"""A model as plain vectors whose inner product is the score."""

import os

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.api.recommender import Recommender
from mfspark.blocks.grid import USERS
from mfspark.blocks.results import to_table, write_table
from mfspark.blocks.scans import scan
from mfspark.blocks.workspace import Workspace
from mfspark.io.arrays import factor_matrix, to_lists
from mfspark.io.ids import as_ids
from mfspark.io.locations import locate
from mfspark.io.outputs import replacing
from mfspark.io.table import Table


def save_vectors(model: Recommender, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write users/ and items/, each with `id` and `features`, whose inner product is the score."""
    with replacing(locate(model.spark, path), overwrite) as folder:
        for role, name in enumerate(("users", "items")):
            write_table(vectors(model.factorization, role), folder / name)


def vector_length(model: Factorization) -> int:
    return model.objective.rank + 2 * model.objective.has_biases


def vectors(model: Factorization, role: int, int32_ids: bool = False) -> Table:
    """id and a vector. With biases, a user's ends in (offset + bias, 1) and an item's in (1, bias)."""
    table, rank = model.tables[role].select(["id", "features", "bias"]), model.objective.rank
    offset, has_biases = model.coding.offset, model.objective.has_biases
    kind = pa.int32() if int32_ids else model.id_type(role)

    def extend(batch: pa.RecordBatch) -> list[pa.Array]:
        ids = as_ids(batch.column("id"), kind, "id")
        features, bias = factor_matrix(batch.column("features"), rank, batch["bias"]), batch.column("bias").to_numpy()
        extra = [np.float32(offset) + bias, np.ones_like(bias)] if role == USERS else [np.ones_like(bias), bias]
        return [ids, to_lists(np.column_stack([features, *extra]) if has_biases else features)]

    schema = pa.schema({"id": kind, "features": pa.list_(pa.float32())})
    with Workspace(table.spark) as workspace:
        rows = scan(workspace, table, table.names).map(
            lambda batches: (pa.table(extend(b), schema.names) for b in batches)
        )
        return to_table(rows.map(lambda own: (own, None)), schema)[0]
