"""Every job at one size and at ten times that: as a command, and as a Python call in a session that is already warm."""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

import mfspark
from benchmarks import generate
from benchmarks.measuring import job, session, show

_COMMANDS = {
    "split": "split --input {ratings} --output {out}/parts",
    "als": "als --input {out}/parts/train --output {out}/model --max-iter 10",
    "predict": "predict --model {out}/model --input {ratings} --output {out}/predicted",
    "evaluate": "evaluate --model {out}/model --input {out}/parts/test --history {out}/parts/train",
    "recommend": "recommend --model {out}/model --history {ratings} --output {out}/lists",
    "explain": "recommend --model {out}/model --history {ratings} --refresh --explain 3 --output {out}/why",
    "similar": "similar --model {out}/model --output {out}/similar",
    "convert": "convert --model {out}/model --to mllib --output {out}/mllib",
    "tune": "tune --input {ratings} --trials 3 --rank 32 --max-iter 5 --output {out}/tuned",
    "retrain": "retrain --input {ratings} --max-iter 5 --store {out}/store",
    "report": "report --model {out}/store --output {out}/page.html",
    "pca": "pca --input {dense} --rank 20 --output {out}/pca",
    "transform": "transform --model {out}/pca --input {dense} --output {out}/scores",
    "svd": "svd --input {ratings} --rank 10 --output {out}/svd",
    "gram": "gram --input {ratings} --measure cosine --top 10 --output {out}/gram",
}


def run(arguments: argparse.Namespace) -> None:
    rows: dict[str, dict[str, Any]] = {name: {"job": name} for name in _COMMANDS}
    sizes = {
        label: {
            "ratings": generate.ratings(arguments.folder, 3000 * times, 5000, 300_000 * times),
            "dense": generate.dense(arguments.folder, 20_000 * times, 200),
            "out": arguments.folder / f"growth-{times}",
        }
        for label, times in (("small", 1), ("ten times", 10))
    }
    for label, paths in sizes.items():
        shutil.rmtree(paths["out"], ignore_errors=True)
        for name, line in _COMMANDS.items():
            words = [word.format(**paths) for word in line.split()]
            rows[name][f"command, {label}"] = job(arguments.cores, *words)["seconds"]
    spark = session(arguments.cores, arguments.folder)
    for label, paths in ("small", sizes["small"]), *sizes.items():  # The first round only warms the session up.
        for name, call in _calls(spark, **paths).items():
            began = time.perf_counter()
            if isinstance(result := call(), DataFrame):
                result.write.format("noop").mode("overwrite").save()
            rows[name][f"Python, {label}"] = time.perf_counter() - began
    show("Seconds", list(rows.values()))


def _calls(spark: SparkSession, ratings: Path, dense: Path, out: Path) -> dict[str, Callable[[], Any]]:
    rows, matrix, train, test = (
        spark.read.parquet(str(path)) for path in (ratings, dense, out / "parts/train", out / "parts/test")
    )
    model, pca = mfspark.load(spark, out / "model"), mfspark.load(spark, out / "pca")
    shutil.rmtree(out / "other-store", ignore_errors=True)
    return {
        "split": lambda: mfspark.split(rows)[0],
        "als": lambda: mfspark.fit_als(train, max_iter=10),
        "predict": lambda: model.predict(rows),
        "evaluate": lambda: model.evaluate(test, train),
        "recommend": lambda: model.recommend(rows),
        "explain": lambda: model.recommend(rows, refresh=True, explain=3),
        "similar": model.similar,
        "convert": lambda: mfspark.save_mllib(model, out / "mllib", overwrite=True),
        "tune": lambda: mfspark.tune(rows, trials=3, rank=32, max_iter=5),
        "retrain": lambda: mfspark.retrain(rows, out / "other-store", max_iter=5),
        "pca": lambda: mfspark.fit_pca(matrix, rank=20),
        "transform": lambda: pca.transform(matrix),
        "svd": lambda: mfspark.fit_svd(rows, rank=10),
        "gram": lambda: mfspark.gram(rows, measure="cosine", top=10),
    }
