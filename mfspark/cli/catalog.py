"""The jobs: each one's public function, and the options that it takes."""

from typing import NamedTuple

from mfspark.options.als import AlsJob, ConvertJob, EvaluateJob, PredictJob, RecommendJob, SimilarJob, SplitJob, TuneJob
from mfspark.options.base import Options
from mfspark.options.decomposition import GramJob, PcaJob, SvdJob, TransformJob
from mfspark.options.stores import RetrainJob, VersionsJob


class Job(NamedTuple):
    """A command. It calls the `function` of its --model if it needs one, and else of the package."""

    summary: str
    example: str
    function: str
    options: type[Options]
    required: str
    optional: str = ""
    """Like `required`, the names of some options of `Files`."""


JOBS = {
    "als": Job(
        "Factorise ratings or events",
        "--input ratings.parquet --output model",
        "fit_als",
        AlsJob,
        "input output",
        "init",
    ),
    "predict": Job(
        "Score (user, item) rows",
        "--model model --input pairs.parquet --output scored",
        "predict",
        PredictJob,
        "model input output",
    ),
    "recommend": Job(
        "List each user's best items",
        "--model model --history ratings.parquet --top 10 --output lists",
        "recommend",
        RecommendJob,
        "model output",
        "history users items",
    ),
    "similar": Job(
        "List each item's or user's nearest others",
        "--model model --top 10 --output neighbours",
        "similar",
        SimilarJob,
        "model output",
    ),
    "split": Job(
        "Split ratings into train/ and test/",
        "--input ratings.parquet --output parts",
        "split",
        SplitJob,
        "input output",
    ),
    "evaluate": Job(
        "Measure a model on held-out rows, beside a baseline",
        "--model model --input parts/test --history parts/train",
        "evaluate",
        EvaluateJob,
        "model input",
        "history against",
    ),
    "tune": Job(
        "Search the rank and the rest, and write the best model",
        "--input ratings.parquet --trials 20 --output model",
        "tune",
        TuneJob,
        "input output",
        "init",
    ),
    "retrain": Job(
        "Train, check and publish a version to a store",
        "--input events --feedback implicit --time-col ts --window 90d --store models --run-id 2026-03-01",
        "retrain",
        RetrainJob,
        "input store",
        "init",
    ),
    "versions": Job(
        "List a store's versions, or roll back", "--store models --rollback", "versions", VersionsJob, "store"
    ),
    "convert": Job(
        "Convert to or from MLlib's saved models, or to plain vectors",
        "--model model --to mllib --output for-mllib",
        "",
        ConvertJob,
        "model output",
    ),
    "pca": Job(
        "Principal components",
        "--input table.parquet --exclude label --rank 20 --output model",
        "fit_pca",
        PcaJob,
        "input output",
    ),
    "svd": Job(
        "The truncated SVD", "--input ratings.parquet --rank 20 --output model", "fit_svd", SvdJob, "input output"
    ),
    "transform": Job(
        "Project rows with a PCA or SVD model, or map them back",
        "--model model --input table.parquet --output scored",
        "transform",
        TransformJob,
        "model input output",
    ),
    "gram": Job(
        "Compare every pair of columns or rows",
        "--input ratings.parquet --measure cosine --top 20 --output similarity",
        "gram",
        GramJob,
        "input output",
    ),
    "report": Job(
        "Draw a model or a store as one HTML page; with --input, evaluate it too",
        "--model models --output report.html",
        "",
        Options,
        "model output",
        "input history",
    ),
    "demo": Job("Run the whole pipeline on generated data", "--output demo", "", Options, "", "output"),
}
