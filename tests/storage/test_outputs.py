"""A result is whole or absent, and nothing else is ever lost."""

import errno
import json
import os
import shutil
import tempfile
from unittest import mock

import numpy as np
import pytest
from crashes import Crash, crashing_at

import mfspark
from mfspark import InputError
from mfspark.cli.stale import withdraw_local_report
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.outputs import replacing
from support import Saved, planted, write


@pytest.fixture
def als(job, tmp_path):
    source = write(planted()[0], tmp_path / "data/in.parquet")
    return lambda **options: job(
        "als", **{"input": source, "output": tmp_path / "model", "rank": 2, "max_iter": 1, **options}
    )


def test_an_output_is_replaced_only_when_asked_and_only_if_it_is_ours(als, tmp_path):
    (tmp_path / "model").mkdir()
    als(report=tmp_path / "model/run.json")
    with pytest.raises(InputError, match="--overwrite"):
        als()
    als(overwrite=True, rank=3)
    assert Saved.at(tmp_path / "model").X.shape[1] == 3
    assert (tmp_path / "model/run.json").exists()
    (tmp_path / "model/notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        als(overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "model"]


@pytest.mark.parametrize("output", ["data", "data/in.parquet", ".", "link"])
def test_overwrite_never_deletes_an_input(als, tmp_path, output):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    with pytest.raises(InputError, match="overlaps the input"):
        als(output=tmp_path / output, overwrite=True)
    assert (tmp_path / "data/in.parquet").exists()


def test_a_report_never_replaces_data(als, tmp_path):
    with pytest.raises(InputError, match="not a report"):
        als(report=tmp_path / "data/in.parquet")
    assert als()["status"] == "ok"


def test_a_crash_at_any_step_of_an_overwrite_leaves_a_whole_model(spark, als, tmp_path):
    als(rank=2, output=tmp_path / "old")
    als(rank=3, output=tmp_path / "new")
    new, ranks = mfspark.load(spark, tmp_path / "new"), []
    for step in range(100):
        shutil.copytree(tmp_path / "old", target := tmp_path / f"try-{step}/model")
        try:
            with crashing_at(step):
                new.save(target, overwrite=True)
            break
        except Crash:
            ranks.append(mfspark.load(spark, target).rank)
        new.save(target, overwrite=True)
        np.testing.assert_array_equal(Saved.at(target).X, Saved.at(tmp_path / "new").X)
    assert ranks == sorted(ranks) and set(ranks) == {2, 3}


def test_a_crash_loses_nothing_where_folders_move_file_by_file(spark, als, tmp_path, mount):
    als(rank=2, output=tmp_path / "old")
    als(rank=3, output=tmp_path / "new")
    new, ranks = mfspark.load(spark, tmp_path / "new"), []
    for step in range(100):
        shutil.copytree(tmp_path / "old", mount / f"crash-{step}/model")
        target = f"viewfs://tests/data/crash-{step}/model"
        try:
            with crashing_at(step):
                new.save(target, overwrite=True)
            break
        except Crash:
            with pytest.raises(ZeroDivisionError), replacing(locate(spark, target), overwrite=True):
                _ = 1 / 0  # The next writer recovers first, even if it then fails.
            ranks.append(mfspark.load(spark, target).rank)
    assert ranks == sorted(ranks) and set(ranks) == {2, 3}


def test_a_reader_of_a_replaced_model_fails_and_never_mixes_the_two(spark, als, tmp_path):
    als()
    stale = mfspark.load(spark, tmp_path / "model")
    als(overwrite=True, seed=1)
    with pytest.raises(InputError, match="Can't read"):
        stale.similar()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: (model / "model.json").unlink(), "never finished"),
        (lambda model: (model / "model.json").write_text("{"), "damaged"),
        (lambda model: (model / "model.json").write_text('{"format_version": 1, "kind": "als"}'), "incomplete"),
        (lambda model: (model / "model.json").write_text(json.dumps({"format_version": 3})), "newer mfspark"),
        (lambda model: next((model / "user_factors").iterdir()).unlink(), "incomplete"),
    ],
)
def test_a_broken_model_is_refused(spark, als, tmp_path, damage, message):
    als(blocks=2)
    damage(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        mfspark.load(spark, tmp_path / "model")


@pytest.mark.parametrize("old_manifest", [False, True])
@pytest.mark.parametrize("mine", ["user_factors/notes.txt", "item_factors/checked/list.parquet"])
def test_overwrite_spares_a_users_files_at_any_depth(als, tmp_path, mine, old_manifest):
    als()
    if old_manifest:
        (tmp_path / "model/_MFSPARK").write_text('["item_factors", "user_factors"]')
    write({"x": [1]}, tmp_path / "model" / mine)
    with pytest.raises(InputError, match=mine):
        als(overwrite=True)
    (tmp_path / "model" / mine).unlink()
    assert als(overwrite=True)["status"] == "ok"


def test_a_private_output_and_report_stay_private(als, tmp_path):
    paths = tmp_path / "model", tmp_path / "run.json"
    als(report=paths[1])
    for path in paths:
        path.chmod(0o700)
    als(report=paths[1], overwrite=True)
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o700]


def test_the_last_runs_ok_never_outlives_a_kill_or_a_full_disk(als, tmp_path, monkeypatch):
    als(report=(report := tmp_path / "run.json"))
    with pytest.raises(Crash), crashing_at(1):
        als(report=report, overwrite=True)
    assert json.loads(report.read_text())["status"] == "failed"
    als(report=report, overwrite=True)
    withdraw_local_report(str(report), "als")
    assert json.loads(report.read_text())["status"] == "failed"
    als(report=report, overwrite=True)
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(OSError, match="No space"):
        als(report=report, overwrite=True)
    assert not report.exists()


def test_a_catalog_table_is_never_taken_for_a_folder(als):
    with pytest.raises(InputError, match="only inputs"):
        als(output="table:x")


def test_nothing_is_left_in_clear_where_spark_encrypts_its_scratch_files(spark, als, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "mkdtemp", mock.Mock(side_effect=AssertionError("a scratch folder")))
    planted()[0].to_csv(tmp_path / "data/in.csv", index=False)
    spark.sparkContext._conf.set("spark.io.encryption.enabled", "true")
    try:
        assert als(input=tmp_path / "data/in.csv", blocks=2)["users"] == len(Saved.at(tmp_path / "model").users)
    finally:
        spark.sparkContext._conf.set("spark.io.encryption.enabled", "false")
