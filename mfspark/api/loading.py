"""Opening saved models."""

import os
from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

from mfspark.api.public import errors_name_keywords
from mfspark.api.recommender import Recommender
from mfspark.errors import InputError
from mfspark.io.session import require_classic
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.models import ModelFolder

if TYPE_CHECKING:
    from mfspark.api.decomposition import Decomposition


@errors_name_keywords()
def load(
    spark: SparkSession, path: str | os.PathLike[str], model_version: str | int | None = None
) -> "Recommender | Decomposition":
    """Open a model folder, or a store's current version or `model_version`. ALS gives a Recommender."""
    require_classic(spark)
    folder = ModelFolder.open(locate(spark, path), None if model_version is None else str(model_version))
    try:
        kind = folder.document["kind"]
        if kind == "als":
            return Recommender.open(spark, folder)
        if kind in ("pca", "svd"):
            from mfspark.api.decomposition import Decomposition  # Spares ALS jobs the import of SciPy.

            return Decomposition.open(spark, folder)
    except (KeyError, TypeError) as error:
        raise InputError(f"The model {folder.place} is incomplete ({error}). Restore it, or train again.") from None
    raise InputError(f"{folder.place} holds {kind!r}, which is not a model that mfspark can open. Check the path.")
