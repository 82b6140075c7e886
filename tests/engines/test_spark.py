"""Long, large and failing runs through Spark."""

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
from mfspark.blocks import exchange
from mfspark.engines import rdd, transport, workers
from mfspark.engines.registry import open_engine, with_restarts
from mfspark.io.table import Table
from support import planted


@pytest.mark.parametrize(("way", "cluster"), [("routed", True), ("routed", False), ("broadcast", False)])
def test_nothing_grows_from_sweep_to_sweep(spark, request, monkeypatch, way, cluster):
    if cluster:
        request.getfixturevalue("as_on_a_cluster")
    context, sweep, seen = spark.sparkContext, sweeps.sweep, []

    def watched(*arguments):
        state, loss = sweep(*arguments)
        rdds = state.users.stored.partitions.datasets.values()
        scratch = len(list(Path(SparkFiles.getRootDirectory()).glob("mfspark-*")))
        seen.append(
            (len(context._jsc.getPersistentRDDs()), scratch, sum(one.toDebugString().count(b"\n") for one in rdds))
        )
        return state, loss

    monkeypatch.setattr(sweeps, "sweep", watched)
    gc.collect()
    gc.disable()  # Nothing may wait for the garbage collector.
    try:
        mfspark.fit_als(spark.createDataFrame(planted()[0]), rank=2, reg=1, exchange=way, blocks=2, max_iter=8, tol=0)
    finally:
        gc.enable()
    assert (np.array(seen[-1]) <= seen[-6]).all()


def test_a_fit_starts_again_when_every_copy_of_its_factors_is_lost(spark, monkeypatch, caplog):
    sweep, calls = sweeps.sweep, []

    def losing(*arguments):
        state, loss = sweep(*arguments)
        calls.append(loss)
        if len(calls) == 1:
            for factors in state.users.stored.partitions.datasets.values():
                factors._jrdd.unpersist(True)
        return state, loss

    monkeypatch.setattr(sweeps, "sweep", losing)
    model = mfspark.fit_als(
        spark.createDataFrame(planted()[0]), rank=2, reg=1, exchange="routed", max_iter=2, tol=0, factors_only=True
    )
    assert "starting again" in caplog.text
    assert calls == [calls[0], *(sweep["loss"] for sweep in model.report["sweeps"])] and calls[0] == calls[1]


def test_frames_arrive_in_any_order_and_what_a_task_cannot_hold_goes_to_disk(monkeypatch):
    monkeypatch.setattr(workers, "IN_MEMORY_BYTES", 2 << 20)
    rng = np.random.default_rng(0)
    parts = [rng.random((rows, 16), np.float32) for rows in (3, 20_001, 50_000, *[700] * 100)]
    records = [(0, (7, (0, n), sent)) for n, part in enumerate(parts) for sent in transport.serialize(part, None)]
    assert max(len(pickle.dumps(record)) for record in records) < 1 << 19
    gc.collect()
    before = psutil.Process().num_fds()
    with workers.in_worker(may_spill=True):
        received = transport.receive(records[n] for n in rng.permutation(len(records)))[7]
        table = exchange._assemble(received, [np.arange(len(part)) for part in parts])
    assert 2 <= psutil.Process().num_fds() - before <= 10  # Each mapped file holds one.
    np.testing.assert_array_equal(table, np.vstack(parts))


def test_a_dataframe_is_read_under_its_own_settings_in_batches_that_suit_long_rows(spark):
    own = spark.newSession()
    own.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", "0")
    own.conf.set("spark.sql.execution.arrow.useLargeVarTypes", "true")
    own.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    frame = own.range(0, 1000, 1, 1).selectExpr("string(timestamp_seconds(id)) AS `a.b`", "array(id) AS x")
    with open_engine(own) as engine:
        batches = engine.scan(Table.of(frame), ["x", "a.b"]).collect_all()
    assert max(map(len, batches)) <= 256 and sum(map(len, batches)) == 1000
    assert batches[0][1:2].to_pylist() == [{"x": [1], "a.b": "1970-01-01 09:00:01"}]
    assert own.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch") == "0"


def test_a_large_result_on_a_cluster_outlives_its_workspace(spark, as_on_a_cluster, monkeypatch):
    monkeypatch.setattr(rdd, "_SMALL_RESULT", 0)
    model = mfspark.fit_als(spark.createDataFrame(planted()[0]), rank=2, reg=1, blocks=2, max_iter=1)
    factors = model.user_factors
    del model
    gc.collect()
    assert factors.select("id").distinct().count() == 120


def test_a_package_missing_on_an_executor_is_named(spark):
    with pytest.raises(InputError, match="lacks the package nowhere_installed"), open_engine(spark) as engine:
        engine.parallelize([1]).map(lambda _: __import__("nowhere_installed")).collect()


def test_restarts_dont_multiply_when_nested():
    lost = mock.Mock(side_effect=Py4JError("Checkpoint block rdd_1_0 not found"), __name__="lost")
    with pytest.raises(Py4JError):
        with_restarts(lambda: with_restarts(lost))
    assert lost.call_count == 4
