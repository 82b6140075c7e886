"""Options of scheduled retraining."""

from dataclasses import dataclass

from mfspark.options.base import Options, number, one_of, option, switch, text, whole
from mfspark.options.decomposition import Pca, Svd
from mfspark.options.recommendation import Als
from mfspark.options.tables import MatrixLayout, Reading, Spread

FIT_OPTIONS: dict[str, tuple[type[Options], ...]] = {
    "als": (Als, Reading, Spread),
    "pca": (Pca, MatrixLayout, Reading, Spread),
    "svd": (Svd, MatrixLayout, Reading, Spread),
}


@dataclass(frozen=True)
class Retrain(Options):
    job: str = option("als", one_of("als", "pca", "svd"), "the kind of model", "als|pca|svd")
    run_id: str | None = option(None, text, "names the run; repeating a published one does nothing", "NAME")
    keep: int = option(10, whole(1, 100_000), "versions to keep", "N")
    keep_days: float | None = option(
        None, number("a number of days", lambda value: 0 <= value <= 1e5), "also drop versions older than this", "DAYS"
    )
    max_shrink: float = option(
        0.3,
        number("a share from 0 to 1", lambda value: 0 <= value <= 1),
        "reject data that lost more than this share of its rows, users or items",
        "SHARE",
    )
    cold: bool = option(False, switch, "start afresh, and choose the automatic settings again")
    force: bool = option(False, switch, "publish even if a gate fails")
    dry_run: bool = option(False, switch, "train and check, but publish nothing")
