"""Our defaults beside each peer's defaults and the best of its grid, at equal rank.

A peer's best is picked on the test rows themselves, which favours the peer.
"""

import argparse
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession

import mfspark
from benchmarks import datasets, scoring
from benchmarks.measuring import session, show
from benchmarks.scoring import Factors

RANK = 32
SWEEPS = 15


@dataclass
class Task:
    spark: SparkSession
    folder: Path
    train: pd.DataFrame
    shape: tuple[int, int]
    explicit: bool

    def rows(self, weights: str) -> pd.DataFrame:
        """Defaults get the counts as they are; grids get them tamed, as an expert would."""
        rating = self.train["rating"]
        tamed = {
            "raw": rating,
            "log": np.log2(1 + rating.abs() / (rating.abs().median() or 1)),
            "binary": rating * 0 + 1,
        }
        return self.train.assign(rating=tamed[weights].astype(np.float32))

    def frame(self, weights: str) -> DataFrame:
        self.rows(weights).to_parquet(path := self.folder / "quality-train.parquet", index=False)
        return self.spark.read.parquet(str(path))

    def factors(self, users: DataFrame, items: DataFrame, offset: float | None = None) -> Factors:
        sides = list(zip((users.toPandas(), items.toPandas()), self.shape, strict=True))
        biases = [] if offset is None else [scoring.by_id(*side, "bias") for side in sides] + [offset]
        return Factors(*(scoring.by_id(*side) for side in sides), *biases)


def ours(task: Task) -> Factors:
    model = mfspark.fit_als(rows := task.frame("raw"), rank=RANK, feedback=None if task.explicit else "implicit")
    factors = task.factors(model.user_factors, model.item_factors, model.offset)
    if not task.explicit:
        listed, factors.lists = (
            model.recommend(rows, top=scoring.TOP).toPandas(),
            np.zeros((task.shape[0], scoring.TOP), int),
        )
        factors.lists[listed["user"], listed["rank"] - 1] = listed["item"]
    return factors


def mllib(task: Task, weights: str = "raw", **settings: Any) -> Factors:
    model = ALS(rank=RANK, implicitPrefs=not task.explicit, seed=0, **settings).setNumBlocks(2).fit(task.frame(weights))
    return task.factors(model.userFactors, model.itemFactors)


def implicit(task: Task, weights: str = "raw", **settings: Any) -> Factors:
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(RANK, iterations=SWEEPS, random_state=0, **settings)
    model.fit(scoring.matrix(task.rows(weights), task.shape), show_progress=False)
    return Factors(model.user_factors, model.item_factors)


def irspack(task: Task, weights: str = "raw", **settings: Any) -> Factors:
    from irspack import IALSRecommender

    model = IALSRecommender(
        scoring.matrix(task.rows(weights), task.shape), RANK, train_epochs=SWEEPS, **settings
    ).learn()
    return Factors(model.get_user_embedding(), model.get_item_embedding())


def cmfrec(task: Task, weights: str = "raw", **settings: Any) -> Factors:
    from cmfrec import CMF, CMF_implicit

    if "bias_lambda" in settings:
        settings = {"lambda_": np.array([settings["bias_lambda"]] * 2 + [settings["lambda_"]] * 4, float)}
    model = (CMF if task.explicit else CMF_implicit)(RANK, niter=SWEEPS, use_float=True, verbose=False, **settings)
    model.fit(scoring.matrix(task.rows(weights), task.shape).tocoo())
    biases = (
        [np.nan_to_num(model.user_bias_), np.nan_to_num(model.item_bias_), model.glob_mean_] if task.explicit else []
    )
    return Factors(np.nan_to_num(model.A_), np.nan_to_num(model.B_), *biases)


def grid(**choices: Any) -> list[dict[str, Any]]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


Peers = dict[Callable[..., Factors], list[dict[str, Any]]]
EXPLICIT: Peers = {
    mllib: grid(regParam=np.geomspace(0.05, 3, 15).round(3).tolist()),
    cmfrec: grid(lambda_=[10, 20, 40, 80, 160, 400], bias_lambda=[1, 3, 10]),
}
IMPLICIT: Peers = {
    mllib: grid(weights=["log"], alpha=[1, 4, 16], regParam=[0.01, 0.1, 0.3, 1, 3]),
    implicit: grid(weights=["log"], alpha=[2, 6, 20], regularization=[1, 10, 30, 100, 300]),
    irspack: grid(weights=["log", "binary"], alpha0=[0.03, 0.1, 0.3, 1], reg=[0.001, 0.003, 0.01, 0.03]),
    cmfrec: grid(weights=["log"], alpha=[1, 4, 16], lambda_=[1, 10, 30, 100, 300]),
}


def run(arguments: argparse.Namespace) -> None:
    spark, table = session(arguments.cores, arguments.folder), []
    for name in arguments.sets or datasets.EXPLICIT + datasets.IMPLICIT:
        row = _compare(spark, name, arguments)
        show(f"Quality: {name}", [row])
        table.append(row)
    show(f"Quality at rank {RANK}; peers as default / best of the grid", table)


def _compare(spark: SparkSession, name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    rows, explicit = datasets.load(name, arguments.data), name.partition(":")[0] in datasets.EXPLICIT
    held, shape = np.random.default_rng(0).random(len(rows)) < 0.2, (rows["user"].max() + 1, rows["item"].max() + 1)
    train, test = rows[~held], rows[held]
    task, matrices = (
        Task(spark, arguments.folder, train, shape, explicit),
        [scoring.matrix(own, shape) for own in (train, test)],
    )

    def score(factors: Factors) -> float:
        return scoring.rmse(factors, train, test) if explicit else scoring.ndcg(factors, *matrices)

    # The grids take minutes and don't depend on our code, so their scores are kept.
    file = arguments.folder / f"quality-{name.replace(':', '-')}.json"
    known, pick = json.loads(file.read_text()) if file.exists() else {}, min if explicit else max
    row, bests = {"data": name, "metric": "RMSE" if explicit else "NDCG@20"}, []
    for peer, settings in (EXPLICIT if explicit else IMPLICIT).items():
        if peer.__name__ in arguments.without:
            continue
        keys = [json.dumps([peer.__name__, own]) for own in [{}, *settings]]
        for key in (key for key in keys if key not in known):
            known[key] = score(peer(task, **json.loads(key)[1]))
            file.write_text(json.dumps(known, indent=0))
        bests.append(pick(known[key] for key in keys))
        row[peer.__name__] = f"{known[keys[0]]:.4f} / {bests[-1]:.4f}"
    mine = score(ours(task))
    return row | {"mfspark": f"{mine:.4f}", "of the best": f"{mine / pick(bests):.1%}"}
