"""MLlib's ALS and ALSModel, on mfspark's fit."""

import dataclasses

import numpy as np
import pyarrow as pa
from pyspark.ml import Estimator, Model
from pyspark.ml.param import TypeConverters
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import ArrayType, FloatType, StructField, StructType

from mfspark.als.factorization import Factorization
from mfspark.api.als import fit_als
from mfspark.api.mllib import fits_int32, from_mllib
from mfspark.api.recommender import Recommender
from mfspark.api.vectors import vectors
from mfspark.data.arrays import is_number
from mfspark.data.block import ITEMS, USERS
from mfspark.engines.registry import open_engine, with_restarts
from mfspark.engines.writing import copy_of
from mfspark.errors import InputError
from mfspark.io.ratings import NO_RATING
from mfspark.io.schemas import spark_type
from mfspark.io.table import Table, column
from mfspark.json_types import Json
from mfspark.ml.stages import Declared, FittedStage, Stage
from mfspark.options.als import PredictJob, RecommendJob
from mfspark.options.tables import Reading
from mfspark.progress import log
from mfspark.serving.blocks import ListRequest
from mfspark.serving.predict import Predictions, with_predictions
from mfspark.serving.recommend import recommend

_INT, _FLOAT, _TEXT, _SWITCH = (
    TypeConverters.toInt,
    TypeConverters.toFloat,
    TypeConverters.toString,
    TypeConverters.toBoolean,
)
_UNUSED = "accepted for MLlib's sake; mfspark plans this itself"


class _ModelParams(Stage):
    userCol = Declared(_TEXT, "user", "the column of user ids: numbers or text")
    itemCol = Declared(_TEXT, "item", "the column of item ids: numbers or text")
    predictionCol = Declared(_TEXT, "prediction", "the column to add")
    coldStartStrategy = Declared(_TEXT, "nan", "for unknown ids: nan, drop, or estimate for the best available guess")
    blockSize = Declared(_INT, 4096, _UNUSED)


class ALS(Estimator["ALSModel"], _ModelParams, DefaultParamsWritable, DefaultParamsReadable["ALS"]):
    """MLlib's ALS, with its loss and defaults. selfTuning=True fits mfspark's own model instead."""

    rank = Declared(_INT, 10, "factors a user and item")
    maxIter = Declared(_INT, 10, "sweeps")
    regParam = Declared(_FLOAT, 0.1, "the ridge penalty for each rating of a row")
    implicitPrefs = Declared(_SWITCH, False, "whether the ratings are implicit feedback")
    alpha = Declared(_FLOAT, 1.0, "implicit feedback has confidence 1 + alpha |rating|")
    ratingCol = Declared(_TEXT, "rating", "the column of ratings; empty counts each row as 1")
    nonnegative = Declared(_SWITCH, False, "keep every factor at 0 or above")
    seed = Declared(_INT, 0, "seeds the start")
    selfTuning = Declared(_SWITCH, False, "learn the regularisation, alpha and biases; ignores regParam and alpha")
    numUserBlocks = Declared(_INT, 10, _UNUSED)
    numItemBlocks = Declared(_INT, 10, _UNUSED)
    checkpointInterval = Declared(_INT, 10, _UNUSED)
    intermediateStorageLevel = Declared(_TEXT, "MEMORY_AND_DISK", _UNUSED)
    finalStorageLevel = Declared(_TEXT, "MEMORY_AND_DISK", _UNUSED)

    def setNumBlocks(self, value: int) -> "ALS":
        return self.setParams(numUserBlocks=value, numItemBlocks=value)

    def _fit(self, dataset: DataFrame) -> "ALSModel":
        get = self.getOrDefault
        options: Json = {
            "user_col": get("userCol"),
            "item_col": get("itemCol"),
            "rating_col": get("ratingCol") or NO_RATING,
        }
        options |= {"rank": get("rank"), "nonnegative": get("nonnegative"), "seed": get("seed"), "factors_only": True}
        options["feedback"] = "implicit" if get("implicitPrefs") else "explicit"
        if not get("selfTuning"):
            options |= {"preset": "mllib", "reg": get("regParam"), "tol": 0, "max_iter": get("maxIter")}
            options["alpha"] = get("alpha") if get("implicitPrefs") else None
        elif self.isSet("maxIter"):
            options["max_iter"] = get("maxIter")
        if not get("ratingCol") and not get("implicitPrefs"):
            dataset, options["rating_col"] = dataset.withColumn("__one", functions.lit(1.0)), "__one"
        model = fit_als(dataset, **options)
        if dropped := model.report["rows"]["dropped"]:
            log.warning("ALS dropped rows that MLlib would have refused: %s", dropped)
        return self._copyValues(ALSModel(model)._resetUid(self.uid))


class ALSModel(Model, _ModelParams, FittedStage):
    """MLlib's ALSModel. `load` also opens one that MLlib saved, and `model` is the mfspark.Recommender."""

    def __init__(self, model: Recommender | None = None, **given: object) -> None:
        FittedStage.__init__(self, model, **given)

    def __repr__(self) -> str:
        return f"ALSModel: uid={self.uid}, rank={self.rank}"

    @classmethod
    def from_mllib(cls, spark: SparkSession, path: str) -> Recommender:
        return from_mllib(spark, path)

    @property
    def rank(self) -> int:
        return int(self.model.rank)

    @property
    def userFactors(self) -> DataFrame:
        """Each user's id and features. A self-tuning model's biases are two more features."""
        return self._factors(USERS)

    @property
    def itemFactors(self) -> DataFrame:
        return self._factors(ITEMS)

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        return self._recommend(USERS, numItems, None)

    def recommendForAllItems(self, numUsers: int) -> DataFrame:
        return self._recommend(ITEMS, numUsers, None)

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        return self._recommend(USERS, numItems, dataset)

    def recommendForItemSubset(self, dataset: DataFrame, numUsers: int) -> DataFrame:
        return self._recommend(ITEMS, numUsers, dataset)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        strategy, name = self.getOrDefault("coldStartStrategy").lower(), self.getOrDefault("predictionCol")
        if strategy not in ("nan", "drop", "estimate"):
            raise InputError(f"coldStartStrategy must be nan, drop or estimate, not {strategy!r}.")

        def pick(scores: Predictions) -> list[np.ndarray]:
            return [np.where(scores.cold & (strategy != "estimate"), np.nan, scores.predicted).astype(np.float32)]

        added, names = pa.schema({name: pa.float32()}), self._id_columns()
        with open_engine(dataset.sparkSession) as engine:
            options = PredictJob(user_col=names[USERS], item_col=names[ITEMS])
            scored = with_predictions(engine, self.model.factorization, Table.of(dataset), options, added, pick)
        frame = scored.frame.withColumn(name, functions.coalesce(column(name), functions.lit(np.nan).cast("float")))
        frame = frame.where(~functions.isnan(column(name))) if strategy == "drop" else frame
        if dataset.sparkSession.version.startswith("3."):  # Only Spark 4's MLlib narrows the input's own ids.
            return frame
        for side, id_column in enumerate(names):
            kind = scored.type_of(id_column) if id_column in scored.names else pa.int32()
            if is_number(kind) and kind != pa.int32() and self._narrowed().id_type(side) == pa.int32():
                frame = frame.withColumn(id_column, _exact_int(id_column))
        return frame

    def _id_columns(self) -> tuple[str, str]:
        return self.getOrDefault("userCol"), self.getOrDefault("itemCol")

    def _narrowed(self) -> Factorization:
        """The model with 32-bit ids wherever that loses nothing, as MLlib's outputs have them whatever the input's."""
        if "_narrow" not in vars(self):
            factorization = self.model.factorization
            self._narrow = dataclasses.replace(factorization, tables=tuple(map(_with_int_ids, factorization.tables)))
        return self._narrow

    def _factors(self, side: int) -> DataFrame:
        frame = vectors(self._narrowed(), side).frame
        features = StructField("features", ArrayType(FloatType(), containsNull=False))
        return _declared(frame, StructType([StructField("id", frame.schema["id"].dataType, False), features]))

    def _recommend(self, side: int, top: int, subset: DataFrame | None) -> DataFrame:
        order = slice(None, None, 1 if side == USERS else -1)  # Recommending users to items is the same, mirrored.
        factorization, names = self._narrowed(), self._id_columns()[order]
        sides = {name: getattr(factorization.metadata, name)[order] for name in ("sizes", "typical")}
        metadata = dataclasses.replace(
            factorization.metadata, reading=Reading(user_col=names[0], item_col=names[1]), **sides
        )
        factorization = Factorization(metadata, (factorization.tables[side], factorization.tables[1 - side]))
        audience = None if subset is None else Table.of(subset.select(column(names[0])))
        request = ListRequest(RecommendJob(top=top, include_seen=True, by="rating"), users=audience, like_mllib=True)
        with open_engine(self.model.spark) as engine:
            frame = with_restarts(lambda: recommend(engine, factorization, request))[0].frame
        owner, lists = frame.schema
        # A subset's wider integers widen the lists' type, but only ids of the model's own type have a list.
        kind = spark_type(factorization.id_type(USERS))
        return _declared(
            frame.withColumn(owner.name, column(owner.name).cast(kind)),
            StructType([StructField(owner.name, kind, False), lists]),
        )


def _with_int_ids(factors: Table) -> Table:
    if not is_number(factors.type_of("id")) or factors.type_of("id") == pa.int32() or not fits_int32(factors):
        return factors
    return copy_of(factors, factors.schema.set(0, pa.field("id", pa.int32())))


def _exact_int(name: str) -> Column:
    given = column(name)
    narrow = functions.when(given.between(-(2**31), 2**31 - 1), given.cast("int"))
    refusal = functions.raise_error(f"{name} holds an id that is no 32-bit integer, unlike all the model's ids")
    return functions.when(given.isNull() | (narrow == given), narrow).otherwise(refusal)


def _declared(frame: DataFrame, schema: StructType) -> DataFrame:
    """The frame under a schema with MLlib's nullability, where Parquet makes everything nullable."""
    return frame.mapInArrow(lambda batches: batches, schema)
