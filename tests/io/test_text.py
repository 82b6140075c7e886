"""Delimited text and JSON lines: every row is read as it was written, or an error says where and why."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mfspark import InputError
from mfspark.io import decoding
from mfspark.io.listing import DataFile
from mfspark.io.text_tables import Usage, read_text
from mfspark.options.files import FileFormat
from mfspark.storage.locations import Local
from support import Saved, events, planted, read

CLEAN = [(1, "007", 4.5), (2, "7", 0.0), (30, "#b", 3.0)]
QUICK = {"rank": 2, "max_iter": 1, "reg": 1}


@pytest.fixture
def table_of(tmp_path):
    """Reads texts as the files of one table."""

    def run(*texts, name="it's [a] file.txt", usage=None, **dialect):
        for n, text in enumerate(texts):
            (tmp_path / f"{n}{name}").write_bytes(text if isinstance(text, bytes) else text.encode())
        files = [DataFile(Local(tmp_path / f"{n}{name}"), {}) for n in range(len(texts))]
        return read_text(files, FileFormat(**dialect), usage or Usage())[1]

    return run


def triples(table):
    names = [
        next(name for name in table.column_names if name.lower().startswith(role))
        for role in (("user"), ("item", "movie"), ("rating"))
    ]
    return [tuple(row.values()) for row in table.select(names).to_pylist()]


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("user,item,rating\n1,007,4.5\n2,7,0\n30,#b,3\n", {}),
        ("\ufeffUserID;Movie_Id;RATING\r\n1;007;4,5\r\n2;7;0\r\n30;#b;3\r\n", {}),
        ("user,item,rating\r\n1,007,4.5\n2,7,0\r30,#b,3", {}),
        ('rating\tuser\titem\n"4,5"\t1\t007\n0\t2\t7\n3\t30\t#b', {}),
        ("My export\n\nuser,item,rating\n1,007,4.5\n\n2,7,0\n,,\n  \n30,#b,3\n", {}),
        ("My export,,\nuser, item, rating\n1.0, 007, 4.5\n2.0, 7, 0\n30.0, #b, 3\n", {}),
        ('user, item, rating\n1, "007" , 4.5\n2, "7", 0\n30, "#b", 3\n', {}),
        ("item,user,rating,\n007,1,4.5,\n7,2,0,\n#b,30,3,\n", {}),
        ("user,item,rating\n1,007,4.5\n2,7,0\n30,#b,3\n(3 rows)\n", {}),
        ("# user | item | rating\n# made by a, b\n1\t007\t4.5\n2\t7\t0\n30\t#b\t3\n", {}),
        ("# item,user,rating\n007,1,4.5\n7,2,0\n#b,30,3\n", {}),
        ('"user"\t"item"\t"rating"\n"1"\t1\t"007"\t4.5\n"2"\t2\t"7"\t0\n"3"\t30\t"#b"\t3\n', {}),
        ("My export,,\n,,\n1,007,4.5\n2,7,0\n30,#b,3\n", {}),
        ("user,item,rating\n1,007,4.5\nuser,item,rating\n2,7,0\n30,#b,3\n", {}),
        ("1|007|4.5\n2|7|0\n30|#b|3\n", {}),
        ("1::007::4.5::99\n2::7::0::99\n30::#b::3::99\n", {"sep": "::"}),
        ("1 007 4.5\n2 7 0\n30 #b 3\n", {"sep": " "}),
        ("   1  007  4.5 \n   2    7    0\n  30   #b    3\n", {"sep": " "}),
    ],
)
def test_text_as_people_save_it(table_of, text, dialect):
    assert triples(table_of(text, **dialect)) == CLEAN


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "cp1252"])
def test_other_encodings(table_of, encoding):
    content = "user,item\n1,café\n".encode(encoding)
    assert table_of(content, encoding=encoding).to_pylist() == [{"user": 1, "item": "café"}]
    with pytest.raises(InputError, match=r"line \d, is not utf-8.*--encoding"):
        table_of(content)


@pytest.mark.parametrize(
    ("cell", "value", "quoted"),
    [
        ('"09\\""', '09"', True),
        ('"a ""b"""', 'a "b"', True),
        ('"C:\\"', "C:\\", True),
        ('"two\nlines"', "two\nlines", True),
        ('"odd bob" smith', '"odd bob" smith', False),
        ('"heroes and ghosts', '"heroes and ghosts', False),
        ('12" mix', '12" mix', False),
    ],
)
@pytest.mark.parametrize("at", [1, 25_000])
def test_a_quote_means_the_same_early_and_late(table_of, cell, value, quoted, at):
    items = ['"b"' if quoted else "b"] * 30_000
    items[at] = cell
    rows = table_of("user\titem\tplays\n" + "".join(f"{n}\t{item}\t1\n" for n, item in enumerate(items)))
    assert len(rows) == 30_000 and rows["item"][at].as_py() == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1::2::3\n4::5::6\n", "one column.*--sep"),
        ("", "is empty"),
        ("user,item,rating\n1,2,3\n\n1,3,4,5\n2,3,4\n", "line 4, has 4 cell"),
        ("user,item,rating\n1,2,3\n2,3,4\n3,4", "line 4, has 2 cell"),
        ("1,101,102,103\n2,101,102\n3,104,105\n", "line 1, has 4 cell"),
        ('user,item\n1,"a"\n2,"b\n3,c\n', "line 3, has a quote.*--quote no"),
        ('user,item,rating\n1,a,1\n2,"b,2\n3,c,3\n4,12",4\n', "line 3, starts either.*--quote yes.*--quote no"),
        ("user,item,rating\n1,2,3\n2,2,4\nTotal,,7\n", "ends with a 'Total' row"),
        ("user,item,rating\n,,stars\n1,a,3\n2,b,4\n", "units or a second header"),
        ("user,item,User\n1,2,3\n", "repeats a name"),
        ("0,1,2\n5,3,1\n4,4,4\n", "header of numbers or data"),
    ],
)
def test_bad_text_names_its_cause(table_of, text, message):
    with pytest.raises(InputError, match=message):
        table_of(text)


def test_ids_that_only_look_alike_are_one_id(table_of):
    items = table_of("user,item\n1,café noir\n2,café\xa0noir\n3,cafe\u0301 noir\n4,a\xa0b\n")["item"]
    assert items.to_pylist() == ["café noir"] * 3 + ["a\xa0b"]


def test_the_quote_option_settles_both_readings(table_of):
    text = 'user,item,rating\n1,a,1\n2,"b,2\n3,c,3\n4,12",4\n'
    assert [len(table_of(text, quote=quote)) for quote in ("yes", "no")] == [2, 4]


@pytest.mark.parametrize(("ending", "codec"), [(".gz", "gzip"), (".zst", "zstd"), (".bz2", "bz2")])
def test_compressed_text_is_whole_or_refused(table_of, ending, codec, monkeypatch):
    with pa.CompressedOutputStream(sink := pa.BufferOutputStream(), codec) as stream:
        stream.write(planted(300, 100)[0].to_csv(index=False).encode())
    content = sink.getvalue().to_pybytes()
    assert len(table_of(content, name=ending)) == len(planted(300, 100)[0])
    for cut in len(content) // 2, len(content) - 2:
        with pytest.raises(InputError, match="cut off"):
            table_of(content[:cut], name=ending)
    monkeypatch.setattr(decoding, "MAX_BYTES", len(content))
    with pytest.raises(InputError, match="over the limit"):
        table_of(content, name=ending)


@pytest.mark.parametrize("seed", range(12))
def test_fuzzed_text_gives_the_rows_that_were_written_or_an_error(table_of, seed):
    chance, outcomes = random.Random(seed), []
    for _ in range(25):
        separator, count = chance.choice(",;\t|"), chance.choice([3, 40, 600])
        letters = "abc é" + "".join(chance.sample(['"', ",", ";", "\t", "\n", "\\", "#", "'"], chance.randrange(4)))
        rows = [(n, f"x{''.join(chance.choices(letters, k=chance.randrange(6)))}x", n % 5) for n in range(count)]
        writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=chance.choice([csv.QUOTE_ALL, 0, 0]))
        writer.writerows([("user", "item", "rating"), *rows])
        lines, strays = text.getvalue().split("\r\n"), chance.choice([0, 0, 1, 2, 3])
        for _ in range(strays):
            cells = lines[at := chance.randrange(1, count + 1)].split(separator)
            cells[n] = chance.choice(['"{}', '{}"']).format(cells[n := chance.randrange(3)])
            lines[at] = separator.join(cells)
        try:
            found = table_of("".join(line + chance.choice(["\n", "\r\n"]) for line in lines))
        except InputError as error:
            outcomes += [str(error)] * (strays == 0)
            assert "line" in str(error)
        else:
            assert len(found) == count and (strays or triples(found) == rows)
    assert all("--quote yes" in refusal for refusal in outcomes) and len(outcomes) <= 2


def test_chunks_share_the_first_header_and_empty_ones_are_skipped(table_of):
    rows = table_of("", "item,user,rating\n007,1,4.5\n", "7,2,0\n", "", "User,Rating,Item\n30,3,#b\n")
    assert triples(rows) == CLEAN
    with pytest.raises(InputError, match="has columns"):
        table_of("user,item,rating\n1,2,3\n", "who,what,stars\n1,2,3\n")


@pytest.mark.parametrize(("header", "names"), [("0,1,2", "012"), (",0,1", "_01"), ("2019,2020,2021", "222")])
def test_a_header_of_numbers_is_no_row(table_of, header, names):
    rows = table_of(f"{header}\n0.5,1.5,2.5\n1.5,3,4\n", usage=Usage(layout="matrix"))
    assert len(rows) == 2 and "".join(name[0] for name in rows.column_names) == names


@pytest.mark.parametrize(
    ("text", "ids"), [("ann\nbob\n", ["ann", "bob"]), ("userId\nann\n", ["ann"]), ("who\n5\n", [5])]
)
def test_a_list_of_ids_keeps_its_first(table_of, text, ids):
    assert table_of(text, usage=Usage(layout="list"))[0].to_pylist() == ids


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("als", "user,item,rating\n", {}, "no usable rows"),
        ("als", "t\n\nuser,item,rating\n1,good,2\n\n1,3,good\n", {}, r"'good' \(.*in, line 6\), which is not a plain"),
        ("als", 'user,item,rating\n1,2,"1,234"\n1,3,4\n', {}, "line 2.*thousands or decimals"),
        ("als", "user;item;rating\n1;2;1,5\n1;3;4.25\n", {}, "line 3.*thousands or decimals"),
        ("als", "who,what,rating\n1,2,3\n", {}, "--user-col from: who, what, rating"),
        ("als", "userId,customer,item,rating\n1,1,2,3\n", {}, "Several columns could be the user"),
        ("als", "1,10,,964982703\n2,11,,964982704\n", {}, "2 missing rating"),
        ("als", "PAR1 and then nothing", {}, "not a whole Parquet file"),
        ("als", "1,10,964982703\n2,11,964982704\n", {"feedback": "implicit"}, "--rating-col none.*looks like times"),
        ("als", "5,3,0,1,4\n4,0,0,1,2\n", {}, "5 columns, so it could be a matrix"),
        ("als", "0.5,3,1\n4.5,2,0\n", {}, "fractions"),
        ("als", "".join(f"{n},{100 + n},{102 + n}\n" for n in range(1, 20)), {}, "list of items"),
        ("pca", "170,65,30\n181,80,41\n165,55,22\n", {"rank": 1}, "Say where the matrix is"),
        ("pca", "a;b\n1,56;3.143\n1,01;950\n", {"rank": 1, "columns": "*"}, "'3.143'.*thousands or decimals"),
        ("pca", "customer_id,a,b\n1,2,3\n2,5,1\n", {"rank": 1, "columns": "*"}, "an id or a feature"),
        ("als", '{"user": 1, "item": 2}\n{"user": 1, "item"\n', {"format": "json"}, "line 2, is not JSON"),
        ("als", '{"user": 1, "item": 2}\n\n{"user": 1, "item": "a"}\n', {"format": "json"}, "line 3, is not JSON"),
    ],
)
def test_a_job_stops_where_text_has_no_reading_or_two(job, tmp_path, name, text, options, message):
    (tmp_path / "in").write_text(text)
    with pytest.raises(InputError, match=message):
        job(name, input=tmp_path / "in", output=tmp_path / "model", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_headerless_file_keeps_its_roles_from_the_fit_to_the_lists(job, tmp_path):
    rows = events().assign(user=lambda rows: "A" + rows["user"].astype(str), kind="play")
    rows[["item", "user", "kind", "rating"]].to_csv(source := tmp_path / "in.csv", header=False, index=False)
    roles = {"user_col": "column1", "item_col": "column0", "rating_col": "column3", "feedback": "implicit", "alpha": 1}
    where = "column2 = 'play' AND column3 > 1 AND rating < 9"
    report = job("als", input=source, output=tmp_path / "model", where=where, **roles, **QUICK)
    assert report["rows"]["used"] == rows["rating"].between(2, 8).sum()
    job("recommend", model=tmp_path / "model", history=source, output=tmp_path / "lists")
    lists = read(tmp_path / "lists")
    assert set(lists["user"]) == set(rows["user"]) and lists.merge(rows, on=["user", "item"]).empty


@pytest.mark.parametrize("where", [{}, {"where": "version > 1"}])
def test_columns_that_pass_through_come_back_as_they_were_typed(job, tmp_path, where):
    extra = {"phone": "+4420794600", "version": "1.10", "code": "1E5", "country": "NA", "day": "13/01/2026"}
    planted()[0].assign(**extra, count=7).to_csv(source := tmp_path / "in.csv", index=False)
    job("split", input=source, output=tmp_path / "parts", **where)
    job("als", input=source, output=tmp_path / "model", **QUICK)
    job("predict", input=source, model=tmp_path / "model", output=tmp_path / "scored", **where)
    for rows in read(tmp_path / "parts/test"), read(tmp_path / "scored"):
        assert rows[[*extra, "count"]].drop_duplicates().to_dict("records") == [extra | {"count": 7}]
        assert rows["rating"].dtype == float


def test_the_pandas_index_is_no_feature_and_booleans_stay_booleans(job, tmp_path):
    rows = pd.DataFrame({"a": [1, 2, 4], "b": [0.5, 0.1, 9], "is_bot": [False, False, True]})
    rows.to_csv(tmp_path / "in.csv")
    options = {"input": tmp_path / "in.csv", "rank": 1, "output": tmp_path / "model", "overwrite": True}
    assert job("pca", exclude="is_bot", where="NOT is_bot", **options)["shape"] == [2, 2]
    assert job("pca", columns="*", **options)["shape"] == [3, 3]


def test_every_format_on_any_file_system_gives_one_model(spark, job, tmp_path, mount):
    rows = planted()[0].assign(user=lambda rows: rows["user"].astype("uint64") + 2**63, land="Ö %")
    rows = rows.assign(
        rating=rows["rating"].round(2), item=(np.datetime64("2026-01-01") + rows["item"].to_numpy()).astype(str)
    )
    rows.to_parquet(mount / "formats.parquet")
    rows.to_json(mount / "formats.jsonl.gz", orient="records", lines=True)
    frame = spark.read.parquet(str(mount / "formats.parquet"))
    frame.write.partitionBy("land").orc(str(mount / "formats-orc"))
    frame.repartition(3).write.partitionBy("land").csv(str(mount / "formats-csv"), header=True)
    job("als", input=mount / "formats.parquet", output=tmp_path / "expected", **QUICK)
    expected = Saved.at(tmp_path / "expected")
    for name in "formats.jsonl.gz", "formats-orc", "formats-csv":
        source = f"viewfs://tests/data/{name}"
        job("als", input=source, where="land = 'Ö %'", output=tmp_path / name, **QUICK)
        found = Saved.at(tmp_path / name)
        assert found.users["id"].map(int).tolist() == expected.users["id"].map(int).tolist()
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
