"""The public functions have real signatures, name keywords in their errors, and return their reports."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import mfspark
from mfspark import InputError
from mfspark.cli.catalog import JOBS
from support import events


@pytest.mark.parametrize("name", [name for name, job in JOBS.items() if job.function and name != "versions"])
def test_each_option_of_a_job_is_a_documented_keyword_of_its_function(name):
    job = JOBS[name]
    owner = next(one for one in (mfspark, mfspark.Recommender, mfspark.Decomposition) if hasattr(one, job.function))
    function = getattr(owner, job.function)
    parameters = inspect.signature(function).parameters
    for field in job.options.fields():
        assert (parameters[field.name].kind.name, parameters[field.name].default) == ("KEYWORD_ONLY", field.default)
        assert f"\n  {field.name}: " in function.__doc__
    assert "--" not in function.__doc__ and job.function in dir(owner)


@pytest.mark.slow
def test_mypy_knows_the_keywords_and_the_results(tmp_path):
    lines = [
        "import mfspark; from pyspark.sql import DataFrame",
        "def job(rows: DataFrame) -> None:",
        "    mfspark.fit_als(rows, rank=3, feedback='implicit').recommend(rows, top=3).report['users']",
        "    mfspark.fit_als(rows, rnak=3)",
        "    mfspark.fit_als(rows).similar(of='films')",
        "    mfspark.fit_pca(rows, rank=2).recommend()",
    ]
    (tmp_path / "job.py").write_text("\n".join(lines))
    found = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "job.py"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    errors = [line for line in found.stdout.splitlines() if ": error:" in line and "job.py" in line]
    assert [line.split(":")[1] for line in errors] == ["4", "5", "6"] and "rnak" in errors[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maxIter": 3}, "Did you mean max_iter"),
        ({"max_iter": 0}, "^max_iter must be greater than or equal to 1, not 0"),
        ({"rank": True}, "^rank must be a valid integer"),
        ({"window": "3d"}, "^window needs time_col as well"),
        ({"preset": "mllib", "feedback": "full"}, "use preset='mllib' with"),
    ],
)
def test_errors_name_the_keyword(options, message):
    with pytest.raises(InputError, match=message):
        mfspark.fit_als(None, **options)


def test_results_carry_their_reports(spark):
    rows = spark.createDataFrame(events())
    with pytest.raises(InputError, match="Choose feedback='implicit'"):
        mfspark.fit_als(rows)
    model = mfspark.fit_als(ratings=rows, feedback="implicit", rank=2, reg=1, alpha=1, max_iter=1)
    lists = model.recommend(rows, top=2)
    assert lists.report["recommendations"] == lists.count() == 600 and model.similar().report["listed"] == 80
    assert mfspark.gram(rows, top=1).report["compared"] == 80
    with pytest.raises(InputError, match="Spark Connect"):
        mfspark.load(type("SparkSession", (), {"__module__": "pyspark.sql.connect.session"})(), "model")
