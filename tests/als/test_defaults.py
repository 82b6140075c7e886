"""What the fit chooses for itself."""

import logging

import numpy as np
import pytest

import mfspark
from support import Saved, dense, events, planted, write


@pytest.fixture
def fit(job, tmp_path):
    def run(rows, name="als", **options):
        report = job(
            name, input=write(rows, tmp_path / "in.parquet"), output=tmp_path / "model", overwrite=True, **options
        )
        return Saved.at(tmp_path / "model"), report

    return run


def error(model, truth):
    return np.sqrt(np.mean((model.scores - truth) ** 2))


def test_learned_regularisation_beats_every_given_one_and_finds_the_rank(fit):
    rows, truth = planted(400, 150, density=0.2, noise=0.5)
    model, report = fit(rows, rank=16)
    assert error(model, truth) < min(error(fit(rows, rank=16, reg=reg)[0], truth) for reg in (1, 3, 6, 12))
    assert report["effective_rank"] == 3
    assert error(fit(rows, rank=100)[0], truth) < 1.02 * error(fit(rows, rank=3)[0], truth)
    energies = [sweep["loss"] for sweep in report["sweeps"]]
    assert (np.diff(energies) < 1).all()


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (20, 1000), (1e6, 0)])
def test_the_rating_scale_doesnt_matter(fit, scale, shift):
    rows, _ = planted(noise=0.3)
    expected = fit(rows, rank=6, max_iter=10, tol=0)[0].scores
    model, _ = fit(rows.assign(rating=rows["rating"] * scale + shift), rank=6, max_iter=10, tol=0)
    np.testing.assert_allclose((model.scores - shift) / scale, expected, atol=0.02)


def test_data_that_supports_biases_only_says_so(fit, job, tmp_path, caplog):
    rng = np.random.default_rng(0)
    rows = planted(1500, 300, density=0.02)[0]
    rows["rating"] = rng.normal(size=300)[rows["item"]] + rng.normal(size=len(rows))
    with caplog.at_level(logging.WARNING, "mfspark"):
        assert fit(rows, factors_only=True)[1]["effective_rank"] == 0
    assert "supports biases only" in caplog.text
    with pytest.raises(mfspark.InputError, match="--feedback implicit"):
        job("similar", model=tmp_path / "model", output=tmp_path / "similar")


@pytest.mark.parametrize("constraint", [{"nonnegative": True}, {"l1": 0.5}])
def test_learned_regularisation_works_under_constraints(fit, constraint):
    rows, truth = planted(noise=0.2)
    model, _ = fit(rows, rank=10, **constraint)
    assert error(model, truth) < 0.3
    assert (model.X == 0).any()


def test_the_implicit_search_can_be_skipped_with_its_own_choices(fit):
    rows = events()
    model, report = fit(rows, feedback="implicit", rank=8)
    chosen = report["search"]["chosen"]
    assert len(report["search"]["trials"]) > 5
    assert chosen.items() <= model.document["settings"].items()
    again, repeated = fit(rows, feedback="implicit", rank=8, **chosen)
    assert "search" not in repeated
    np.testing.assert_allclose(again.scores, model.scores, atol=1e-6)
    unseen = np.where(dense(rows) > 0, -np.inf, model.scores).argmax(1)
    assert np.mean(unseen % 4 == np.arange(300) % 4) > 0.97


def test_a_given_number_is_kept_while_the_other_is_searched(fit):
    trials = fit(events(), feedback="implicit", rank=4, alpha=7)[1]["search"]["trials"]
    assert {trial["alpha"] for trial in trials} == {7} and len({trial["reg"] for trial in trials}) > 1
    trials = fit(events(), feedback="implicit", rank=4, reg=7)[1]["search"]["trials"]
    assert {(trial["reg"], trial["count_reg"]) for trial in trials} == {(7, None)}


@pytest.mark.parametrize("feedback", ["explicit", "implicit", "full"])
def test_defaults_work_on_a_handful_of_rows(fit, feedback):
    rows = {"user": [1, 1, 2, 3], "item": [1, 2, 1, 3], "rating": [5.0, 3, 4, 1]}
    scores = fit(rows, feedback=feedback)[0].scores
    assert scores[0, 0] > scores[0, 2]


def test_full_keeps_a_matrix_of_its_own_rank_whole(fit):
    rows, truth = planted(40, 30, density=1, noise=0)
    assert error(fit(rows, feedback="full", rank=5, tol=0)[0], truth) < 1e-3
    assert fit(events(), feedback="full", rank=5)[1]["reg"] > 1


@pytest.mark.parametrize("feedback", ["explicit", "implicit"])
def test_tune_writes_the_best_of_its_trials(fit, feedback):
    rows = planted(300, 80, noise=0.4)[0] if feedback == "explicit" else events()
    model, report = fit(rows, "tune", feedback=feedback, trials=7, rank=16)
    trials = report["trials"]
    winner = min(trials, key=lambda trial: trial.get("rmse") or -trial["ndcg@20"])
    assert len(trials) == 7 and len({trial["rank"] for trial in trials}) > 1
    assert (model.X.shape[1], model.document["settings"]["reg"]) == (winner["rank"], winner["reg"])
    assert report["rows"]["used"] == len(rows)


def test_defaults_on_real_ratings(job, shared_data, tmp_path):
    job("split", input=shared_data / "movietweetings/ratings.dat", sep="::", output=tmp_path / "parts")
    job("als", input=tmp_path / "parts/train", output=tmp_path / "model")
    assert "0104257" in set(Saved.at(tmp_path / "model").items["id"])
    assert job("evaluate", model=tmp_path / "model", input=tmp_path / "parts/test")["metrics"]["rmse"] < 1.57


def test_defaults_on_real_plays(job, shared_data, tmp_path):
    job("split", input=shared_data / "lastfm/user_artists.dat", output=tmp_path / "parts")
    job("als", input=tmp_path / "parts/train", rating_col="weight", feedback="implicit", output=tmp_path / "model")
    report = job(
        "evaluate", model=tmp_path / "model", input=tmp_path / "parts/test", history=tmp_path / "parts/train", top=20
    )
    assert report["metrics"]["ndcg"] > 0.28 > 2 * report["baseline"]["ndcg"]
