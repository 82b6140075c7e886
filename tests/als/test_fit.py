"""Whole fits against planted answers, NumPy and MLlib."""

import decimal
import logging
import random
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chispa import assert_df_equality
from pyspark.ml.recommendation import ALS
from pyspark.sql import functions

import mfspark
from mfspark import InputError
from support import Saved, data_loss, dense, events, planted, solve_user, stacked, write

OBJECTIVES = [{"feedback": "explicit"}, {"feedback": "implicit", "alpha": 4}, {"feedback": "full"}]


@pytest.fixture
def fit(job, tmp_path):
    def run(rows, **options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        report = job("als", input=write(rows, folder / "in.parquet"), output=folder / "model", **options)
        return Saved.at(folder / "model"), report

    return run


def losses(report):
    return np.array([sweep["loss"] for sweep in report["sweeps"]])


@pytest.mark.parametrize("blocks", [1, 3, 16])
def test_planted_factors_are_recovered(fit, blocks):
    rows, truth = planted(noise=0)
    model, report = fit(rows, rank=3, reg=0.01, blocks=blocks, max_iter=8, tol=0)
    assert np.sqrt(np.mean((model.scores - truth) ** 2)) < 0.02
    assert (report["users"], report["items"], len(report["sweeps"])) == (120, 60, 8)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "penalty",
    [
        {"reg": 2},
        {"reg": 2, "solver": "exact"},
        {"user_reg": 1, "item_reg": 5, "count_reg": 0.05},
        {"reg": 0.1, "l1": 0.05, "reg_scaling": "count"},
        {"reg": 1, "l1": 3, "nonnegative": True},
    ],
)
def test_the_reported_loss_is_true_and_never_rises(fit, objective, penalty):
    rows = planted()[0] if objective["feedback"] == "explicit" else events()
    rows.loc[::7, "rating"] *= -1
    model, report = fit(rows, rank=5, max_iter=8, tol=0, **objective, **penalty)
    expected, counted = (
        data_loss(model, rows),
        rows[rows["rating"] > 0] if objective["feedback"] == "implicit" else rows,
    )
    for side, table in ("user", model.users), ("item", model.items):
        counts, factors = np.bincount(counted[side], minlength=len(table)), stacked(table)
        scaling = counts if penalty.get("reg_scaling") else np.ones(len(table))
        ridge = penalty.get(f"{side}_reg", penalty.get("reg")) * scaling + penalty.get("count_reg", 0) * counts
        expected += ridge @ ((factors**2).sum(1) + table["bias"] ** 2) + penalty.get("l1", 0) * scaling @ np.abs(
            factors
        ).sum(1)
    assert losses(report)[-1] == pytest.approx(expected, rel=1e-4)
    assert (np.diff(losses(report)) <= 1e-6 * expected).all()
    if "l1" in penalty:
        assert 0 < (model.X == 0).mean() < 1
    assert model.X.min() >= 0 or "nonnegative" not in penalty


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_last_exact_half_step_is_the_dense_solution(fit, objective):
    rows = events()
    model, _ = fit(rows, rank=6, reg=1.5, solver="exact", max_iter=2, **objective)
    own = rows[rows["user"] == 5]
    np.testing.assert_allclose(model.scores[5], solve_user(model, own["item"], own["rating"], 1.5), atol=1e-4)


def test_full_without_a_penalty_reaches_the_truncated_svd(fit):
    rows = events()
    model, _ = fit(rows, feedback="full", reg=0, rank=4, max_iter=40, tol=0)
    assert data_loss(model, rows) == pytest.approx(np.sum(np.linalg.svd(dense(rows))[1][4:] ** 2), rel=1e-5)


@pytest.mark.parametrize("implicit", [False, True])
def test_the_preset_reaches_mllibs_loss(spark, fit, implicit):
    rows = events() if implicit else planted(noise=0.5)[0]
    rows.loc[::9, "rating"] *= -1
    theirs = ALS(rank=4, regParam=0.05, alpha=2, implicitPrefs=implicit, maxIter=12, seed=1).setNumBlocks(1)
    theirs = theirs.fit(spark.createDataFrame(rows))
    weights = {"feedback": "implicit", "alpha": 2} if implicit else {"feedback": "explicit"}
    ours, report = fit(rows, preset="mllib", rank=4, reg=0.05, max_iter=12, tol=0, **weights)

    def loss(model):
        counted = rows[rows["rating"] > 0] if implicit else rows
        return data_loss(model, rows) + 0.05 * (
            (model.X[counted["user"]] ** 2).sum() + (model.Y[counted["item"]] ** 2).sum()
        )

    tables = (side.toPandas().sort_values("id").assign(bias=0.0) for side in (theirs.userFactors, theirs.itemFactors))
    assert losses(report)[-1] == pytest.approx(loss(ours), rel=1e-4)
    assert loss(ours) == pytest.approx(loss(Saved(*tables, ours.document)), rel=0.01)
    assert (ours.document["offset"], ours.document["range"], ours.users["bias"].abs().max()) == (0, None, 0)


@pytest.mark.parametrize(
    "options",
    [{"max_iter": 4}, {"preset": "mllib", "reg": 0.01, "max_iter": 4}, {"feedback": "implicit", "max_iter": 4}],
)
def test_order_blocks_and_exchange_dont_change_the_scores(fit, options):
    rows = events() if options.get("feedback") else planted()[0]
    expected = fit(rows, rank=8, **options)[0].scores
    for spread in {"blocks": 3}, {"blocks": 2, "exchange": "routed"}:
        shuffled = rows.sample(frac=1, random_state=spread["blocks"])
        np.testing.assert_allclose(fit(shuffled, rank=8, **options, **spread)[0].scores, expected, atol=1e-4)
    assert np.abs(fit(rows, rank=8, seed=5, **options)[0].scores - expected).max() > 1e-4


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("solver", ["cg", "exact"])
def test_a_rank_above_the_users_with_no_penalty_stays_finite(fit, objective, solver):
    rows = events(users=4, items=30)
    model, report = fit(rows, rank=20, reg=0, solver=solver, max_iter=30, tol=0, **objective)
    assert np.abs(model.scores).max() < 1e3
    assert losses(report)[-1] < 1e-2


def test_empty_blocks_and_one_dominant_item(fit):
    rows = pd.DataFrame({"user": [*range(3000), 0, 1], "item": [7] * 3000 + [8, 9], "rating": [4.0] * 3000 + [1, 2]})
    model, _ = fit(rows, feedback="explicit", rank=2, reg=0.1, blocks=5, exchange="routed", max_iter=2)
    np.testing.assert_allclose(model.scores[:, 0], 4, atol=0.2)


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([-128, 0, 127], pa.int8()),
        pa.array([0, 2**32 - 1, 5], pa.uint32()),
        pa.array([2**63 - 1, 2**63 - 2, -(2**63)]),
        pa.array([2**64 - 1, 2**64 - 2, 3], pa.uint64()),
        pa.array(["007", "7", "ünï 😀"]),
        pa.array([17850.0, 2.0**53, -1.0]),
        pa.array([decimal.Decimal("1.50"), decimal.Decimal("2.00"), decimal.Decimal("-3.25")]),
        pa.array([b"\xff", b"\x00", b"ab"]),
    ],
    ids=lambda ids: str(ids.type),
)
@pytest.mark.parametrize("where", [{}, {"where": "rating > 0"}], ids=["direct", "through Spark"])
def test_ids_keep_their_exact_values(job, tmp_path, ids, where):
    rows = {"user": ids.take([0, 0, 1, 2]), "item": ids.take([0, 1, 2, 2]), "rating": [1.0, 2, 4, 5]}
    job("als", input=write(rows, tmp_path / "in.parquet"), output=tmp_path / "model", rank=2, max_iter=1, **where)
    for side in "user", "item":
        assert sorted(pq.read_table(tmp_path / "model" / f"{side}_factors")["id"].to_pylist()) == sorted(
            ids.to_pylist()
        )


def test_input_that_changes_when_recomputed_is_read_once(spark):
    counter = spark.sparkContext.accumulator(0)

    def draw(_):
        counter.add(1)
        return random.SystemRandom().randrange(10**6)

    rows = spark.range(400).select(
        functions.udf(draw, "long").asNondeterministic()("id").alias("user"), (functions.col("id") % 9).alias("item")
    )
    model = mfspark.fit_als(rows, feedback="implicit", rank=2, reg=1, alpha=1, max_iter=2, blocks=2)
    assert counter.value == 400
    assert model.user_factors.count() == model.report["users"] > 390


@pytest.mark.parametrize("exchange", ["auto", "broadcast", "routed"])
@pytest.mark.parametrize("cluster", [False, True])
def test_a_fit_leaves_the_session_as_it_was(spark, tmp_path, request, exchange, cluster):
    if cluster:
        request.getfixturevalue("as_on_a_cluster")
    rows = spark.createDataFrame(planted()[0])

    def state():
        return set(spark.sparkContext._jsc.getPersistentRDDs()), spark.sql("SET").collect()

    before = state()
    model = mfspark.fit_als(rows, rank=3, reg=1, max_iter=2, exchange=exchange)
    assert state()[0] <= before[0] and state()[1] == before[1]
    model.save(tmp_path / "model")
    assert_df_equality(mfspark.load(spark, tmp_path / "model").user_factors, model.user_factors, ignore_row_order=True)
    assert_df_equality(
        spark.read.parquet(str(tmp_path / "model/item_factors")), model.item_factors, ignore_row_order=True
    )


def test_tol_stops_the_fit_and_progress_is_logged(fit, caplog):
    with caplog.at_level(logging.INFO, "mfspark"):
        _, report = fit(planted()[0], rank=3, reg=1, tol=0.01)
    changes = -np.diff(losses(report)) / losses(report)[1:]
    assert changes[-1] <= 0.01 < changes[:-1].min()
    assert sum(line.startswith("sweep") for line in caplog.messages) == len(report["sweeps"])


@pytest.mark.parametrize(("feedback", "merged"), [("explicit", 3.0), ("full", 6.0), ("implicit", 6.0)])
def test_repeats_are_averaged_for_ratings_and_summed_otherwise(fit, feedback, merged):
    rows = events()
    rows.loc[0, "rating"] = merged
    repeated = pd.concat([rows.iloc[1:], rows.iloc[:1].assign(rating=2.0), rows.iloc[:1].assign(rating=4.0)])
    options = {"feedback": feedback, "rank": 3, "reg": 1, "max_iter": 3} | (
        {"alpha": 2} if feedback == "implicit" else {}
    )
    model, report = fit(repeated, **options)
    assert report["rows"]["repeats"] == 1
    np.testing.assert_allclose(model.scores, fit(rows, **options)[0].scores, atol=1e-5)


def test_a_dislike_is_not_the_same_as_no_event(fit):
    rows = events().query("not (user == 0 and item == 4)")
    options = {"feedback": "implicit", "rank": 4, "reg": 1, "alpha": 10}
    disliked = pd.concat([rows, pd.DataFrame({"user": [0], "item": [4], "rating": [-50.0]})])
    assert fit(disliked, **options)[0].scores[0, 4] < fit(rows, **options)[0].scores[0, 4] - 0.1


@pytest.mark.parametrize(
    ("values", "is_counts"),
    [
        (lambda rng, n: rng.lognormal(5, 2, n).round(), True),
        (lambda rng, n: rng.geometric(0.5, n), True),
        (lambda rng, n: rng.poisson(2, n) + 1, True),
        (lambda rng, n: np.ones(n), True),
        (lambda rng, n: rng.choice([1, 2, 3, 4, 5], n, p=[0.6, 0.2, 0.1, 0.05, 0.05]), True),
        (lambda rng, n: rng.choice([1, 2, 3, 4, 5], n, p=[0.45, 0.1, 0.1, 0.1, 0.25]), False),
        (lambda rng, n: rng.integers(1, 6, n), False),
        (lambda rng, n: rng.choice([0, 5, 8, 10], n, p=[0.7, 0.1, 0.1, 0.1]), False),
        (lambda rng, n: rng.random(n) < 0.05, True),
        (lambda rng, n: rng.uniform(-10, 10, n), False),
    ],
)
def test_counts_are_never_silently_fitted_as_stars(fit, values, is_counts):
    rows = planted()[0]
    rows["rating"] = values(np.random.default_rng(0), len(rows))
    if is_counts:
        with pytest.raises(InputError, match=r"--feedback implicit .* explicit .* full"):
            fit(rows)
    else:
        assert fit(rows, rank=2, max_iter=1)[1]["feedback"] == "explicit"


def test_a_table_without_ratings_counts_events_unless_a_column_might_be_meant(fit):
    rows, options = events().drop(columns="rating"), {"feedback": "implicit", "rank": 2, "reg": 1, "alpha": 1}
    expected = fit(rows.assign(rating=1.0), **options)[0].scores
    np.testing.assert_allclose(fit(rows.assign(timestamp=5), **options)[0].scores, expected)
    np.testing.assert_allclose(fit(rows.assign(plays=5), rating_col="none", **options)[0].scores, expected)
    with pytest.raises(InputError, match="'plays' might be one"):
        fit(rows.assign(plays=5), **options)


@pytest.mark.parametrize(
    ("scale", "strays"), [((1, 11), [-1]), ((0, 6), [-1]), ((1, 6), [99]), ((1, 6), [-999, 98, 99])]
)
@pytest.mark.parametrize("every", [4, 500])
def test_a_mark_for_not_rated_is_never_silently_fitted(fit, scale, strays, every):
    rows = planted()[0]
    rows["rating"] = np.random.default_rng(0).integers(*scale, len(rows))
    rows.loc[::every, "rating"] = np.resize(strays, len(rows[::every]))
    where = f"rating NOT IN ({', '.join(map(str, strays))})"
    with pytest.raises(InputError, match=re.escape(where)):
        fit(rows)
    assert fit(rows, where=where, rank=1, max_iter=1)[0].document["range"] == [scale[0], scale[1] - 1]
