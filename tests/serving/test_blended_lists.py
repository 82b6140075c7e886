"""Lists that use picks, neighbours and time, against dense NumPy on the saved tables."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mfspark.errors import InputError
from support import Saved, best, blended_scores, dense, planted, read, shop, stacked, write

EVENTS = {"feedback": "implicit", "rank": 6, "reg": 3, "alpha": 4, "count_weight": 0.5, "tol": 0, "max_iter": 25}
NEIGHBOURS = {"neighbours": 7, "neighbour_weight": 2, "neighbour_tilt": -0.2}
TIME = {"time_col": "ts", "half_life": "40d", "trend": 0.7, "trend_half_life": "10d", "popularity_weight": 3}
TIME |= {"repeat_weight": 0.3, "repeat_half_life": "50d"}
STARS = {"rank": 4, "pick_reg": 3, "pick_alpha": 4}


def assert_lists(lists, scores, allowed, top, atol=1e-5):
    assert lists["user"].nunique() == len(scores)
    for user, rows in lists.sort_values("rank").groupby("user"):
        expected = scores[user, best(scores[user], top, allowed[user])]
        np.testing.assert_allclose(rows["score"], expected, atol=atol, rtol=1e-4)
        np.testing.assert_allclose(rows["score"], scores[user, rows["item"]], atol=atol, rtol=1e-4)


@pytest.mark.parametrize("way", [{}, {"blocks": 3, "exchange": "routed"}], ids=["driver", "routed"])
def test_a_timed_model_lists_exactly_by_its_formula(job, tmp_path, way, request):
    if way:
        request.getfixturevalue("as_on_a_cluster")
    rows, model = shop(), tmp_path / "model"
    source = write(rows, tmp_path / "in.parquet")
    report = job("als", input=source, output=model, **EVENTS | {"max_iter": 4}, **NEIGHBOURS, **TIME, **way)
    assert "search" not in report
    seen = (dense(rows) > 0).astype(float)
    gram = seen.T @ (seen / seen.sum(1, keepdims=True)) / np.sqrt(np.outer(seen.sum(0), seen.sum(0)))
    np.fill_diagonal(gram, 0)
    for item, edges in read(model / "neighbours").groupby("id"):
        np.testing.assert_allclose(edges["weight"], gram[item, edges["neighbour"]], rtol=1e-4)
        np.testing.assert_allclose(np.sort(edges["weight"]), np.sort(gram[item][gram[item] > 0])[-7:], rtol=1e-4)
    for options in {}, {"include_seen": True}:
        out = tmp_path / f"lists{len(options)}"
        listed = job("recommend", model=model, history=source, top=5, output=out, **options, **way)
        assert_lists(read(out), blended_scores(model, rows, bool(options)), (seen == 0) | bool(options), 5)
        assert listed["distinct_items"] == read(out)["item"].nunique()


def test_fold_in_explanations_and_the_fallback_know_the_time(job, tmp_path):
    rows, model = shop(), tmp_path / "model"
    source = write(rows, tmp_path / "in.parquet")
    job("als", input=source, output=model, solver="exact", **EVENTS, **NEIGHBOURS, **TIME | {"popularity_weight": 0})
    job("recommend", model=model, history=source, refresh=True, explain=100, top=4, output=tmp_path / "lists")
    lists = read(tmp_path / "lists")
    assert_lists(lists, blended_scores(model, rows), dense(rows) == 0, 4, atol=1e-4)
    np.testing.assert_allclose(lists["remainder"], 0, atol=1e-4)
    nobody = write({"user": [10**6]}, tmp_path / "users.parquet")
    job("recommend", model=model, history=source, users=nobody, top=3, output=tmp_path / "cold")
    latest = rows.groupby(["user", "item"])["ts"].max()
    recent = (0.5 ** ((rows["ts"].max() - latest) / pd.Timedelta(days=10))).groupby("item").sum()
    assert read(tmp_path / "cold", "rank")["item"].tolist() == recent.nlargest(3).index.tolist()


def test_stars_rank_by_picks_and_liking_or_by_rating(job, tmp_path):
    rows, model = planted(items=200, density=0.15)[0], tmp_path / "model"
    source, unseen = write(rows, tmp_path / "in.parquet"), dense(rows.assign(rating=1)) == 0
    job("als", input=source, output=model, **STARS, **NEIGHBOURS)
    job("recommend", model=model, history=source, top=3, output=tmp_path / "picks")
    assert_lists(read(tmp_path / "picks"), blended_scores(model, rows), unseen, 3)
    job("recommend", model=model, history=source, top=3, by="rating", output=tmp_path / "rating")
    assert_lists(read(tmp_path / "rating"), Saved.at(model).scores, unseen, 3)
    job("recommend", model=model, history=source, refresh=True, explain=100, output=tmp_path / "explained")
    explained = read(tmp_path / "explained")
    np.testing.assert_allclose(explained["remainder"], 0, atol=1e-4)
    expected = blended_scores(model, rows)[explained["user"], explained["item"]]
    assert np.corrcoef(explained["score"], expected)[0, 1] > 0.97
    assert job("convert", model=model, to="vectors", output=tmp_path / "vectors")["left_out"] == ["picks", "neighbours"]
    again = job("als", input=source, output=tmp_path / "again", init=model, **STARS, **NEIGHBOURS)
    assert again["start"] == again["picks"]["start"] == "warm"


def test_similar_mixes_the_cosine_with_co_occurrence(job, tmp_path):
    model = tmp_path / "model"
    job("als", input=write(shop().drop(columns="ts"), tmp_path / "in.parquet"), output=model, **EVENTS, **NEIGHBOURS)
    job("similar", model=model, top=4, min_count=0, output=tmp_path / "out")
    Y, edges = Saved.at(model).Y, read(model / "neighbours").set_axis(["user", "item", "rating"], axis=1)
    Y, graph = Y / np.linalg.norm(Y, axis=1, keepdims=True), dense(edges, (len(Y), len(Y)))
    lists = read(tmp_path / "out").rename(columns={"id": "user", "similar": "item"})
    assert_lists(lists, (Y @ Y.T + graph / graph.max(1, keepdims=True)) / 2, ~np.eye(len(Y), dtype=bool), 4)


def test_who_rated_what_sharpens_the_ratings_of_light_users(job, tmp_path):
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(3000), 4)
    harsh = user % 2 == 0  # Such users mostly pick among the even items, and mark everything low.
    item = 2 * rng.integers(0, 40, len(user)) + (harsh == (rng.random(len(user)) < 0.1))
    rows = pd.DataFrame({"user": user, "item": item, "rating": 4 - harsh + rng.normal(0, 1, len(user))})
    source, misses = write(rows, tmp_path / "in.parquet"), []
    for name, options in ("plain", {"factors_only": True, "rank": 4}), ("both", STARS | {"neighbours": 0}):
        job("als", input=source, output=tmp_path / name, feedback="explicit", **options)
        misses.append(np.std(Saved.at(tmp_path / name).scores - (4 - (np.arange(3000) % 2 == 0))[:, None]))
    assert misses[1] < 0.85 * misses[0]
    job("recommend", model=tmp_path / "both", history=source, by="rating", refresh=True, output=tmp_path / "lists")
    lists = read(tmp_path / "lists")
    assert np.std(lists["score"] - Saved.at(tmp_path / "both").scores[lists["user"], lists["item"]]) < 0.05


def test_the_search_finds_a_season_and_its_printed_values_give_the_same_model(job, tmp_path, caplog):
    rows = shop(users=1200)
    job("split", input=write(rows, tmp_path / "in.parquet"), time_col="ts", at="2026-06-10", output=tmp_path / "parts")
    train, test, common = tmp_path / "parts/train", tmp_path / "parts/test", {"feedback": "implicit", "rank": 6}
    assert len(read(test)) == (rows["ts"] >= "2026-06-10").sum()
    with caplog.at_level(logging.INFO, "mfspark"):
        job("als", input=train, output=tmp_path / "plain", **common)
        assert "'ts' looks like a time" in caplog.text
        job("als", input=train, output=tmp_path / "timed", time_col="ts", **common)
    words = caplog.text.rpartition("Chose ")[2].partition(";")[0].split()
    printed = {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
    assert "search" not in job("als", input=train, output=tmp_path / "again", time_col="ts", **common, **printed)
    first, second = Saved.at(tmp_path / "timed"), Saved.at(tmp_path / "again")
    np.testing.assert_array_equal(stacked(first.items), stacked(second.items))
    assert first.document["blend"] == second.document["blend"]

    report = job("evaluate", model=tmp_path / "timed", against=tmp_path / "plain", input=test, history=train)
    ndcg, baselines = report["difference"]["ndcg"], report["baselines"]
    assert 0 < ndcg["low"] < ndcg["value"] < ndcg["high"]
    assert ndcg["value"] == pytest.approx(report["metrics"]["ndcg"] - report["against"]["ndcg"])
    assert report["baseline"] == baselines["recent"] and baselines["recent"]["ndcg"] > baselines["popular"]["ndcg"]
    again = job("evaluate", model=tmp_path / "timed", input=test, history=train, include_seen=True)
    assert set(again["baselines"]) == {"popular", "recent", "repeat"}
    assert again["metrics"]["ndcg"] > again["baseline"]["ndcg"]


def test_buy_again_and_the_interval_match_their_definitions(job, tmp_path):
    rows = shop(users=200).drop(columns="ts")
    held = np.random.default_rng(0).random(len(rows)) < 0.3
    train, test = write(rows[~held], tmp_path / "train.parquet"), write(rows[held], tmp_path / "test.parquet")
    for name, rank in ("a", 6), ("b", 1):
        job("als", input=train, output=tmp_path / name, factors_only=True, **EVENTS | {"rank": rank})
    report = job("evaluate", model=tmp_path / "a", against=tmp_path / "b", input=test, history=train, include_seen=True)
    counts, wanted = dense(rows[~held].assign(rating=1)), dense(rows[held], dense(rows).shape) > 0
    users = np.flatnonzero(wanted.any(1))

    def precisions(scores):
        return np.array([wanted[user, best(scores[user], 10)].mean() for user in users])

    again = precisions(counts + 1e-6 * (counts > 0).sum(0))
    assert report["baselines"]["repeat"]["precision"] == pytest.approx(again.mean())
    gaps = precisions(Saved.at(tmp_path / "a").scores) - precisions(Saved.at(tmp_path / "b").scores)
    found = report["difference"]["precision"]
    assert found["value"] == pytest.approx(gaps.mean())
    assert found["high"] - found["value"] == pytest.approx(1.96 * gaps.std() / len(gaps) ** 0.5, rel=0.25)


@pytest.mark.parametrize("times", ["equal", "gaps", "future"])
def test_times_that_say_little_still_give_finite_lists(job, tmp_path, times):
    rows = shop()
    odd = {"equal": rows["ts"].min(), "gaps": pd.NaT, "future": pd.Timestamp("2200-01-01")}[times]
    rows.loc[(np.arange(len(rows)) % 3 == 0) | (times == "equal"), "ts"] = odd
    source = write(pa.Table.from_pandas(rows).to_pydict(), tmp_path / "in.parquet")
    report = job("als", input=source, output=tmp_path / "model", feedback="implicit", time_col="ts", rank=4)
    assert report["rows"]["used"] == len(rows)
    job("recommend", model=tmp_path / "model", history=source, include_seen=True, output=tmp_path / "lists")
    assert np.isfinite(read(tmp_path / "lists")["score"]).all() and len(read(tmp_path / "lists")) == 3000


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("als", {"feedback": "implicit", "trend": 1}, "--trend needs --time-col"),
        ("als", {"preset": "mllib", "neighbours": 5}, "--neighbours adds to the factors"),
        ("als", {"feedback": "implicit", "pick_reg": 1}, "for a model of stars"),
        ("als", {"time_col": "ts", "half_life": "soon"}, "auto, none, or a length"),
        ("split", {"at": "2026-01-01"}, "--at needs --time-col"),
        ("split", {"at": "2030-01-01", "time_col": "ts"}, "No row is at or after"),
    ],
)
def test_options_that_cannot_work_are_refused(job, tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        job(name, input=write(shop(), tmp_path / "in.parquet"), output=tmp_path / "out", **options)
