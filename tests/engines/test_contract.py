"""What every engine must do, and the algorithms on each of them against NumPy."""

import operator

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from mfspark import InputError
from mfspark.blocks.exchange import BroadcastExchange, RoutedExchange
from mfspark.engines.registry import open_engine
from mfspark.io.sources import open_table
from mfspark.io.table import Table
from mfspark.options.files import FileFormat
from support import Saved, best, data_loss, dense, events, matrix_table, planted, read, solve_user, stacked, write


@pytest.fixture(params=["ThreadEngine", "SharedDiskEngine", "RddEngine"])
def engine_name(request):
    if request.param == "RddEngine":
        request.getfixturevalue("as_on_a_cluster")
    return request.param


@pytest.fixture
def engine(spark, engine_name):
    with open_engine(spark) as opened:
        chosen = opened.driver if engine_name == "ThreadEngine" else opened
        assert type(chosen).__name__ == engine_name
        yield chosen


@pytest.fixture
def run(job, engine_name):
    """Runs a job on the engine: small work stays on the driver unless it is given blocks."""
    return lambda name, **options: job(name, **options | ({} if engine_name == "ThreadEngine" else {"blocks": 3}))


def arrays(engine, count=3):
    """Values large enough for files and frames, in shards that can be zipped."""
    sent = engine.parallelize(range(count)).map(lambda n: [(n, np.full(100_000, float(n)))])
    return sent.shuffle(count).map(operator.itemgetter(0))


def test_values_are_mapped_zipped_and_combined_in_order(engine):
    kept = arrays(engine).persist()
    doubled = kept.map(np.add, kept.persist(checkpoint=True))
    shifted = doubled.map(lambda array, by, index: array[:2] + by[index], kept.broadcast(np.arange(50_000)), kept.index)
    assert np.array(shifted.collect()).tolist() == [[0, 0], [3, 3], [6, 6]]
    assert shifted.map(lambda array: [array[0]]).reduce(operator.add, 8) == [0, 3, 6]
    assert engine.persist_summaries(kept.map(np.sum)).collect() == [0, 100_000, 200_000]
    whole, notes = engine.all_gather(kept.map(lambda array: (array, array[0])), 2)
    assert notes == [0, 1, 2] and whole.map(lambda parts: [part[-1] for part in parts]).collect() == [notes] * 2


def test_messages_arrive_in_the_order_of_their_senders(engine):
    sent = arrays(engine).map(lambda array: [(1, array), (1, array + 0.5), (3, array[:1])]).shuffle(4)
    received = sent.map(lambda parts: [part[0] for part in parts]).collect()
    assert received == [[], [0, 0.5, 1, 1.5, 2, 2.5], [], [0, 1, 2]]
    assert engine.parallelize(["ab", "c"]).to_all(2).collect() == [list("abc")] * 2


@pytest.mark.parametrize("rows", [0, 5000])
def test_a_table_comes_back_as_it_went_in(spark, engine, tmp_path, rows):
    expected = pa.table({"n": np.arange(rows), "text": pa.array(map(str, range(rows)), pa.string())})
    files = open_table(spark, str(write(expected, tmp_path / "in.parquet", row_group_size=700)), FileFormat())
    for table in files, Table.of(files.frame):
        copy = engine.scan(table, ["n", "text"]).to_table(expected.schema)
        assert engine.fetch(copy).sort_by("n") == expected and copy.frame.count() == rows


def test_an_input_error_in_a_task_reaches_the_caller_as_one(spark, engine_name):
    def refuse(_):
        raise InputError("Mend it.")

    with pytest.raises(InputError, match=r"^Mend it\.$"), open_engine(spark) as opened:
        (opened.driver if engine_name == "ThreadEngine" else opened).parallelize([1]).map(refuse).collect()


@pytest.mark.parametrize("routed", [False, True])
def test_an_exchange_delivers_the_rows_that_blocks_use_and_adds_them_up(engine, routed):
    rng = np.random.default_rng(0)
    matrix, uses = rng.normal(size=(30, 4)), rng.random((3, 30)) < (0.4 if routed else 2)
    index = arrays(engine).map(lambda array: int(array[0])).persist()
    routes = index.map(lambda n: np.packbits(uses[:, 10 * n : 10 * n + 10], axis=1, bitorder="little"))
    exchange = RoutedExchange(routes) if routed else BroadcastExchange(engine, 3)
    rows, total = exchange.distribute(index.map(lambda n: (matrix[10 * n : 10 * n + 10], n)), 8)
    assert total == 3
    for delivered, used in zip(rows.deliver().collect(), uses, strict=True):
        np.testing.assert_array_equal(delivered, matrix[used])
    summed = np.vstack(exchange.accumulate(rows.deliver(), [10] * 3, matrix.nbytes).collect())
    np.testing.assert_allclose(summed, matrix * uses.sum(0)[:, None])


@pytest.mark.parametrize("loss", [{"feedback": "explicit"}, {"feedback": "implicit", "alpha": 4}, {"feedback": "full"}])
def test_a_fit_and_its_lists_match_dense_algebra(run, engine_name, tmp_path, loss):
    rows = events()
    source, model = write(rows, tmp_path / "in.parquet"), tmp_path / "model"
    report = run("als", input=source, output=model, rank=4, reg=1.5, solver="exact", max_iter=2, **loss)
    saved, one = Saved.at(model), rows[rows["user"] == 5]
    assert report["plan"]["on_driver"] == (engine_name == "ThreadEngine")
    np.testing.assert_allclose(saved.scores[5], solve_user(saved, one["item"], one["rating"], 1.5), atol=1e-4)
    penalty = sum((stacked(side) ** 2).sum() + (side["bias"] ** 2).sum() for side in saved[:2])
    assert report["sweeps"][-1]["loss"] == pytest.approx(data_loss(saved, rows) + 1.5 * penalty, rel=1e-4)
    run("recommend", model=model, history=source, top=3, by="rating", output=tmp_path / "lists")
    expected = [best(scores, 3, seen == 0) for scores, seen in zip(saved.scores, dense(rows), strict=True)]
    assert read(tmp_path / "lists", "user", "rank")["item"].tolist() == np.concatenate(expected).tolist()


def test_a_learned_prior_finds_planted_factors_and_a_warm_start_keeps_them(run, tmp_path):
    rows, truth = planted(noise=0.1)
    source = write(rows, tmp_path / "in.parquet")
    run("als", input=source, output=tmp_path / "cold", rank=4, max_iter=8)
    report = run("als", input=source, output=tmp_path / "warm", rank=4, max_iter=1, init=tmp_path / "cold")
    assert np.sqrt(np.mean((Saved.at(tmp_path / "warm").scores - truth) ** 2)) < 0.1 and report["drift"] < 0.05
    errors = run("evaluate", model=tmp_path / "warm", input=source)["metrics"]
    predicted = Saved.at(tmp_path / "warm").scores[rows["user"], rows["item"]].clip(*rows["rating"].agg(["min", "max"]))
    assert errors["mae"] == pytest.approx(np.abs(predicted - rows["rating"]).mean(), rel=1e-4)


@pytest.mark.parametrize("route", ["columns", "rows", "iterative"])
def test_an_svd_matches_lapack(run, tmp_path, route):
    matrix = dense(events(150, 130)) / np.arange(1, 131)
    cells = sparse.coo_array(matrix)
    rows = (
        matrix_table(matrix)
        if route == "rows"
        else pd.DataFrame({"user": cells.row, "item": cells.col, "rating": cells.data})
    )
    run("svd", input=write(rows, tmp_path / "in.parquet"), rank=3, route=route, output=tmp_path / "svd")
    np.testing.assert_allclose(read(tmp_path / "svd/spectrum")["singular_value"], np.linalg.svd(matrix)[1][:3])
