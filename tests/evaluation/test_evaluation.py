"""split, and each metric on a hand-worked case."""

import json

import numpy as np
import pandas as pd
import pytest
from chispa import assert_df_equality

import mfspark
from support import planted, read, write


@pytest.fixture
def model(job, tmp_path):
    """Every user scores items a to e as 5, 4, 3, 2, 1, all but 3 from the features. Popularity runs from e to a."""
    rows = pd.DataFrame(
        [(user, item, 1 + 4.0 * (user % 2)) for user in range(1, 5) for item in "abcde"],
        columns=["user", "item", "rating"],
    )
    job(
        "als",
        input=write(rows, tmp_path / "in.parquet"),
        output=tmp_path / "model",
        rank=1,
        reg=1,
        max_iter=1,
        factors_only=True,
    )
    tables = {"user": ([1, 2, 3, 4], [1.0] * 4), "item": (list("abcde"), [2.0, 1, 0, -1, -2])}
    for side, (ids, features) in tables.items():
        factors = pd.DataFrame(
            {
                "id": ids,
                "features": [np.float32([f]) for f in features],
                "bias": np.float32(0),
                "count": range(len(ids)),
            }
        )
        write(factors, next((tmp_path / "model" / f"{side}_factors").iterdir()))
    assert json.loads((tmp_path / "model/model.json").read_text())["offset"] == 3
    return tmp_path / "model"


def table(path, *rows):
    return write(pd.DataFrame(rows, columns=["user", "item", "rating"]), path)


def test_errors_by_hand(job, model, tmp_path):
    test = table(tmp_path / "test.parquet", (1, "a", 4.0), (2, "e", 4.0), (9, "z", 1.0), (1, "b", None))
    report = job("evaluate", model=model, input=test)
    assert report["metrics"] == pytest.approx({"rmse": ((1 + 9 + 4) / 3) ** 0.5, "mae": 2})
    assert report["baseline"] == pytest.approx({"rmse": 2**0.5, "mae": 4 / 3})
    assert (report["cold_rows"], report["rows"]["dropped"]) == (1, {"missing_rating": 1})


@pytest.mark.parametrize("spread", [{}, {"blocks": 3}])
def test_ranking_by_hand(job, model, tmp_path, spread):
    history = table(tmp_path / "history.parquet", (1, "a", 3.0), *((2, item, 3.0) for item in "abde"))
    pairs = [(1, "a"), (1, "b"), (1, "d"), (1, "e"), (1, "z"), (2, "c"), (3, "e")]
    test = table(tmp_path / "test.parquet", *((*pair, 3.0) for pair in pairs))
    report = job("evaluate", model=model, input=test, history=history, top=3, **spread)
    # User 1 gets b c d and wants b d e; user 2 gets only c and wants it; user 3 gets a b c and wants e.
    ideal = 1 + 1 / np.log2(3) + 1 / 2
    expected = {
        "ndcg": (1.5 / ideal + 1 + 0) / 3,
        "recall": (2 / 3 + 1 + 0) / 3,
        "precision": (2 / 3 + 1 / 3 + 0) / 3,
        "map": ((1 + 2 / 3) / 3 + 1 + 0) / 3,
        "hit_rate": 2 / 3,
        "coverage": 4 / 5,
    }
    assert {name: report["metrics"][name] for name in expected} == pytest.approx(expected)
    # By popularity, users 1 and 3 get e d c.
    assert report["baseline"]["ndcg"] == pytest.approx(((1 + 1 / np.log2(3)) / ideal + 1 + 1) / 3)
    assert report["baseline"]["coverage"] == pytest.approx(3 / 5)
    assert report["left_out"] == {"unknown_item": 1, "not_positive": 0, "below_mean": 0, "in_history": 1}
    repeats = job("evaluate", model=model, input=test, history=history, top=3, include_seen=True, **spread)
    assert repeats["metrics"]["recall"] == pytest.approx((2 / 4 + 1 + 0) / 3)


def test_cold_users_are_scored_and_counted(job, model, tmp_path):
    history, test = (
        table(tmp_path / "h.parquet", (8, "a", 5.0)),
        table(tmp_path / "t.parquet", (8, "b", 5.0), (9, "e", 5.0)),
    )
    report = job("evaluate", model=model, input=test, history=history, top=1)
    assert (report["users"], report["cold_users"], report["metrics"]["hit_rate"]) == (2, 2, 1)


def test_a_random_split_is_repeatable_and_keeps_pairs_together(spark, job, tmp_path):
    rows = planted()[0]
    rows = pd.concat([rows, rows.assign(rating=1.0), rows[:2].assign(user=None)]).astype({"user": float})
    report = job(
        "split", input=write(rows, tmp_path / "in.parquet"), output=tmp_path / "parts", test_fraction=0.3, seed=4
    )
    train, test = (read(tmp_path / "parts" / name) for name in ("train", "test"))
    assert (report["train"], report["test"]) == (len(train), len(rows) - len(train))
    assert len(test) / len(rows) == pytest.approx(0.3, abs=0.03)
    assert train.merge(test, on=["user", "item"]).empty
    frame = spark.read.parquet(str(tmp_path / "in.parquet")).repartition(3)
    expected = spark.read.parquet(str(tmp_path / "parts/test"))
    assert_df_equality(mfspark.split(frame, test_fraction=0.3, seed=4)[1], expected, ignore_row_order=True)
    assert mfspark.split(frame, test_fraction=0.3, seed=5)[1].exceptAll(expected).count() > 100


def test_a_split_by_time_tests_on_the_latest_rows(job, tmp_path):
    rows = planted()[0].sample(frac=1, random_state=0)
    rows["ts"] = (pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(len(rows)) // 3, "h")).astype("datetime64[ns]")
    job("split", input=write(rows, tmp_path / "in.parquet"), output=tmp_path / "parts", time_col="ts")
    train, test = (read(tmp_path / "parts" / name) for name in ("train", "test"))
    assert train["ts"].max() < test["ts"].min() and len(train) + len(test) == len(rows)
    assert len(test) / len(rows) == pytest.approx(0.2, abs=0.002)


def test_only_items_rated_at_or_above_the_mean_are_relevant(job, model, tmp_path):
    test = table(tmp_path / "test.parquet", (1, "b", 2.0), (1, "c", 3.0), (2, "b", 1.0))
    report = job("evaluate", model=model, input=test, history=table(tmp_path / "h.parquet", (1, "a", 5.0)), top=2)
    assert (report["users"], report["left_out"]["below_mean"], report["metrics"]["precision"]) == (1, 2, 0.5)
