"""The whole pipeline on a small, generated bookshop."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import mfspark
from mfspark.cli.bookshop import READERS, bookshop
from mfspark.errors import InputError
from mfspark.json_types import Json
from mfspark.progress import log
from mfspark.storage.locations import Local, Location
from mfspark.storage.outputs import replacing


def demo(spark: SparkSession, output: Location | None, overwrite: bool) -> Json:
    """Run and print every main job, and keep their files in `output` if that is given."""
    if output is not None and not isinstance(output, Local):
        raise InputError("The demo writes to the local disk only. Give a local --output.")
    with tempfile.TemporaryDirectory() if output is None else replacing(output, overwrite) as place, _quiet():
        report = _tour(spark, Path(str(place)))
    print(
        f"\nThe files are in {output}; open report.html there." if output else "\nGive --output DIR to keep the files."
    )
    return report


def _tour(spark: SparkSession, folder: Path) -> Json:
    def job(heading: str, line: str) -> Json:
        print(f"\n{heading}\n  $ mfspark {line}" if heading else f"  $ mfspark {line}", flush=True)
        return mfspark.run([str(folder / word[2:]) if word.startswith("./") else word for word in line.split()], spark)

    def rows(name: str, column: str, value: str) -> list[Json]:
        return list(pq.read_table(folder / name, filters=[(column, "==", value)]).to_pylist())

    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(ratings := bookshop(), folder / "ratings.parquet")
    print(f"A generated bookshop: a year of {len(ratings):,} ratings by {READERS:,} readers.")
    job(
        "1. Train on all but the last three weeks, with no settings to choose",
        "split --input ./ratings.parquet --time-col date --at 2025-12-10 --output ./parts",
    )
    fit = job("", "als --input ./parts/train --time-col date --output ./model")
    print(f"  {len(fit['sweeps'])} sweeps; {fit['effective_rank']} of {fit['rank']} factors proved useful")
    job("2. Test on those weeks, beside plain ALS", "als --input ./parts/train --factors-only --output ./plain")
    quality = job("", "evaluate --model ./model --against ./plain --input ./parts/test --history ./parts/train")
    ours, baseline, plain = (quality[name] for name in ("metrics", "baseline", "against"))
    print(f"  RMSE {ours['rmse']:.3f} stars; plain ALS gives {plain['rmse']:.3f}, and biases {baseline['rmse']:.3f}")
    print(f"  NDCG@10 {ours['ndcg']:.3f}; plain ALS gives {plain['ndcg']:.3f}, and bestsellers {baseline['ndcg']:.3f}")

    job("3. Train on everything, into a store", "retrain --input ./ratings.parquet --time-col date --store ./store")
    job(
        "4. Recommend, with reasons",
        "recommend --model ./store --history ./ratings.parquet --top 3 --explain 2 --output ./lists",
    )
    reader = ratings["user"][0].as_py()
    history = sorted(rows("ratings.parquet", "user", reader), key=lambda row: -row["rating"])
    print(f"  {reader} has read {len(history)} books, and liked most:")
    print("\n".join(f"    {row['rating']:.0f} stars  {row['item']}" for row in history[:5]), "\n  and should try:")
    for row in rows("lists", "user", reader):
        print(f"    {row['rank']}. {row['item']}, because of {' and '.join(why['item'] for why in row['explanation'])}")
    job("5. Find similar books", "similar --model ./store --top 3 --output ./neighbours")
    favourite = history[0]["item"]
    print(f"  {favourite} is like {', '.join(row['similar'] for row in rows('neighbours', 'id', favourite))}")

    pca = job("6. Find the main directions of taste", "pca --input ./ratings.parquet --rank 5 --output ./pca")
    loadings = sorted(pq.read_table(folder / "pca/loadings").to_pylist(), key=lambda row: row["features"][0])
    print(f"  5 components explain {pca['explained_variance_ratio']:.0%} of the variance")
    print(f"  The first runs from {loadings[0]['id']} to {loadings[-1]['id']}")
    job("7. Draw the store", "report --model ./store --output ./report.html")
    return {"metrics": ours, "baseline": baseline, "against": plain}


@contextmanager
def _quiet() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
