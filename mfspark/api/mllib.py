"""To and from Spark MLlib's saved models."""

import dataclasses
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from mfspark.als.factorization import Factorization
from mfspark.api.public import errors_name_keywords, public
from mfspark.api.recommender import Recommender
from mfspark.api.vectors import vector_length, vectors, warn_of_left_out
from mfspark.data.arrays import to_matrix
from mfspark.data.block import ITEMS, USERS
from mfspark.data.ids import as_ids
from mfspark.engines.registry import open_engine
from mfspark.engines.writing import write_table
from mfspark.errors import InputError
from mfspark.io.listing import data_files
from mfspark.io.parquet import open_parquet
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.objective.codec import FactorCodec
from mfspark.objective.losses import loss_class
from mfspark.objective.objective import Objective
from mfspark.options.als import Als, MllibLoss
from mfspark.options.tables import Reading
from mfspark.scoring.metadata import AlsMetadata
from mfspark.storage.locations import Location
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.models import is_mllib
from mfspark.storage.outputs import replacing

_MLLIB_CLASS = "org.apache.spark.ml.recommendation.ALSModel"
_MLLIB_FOLDERS = ("userFactors", "itemFactors")


class _ImportArguments(MllibLoss):
    spark: SparkSession = dataclasses.field(kw_only=False)
    path: str | os.PathLike[str] = dataclasses.field(kw_only=False)


@public(_ImportArguments)
def from_mllib(given: _ImportArguments) -> Recommender:
    """Open a saved MLlib ALSModel. MLlib doesn't save its loss, which fold-in needs, so the options describe that."""
    place = locate(given.spark, given.path)
    saved = _mllib_metadata(place)
    settings = Als.pick(vars(given) | {"rank": saved["rank"], "preset": "mllib"})
    codec, names = (
        FactorCodec(Objective.of(loss_class(given.feedback, mllib=True)(), settings)),
        saved.get("defaultParamMap", {}) | saved.get("paramMap", {}),
    )
    tables, sizes, means = zip(*(_imported(given.spark, place / name, codec) for name in _MLLIB_FOLDERS), strict=True)
    reading = Reading(user_col=names.get("userCol"), item_col=names.get("itemCol"))
    metadata = AlsMetadata(codec=codec, sizes=sizes, typical=means, effective_rank=settings.rank, reading=reading)
    return Recommender(
        Factorization(metadata, tables), dataclasses.asdict(settings), {"users": sizes[USERS], "items": sizes[ITEMS]}
    )


@errors_name_keywords()
def save_mllib(model: Recommender, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a model that MLlib's ALSModel.load opens, with the same scores before clipping."""
    factorization = model.factorization
    for role, table in zip(("user", "item"), factorization.tables, strict=True):
        if not fits_int32(table):
            raise InputError(f"MLlib holds only 32-bit integer ids, and some {role} ids are not. Use --to vectors.")
    warn_of_left_out(model)
    names = {"userCol": factorization.metadata.column_name(USERS), "itemCol": factorization.metadata.column_name(ITEMS)}
    defaults = {
        "userCol": "user",
        "itemCol": "item",
        "predictionCol": "prediction",
        "coldStartStrategy": "nan",
        "blockSize": 4096,
    }
    metadata = {
        "class": _MLLIB_CLASS,
        "timestamp": int(time.time() * 1000),
        "sparkVersion": model.spark.version,
        "uid": f"ALS_{uuid.uuid4().hex[:12]}",
        "paramMap": names,
        "defaultParamMap": defaults,
        "rank": vector_length(factorization),
    }
    with replacing(locate(model.spark, path), overwrite) as folder:
        for side, name in enumerate(_MLLIB_FOLDERS):
            write_table(vectors(factorization, side, int32_ids=True), folder / name)
        (folder / "metadata" / "part-00000").write(json.dumps(metadata).encode() + b"\n")


def fits_int32(factors: Table) -> bool:
    """Whether all of a factor table's ids convert exactly to MLlib's 32-bit integers."""

    def check(batches: Iterable[pa.RecordBatch]) -> Iterator[bool]:
        for batch in batches:
            try:
                as_ids(batch.column("id"), pa.int32(), "id")
            except InputError:
                yield False

    with open_engine(factors.spark) as engine:
        return all(engine.scan(factors, ["id"]).map(check).collect_all())


def _mllib_metadata(place: Location) -> Json:
    files = data_files(place / "metadata") if is_mllib(place) else []
    try:
        saved = json.loads(b"".join(file.place.read() for file in files))
    except ValueError:
        saved = {}
    if saved.get("class") != _MLLIB_CLASS:
        raise InputError(f"{place} is not a saved MLlib ALSModel. For a pipeline, name the ALS folder under stages/.")
    return dict(saved)


def _imported(spark: SparkSession, folder: Location, codec: FactorCodec) -> tuple[Table, int, np.ndarray]:
    """The factor table in our form, its length, and its mean row."""
    if not (files := data_files(folder)):
        raise InputError(f"{folder} holds no factors, so the MLlib model is incomplete. Save it again.")
    table, rank, schema = open_parquet(spark, files), codec.objective.rank, codec.schema(pa.int32())

    def convert(batches: Iterable[pa.RecordBatch]) -> tuple[Iterator[pa.Table], np.ndarray]:
        total = np.zeros(rank)

        def rows() -> Iterator[pa.Table]:
            for batch in batches:
                total[:] += to_matrix(batch.column("features"), rank).sum(0, np.float64)
                if not np.isfinite(total).all():
                    raise InputError(f"{name} holds factors that are not finite. Train the MLlib model again.")
                yield pa.table(
                    [*batch.columns, np.zeros(len(batch), np.float32), pa.nulls(len(batch), pa.int64())], schema.names
                )

        return rows(), total

    name, count = str(folder), table.rows or 0
    with open_engine(spark) as engine:
        converted, totals = engine.to_table(engine.scan(table, ["id", "features"]).map(convert), schema)
    return converted, count, np.sum(totals, 0) / max(count, 1)
