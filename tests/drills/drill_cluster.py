"""Every main job on a real cluster with the packed environment, through faults. Run with scripts/cluster-test."""

import os

import numpy as np
import pytest
from cluster import standalone

from support import Saved, planted, read, stacked, write

FIT = ["--rank", 8, "--max-iter", 8, "--tol", 0]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with standalone(tmp_path_factory.mktemp("cluster"), os.environ["MFSPARK_ARCHIVE"]) as running:
        yield running


@pytest.fixture
def source(job, tmp_path):
    path = write(planted(20_000, 500, density=0.05)[0], tmp_path / "in.parquet", row_group_size=100_000)
    job("als", input=path, output=tmp_path / "local", rank=8, max_iter=8, tol=0)
    return path


@pytest.mark.parametrize("exchange", ["broadcast", "routed"])
def test_als_loses_executors_in_the_shuffle_a_sweep_and_the_write(cluster, source, tmp_path, exchange):
    options = ["--input", source, "--output", tmp_path / "model", *FIT, "--exchange", exchange, "--blocks", 2]
    cluster.submit("als", *options, kill_at=["Plan:", "sweep 3/", "sweep 8/"])
    np.testing.assert_allclose(Saved.at(tmp_path / "model").scores, Saved.at(tmp_path / "local").scores, atol=1e-3)


def test_retrain_and_recommend(cluster, job, source, tmp_path):
    published = cluster.submit("retrain", "--input", source, "--store", tmp_path / "store", *FIT, "--blocks", 2)
    np.testing.assert_allclose(Saved.at(published["path"]).scores, Saved.at(tmp_path / "local").scores, atol=1e-3)
    # Long lists, so that the result is too large for the driver and the executors write it.
    options = ["--model", tmp_path / "store", "--history", source, "--top", 200, "--exchange", "routed"]
    cluster.submit("recommend", *options, "--output", tmp_path / "lists", kill_at=["Listed for"])
    job("recommend", model=tmp_path / "store", history=source, top=200, output=tmp_path / "expected")
    lists, expected = (read(tmp_path / name, "user", "rank") for name in ("lists", "expected"))
    assert len(lists) == len(expected) == 20_000 * 200
    np.testing.assert_allclose(lists["score"], expected["score"], atol=1e-3)


def test_pca(cluster, job, source, tmp_path):
    cluster.submit("pca", "--input", source, "--rank", 4, "--output", tmp_path / "pca")
    job("pca", input=source, rank=4, output=tmp_path / "expected")
    np.testing.assert_allclose(
        *(stacked(read(tmp_path / name / "scores", "id")) for name in ("pca", "expected")), atol=1e-8
    )


def test_two_hundred_routed_sweeps_stay_flat(cluster, source, tmp_path):
    scratch, memory = [], []

    def measure(line):
        if line.startswith(("sweep 50/", "sweep 195/")):
            scratch.append(sum(len(names) for _, _, names in os.walk(cluster.folder / "scratch")))
            memory.append(
                sum(own.memory_info().rss for jvm in cluster.executors() for own in jvm.children(recursive=True))
            )

    options = [
        "--input",
        source,
        "--output",
        tmp_path / "model",
        "--rank",
        32,
        "--reg",
        1,
        "--max-iter",
        200,
        "--factors-only",
        "--tol",
        0,
    ]
    seconds = [
        sweep["seconds"]
        for sweep in cluster.submit("als", *options, "--exchange", "routed", "--blocks", 2, on_line=measure)["sweeps"]
    ]
    print(f"\nsweeps 31-50 and 181-200: {np.median(seconds[30:50]):.2f} s and {np.median(seconds[-20:]):.2f} s")
    print(f"after 50 and 195: {scratch} scratch files, {[size >> 20 for size in memory]} MB in the Python workers")
    assert scratch[1] <= scratch[0] + 30
    assert np.median(seconds[-20:]) < 1.5 * np.median(seconds[30:50]) and memory[1] < 1.2 * memory[0]
