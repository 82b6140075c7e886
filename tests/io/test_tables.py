"""Tables as people have them, and bad ones."""

import datetime as dt
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mfspark import InputError
from mfspark.engines.registry import open_engine
from mfspark.io.sources import open_table
from mfspark.io.table import BATCH_BYTES, Table
from mfspark.options.files import FileFormat
from support import Saved, events, planted, write

QUICK = {"rank": 2, "max_iter": 1, "reg": 1}


def test_a_csv_from_pandas_keeps_its_booleans_and_its_index_out_of_the_matrix(job, tmp_path):
    pd.DataFrame({"a": [1, 2, 4], "b": [0.5, 0.1, 9], "is_bot": [False, False, True]}).to_csv(tmp_path / "in.csv")
    report = job(
        "pca", input=tmp_path / "in.csv", exclude="is_bot", where="NOT is_bot", rank=1, output=tmp_path / "model"
    )
    assert report["shape"] == [2, 2]


def test_both_readers_give_the_same_rows_for_awkward_parquet(spark, tmp_path):
    moment = pd.Timestamp("2026-03-08 02:30:00.123456789")  # This hour doesn't exist in the session's zone.
    shared = {
        "naive": pa.array([moment], pa.timestamp("ns")),
        "zoned": pa.array([moment], pa.timestamp("ns", "Europe/Paris")),
        "kind": pa.array(["a"]).dictionary_encode(),
        "price": [decimal.Decimal("1.25")],
        "flag": [True],
        "big": pa.array([2**64 - 1], pa.uint64()),
        "dotted.name": pa.array([[1.0]], pa.list_(pa.float32(), 1)),
    }
    write({"user": pa.array([1], pa.int32()), "rating": [4], **shared}, tmp_path / "item=007/day=2026-01-02/a.parquet")
    write(
        {"user": [2**40], "rating": [0.5], "extra": ["x"], **shared}, tmp_path / "item=a%2Fb/day=2026-01-03/b.parquet"
    )
    (tmp_path / "_SUCCESS").touch()
    table = open_table(spark, str(tmp_path), FileFormat())
    with open_engine(spark) as engine:
        direct, through_spark = (engine.fetch(own).sort_by("user") for own in (table, Table.of(table.frame)))
    assert table.pieces and direct.to_pylist() == through_spark.to_pylist()
    assert direct.select(["user", "item", "rating", "extra"]).to_pydict() == {
        "user": [1, 2**40],
        "item": ["007", "a/b"],
        "rating": [4, 0.5],
        "extra": [None, "x"],
    }
    assert direct["naive"][0].as_py() == dt.datetime(2026, 3, 8, 2, 30, 0, 123456)


def test_globs_catalog_tables_and_other_file_systems_give_one_model(spark, job, tmp_path, mount):
    rows = planted()[0]
    for n, part in enumerate((rows[:900], rows[900:])):
        write(part, mount / f"ratings/part-{n}.parquet")
    spark.createDataFrame(rows).createOrReplaceTempView("planted")
    job("als", input=mount / "ratings", output=tmp_path / "expected", **QUICK)
    for source in (
        mount / "ratings/part-{0,1}*",
        "table:planted",
        "viewfs://tests/data/ratings",
        "viewfs://tests/data/ratings/*",
    ):
        job(
            "als",
            input=source,
            output="viewfs://tests/data/model",
            report="viewfs://tests/data/run.json",
            overwrite=True,
            **QUICK,
        )
        np.testing.assert_allclose(Saved.at(mount / "model").scores, Saved.at(tmp_path / "expected").scores, atol=1e-6)
    assert '"ok"' in (mount / "run.json").read_text()


def test_every_row_is_used_or_counted(job, tmp_path):
    rows = {
        "user": [1.0, np.nan, None, 2, 2, 3, 3, -0.0, 0.0],
        "item": ["a", "a", None, "", "b", "a", "b", "a", "b"],
        "rating": [0, 1, 1, 1, None, np.inf, np.nan, 5, 2],
    }
    report = job("als", input=write(rows, tmp_path / "in.parquet"), output=tmp_path / "model", **QUICK)
    dropped = {"missing_user": 2, "missing_item": 1, "missing_rating": 2, "infinite_rating": 1}
    assert report["rows"] == {"read": 9, "used": 3, "dropped": dropped, "repeats": 0}
    assert (report["users"], Saved.at(tmp_path / "model").document["range"]) == (2, [0, 5])


@pytest.mark.parametrize(
    "spelling",
    [
        lambda times: times,
        lambda times: times.dt.date,
        lambda times: times.astype("datetime64[s]").astype("int64"),
        lambda times: times.astype("datetime64[ms]").astype("int64"),
        lambda times: times.dt.strftime("%Y%m%d").astype(int),
        lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda times: times.dt.strftime("%d/%m/%Y %H:%M"),
        lambda times: times.dt.strftime("%m/%d/%Y"),
    ],
)
def test_a_window_of_weighted_events(job, tmp_path, spelling):
    rows = events().drop(columns="rating")
    day = np.arange(len(rows)) % 30
    rows = rows.assign(
        type=np.where(day % 3, "view", "Buy"),
        ts=spelling(pd.Series(pd.Timestamp("2026-01-01 12:00") + pd.to_timedelta(day, "D"))),
    )
    options = {
        "input": write(rows, tmp_path / "in.parquet"),
        "output": tmp_path / "model",
        "overwrite": True,
        "alpha": 1,
        **QUICK,
    }
    reading = {"event_col": "type", "event_weights": "view=1,buy=5", "time_col": "ts", "window": "10d"}
    assert job("als", **reading, **options)["rows"]["used"] == (day >= 20).sum()
    report, kept = job("als", as_of="2026-01-15", **reading, **options), (day >= 5) & (day < 15)
    assert report["rows"]["dropped"] == {"outside_window": (~kept).sum()}
    scores = Saved.at(tmp_path / "model").scores
    plain = rows[kept].assign(rating=np.where(day[kept] % 3, 1.0, 5.0))[["user", "item", "rating"]]
    job("als", feedback="implicit", count_weight=1, **options | {"input": write(plain, tmp_path / "plain.parquet")})
    np.testing.assert_allclose(scores, Saved.at(tmp_path / "model").scores, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event_col": "type", "event_weights": "view=1"}, "event type 'buy'"),
        ({"time_col": "day", "window": "3d"}, "day-first or month-first"),
        ({"time_col": "serial", "window": "3d"}, "spreadsheet's days"),
        ({"rating_col": "type"}, "not a plain number"),
        ({"rating_col": "ratng"}, "Did you mean rating"),
        ({"user_col": "item"}, "both the user and the item"),
        ({"user_col": "tags"}, "can't be an id"),
        ({"where": "nothing > 1"}, "--where"),
        ({"where": "rating > 9"}, "no usable rows"),
        ({"input": "table:absent"}, "Can't open table:absent"),
        ({"input": "absent.parquet"}, "There is nothing at"),
        ({"input": "nowhere://host/data"}, "connector"),
    ],
)
def test_bad_input_names_its_cause(job, tmp_path, options, message):
    rows = {
        "user": [1, 2],
        "item": [1, 2],
        "rating": [1, 2],
        "type": ["view", "buy"],
        "day": ["01/02/2026"] * 2,
        "tags": [[1], [2]],
        "serial": [46082, 46090],
    }
    with pytest.raises(InputError, match=message):
        job("als", **{"input": write(rows, tmp_path / "in.parquet"), "output": tmp_path / "model", **options})


@pytest.mark.parametrize("where", [{}, {"where": "rating > -99"}])
def test_damage_inside_a_file_is_bad_input(job, tmp_path, where):
    content = bytearray((path := write(planted()[0], tmp_path / "in.parquet")).read_bytes())
    content[4:3000] = bytes(2996)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"in\.parquet"):
        job("als", input=path, output=tmp_path / "model", **where)


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("part", ["", "data", "data/*.parquet"])
def test_table_formats_are_never_read_as_plain_parquet(job, tmp_path, log, part):
    write(planted()[0], tmp_path / "table/data/a.parquet")
    write({"x": [1]}, tmp_path / "table" / log)
    with pytest.raises(InputError, match="deleted rows"):
        job("als", input=tmp_path / "table" / part, output=tmp_path / "model")


def test_real_orders_as_pandas_saved_them(job, shared_data, tmp_path):
    options = {
        "rating_col": "Quantity",
        "feedback": "implicit",
        "alpha": 1,
        "overwrite": True,
        "output": tmp_path / "model",
        **QUICK,
    }
    report = job("als", input=shared_data / "online-retail/transactions.parquet", **options)
    assert (report["rows"]["read"], report["rows"]["dropped"]) == (541_909, {"missing_user": 135_080})
    days = job("als", input=shared_data / "online-retail/csv", where="InvoiceDate < '2010-12-03'", **options)
    same = job(
        "als", input=shared_data / "online-retail/transactions.parquet", where="InvoiceDate < '2010-12-03'", **options
    )
    assert days["rows"] == same["rows"] and days["sweeps"][0]["loss"] == pytest.approx(same["sweeps"][0]["loss"])


@pytest.mark.parametrize("sizes", [[3] * 200, [0, 500, 0, 1, 1, 0], [1] * 40 + [400, 0], [0]])
def test_small_row_groups_are_read_together_and_once_each(spark, tmp_path, sizes):
    rows, starts = pa.table({"n": np.arange(sum(sizes))}), np.cumsum([0, *sizes])
    with pq.ParquetWriter(tmp_path / "rows.parquet", rows.schema) as writer:
        for start, size in zip(starts, sizes, strict=False):
            writer.write_table(rows.slice(start, size))
    table = open_table(spark, str(tmp_path / "rows.parquet"), FileFormat())
    assert len(table.pieces) <= 17
    with open_engine(spark) as engine:
        assert engine.fetch(table) == rows


@pytest.mark.parametrize("group_rows", [100, 20_000])
def test_rows_that_compress_well_still_come_in_small_batches(spark, tmp_path, group_rows):
    zeros = pa.ListArray.from_arrays(np.arange(20_001, dtype=np.int32) * 1000, np.zeros(20_000_000, np.float32))
    path = write(pa.table({"x": zeros}), tmp_path / "rows.parquet", row_group_size=group_rows)
    pieces = open_table(spark, str(path), FileFormat()).pieces
    sizes = [batch.nbytes for piece in pieces for batch in piece.batches(["x"])]
    assert sum(sizes) > 4 * BATCH_BYTES and max(sizes) < 1.1 * BATCH_BYTES


@pytest.mark.parametrize("options", [{}, {"where": "user > 0"}], ids=["read by Arrow", "read by Spark"])
def test_two_columns_of_one_name_are_refused(job, tmp_path, options):
    rows = pa.table([[1, 2], [1, 2], [4.0, 5.0], [1.0, 2.0]], ["user", "item", "rating", "rating"])
    pq.write_table(rows, tmp_path / "rows.parquet")
    with pytest.raises(InputError, match="2 columns named 'rating'"):
        job("als", input=tmp_path / "rows.parquet", output=tmp_path / "model", **QUICK, **options)
