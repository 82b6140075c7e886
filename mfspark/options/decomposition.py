"""Options of PCA, SVD and Gram matrices."""

from typing import Annotated, Literal

from annotated_types import Interval

from mfspark.errors import InputError
from mfspark.options.als import ListLength
from mfspark.options.base import Name, Options, option
from mfspark.options.tables import MatrixLayout, Missing, Partitioning, Reading


class Svd(Options):
    """How many components to find, and by which route."""

    rank: Annotated[int, Interval(ge=1, le=8192)] | None = option(None, "components to keep", "K")
    variance: Annotated[float, Interval(gt=0, le=1)] | None = option(
        None, "keep the fewest components that explain this share", "SHARE"
    )
    route: Literal["auto", "columns", "rows", "iterative"] = option("auto", "decompose AᵀA, AAᵀ or neither")
    residual: Annotated[float, Interval(ge=1e-13, le=0.1)] = option(
        1e-8, "where the iterative route stops: ‖AᵀAv - λv‖ / λ"
    )
    max_passes: Annotated[int, Interval(ge=1, le=100_000)] = option(1000, "the most passes of the iterative route", "N")

    def check(self) -> None:
        super().check()
        if (self.rank is None) == (self.variance is None):
            raise InputError("Give exactly one of --rank K and --variance SHARE.")


class Pca(Svd):
    """What PCA adds to an SVD."""

    standardize: bool = option(False, "scale each column to unit variance first")
    whiten: bool = option(False, "scale the scores to unit variance")
    no_scores: bool = option(False, "don't write the rows' scores")


class MatrixJob(Partitioning, Reading, MatrixLayout):
    """The options of every job that reads a matrix."""


class SvdJob(MatrixJob, Svd):
    """The options of `svd`."""


class PcaJob(MatrixJob, Pca):
    """The options of `pca`."""


class TransformJob(Partitioning, Reading):
    """The options of `transform`."""

    inverse: bool = option(False, "map scores back to rows")
    reconstruct: bool = option(False, "give each row's rank-K approximation and its error")
    features_col: Name | None = option(None, "the array column to read, if not the one of the fit", "NAME")
    missing: Missing | None = option(None, "refuse nulls and NaN, or fill them; as in the fit by default")

    def check(self) -> None:
        super().check()
        if self.inverse and self.reconstruct:
            raise InputError("Give --inverse or --reconstruct, not both.")


class GramJob(MatrixJob):
    """The options of `gram`."""

    of: Literal["columns", "rows"] = option("columns", "what to compare")
    measure: Literal["dot", "cosine", "covariance", "correlation"] = option("dot", "how to compare")
    top: ListLength | None = option(None, "keep each one's N nearest others, not the whole matrix", "N")
