"""predict, recommend and similar against brute force, for models of factors alone."""

import shutil
import uuid

import numpy as np
import pandas as pd
import pytest
from chispa import assert_approx_df_equality, assert_df_equality
from pyspark.ml.linalg import Vectors

import mfspark
from mfspark import InputError
from support import Saved, best, dense, events, planted, read, solve_user, write

FITS = {
    "explicit": {"feedback": "explicit", "reg": 2},
    "implicit": {"feedback": "implicit", "reg": 2, "alpha": 3},
    "full": {"feedback": "full", "reg": 2},
    "learned": {"feedback": "explicit", "tol": 1e-7, "max_iter": 200, "solver": "exact"},
    "sparse": {"feedback": "implicit", "reg": 2, "alpha": 3, "l1": 1, "nonnegative": True, "solver": "exact"},
}


@pytest.fixture(scope="module")
def models(spark, tmp_path_factory):
    """name -> (folder, its training rows)."""
    folder, found = tmp_path_factory.mktemp("models"), {}
    for name, options in FITS.items():
        rows = planted()[0] if options["feedback"] == "explicit" else events()
        flags = [
            word
            for key, value in (options | {"factors_only": True}).items()
            for word in [f"--{key.replace('_', '-')}", value][: 1 if value is True else 2]
        ]
        mfspark.run(
            ["als", "--input", write(rows, folder / f"{name}.parquet"), "--output", folder / name, "--rank", 5, *flags],
            spark,
        )
        found[name] = folder / name, rows
    return found


@pytest.fixture
def recommend(job, tmp_path):
    def run(folder, **options):
        tables = {
            name: write(rows, tmp_path / f"{name}.parquet")
            for name, rows in options.items()
            if isinstance(rows, pd.DataFrame)
        }
        report = job("recommend", model=folder, output=tmp_path / "lists", overwrite=True, **options | tables)
        return read(tmp_path / "lists", "user", "rank"), report

    return run


@pytest.mark.parametrize("exchange", ["auto", "routed"])
def test_predict_returns_every_row(spark, models, exchange):
    folder, rows = models["explicit"]
    saved, (low, high) = Saved.at(folder), (rows["rating"].min(), rows["rating"].max())
    user, item = np.unravel_index(saved.scores.argmax(), saved.scores.shape)
    offset, vector = saved.document["offset"], Vectors.sparse(2, {1: 3.0})
    expected = [
        (1, 2, vector, saved.scores[1, 2], False),
        (1, 2, vector, saved.scores[1, 2], False),
        (int(user), int(item), vector, min(saved.scores.max(), high), False),
        (999, 2, vector, offset + saved.items["bias"][2], True),
        (1, None, vector, offset + saved.users["bias"][1], True),
        (None, 2**40, vector, offset, True),
    ]
    expected = spark.createDataFrame(
        [(*row[:3], float(row[3]), row[4]) for row in expected], ["User_ID", "item", "a.b", "prediction", "cold"]
    )
    predicted = mfspark.load(spark, folder).predict(expected.drop("prediction", "cold"), exchange=exchange)
    assert_approx_df_equality(*(frame.orderBy("User_ID", "item") for frame in (predicted, expected)), 1e-5)
    assert saved.document["range"] == [low, high]


def test_predict_as_a_job(job, models, tmp_path):
    folder, rows = models["implicit"]
    pairs = write(
        pd.concat([rows, rows[:1].assign(user=-1)]).astype({"user": float, "item": str}), tmp_path / "pairs.parquet"
    )
    assert job("predict", model=folder, input=pairs, output=tmp_path / "out")["predictions"] == len(rows) + 1
    out = read(tmp_path / "out")
    np.testing.assert_allclose(out["prediction"][:-1], Saved.at(folder).scores[rows["user"], rows["item"]], atol=1e-5)
    assert out["cold"].tolist() == [False] * len(rows) + [True] and 0 < out["prediction"].iloc[-1] < 1


@pytest.mark.parametrize("name", ["explicit", "implicit"])
@pytest.mark.parametrize(("top", "spread"), [(5, {}), (500, {"blocks": 3}), (5, {"blocks": 2, "exchange": "routed"})])
def test_lists_match_brute_force(models, recommend, name, top, spread):
    folder, rows = models[name]
    scores = Saved.at(folder).scores
    history = pd.concat([rows, pd.DataFrame({"user": 3, "item": range(2, scores.shape[1]), "rating": 1.0})])
    stock = np.arange(scores.shape[1]) % 5 != 4
    lists, report = recommend(
        folder, history=history, items=pd.DataFrame({"sku": [*np.flatnonzero(stock), 9999]}), top=top, **spread
    )
    expected = [best(row, top, stock & (seen == 0)) for row, seen in zip(scores, dense(history), strict=True)]
    assert lists["item"].tolist() == np.concatenate(expected).tolist()
    assert lists["rank"].tolist() == [rank + 1 for own in expected for rank in range(len(own))]
    np.testing.assert_allclose(lists["score"], scores[lists["user"], lists["item"]], atol=1e-5)
    assert len(expected[3]) <= 2 and report["sources"] == {"model": len(scores), "fold-in": 0, "popular": 0}


def test_ties_go_to_the_smaller_id_across_slabs(job, recommend, tmp_path):
    rows = pd.DataFrame(
        [(user, f"item-{item:02}", 1.0) for user in range(3) for item in range(40)], columns=["user", "item", "rating"]
    )
    job(
        "als",
        input=write(rows, tmp_path / "in.parquet"),
        output=tmp_path / "model",
        feedback="explicit",
        reg=1e9,
        rank=2,
        blocks=4,
    )
    for spread in {}, {"exchange": "routed"}:
        lists, _ = recommend(tmp_path / "model", include_seen=True, top=3, **spread)
        assert lists["item"].tolist() == ["item-00", "item-01", "item-02"] * 3


@pytest.mark.parametrize("name", ["explicit", "implicit", "full"])
@pytest.mark.parametrize("spread", [{}, {"exchange": "routed"}])
def test_fold_in_matches_a_dense_solve(models, recommend, name, spread):
    folder, _ = models[name]
    items, values = np.array([1, 5, 9, 20]), np.array([4.0, 1, 2, -1])
    history = pd.concat(
        [pd.DataFrame({"user": user, "item": [*items, 777], "rating": [*values, 3]}) for user in (0, 5000)]
    )
    audience, saved = pd.DataFrame({"user": [0, 5000]}), Saved.at(folder)
    expected = solve_user(saved, items, values, 2)
    for refresh, source, known in ({}, "model", saved.scores[0]), ({"refresh": True}, "fold-in", expected):
        lists, report = recommend(folder, history=history, users=audience, **refresh, **spread)
        assert lists["source"].tolist() == [source] * 10 + ["fold-in"] * 10
        np.testing.assert_allclose(
            lists["score"], np.r_[known[lists["item"][:10]], expected[lists["item"][10:]]], atol=1e-4
        )
        assert report["history"]["unknown_items"] == 2


@pytest.mark.parametrize("name", ["learned", "sparse"])
def test_folding_in_a_training_history_gives_the_trained_user(models, recommend, name):
    folder, rows = models[name]
    lists, _ = recommend(folder, history=rows, refresh=True)
    assert set(lists["source"]) == {"fold-in"}
    np.testing.assert_allclose(lists["score"], Saved.at(folder).scores[lists["user"], lists["item"]], atol=2e-3)


def test_users_without_a_usable_history_get_popular_items(models, recommend):
    folder, rows = models["implicit"]
    popular = best(np.bincount(rows["item"]).astype(float), 4)
    history = pd.DataFrame({"user": [900, 901], "item": [777, popular[0]], "rating": [1.0, -1]})
    lists, _ = recommend(folder, history=history, users=pd.DataFrame({"id": [900, 901, 902, 902]}), top=3)
    assert lists["item"].tolist() == [*popular[:3], *popular[1:], *popular[:3]]
    assert set(lists["source"]) == {"popular"}


@pytest.mark.parametrize("name", ["explicit", "implicit", "full", "learned"])
def test_explanations_add_up(models, recommend, name):
    folder, rows = models[name]
    own, saved = rows[rows["user"] == 4].assign(user=4000), Saved.at(folder)
    audience = pd.DataFrame({"user": [7, 4000, 4001]})
    lists, _ = recommend(folder, history=pd.concat([rows, own]), users=audience, explain=100, top=2)
    shares = [[why["share"] for why in explanation] for explanation in lists["explanation"]]
    np.testing.assert_allclose([sum(row) for row in shares] + lists["remainder"], lists["score"], atol=1e-5)
    assert shares[2] == sorted(shares[2], reverse=True) and shares[4] == []
    assert {why["item"] for why in lists["explanation"][2]} == set(own["item"])
    if name != "learned":  # With the whole history listed, only what no rating causes is left.
        np.testing.assert_allclose(
            lists["remainder"][2:4], saved.document["offset"] + saved.items["bias"][lists["item"][2:4]], atol=1e-4
        )
    if name == "full":  # Linear in the ratings, so a share is the score of that rating alone.
        why = lists["explanation"][2][0]
        alone = solve_user(saved, np.array([why["item"]]), own[own["item"] == why["item"]]["rating"], 2)
        assert why["share"] == pytest.approx(alone[lists["item"][2]], abs=1e-5)
    short, _ = recommend(folder, history=own, users=audience[1:2], explain=2, top=2)
    np.testing.assert_allclose([why["share"] for why in short["explanation"][0]], shares[2][:2], atol=1e-6)


@pytest.mark.parametrize(("of", "spread"), [("items", {}), ("users", {"exchange": "routed", "blocks": 2})])
def test_similar_matches_brute_force(spark, models, of, spread):
    saved = Saved.at(models["implicit"][0])
    table, vectors = (saved.items, saved.Y) if of == "items" else (saved.users, saved.X)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = (
        mfspark.load(spark, models["implicit"][0])
        .similar(top=3, of=of, **spread)
        .toPandas()
        .sort_values(["id", "rank"])
    )
    cosines = np.where((table["count"] >= 5).to_numpy() & ~np.eye(len(table), dtype=bool), vectors @ vectors.T, -2)
    np.testing.assert_allclose(found["score"], -np.sort(-cosines)[:, :3].ravel(), atol=1e-5)
    np.testing.assert_allclose(found["score"], cosines[found["id"], found["similar"]], atol=1e-5)


def test_python_and_the_job_agree_also_as_on_a_cluster(spark, job, models, tmp_path, request):
    folder, rows = models["implicit"]
    job("recommend", model=folder, history=folder.with_suffix(".parquet"), output=tmp_path / "lists", explain=1)
    request.getfixturevalue("as_on_a_cluster")
    lists = mfspark.load(spark, folder).recommend(spark.createDataFrame(rows), explain=1, blocks=2)
    assert_df_equality(lists, spark.read.parquet(str(tmp_path / "lists")), ignore_row_order=True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("implicit", {}, "--history.*--include-seen"),
        ("implicit", {"include_seen": True, "explain": 1}, "--explain needs"),
        ("sparse", {"history": events(), "explain": 1}, "L1 or non-negative"),
        ("implicit", {"history": events().assign(user="007")}, "'007' would change"),
        ("implicit", {"include_seen": True, "items": pd.DataFrame({"item": [777]})}, "no item of the model"),
        ("implicit", {"include_seen": True, "items": events()}, "has the user column"),
        ("implicit", {"history": events().assign(item=1.5)}, "don't convert exactly"),
        ("implicit", {"include_seen": True, "users": pd.DataFrame({"user": ["ann"]})}, "don't convert exactly"),
    ],
)
def test_bad_requests_are_refused(models, recommend, name, options, message):
    with pytest.raises(InputError, match=message):
        recommend(models[name][0], **options)


def test_an_empty_history_is_no_error(spark, models):
    folder, rows = models["implicit"]
    assert mfspark.load(spark, folder).recommend(spark.createDataFrame(rows).limit(0), top=1).count() == 300


@pytest.mark.parametrize("exchange", ["auto", "routed"])
def test_whole_doubles_meet_text_ids(spark, exchange):
    rows = spark.createDataFrame([("7", "a", 1.0), ("8", "b", 2.0)], "user string, item string, rating double")
    pairs = spark.createDataFrame([(7.0, "a"), (float("nan"), "a")], "user double, item string")
    predicted = mfspark.fit_als(rows, rank=1, max_iter=1).predict(pairs, exchange=exchange).orderBy("user")
    assert [row["cold"] for row in predicted.collect()] == [False, True]


def test_numbers_dont_silently_miss_padded_text_ids(spark):
    rows = spark.createDataFrame([("007", "a", 1.0), ("8", "b", 2.0)], "user string, item string, rating double")
    with pytest.raises(InputError, match="'007'"):
        mfspark.fit_als(rows, rank=1, max_iter=1).predict(spark.createDataFrame([(7, "a")], "user int, item string"))


def test_a_model_reads_a_history_as_it_was_trained(job, tmp_path):
    rows = (
        events()
        .rename(columns={"user": "who", "item": "what"})
        .assign(kind=lambda rows: np.where(rows["rating"] > 2, "buy", "view"))
    )
    reading = {"user_col": "who", "item_col": "what", "event_col": "kind", "event_weights": "view=1,buy=9"}
    source = write(rows, tmp_path / "in.parquet")
    job(
        "als",
        input=source,
        output=tmp_path / "model",
        rank=4,
        reg=1,
        alpha=2,
        solver="exact",
        max_iter=2,
        neighbours=0,
        **reading,
    )
    job("recommend", model=tmp_path / "model", history=source, refresh=True, output=tmp_path / "lists")
    lists = read(tmp_path / "lists")
    np.testing.assert_allclose(
        lists["score"], Saved.at(tmp_path / "model").scores[lists["who"], lists["what"]], atol=1e-4
    )


@pytest.mark.parametrize("name", ["explicit", "implicit"])
def test_a_history_row_with_no_rating_is_seen_and_changes_nothing_else(models, recommend, name):
    folder, rows = models[name]
    history, options = rows[rows["user"] == 4], {"users": pd.DataFrame({"user": [4]}), "refresh": True, "explain": 2}
    plain, _ = recommend(folder, history=history, top=4, **options)
    unrated = pd.DataFrame({"user": 4, "item": [plain["item"][0], history["item"].iloc[0]], "rating": np.nan})
    lists, report = recommend(folder, history=pd.concat([history, unrated]), top=3, **options)
    assert lists["item"].tolist() == plain["item"][1:].tolist() and report["history"]["unrated"] == 1
    np.testing.assert_allclose(lists[["score", "remainder"]], plain[["score", "remainder"]][1:], atol=1e-6)


@pytest.mark.parametrize("name", ["implicit", "full"])
def test_a_user_with_nothing_but_zeros_gets_popular_items(job, recommend, tmp_path, name):
    rows = pd.concat([events(), pd.DataFrame({"user": 999, "item": [1, 2], "rating": 0.0})])
    job("als", input=write(rows, tmp_path / "in.parquet"), output=tmp_path / "model", rank=4, **FITS[name])
    lists, report = recommend(tmp_path / "model", history=rows)
    assert set(lists[lists["user"] == 999]["source"]) == {"popular"} and report["sources"]["popular"] == 1


@pytest.mark.parametrize("exchange", ["auto", "routed"])
def test_uuids_typed_as_text_meet_a_uuid_column(spark, exchange):
    ids = [uuid.UUID(int=n << 100) for n in range(1, 4)]
    rows = spark.createDataFrame(
        [(id_.bytes, n, 1.0 + n) for n, id_ in enumerate(ids)], "user binary, item int, rating double"
    )
    typed = spark.createDataFrame([(str(id_).upper(), 0) for id_ in ids], "user string, item int")
    model = mfspark.fit_als(rows, rank=1, max_iter=1)
    assert not any(row["cold"] for row in model.predict(typed, exchange=exchange).collect())
    assert [row["source"] for row in model.recommend(rows, users=typed, top=1).collect()] == ["model"] * 3


@pytest.mark.parametrize("garble", [np.nan, 3e38])
def test_garbled_factors_are_refused_by_every_job(job, models, tmp_path, garble):
    folder = shutil.copytree(models["explicit"][0], tmp_path / "model")
    file = next((folder / "item_factors").iterdir())
    write(read(file).assign(features=lambda rows: rows["features"].map(lambda row: row * 0 + np.float32(garble))), file)
    source = models["explicit"][0].with_suffix(".parquet")
    for name, options in ("predict", {"input": source}), ("recommend", {"history": source}), ("similar", {}):
        with pytest.raises(InputError, match="damaged"):
            job(name, model=folder, output=tmp_path / name, **options)


@pytest.mark.parametrize("cluster", [False, True])
def test_one_flipped_bit_in_a_factor_file_is_noticed(job, models, tmp_path, request, cluster):
    file = next((shutil.copytree(models["explicit"][0], tmp_path / "model") / "item_factors").iterdir())
    content = bytearray(file.read_bytes())
    content[content.index(read(file)["features"][3].tobytes())] ^= 1
    file.write_bytes(content)
    if cluster:
        request.getfixturevalue("as_on_a_cluster")
    with pytest.raises(InputError, match="read"):
        job("similar", model=tmp_path / "model", output=tmp_path / "similar")
