"""The lists of a default fit, beside popularity, tuned iALS, item-kNN and EASE, on random splits and by time.

Every contender is scored here, by one function and on the same users. A peer's best is picked on the test rows
themselves, which favours the peer. A user whom a peer doesn't know gets the bestsellers.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from scipy import sparse

import mfspark
from benchmarks import datasets
from benchmarks.measuring import session, show

Scores = Callable[[np.ndarray], np.ndarray]

_EASE_ITEMS = 12_000
_PEER_USERS = 8000


class Case(NamedTuple):
    """One data set, and how it is split and judged."""

    data: str
    stars: bool = False
    cut: str | float | None = None
    """The date from which 28 days are tested, or the share of the rows that come before the test."""
    repeats: bool = False
    metric: str = "ndcg"


_DATES = "2011-06-01", "2011-09-01", "2011-11-01"
CASES = {
    **{name: Case(name, stars=True) for name in ("anime", "movietweetings", "jester")},
    **{name: Case(name, metric="recall") for name in ("amazon-book", "citeulike-t")},
    **{f"retail-{date}": Case("online-retail", cut=date) for date in _DATES},
    **{f"retail-{date}-repeats": Case("online-retail", cut=date, repeats=True) for date in _DATES},
    "journey-repeats": Case("complete-journey", cut="2017-12-01", repeats=True),
    "tweetings-by-time": Case("movietweetings-events", cut=0.85),
}


def run(arguments: argparse.Namespace) -> None:
    spark = session(arguments.cores, arguments.folder)
    rows = []
    for name in arguments.sets or CASES:
        rows.append({"data": name} | _compare(spark, name, arguments))
        print(rows[-1], flush=True)
    show("Lists of a default fit; each peer at the best of its grid", rows)


def _compare(spark: SparkSession, name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    case = CASES[name]
    train, test = _split(case, datasets.events(case.data, arguments.data))
    frames, top = [], 10 if case.cut else 20
    for part, rows in ("train", train), ("test", test):
        rows.to_parquet(
            path := arguments.folder / f"shipping-{name}-{part}.parquet",
            index=False,
            coerce_timestamps="us",
            allow_truncated_timestamps=True,
        )
        frames.append(spark.read.parquet(str(path)))
    began = time.perf_counter()
    model = mfspark.fit_als(
        frames[0], feedback=None if case.stars else "implicit", time_col="time" if case.cut else None
    )
    seconds, report = (
        time.perf_counter() - began,
        model.evaluate(frames[1], frames[0], top=top, include_seen=case.repeats),
    )
    seen, relevant = _matrices(case, train, test)
    users = np.flatnonzero(np.diff(relevant.indptr))
    audience = spark.createDataFrame(pa.table({"user": users.astype(np.int32)}))
    listed = model.recommend(frames[0], users=audience, top=top, include_seen=case.repeats).toArrow().to_pandas()
    ours = listed.pivot(index="user", columns="rank", values="item").fillna(-1).loc[users].to_numpy(int)
    row = {
        "measure": f"{case.metric}@{top}",
        "mfspark": _measure(ours, relevant[users], case.metric),
        "fit s": round(seconds, 1),
    }
    row |= {"rmse": round(report["metrics"]["rmse"], 4) if case.stars else ""}
    row |= {
        one: round(report["baselines"][one][case.metric], 4) if one in report["baselines"] else ""
        for one in ("popular", "recent", "repeat")
    }
    assert abs(row["mfspark"] - report["metrics"][case.metric]) < 1e-3, "evaluate disagrees with the lists"

    # The grids take minutes and don't depend on our code, so their scores are kept.
    file = arguments.folder / f"shipping-{name}.json"
    known = json.loads(file.read_text()) if file.exists() else {}
    for peer in ials, item_knn, ease:
        if peer.__name__ not in known and peer.__name__ not in arguments.without:
            judge = functools.partial(_judge, case, seen, relevant, top)
            best = max(peer(seen), key=functools.partial(judge, users[:: 1 + len(users) // _PEER_USERS]), default=None)
            known[peer.__name__] = judge(users, best) if best else "too large"
            file.write_text(json.dumps(known))
        row[peer.__name__] = known.get(peer.__name__, "")
    return row


def _split(case: Case, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    if case.cut is None:
        held = rows.pop("is_test") if "is_test" in rows else np.random.default_rng(0).random(len(rows)) < 0.2
        rows = rows.drop(columns="time", errors="ignore")
        return rows[~held], rows[held]
    if isinstance(case.cut, float):
        cut, end = rows["time"].quantile(case.cut), pd.Timestamp.max
    else:
        cut, end = pd.Timestamp(case.cut), pd.Timestamp(case.cut) + pd.Timedelta(days=28)
    return rows[rows["time"] < cut], rows[(rows["time"] >= cut) & (rows["time"] < end)]


def _matrices(case: Case, train: pd.DataFrame, test: pd.DataFrame) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Who had what in training, and the test pairs that a list could and should hold."""
    shape = max(train["user"].max(), test["user"].max()) + 1, max(train["item"].max(), test["item"].max()) + 1
    test = test[test["item"].isin(train["item"])]
    test = test[test["rating"] >= train["rating"].mean()] if case.stars else test
    seen, relevant = (
        (sparse.csr_array((np.ones(len(rows)), (rows["user"], rows["item"])), shape) > 0).astype(np.float32)
        for rows in (train, test)
    )
    return seen, relevant if case.repeats else (relevant > seen).astype(np.float32)


def _judge(
    case: Case, seen: sparse.csr_array, relevant: sparse.csr_array, top: int, users: np.ndarray, peer: Scores
) -> float:
    lists, ties = [], 1e-9 * seen.sum(0)
    for some in np.array_split(users, 1 + len(users) // 500):
        scores = peer(some) + ties
        if not case.repeats:
            scores[seen[some].nonzero()] = -np.inf
        best = np.argpartition(-scores, top, 1)[:, :top]
        lists.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), 1), 1))
    return _measure(np.vstack(lists), relevant[users], case.metric)


def _measure(lists: np.ndarray, relevant: sparse.csr_array, metric: str) -> float:
    wanted, discounts = np.diff(relevant.indptr), 1 / np.log2(np.arange(lists.shape[1]) + 2)
    hits = relevant[np.repeat(np.arange(len(lists)), lists.shape[1]), lists.ravel()].reshape(lists.shape) * (lists >= 0)
    ideal = np.cumsum(discounts)[np.minimum(wanted, len(discounts)) - 1]
    return round(float(np.mean(hits.sum(1) / wanted if metric == "recall" else hits @ discounts / ideal)), 4)


def ials(seen: sparse.csr_array) -> Iterator[Scores]:
    from implicit.cpu.als import AlternatingLeastSquares

    for alpha, ridge in (2, 10), (2, 60), (8, 30), (8, 120), (30, 30), (30, 120):
        model = AlternatingLeastSquares(64, ridge, alpha, iterations=10, random_state=0)
        model.fit(sparse.csr_matrix(seen), show_progress=False)
        yield functools.partial(lambda fitted, users: fitted.user_factors[users] @ fitted.item_factors.T, model)


def item_knn(seen: sparse.csr_array) -> Iterator[Scores]:
    from implicit.nearest_neighbours import BM25Recommender, CosineRecommender

    for model in CosineRecommender(50), CosineRecommender(300), BM25Recommender(100), BM25Recommender(300, 100, 0.8):
        model.fit(sparse.csr_matrix(seen, dtype=np.float64), show_progress=False)
        yield functools.partial(lambda fitted, users: (seen[users] @ fitted.similarity).toarray(), model)


def ease(seen: sparse.csr_array) -> Iterator[Scores]:
    from scipy.linalg import inv

    for ridge in (50, 200, 800) if seen.shape[1] <= _EASE_ITEMS else ():
        inverse = inv((seen.T @ seen + ridge * sparse.eye_array(seen.shape[1], dtype=np.float32)).toarray())
        weights = inverse / -inverse.diagonal()
        np.fill_diagonal(weights, 0)
        yield functools.partial(lambda fitted, users: seen[users] @ fitted, weights)
