"""Plans, and long or large runs through Spark."""

import gc
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from py4j.protocol import Py4JError
from pyspark import SparkFiles

import mfspark
from mfspark import InputError
from mfspark.als import sweeps
from mfspark.blocks import exchange, inbox, results
from mfspark.blocks.parcels import posted
from mfspark.blocks.plan import Size, plan_for
from mfspark.blocks.resources import Resources
from mfspark.blocks.scans import scan
from mfspark.blocks.shards import Shards
from mfspark.blocks.workspace import Workspace, restarting
from mfspark.io.table import Table
from mfspark.options.tables import Spread
from support import planted

CLUSTER = Resources(400, 4 << 30, "spark.executor.memoryOverhead", 512 << 20)


def test_each_side_gets_its_own_exchange():
    plan = plan_for(Size(10**10, 10**8, 10**6, 64), CLUSTER, Spread())
    assert (plan.routed_users, plan.routed_items, plan.on_driver) == (True, False, False)
    assert plan.blocks % 400 == 0 and plan.task_bytes < CLUSTER.task_memory
    assert plan_for(Size(10**4, 100, 100, 64), CLUSTER, Spread()).on_driver


@pytest.mark.parametrize(
    ("resources", "spread", "message"),
    [
        (CLUSTER, Spread(exchange="broadcast"), "spark.driver.maxResultSize"),
        (CLUSTER, Spread(blocks=4), "more --blocks"),
        (Resources(400, 1 << 50, "", 1 << 50), Spread(blocks=4, exchange="broadcast"), "2 GB limit"),
        (
            Resources(400, 200 << 20, "spark.executor.memoryOverhead", 512 << 20),
            Spread(),
            "raise spark.executor.memoryOverhead",
        ),
    ],
)
def test_what_cannot_fit_is_refused_with_the_setting_to_raise(resources, spread, message):
    with pytest.raises(InputError, match=message):
        plan_for(Size(10**10, 10**8, 10**6, 64), resources, spread)


@pytest.mark.parametrize(("way", "cluster"), [("routed", True), ("routed", False), ("broadcast", False)])
def test_nothing_grows_from_sweep_to_sweep(spark, request, monkeypatch, way, cluster):
    if cluster:
        request.getfixturevalue("as_on_a_cluster")
    context, sweep, seen = spark.sparkContext, sweeps.sweep, []

    def watched(*arguments):
        state = sweep(*arguments)
        rdds = state.estimates[0].factors.rows.sources.values()
        scratch = len(list(Path(SparkFiles.getRootDirectory()).glob("mfspark-*")))
        seen.append(
            (len(context._jsc.getPersistentRDDs()), scratch, sum(rdd.toDebugString().count(b"\n") for rdd in rdds))
        )
        return state

    monkeypatch.setattr(sweeps, "sweep", watched)
    gc.collect()
    gc.disable()  # Nothing may wait for the garbage collector.
    try:
        mfspark.fit_als(spark.createDataFrame(planted()[0]), rank=2, reg=1, exchange=way, blocks=2, max_iter=8, tol=0)
    finally:
        gc.enable()
    assert (np.array(seen[-1]) <= seen[2]).all()


def test_a_fit_starts_again_when_every_copy_of_its_factors_is_lost(spark, monkeypatch, caplog):
    sweep, calls = sweeps.sweep, []

    def losing(*arguments):
        state = sweep(*arguments)
        calls.append(state.loss)
        if len(calls) == 1:
            for rdd in state.estimates[0].factors.rows.sources.values():
                rdd._jrdd.unpersist(True)
        return state

    monkeypatch.setattr(sweeps, "sweep", losing)
    model = mfspark.fit_als(spark.createDataFrame(planted()[0]), rank=2, reg=1, exchange="routed", max_iter=2, tol=0)
    assert "starting again" in caplog.text
    assert calls == [calls[0], *(sweep["loss"] for sweep in model.report["sweeps"])] and calls[0] == calls[1]


def test_frames_arrive_in_any_order_and_what_a_task_cannot_hold_goes_to_disk(monkeypatch):
    for module in inbox, exchange:
        monkeypatch.setattr(module, "IN_MEMORY_BYTES", 2 << 20)
    rng = np.random.default_rng(0)
    parts = [rng.random((rows, 16), np.float32) for rows in (3, 20_001, 50_000, *[700] * 100)]
    records = [(0, (7, n, sent)) for n, part in enumerate(parts) for sent in posted(part, None)]
    assert max(len(pickle.dumps(record)) for record in records) < 1 << 19
    gc.collect()
    before = psutil.Process().num_fds()
    received = inbox.inbox_of(records[n] for n in rng.permutation(len(records)))[7]
    table = exchange._assemble(received, [np.arange(len(part)) for part in parts])
    assert 2 <= psutil.Process().num_fds() - before <= 10  # Each mapped file holds one.
    np.testing.assert_array_equal(table, np.vstack(parts))


def test_a_dataframe_is_read_under_its_own_settings_in_batches_that_suit_long_rows(spark):
    own = spark.newSession()
    own.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "0")
    own.conf.set("spark.sql.execution.arrow.useLargeVarTypes", "true")
    own.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    frame = own.range(0, 1000, 1, 1).selectExpr("string(timestamp_seconds(id)) AS `a.b`", "array(id) AS x")
    with Workspace(own) as workspace:
        batches = scan(workspace, Table.of(frame), ["x", "a.b"]).collect_all()
    assert max(map(len, batches)) <= 256 and sum(map(len, batches)) == 1000
    assert batches[0][1:2].to_pylist() == [{"x": [1], "a.b": "1970-01-01 09:00:01"}]
    assert own.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch") == "0"


def test_a_large_result_on_a_cluster_outlives_its_workspace(spark, as_on_a_cluster, monkeypatch):
    monkeypatch.setattr(results, "_SMALL_RESULT", 0)
    model = mfspark.fit_als(spark.createDataFrame(planted()[0]), rank=2, reg=1, blocks=2, max_iter=1)
    factors = model.user_factors
    del model
    gc.collect()
    assert factors.select("id").distinct().count() == 120


def test_a_package_missing_on_an_executor_is_named(spark):
    with pytest.raises(InputError, match="lacks the package nowhere_installed"), Workspace(spark) as workspace:
        Shards.of_rdd(workspace, spark.sparkContext.parallelize([1], 1)).map(
            lambda _: __import__("nowhere_installed")
        ).collect()


def test_restarts_dont_multiply_when_nested():
    lost = mock.Mock(side_effect=Py4JError("Checkpoint block rdd_1_0 not found"), __name__="lost")
    with pytest.raises(Py4JError):
        restarting(lambda: restarting(lost)())()
    assert lost.call_count == 4
