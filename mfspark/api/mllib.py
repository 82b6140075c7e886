"""To and from Spark MLlib's saved models."""

import dataclasses
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from mfspark.als.factorization import Coding, Factorization
from mfspark.als.objective import Objective
from mfspark.als.settle import penalties
from mfspark.api.recommender import Recommender
from mfspark.api.vectors import vector_length, vectors
from mfspark.blocks.grid import ITEMS, USERS
from mfspark.blocks.results import to_table, write_table
from mfspark.blocks.scans import scan
from mfspark.blocks.workspace import Workspace
from mfspark.errors import InputError
from mfspark.io.arrays import to_matrix
from mfspark.io.ids import as_ids
from mfspark.io.listing import data_files
from mfspark.io.locations import Location, locate
from mfspark.io.models import is_mllib
from mfspark.io.outputs import replacing
from mfspark.io.parquet import open_parquet
from mfspark.io.table import Table
from mfspark.options.base import refuse_unknown
from mfspark.options.recommendation import Als, MllibLoss
from mfspark.options.tables import Reading

_MLLIB_CLASS = "org.apache.spark.ml.recommendation.ALSModel"
_MLLIB_FOLDERS = ("userFactors", "itemFactors")


def from_mllib(spark: SparkSession, path: str | os.PathLike[str], **options: Any) -> Recommender:
    """Open a saved MLlib ALSModel.

    MLlib doesn't save its loss, which fold-in needs: give the `feedback`, `reg`, `alpha` and `nonnegative` that it
    was trained with, if they were not MLlib's defaults.
    """
    place = locate(spark, path)
    saved = _mllib_metadata(place)
    refuse_unknown(options, MllibLoss)
    loss = MllibLoss.pick(options)
    settings = Als(**dataclasses.asdict(loss), rank=saved["rank"], preset="mllib")
    objective = Objective(loss.feedback, settings.rank, penalties(settings), loss.nonnegative, True, alpha=loss.alpha)
    coding, names = Coding(objective), saved.get("defaultParamMap", {}) | saved.get("paramMap", {})
    with Workspace(spark) as workspace:
        tables, sizes, means = zip(
            *(_imported(workspace, place / name, coding) for name in _MLLIB_FOLDERS), strict=True
        )
    reading = Reading(names.get("userCol"), names.get("itemCol"))
    plain = Factorization(coding, tables, sizes, means, None, reading, settings.rank)
    return Recommender(plain, dataclasses.asdict(settings), {"users": sizes[USERS], "items": sizes[ITEMS]})


def save_mllib(model: Recommender, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a model that MLlib's ALSModel.load opens, with the same scores before clipping."""
    plain = model.factorization
    for side, table in zip(("user", "item"), plain.tables, strict=True):
        if not fits_int32(table):
            raise InputError(f"MLlib holds only 32-bit integer ids, and some {side} ids are not. Use --to vectors.")
    names = {"userCol": plain.column_name(USERS), "itemCol": plain.column_name(ITEMS)}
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
        "rank": vector_length(plain),
    }
    with replacing(locate(model.spark, path), overwrite) as folder:
        for role, name in enumerate(_MLLIB_FOLDERS):
            write_table(vectors(plain, role, int32_ids=True), folder / name)
        (folder / "metadata" / "part-00000").write(json.dumps(metadata).encode() + b"\n")


def fits_int32(factors: Table) -> bool:
    def check(batches: Iterable[pa.RecordBatch]) -> Iterator[bool]:
        for batch in batches:
            try:
                as_ids(batch.column("id"), pa.int32(), "id")
            except InputError:
                yield False

    with Workspace(factors.spark) as workspace:
        return all(scan(workspace, factors, ["id"]).map(check).collect_all())


def _mllib_metadata(place: Location) -> dict[str, Any]:
    files = data_files(place / "metadata") if is_mllib(place) else []
    try:
        saved = json.loads(b"".join(file.place.read() for file in files))
    except ValueError:
        saved = {}
    if saved.get("class") != _MLLIB_CLASS:
        raise InputError(f"{place} is not a saved MLlib ALSModel. For a pipeline, name the ALS folder under stages/.")
    return dict(saved)


def _imported(workspace: Workspace, folder: Location, coding: Coding) -> tuple[Table, int, np.ndarray]:
    """The factor table in our form, its length, and its mean row."""
    if not (files := data_files(folder)):
        raise InputError(f"{folder} holds no factors, so the MLlib model is incomplete. Save it again.")
    table, rank, schema = open_parquet(workspace.spark, files), coding.objective.rank, coding.schema(pa.int32())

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
    converted, totals = to_table(scan(workspace, table, ["id", "features"]).map(convert), schema)
    return converted, count, np.sum(totals, 0) / max(count, 1)
