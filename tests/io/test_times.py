"""A column of times has one reading, however its rows are batched."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mfspark import InputError
from mfspark.io.inference import TimeEvidence
from mfspark.io.spellings import instants
from support import events, read, write

TIMES = pd.Series(pd.date_range("2026-01-01", periods=400, freq="5h"))


def microseconds(column, given=None, batch=7):
    parts = [column[lo : lo + batch] for lo in range(0, len(column), batch)]
    spelling = sum((TimeEvidence.of(part, "t", given) for part in parts), TimeEvidence()).spelling(
        "t", repr, given, True
    )
    return pd.to_datetime(pa.concat_arrays([instants(part, spelling, "t") for part in parts]).to_pandas(), unit="us")


@pytest.mark.parametrize(
    ("spelling", "exact_to"),
    [
        *[(spelling, "h") for spelling in ("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y-%m-%dT%H:%M:%SZ")],
        *[
            (spelling, "h")
            for spelling in ("%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%Y/%m/%d %H:%M", "%Y-%m-%d %H:%M:%S UTC")
        ],
        *[(spelling, "D") for spelling in ("%Y%m%d", "%d.%m.%Y", "%B %d, %Y", "%d-%b-%y")],
        ("%Y%m", "M"),
    ],
)
def test_each_spelling_as_text_and_as_numbers(spelling, exact_to):
    text = pa.array(TIMES.dt.strftime(spelling), pa.string())
    for column in [text, *(text.cast(kind) for kind in ("int64", "float64") if text[0].as_py().isdecimal())]:
        assert microseconds(column).tolist() == TIMES.dt.to_period(exact_to).dt.start_time.tolist()


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_counts_since_1970(unit):
    assert microseconds(pa.array(TIMES.astype(f"datetime64[{unit}]").astype("int64"))).tolist() == TIMES.tolist()


@pytest.mark.parametrize(("spelling", "stray"), [("%Y%m%d", "0"), ("%Y%m%d", "20260231"), ("%d/%m/%Y", "31/02/2026")])
def test_a_stray_value_is_missing_and_changes_no_other(spelling, stray):
    found = microseconds(pa.array([stray, *TIMES.dt.strftime(spelling)]))
    assert pd.isna(found[0]) and found[1:].tolist() == TIMES.dt.floor("D").tolist()


@pytest.mark.parametrize(
    ("values", "message", "given", "first"),
    [
        (["01/02/2026", "03/04/2026"], "day-first or month-first", "%m/%d/%Y", "2026-01-02"),
        ([46082, 46090], "spreadsheet's days", "spreadsheet", "2026-03-01"),
        ([1, 2, 700], "could count seconds, days", "days", "1970-01-02"),
        ([260301, 260302], "could count", "%y%m%d", "2026-03-01"),
        (["2026 day 60", "2026 day 61"], "any known spelling", "%Y day %j", "2026-03-01"),
    ],
)
def test_what_has_two_readings_or_none_takes_a_format(values, message, given, first):
    with pytest.raises(InputError, match=message):
        microseconds(pa.array(values))
    assert microseconds(pa.array(values), given)[0] == pd.Timestamp(first)


@pytest.mark.parametrize("values", [["13/01/2026", "01/13/2026", "14/01/2026"], [20260301, 20260302, 1772323200]])
def test_a_column_of_two_spellings_is_refused(values):
    with pytest.raises(InputError, match="don't fit the column's other times"):
        microseconds(pa.array(values))


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%d/%m/%Y"])
@pytest.mark.parametrize("where", [{}, {"where": "true"}])
def test_windows_and_splits_agree_on_every_path(job, tmp_path, spelling, where):
    rows = events()
    day = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(len(rows)) * 40 // len(rows), "D")
    rows = rows.assign(ts=day.strftime(spelling), user=rows["user"].astype(float))
    rows.loc[len(rows) - 1, "ts"], rows.loc[len(rows) - 2, "user"] = "0", None
    options = {"input": write(rows, tmp_path / "in.parquet", row_group_size=100), "time_col": "ts", **where}
    report = job("als", window="10d", output=tmp_path / "model", feedback="full", reg=1, rank=1, **options)
    dropped = {"missing_time": 1, "missing_user": 1, "outside_window": (day < "2026-01-31").sum()}
    assert report["rows"]["dropped"] == dropped
    job("split", test_fraction=0.25, output=tmp_path / "parts", **options)
    expected = rows[:-2][day[:-2] >= "2026-01-31"].sort_values(["user", "item"], ignore_index=True)
    pd.testing.assert_frame_equal(read(tmp_path / "parts/test", "user", "item"), expected)
