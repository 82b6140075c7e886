"""Options of PCA, SVD and Gram matrices."""

from dataclasses import dataclass

from mfspark.errors import InputError
from mfspark.options.base import Options, number, one_of, option, switch, text, whole
from mfspark.options.recommendation import MAX_TOP


@dataclass(frozen=True)
class Svd(Options):
    rank: int | None = option(None, whole(1, 8192), "components to keep", "K")
    variance: float | None = option(
        None,
        number("a share above 0 and at most 1", lambda value: 0 < value <= 1),
        "keep the fewest components that explain this share",
        "SHARE",
    )
    route: str = option(
        "auto",
        one_of("auto", "columns", "rows", "iterative"),
        "decompose AᵀA, AAᵀ or neither",
        "auto|columns|rows|iterative",
    )
    residual: float = option(
        1e-8,
        number("a number from 1e-13 to 0.1", lambda value: 1e-13 <= value <= 0.1),
        "where the iterative route stops: ‖AᵀAv - λv‖ / λ",
        "X",
    )
    max_passes: int = option(1000, whole(1, 100_000), "the most passes of the iterative route", "N")

    def check(self) -> None:
        if (self.rank is None) == (self.variance is None):
            raise InputError("Give exactly one of --rank K and --variance SHARE.")


@dataclass(frozen=True)
class Pca(Svd):
    standardize: bool = option(False, switch, "scale each column to unit variance first")
    whiten: bool = option(False, switch, "scale the scores to unit variance")
    no_scores: bool = option(False, switch, "don't write the rows' scores")


@dataclass(frozen=True)
class Transform(Options):
    inverse: bool = option(False, switch, "map scores back to rows")
    reconstruct: bool = option(False, switch, "give each row's rank-K approximation and its error")
    features_col: str | None = option(None, text, "the array column to read, if not the one of the fit", "NAME")
    missing: str | None = option(None, one_of("error", "mean"), "as in the fit by default", "error|mean")

    def check(self) -> None:
        if self.inverse and self.reconstruct:
            raise InputError("Give --inverse or --reconstruct, not both.")


@dataclass(frozen=True)
class Gram(Options):
    of: str = option("columns", one_of("columns", "rows"), "what to compare", "columns|rows")
    measure: str = option(
        "dot",
        one_of("dot", "cosine", "covariance", "correlation"),
        "how to compare",
        "dot|cosine|covariance|correlation",
    )
    top: int | None = option(None, whole(1, MAX_TOP), "keep each one's N nearest others, not the whole matrix", "N")
