"""Opening saved models."""

import os

from pyspark.sql import SparkSession

from mfspark.api.model import Model
from mfspark.api.recommender import Recommender
from mfspark.errors import InputError
from mfspark.io.locations import Location, locate
from mfspark.io.models import ModelFolder
from mfspark.io.session import require_classic


def load(spark: SparkSession, path: str | os.PathLike[str], model_version: str | None = None) -> Model:
    """Open a model folder, or a store's current version. ALS gives a Recommender; PCA and SVD a Decomposition."""
    require_classic(spark)
    return open_model(spark, locate(spark, path), None if model_version is None else str(model_version))


def open_model(spark: SparkSession, place: Location, version: str | None = None) -> Model:
    folder = ModelFolder.open(spark, place, version)
    try:
        kind = folder.document["kind"]
        if kind == "als":
            return Recommender.open(folder)
        if kind in ("pca", "svd"):
            from mfspark.api.decomposition import Decomposition  # Spares ALS jobs the import of SciPy.

            return Decomposition.open(folder)
    except (KeyError, TypeError) as error:
        raise InputError(f"The model {folder.place} is incomplete ({error}). Restore it, or train again.") from None
    raise InputError(f"{folder.place} holds {kind!r}, which is not a model that mfspark can open. Check the path.")
