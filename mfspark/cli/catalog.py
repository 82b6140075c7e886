"""The jobs, and the options that each takes."""

from dataclasses import dataclass

from mfspark.options.base import Options
from mfspark.options.decomposition import Gram, Pca, Transform
from mfspark.options.jobs import Audience, History, Init, Input, Model, Output, Rollback, Store, Text
from mfspark.options.recommendation import Als, Convert, Evaluate, MllibLoss, Recommend, Similar, Split, Tune
from mfspark.options.stores import FIT_OPTIONS, Retrain
from mfspark.options.tables import MatrixLayout, Pairs, Reading, Spread


@dataclass(frozen=True)
class Job:
    summary: str
    example: str
    required: tuple[str, ...]
    files: tuple[type[Options], ...]
    settings: tuple[type[Options], ...] = ()
    """These are passed on to the Python function of the same name."""


_TABLE_TO_FOLDER = ("input", "output"), (Input, Output, Text)
_MODEL_AND_TABLE = ("model", "input", "output"), (Model, Input, Output, Text)

JOBS = {
    "als": Job(
        "Factorise ratings or events",
        "--input ratings.parquet --output model",
        ("input", "output"),
        (Input, Output, Init, Text),
        FIT_OPTIONS["als"],
    ),
    "predict": Job(
        "Score (user, item) rows",
        "--model model --input pairs.parquet --output scored",
        *_MODEL_AND_TABLE,
        (Pairs, Spread),
    ),
    "recommend": Job(
        "List each user's best items",
        "--model model --history ratings.parquet --top 10 --output lists",
        ("model", "output"),
        (Model, History, Audience, Output, Text),
        (Recommend, Reading, Spread),
    ),
    "similar": Job(
        "List each item's or user's nearest others",
        "--model model --top 10 --output neighbours",
        ("model", "output"),
        (Model, Output),
        (Similar, Spread),
    ),
    "split": Job(
        "Split ratings into train/ and test/", "--input ratings.parquet --output parts", *_TABLE_TO_FOLDER, (Split,)
    ),
    "evaluate": Job(
        "Measure a model on held-out rows, beside a baseline",
        "--model model --input parts/test --history parts/train",
        ("model", "input"),
        (Model, Input, History, Text),
        (Evaluate, Reading, Spread),
    ),
    "tune": Job(
        "Search the rank (up to --rank, or 128) and the rest, and write the best model",
        "--input ratings.parquet --trials 20 --output model",
        ("input", "output"),
        (Input, Output, Init, Text),
        (Tune, *FIT_OPTIONS["als"]),
    ),
    "retrain": Job(
        "Train, check and publish a version to a store",
        "--input events --feedback implicit --time-col ts --window 90d --store models --run-id 2026-03-01",
        ("input", "store"),
        (Input, Store, Init, Text),
        (Retrain, Als, Pca, MatrixLayout, Reading, Spread),
    ),
    "versions": Job(
        "List a store's versions, or roll back", "--store models --rollback", ("store",), (Store, Rollback)
    ),
    "convert": Job(
        "Convert to or from MLlib's saved models, or to plain vectors",
        "--model model --to mllib --output for-mllib",
        ("model", "output"),
        (Model, Output),
        (Convert, MllibLoss),
    ),
    "pca": Job(
        "Principal components",
        "--input table.parquet --exclude label --rank 20 --output model",
        *_TABLE_TO_FOLDER,
        FIT_OPTIONS["pca"],
    ),
    "svd": Job(
        "The truncated SVD", "--input ratings.parquet --rank 20 --output model", *_TABLE_TO_FOLDER, FIT_OPTIONS["svd"]
    ),
    "transform": Job(
        "Project rows with a PCA or SVD model, or map them back",
        "--model model --input table.parquet --output scored",
        *_MODEL_AND_TABLE,
        (Transform, Reading, Spread),
    ),
    "gram": Job(
        "Compare every pair of columns or rows",
        "--input ratings.parquet --measure cosine --top 20 --output similarity",
        *_TABLE_TO_FOLDER,
        (Gram, MatrixLayout, Reading, Spread),
    ),
    "report": Job(
        "Draw a model or a store as one HTML page; with --input, evaluate it too",
        "--model models --output report.html",
        ("model", "output"),
        (Model, Output, Input, History, Text),
    ),
    "demo": Job("Run the whole pipeline on generated data", "--output demo", (), (Output,)),
}
