"""Publishing: versions, retries, crashes and races, on each kind of file system."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from crashes import Crash, crashing_at

import mfspark
from mfspark import InputError, RejectedError
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.store import Store
from support import planted, write

QUICK = {"rank": 2, "reg": 1, "max_iter": 2}
REMOTE = os.environ.get("MFSPARK_TEST_STORE")


@pytest.fixture(params=[REMOTE] if REMOTE else ["local", "viewfs://tests/data"])
def store(request, tmp_path):
    return f"{tmp_path if request.param == 'local' else request.param}/store-{uuid.uuid4().hex}"


@pytest.fixture
def retrain(job, store, tmp_path):
    source = write(planted(30, 20)[0], tmp_path / "in.parquet")
    return lambda **options: job("retrain", **{"input": source, "store": store, **QUICK, **options})


def folders(spark, store):
    return sorted({name.partition("/")[0] for name in (locate(spark, store) / "versions").files()})


def test_versions_roll_back_and_are_pruned(spark, job, store, retrain, tmp_path):
    first, second, third = (retrain(keep=3, seed=seed)["version"] for seed in range(3))
    assert job("versions", store=store, rollback=first)["version"] == first
    fourth = retrain(keep=1)
    assert (fourth["previous_version"], sorted(fourth["pruned"])) == (first, [second, third])
    assert folders(spark, store) == [first, fourth["version"]]
    assert job("similar", model=store, output=tmp_path / "a")["model_version"] == fourth["version"]
    assert job("similar", model=store, model_version=first, output=tmp_path / "b")["model_version"] == first
    assert job("versions", store=store, rollback=True)["current"].endswith(first)
    with pytest.raises(InputError, match="No version before"):
        job("versions", store=store, rollback=True)
    with pytest.raises(InputError, match="has no version"):
        mfspark.load(spark, store, second)
    retrain(keep_days=0)
    assert len(folders(spark, store)) == 2


def test_a_reader_without_mfspark_can_follow_the_log(spark, store, retrain):
    retrain(), retrain()
    commits = locate(spark, store) / "commits"
    current = json.loads((commits / max(commits.children())).read())["current"]
    assert spark.read.parquet(f"{store}/versions/{current}/item_factors").count() == 20


def test_a_published_run_id_is_a_no_op_unless_something_changed(spark, store, retrain, tmp_path):
    name = "../../etc/<b>2026"
    first = retrain(run_id=name)
    reordered = write(planted(30, 20)[0][::-1], tmp_path / "reordered.parquet")
    assert {**retrain(run_id=name, input=reordered), "seconds": 0}.items() >= {
        "version": first["version"],
        "published": False,
    }.items()
    for change in {"rank": 3}, {"where": "user > 0"}:
        with pytest.raises(InputError, match="other input or settings"):
            retrain(run_id=name, **change)
    assert not retrain(dry_run=True)["published"]
    assert folders(spark, store) == [first["version"]]


def test_a_crash_at_any_write_leaves_a_whole_version_and_no_lock(spark, store, retrain):
    retrain(), retrain()
    advanced = []
    for step in range(100):
        before = mfspark.load(spark, store).version
        try:
            with crashing_at(step):
                retrain(keep=1, run_id=f"night-{step}")
            break
        except Crash:
            model = mfspark.load(spark, store)  # Checks every table's row count.
            advanced.append(model.version != before)
    assert len(advanced) >= 8 and advanced == sorted(advanced) and advanced[-1] and not advanced[0]
    assert len(folders(spark, store)) == 2


def test_of_racing_commits_exactly_one_wins(spark, store):
    log = Store(locate(spark, store))
    for _ in range(15):
        base, start = log.latest(), Barrier(4)

        def race(name, base=base, start=start):
            start.wait()
            return log.append(base.then("publish", current=name))

        with ThreadPoolExecutor(4) as pool:
            won = list(pool.map(race, "abcd"))
        assert sum(won) == 1 and log.latest().current == "abcd"[won.index(True)]


def test_two_runs_at_once_dont_undo_each_other(spark, store, retrain, monkeypatch):
    retrain()
    append, both_ready = Store.append, Barrier(2, timeout=120)
    monkeypatch.setattr(Store, "append", lambda *arguments: (both_ready.wait(), append(*arguments))[1])
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(retrain, seed=seed) for seed in (1, 2)]
    (winner,), (loser,) = ([run for run in runs if (run.exception() is None) == won] for won in (True, False))
    assert isinstance(loser.exception(), RejectedError) and "another run" in str(loser.exception())
    assert mfspark.load(spark, store).version == winner.result()["version"] == folders(spark, store)[-1]
    assert len(folders(spark, store)) == 2


def test_a_foreign_folder_is_not_made_a_store(spark, store, retrain):
    (locate(spark, store) / "precious.txt").write(b"mine")
    with pytest.raises(InputError, match="neither empty nor a store"):
        retrain()


def test_als_reads_and_overwrites_there(spark, job, store):
    spark.createDataFrame(planted(30, 20)[0]).write.partitionBy("item").parquet(f"{store}/ratings")
    for rank in 2, 3:
        job(
            "als",
            input=f"{store}/ratings",
            output=f"{store}/model",
            report=f"{store}/run.json",
            overwrite=True,
            **QUICK | {"rank": rank},
        )
    assert len(spark.read.parquet(f"{store}/model/user_factors").first()["features"]) == 3
    assert json.loads((locate(spark, store) / "run.json").read())["items"] == 20
