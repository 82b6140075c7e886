"""A model as plain vectors whose inner product is the score."""

import os

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.api.public import errors_name_keywords
from mfspark.api.recommender import Recommender
from mfspark.data.arrays import factor_matrix, to_lists
from mfspark.data.block import USERS
from mfspark.data.ids import as_ids
from mfspark.engines.registry import open_engine
from mfspark.engines.writing import write_table
from mfspark.io.table import Table
from mfspark.progress import log
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.outputs import replacing


@errors_name_keywords()
def save_vectors(model: Recommender, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write users/ and items/, each with `id` and `features`, whose inner product is the score of `predict`."""
    warn_of_left_out(model)
    with replacing(locate(model.spark, path), overwrite) as folder:
        for side, name in enumerate(("users", "items")):
            write_table(vectors(model.factorization, side), folder / name)


def left_out(model: Recommender) -> list[str]:
    """The terms of a model's lists that plain vectors can't hold."""
    metadata = model.factorization.metadata
    terms = {"picks": metadata.picks, "neighbours": metadata.edges, "trends": metadata.has_trends}
    return [name for name, used in (terms | {"repeats": metadata.blend.repeat_weight}).items() if used]


def warn_of_left_out(model: Recommender) -> None:
    """Say what an export of the model's vectors leaves out, if anything."""
    if terms := left_out(model):
        log.warning("The export leaves out the model's %s, so it ranks as --by rating does", " and ".join(terms))


def vector_length(model: Factorization) -> int:
    """The length of a model's vectors."""
    return model.metadata.objective.rank + 2 * model.metadata.objective.loss.has_biases


def vectors(model: Factorization, side: int, int32_ids: bool = False) -> Table:
    """One side's ids and vectors. With biases, a user's ends in (offset + bias, 1) and an item's in (1, bias)."""
    table, rank = model.tables[side].select(["id", "features", "bias"]), model.metadata.objective.rank
    offset, has_biases = model.metadata.codec.offset, model.metadata.objective.loss.has_biases
    kind = pa.int32() if int32_ids else model.id_type(side)

    def extend(batch: pa.RecordBatch) -> list[pa.Array]:
        ids = as_ids(batch.column("id"), kind, "id")
        features, bias = factor_matrix(batch.column("features"), rank, batch["bias"]), batch.column("bias").to_numpy()
        extra = [np.float32(offset) + bias, np.ones_like(bias)] if side == USERS else [np.ones_like(bias), bias]
        return [ids, to_lists(np.column_stack([features, *extra]) if has_biases else features)]

    schema = pa.schema({"id": kind, "features": pa.list_(pa.float32())})
    with open_engine(table.spark) as engine:
        return (
            engine.scan(table, table.names)
            .map(lambda batches: (pa.table(extend(b), schema.names) for b in batches))
            .to_table(schema)
        )
