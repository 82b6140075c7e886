"""Warm starts, stable vectors and gates."""

import json

import numpy as np
import pandas as pd
import pytest

import mfspark
from mfspark import InputError, RejectedError
from support import Saved, events, matrix_table, planted, read, stacked, write


@pytest.fixture
def retrain(job, tmp_path):
    def run(rows, **options):
        source = write(rows, tmp_path / "in.parquet")
        return job("retrain", input=source, store=tmp_path / "store", report=tmp_path / "run.json", **options)

    return run


def rated(**shape):
    return planted(400, 100, noise=0.4, **shape)[0].sample(frac=1, random_state=0)


KINDS = {
    "learned": (rated, {"rank": 8}),
    "implicit": (lambda: events(600).sample(frac=1, random_state=0), {"rank": 4, "feedback": "implicit"}),
    "sparse": (
        lambda: events(600).sample(frac=1, random_state=0),
        {"rank": 4, "feedback": "full", "reg": 1, "l1": 1, "nonnegative": True},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_night_is_quick_stable_and_as_good_as_a_cold_one(job, retrain, tmp_path, kind):
    rows, options = KINDS[kind][0](), KINDS[kind][1]
    first = retrain(rows[:-200].query("user != 1 and item != 1"), **options)
    tonight = rows.query("user != 0")
    second = retrain(tonight, **options, seed=7)
    old, new = Saved.at(first["path"]), Saved.at(second["path"])
    assert (first["start"], second["start"]) == ("cold", "warm")
    assert 1 in set(new.users["id"]) and 1 in set(new.items["id"]) and 0 not in set(new.users["id"])
    drift = np.linalg.norm(new.X[1:] - old.X[1:]) / np.linalg.norm(old.X[1:])
    assert drift < 0.2 and second["drift"] == pytest.approx(drift, abs=0.05) and second["top_overlap"] > 0.7
    assert len(second["sweeps"]) <= len(first["sweeps"])
    chosen = {name: second[name] for name in ("reg", "alpha", "count_reg", "count_weight") if second[name] is not None}
    cold = job("als", input=write(tonight, tmp_path / "cold.parquet"), output=tmp_path / "cold", **options | chosen)
    assert second["sweeps"][-1]["loss"] < cold["sweeps"][-1]["loss"] * 1.01


@pytest.mark.parametrize("kind", KINDS)
def test_alignment_leaves_every_score_as_it_was(job, retrain, tmp_path, kind):
    rows, options = KINDS[kind][0](), KINDS[kind][1]
    options = options | ({"reg": 5, "alpha": 2} if kind == "implicit" else {})
    first, second = retrain(rows, **options), retrain(rows, **options, seed=3, cold=True)
    job("als", input=tmp_path / "in.parquet", output=tmp_path / "unaligned", seed=3, **options)
    aligned, unaligned, old = Saved.at(second["path"]), Saved.at(tmp_path / "unaligned"), Saved.at(first["path"])
    np.testing.assert_allclose(aligned.scores, unaligned.scores, atol=1e-4)
    assert np.linalg.norm(aligned.Y - old.Y) <= np.linalg.norm(unaligned.Y - old.Y)
    assert np.linalg.norm(aligned.Y - old.Y) < 0.2 * np.linalg.norm(old.Y)
    job(
        "recommend",
        model=tmp_path / "store",
        history=tmp_path / "in.parquet",
        refresh=True,
        by="rating",
        output=tmp_path / "lists",
    )
    lists = read(tmp_path / "lists")
    np.testing.assert_allclose(lists["score"], aligned.scores[lists["user"], lists["item"]], atol=0.05)


def test_a_factor_that_died_returns_when_the_data_supports_it(retrain):
    first = retrain(planted(400, 100, rank=1, noise=0.4)[0], rank=6)
    richer = planted(400, 100, rank=1, noise=0.4)[0]
    rng = np.random.default_rng(1)
    richer["rating"] += 0.5 * rng.normal(size=400)[richer["user"]] * rng.normal(size=100)[richer["item"]]
    assert (first["effective_rank"], retrain(richer, rank=6)["effective_rank"]) == (1, 2)


def test_a_changed_rank_starts_cold_and_says_so(retrain):
    retrain(rated(), rank=4)
    report = retrain(rated(), rank=5)
    assert (report["start"], report["cold_because"]) == ("cold", "the rank changed from 4 to 5")


def shuffled(rows, column):
    return rows.assign(**{column: np.random.default_rng(0).permutation(rows[column])})


@pytest.mark.parametrize(
    ("kind", "spoil", "changes", "gate"),
    [
        ("learned", lambda rows: rows[: len(rows) // 2], {}, "size"),
        ("learned", lambda rows: shuffled(rows, "rating"), {}, "baseline"),
        ("learned", lambda rows: rows, {"reg": 1e5}, "regression"),
        ("implicit", lambda rows: shuffled(rows, "item"), {}, "baseline"),
        ("implicit", lambda rows: shuffled(rows, "rating"), {}, "consistency"),
    ],
)
def test_a_bad_night_is_rejected_with_its_figures(spark, retrain, tmp_path, kind, spoil, changes, gate):
    rows, options = KINDS[kind][0](), KINDS[kind][1]
    good = retrain(rows, **options)["version"]
    with pytest.raises(RejectedError, match=f"{gate}: .*[0-9]"):
        retrain(spoil(rows), **options, **changes)
    report = json.loads((tmp_path / "run.json").read_text())
    assert report["status"] == "rejected" and gate in [own["name"] for own in report["gates"] if not own["passed"]]
    assert mfspark.load(spark, tmp_path / "store").version == good
    assert (
        retrain(spoil(rows), **options, **changes, force=True)["version"]
        == mfspark.load(spark, tmp_path / "store").version
    )


def test_a_stale_feed_or_a_backfill_cant_replace_todays_model(retrain):
    rows = rated().assign(ts=lambda rows: pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(len(rows)) % 50, "D"))
    options = {"rank": 3, "time_col": "ts", "window": "30d"}
    retrain(rows, **options, as_of="2026-02-10")
    for day in "2026-02-10", "2026-02-05":
        with pytest.raises(RejectedError, match="freshness"):
            retrain(rows, **options, as_of=day)
    assert retrain(rows, **options)["published"]


def test_warm_starts_work_under_the_routed_exchange(retrain, job, tmp_path, as_on_a_cluster):
    rows, options = rated(), {"rank": 3, "max_iter": 2, "tol": 0}
    job("als", input=write(rows[:-500], tmp_path / "old.parquet"), output=tmp_path / "old", **options)
    routed = retrain(rows, init=tmp_path / "old", exchange="routed", blocks=2, **options)
    job("als", input=tmp_path / "in.parquet", init=tmp_path / "old", output=tmp_path / "plain", **options)
    np.testing.assert_allclose(Saved.at(routed["path"]).scores, Saved.at(tmp_path / "plain").scores, atol=1e-4)


def test_pca_signs_follow_the_last_version(retrain):
    rng = np.random.default_rng(0)
    line = rng.normal(size=(200, 1))
    nights = [matrix_table(line * tilt + rng.normal(0, 0.01, (200, 2))) for tilt in ([1, -0.9], [0.9, -1])]
    first, second = (stacked(read(f"{retrain(night, job='pca', rank=1)['path']}/loadings", "id")) for night in nights)
    assert first[0] > 0 and second[0] > 0 and abs(second[1]) > second[0]
    with pytest.raises(InputError, match="holds pca models"):
        retrain(rated())


@pytest.mark.parametrize("kind", ["als", "pca"])
def test_the_page_is_self_contained_and_escapes_ids(job, retrain, tmp_path, kind):
    hostile = "<script>$\\x$</script>"
    rows = rated().assign(item=lambda rows: hostile + rows["item"].astype(str))
    for night in "ab":
        retrain(rows, job=kind, rank=3, run_id=hostile + night)
    job("report", model=tmp_path / "store", output=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "src=" not in page
    assert all(
        heading in page
        for heading in [
            "Versions",
            *(["Scree plot", "Top loadings"] if kind == "pca" else ["Loss by sweep", "baseline"]),
        ]
    )
    with pytest.raises(InputError, match="didn't write"):
        job("report", model=tmp_path / "store", output=tmp_path / "in.parquet", overwrite=True)


def test_a_year_of_orders_replayed_publishes_every_week(job, shared_data, tmp_path):
    options = {"input": shared_data / "online-retail/transactions.parquet", "store": tmp_path / "store", "rank": 32}
    options |= {"feedback": "implicit", "rating_col": "Quantity", "time_col": "InvoiceDate"}
    cold, *warm = (job("retrain", as_of=day, **options) for day in ("2011-11-18", "2011-11-25", "2011-12-02"))
    assert all(week["published"] and 2 * len(week["sweeps"]) <= len(cold["sweeps"]) for week in warm)
