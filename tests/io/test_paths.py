"""A table gives the same rows when tasks read its files, with --where, as a DataFrame and as on executors."""

import datetime as dt
import decimal
import json
import random
import uuid

import numpy as np
import pyarrow as pa
import pytest

from mfspark.engines.registry import open_engine
from mfspark.errors import InputError
from mfspark.io import parquet
from mfspark.io.sources import open_table
from mfspark.io.table import BATCH_BYTES, Table
from mfspark.options.files import FileFormat
from support import planted, read, stacked, write

QUICK = {"rank": 2, "max_iter": 1, "reg": 1}
COLUMNS = {
    "map": pa.array([[("k", 1)]], pa.map_(pa.large_string(), pa.uint8())),
    "half": pa.array(np.float16([1.5])),
    "clock": pa.array([dt.time(1, 2, 3)]),
    "short clock": pa.array([dt.time(1, 2, 3)], pa.time32("ms")),
    "naive": pa.array([1772937000123456789], pa.timestamp("ns")),  # This hour doesn't exist in the session's zone.
    "zoned": pa.array([1772937000123456789], pa.timestamp("ns", "Europe/Paris")),
    "times": pa.array([[1772937000123456789]], pa.list_(pa.timestamp("ns"))),
    "day": pa.array([dt.date(2026, 3, 1)], pa.date64()),
    "length": pa.array([5], pa.duration("s")),
    "kind": pa.array(["a"]).dictionary_encode(),
    "price": pa.array([decimal.Decimal("1.25")]),
    "wide": pa.array([decimal.Decimal("1.25")], pa.decimal256(50, 2)),
    "big": pa.array([2**64 - 1], pa.uint64()),
    "uuid": pa.array([uuid.UUID(int=7).bytes], pa.uuid()),
    "dotted.name": pa.array([[1.0]], pa.list_(pa.float32(), 1)),
    "nested": pa.array([{"a": [1], "b": "x"}]),
    "nothing": pa.nulls(1),
    "no tags": pa.array([[]]),
}
if int(pa.__version__.partition(".")[0]) >= 21:
    COLUMNS |= {"bytes": pa.array([b"\xff"], pa.binary_view()), "text": pa.array(["é"], pa.string_view())}
FOLDERS = [["007", "7"], ["%C3%96sterreich", "a%2Fb", "x y+z"], ["2026-01-02", "0000-00-00"], ["2026-01-02"]]
FOLDERS += [["1", "__HIVE_DEFAULT_PARTITION__"]]


def rows_of(spark, table):
    with open_engine(spark) as engine:
        return engine.fetch(table).sort_by("n").to_pylist()


@pytest.mark.parametrize("seed", range(len(COLUMNS) // 2))
def test_random_tables_give_the_same_rows_on_every_path(spark, tmp_path, request, seed):
    chance, folders = random.Random(seed), FOLDERS[seed % len(FOLDERS)]
    for n, folder in enumerate(folders * 2):
        names = [*list(COLUMNS)[2 * seed : 2 * seed + 2], *chance.sample(["kind", "price", "naive"], 1)]
        number = pa.array([n], chance.choice([pa.int8(), pa.int32(), pa.int64()]))
        write({"n": number, **{name: COLUMNS[name] for name in names}}, tmp_path / f"part={folder}/{n}.parquet")
    direct = open_table(spark, str(tmp_path), FileFormat())
    expected = rows_of(spark, direct)
    assert direct.pieces and [row["n"] for row in expected] == list(range(2 * len(folders)))
    assert rows_of(spark, open_table(spark, str(tmp_path), FileFormat(), where="true")) == expected
    assert rows_of(spark, Table.of(direct.frame)) == expected
    request.getfixturevalue("as_on_a_cluster")
    assert rows_of(spark, open_table(spark, str(tmp_path), FileFormat())) == expected


def test_partition_values_mean_what_their_writer_meant(job, tmp_path):
    rows = planted()[0].assign(country=lambda rows: np.where(rows["user"] % 2, "Österreich", "007"))
    rows.to_parquet(tmp_path / "in", partition_cols=["country"])
    for country in "Österreich", "007":
        report = job("als", input=tmp_path / "in", where=f"country = '{country}'", output=tmp_path / country, **QUICK)
        assert report["rows"]["used"] == (rows["country"] == country).sum()


def test_an_unused_column_that_spark_cannot_read_does_no_harm_in_a_large_table(spark, job, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_ON_DRIVER", 0)
    rows = planted()[0].assign(half=np.float16(1), clock=dt.time(1))
    if spark.version.startswith("3."):
        with pytest.raises(InputError, match="Write it as float32"):
            job("als", input=write(rows, tmp_path / "half.parquet"), where="true", output=tmp_path / "model")
        rows = rows.drop(columns="half")
    report = job("als", input=write(rows, tmp_path / "in.parquet"), where="true", output=tmp_path / "model", **QUICK)
    assert report["rows"]["used"] == len(rows)


@pytest.mark.parametrize("where", [{}, {"where": "true"}])
def test_a_file_that_spark_would_hide_is_read(job, tmp_path, where):
    source = write(planted()[0], tmp_path / "_in.parquet")
    assert job("als", input=source, output=tmp_path / "model", **QUICK, **where)["rows"]["used"] == len(planted()[0])


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_rows_with_no_id_are_named_by_their_place_in_the_files(job, tmp_path, request, form):
    matrix = np.random.default_rng(0).normal(size=(60, 2))
    for name, part in zip("abc", np.split(matrix, [5, 45]), strict=True):  # Spark reads the largest file first.
        rows = pa.table({"p": part[:, 0], "q": part[:, 1]})
        path = write(rows, tmp_path / f"in+%41/{name}.{form}")
        if form == "csv":
            rows.to_pandas().to_csv(path, index=False)

    def check(**where):
        job("svd", input=tmp_path / "in+%41", columns="*", rank=2, output=tmp_path / "svd", overwrite=True, **where)
        u, v, spectrum = (read(tmp_path / "svd" / name) for name in ("u", "v", "spectrum"))
        np.testing.assert_allclose(stacked(u) * spectrum["singular_value"].to_numpy() @ stacked(v).T, matrix[u["id"]])

    check(), check(where="p > 0")
    request.getfixturevalue("as_on_a_cluster")
    check()


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_files_that_databricks_left_uncommitted_or_replaced_are_skipped(spark, tmp_path, pattern):
    names = [f"part-00000-tid-{n}-abc-1-c000.snappy.parquet" for n in range(4)]
    for n, name in enumerate(names):
        write({"n": [n]}, tmp_path / name)
    for n in 1, 2, 3:  # The markers of the first have been vacuumed.
        (tmp_path / f"_started_{n}").touch()
    (tmp_path / "_committed_1").write_text(json.dumps({"added": [names[1]], "removed": []}))
    (tmp_path / "_committed_2").write_text(json.dumps({"added": [names[2]], "removed": [names[1]]}))
    assert rows_of(spark, open_table(spark, str(tmp_path / pattern), FileFormat())) == [{"n": 0}, {"n": 2}]


def test_long_ids_that_repeat_still_come_in_small_batches(spark, tmp_path):
    ids = pa.array([f"{n:01000}" for n in range(50)]).take(np.arange(100_000) % 50)
    pieces = open_table(spark, str(write({"id": ids}, tmp_path / "in.parquet")), FileFormat()).pieces
    assert max(batch.nbytes for piece in pieces for batch in piece.batches(["id"])) < 1.1 * BATCH_BYTES
