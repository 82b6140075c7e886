"""MLlib's PCA and PCAModel, on mfspark's fit."""

import dataclasses

import numpy as np
import pyarrow as pa
from pyspark.ml import Estimator, Model, feature
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.ml.param import TypeConverters
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame, SparkSession

from mfspark.api.decomposition import Decomposition, fit_pca
from mfspark.decomposition.fit import Components
from mfspark.decomposition.transform import projection
from mfspark.errors import InputError
from mfspark.io.matrices import MatrixReader, array_column
from mfspark.io.table import Table, column
from mfspark.ml.stages import Declared, FittedStage, Stage


class _Params(Stage):
    k = Declared(TypeConverters.toInt, None, "components to keep")
    inputCol = Declared(TypeConverters.toString, None, "the column of vectors")
    outputCol = Declared(TypeConverters.toString, None, "the column to add")
    center = Declared(TypeConverters.toBoolean, False, "take the mean off before projecting, which MLlib doesn't")


class PCA(Estimator["PCAModel"], _Params, DefaultParamsWritable, DefaultParamsReadable["PCA"]):
    """MLlib's PCA, on mfspark's fit."""

    def __init__(self, **given: object) -> None:
        super().__init__(**given)
        self._setDefault(outputCol=f"{self.uid}__output")

    def _fit(self, dataset: DataFrame) -> "PCAModel":
        name = self.getOrDefault("inputCol")
        model = fit_pca(dataset.select(column(name)), features_col=name, rank=self.getOrDefault("k"), no_scores=True)
        return self._copyValues(PCAModel(model)._resetUid(self.uid))


class PCAModel(Model, _Params, FittedStage):
    """MLlib's PCAModel. `load` also opens one that MLlib saved, and `model` is the mfspark.Decomposition."""

    def __init__(self, model: Decomposition | None = None, **given: object) -> None:
        FittedStage.__init__(self, model, **given)

    def __repr__(self) -> str:
        return f"PCAModel: uid={self.uid}, k={self.model.rank}"

    @classmethod
    def from_mllib(cls, spark: SparkSession, path: str) -> Decomposition:
        """The model that MLlib saved, which has neither the mean nor the scale of the spectrum."""
        saved = feature.PCAModel.load(path)
        vectors, shares = saved.pc.toArray(), saved.explainedVariance.toArray()
        ids, zeros = pa.array(np.arange(len(vectors), dtype=np.int32)), np.zeros(len(vectors))
        components = Components(
            column_ids=ids,
            vectors=vectors,
            singular_values=np.sqrt(shares),
            mean=zeros,
            scale=zeros + 1,
            centred=True,
            whiten=False,
            rows=2,
            total=1.0,
        )
        layout = {"missing": "error", "features_col": saved.getInputCol(), "columns": []}
        return Decomposition(spark, components, None, layout, {"no_scores": True, "has_mean": False}, {})

    @property
    def pc(self) -> DenseMatrix:
        vectors = self.model.components.vectors
        return DenseMatrix(len(vectors), self.model.rank, vectors.ravel("F"))

    @property
    def explainedVariance(self) -> DenseVector:
        return DenseVector(self.model.components.ratios)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        components, output, table = self.model.components, self.getOrDefault("outputCol"), Table.of(dataset)
        if not self.getOrDefault("center"):  # MLlib projects on every component, also those without variance.
            components = dataclasses.replace(components, centred=False, singular_values=np.ones(self.model.rank))
        elif not self.model.settings.get("has_mean", True):
            raise InputError("A PCAModel that MLlib saved has no mean to take off. Fit again, or set center=False.")
        rows = MatrixReader(array_column(table, self.getOrDefault("inputCol")), (), None)
        frame = projection(components, table, rows, pa.schema({output: pa.list_(pa.float64())}), False).frame
        vectors = frame.withColumn(output, array_to_vector(column(output)))
        return vectors.withMetadata(output, {"ml_attr": {"num_attrs": self.model.rank}})
