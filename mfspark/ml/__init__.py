"""pyspark.ml stages with MLlib's names, defaults and schemas. docs/migrating.md lists the differences."""

from mfspark.ml.als import ALS, ALSModel
from mfspark.ml.pca import PCA, PCAModel

__all__ = ["ALS", "PCA", "ALSModel", "PCAModel"]
