"""Options, exit statuses and reports."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

import mfspark
from mfspark import InputError
from mfspark.cli.catalog import JOBS
from mfspark.cli.parsing import parse
from mfspark.progress import log
from support import Saved, planted, write

ROOT = Path(__file__).parents[2]


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "mfspark", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("name", JOBS)
def test_every_job_has_help_a_valid_example_and_an_entry_point(name, capsys):
    assert parse([name, *JOBS[name].example.split()]).fault is None
    with pytest.raises(SystemExit):
        parse([name, "--help"])
    assert f"mfspark {name} {JOBS[name].example}" in capsys.readouterr().out
    assert f'main("{name}")' in (ROOT / "jobs" / f"{name}.py").read_text()


def test_help_and_version_load_nothing_heavy():
    code = "import sys, mfspark.cli.main; print({'numpy', 'pyspark', 'pyarrow', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
    assert command("--version").stdout == f"mfspark {mfspark.__version__}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("asl", "Did you mean als"),
        ("als --input a --output b --rnak 3", "Did you mean --rank"),
        ("als --input a", "needs --output"),
        ("als --input a --output b --rank 0", "--rank must be greater than or equal to 1"),
        ("als --input a --output b --reg nan", "or be 'auto', not 'nan'"),
        ("als --input a --output b --window 9d", "--window needs --time-col"),
        ("als --input a --output b --user-reg 1", "--item-reg"),
        ("pca --input a --output b", "exactly one of --rank"),
        ("retrain --input a --store b --whiten", "--whiten doesn't apply"),
    ],
)
def test_a_bad_command_line_exits_2_with_one_message(line, message):
    result = command(*line.split())
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and message in result.stderr


def test_the_command_line_wins_over_the_config(job, tmp_path):
    source = write(planted()[0], tmp_path / "in.parquet")
    (config := tmp_path / "als.toml").write_text(f'input = "{source}"\nrank = 2\nmax-iter = 3\ntol = 0\n')
    report = job("als", config=config, rank=5, output=tmp_path / "model")
    assert (report["rank"], len(report["sweeps"])) == (5, 3)
    config.write_text('master = "local[1]"\nconf = ["a=1", "b=2"]')
    command = parse(["demo", "--config", config, "--conf", "b=3"])
    assert (command.master, command.conf) == ("local[1]", {"a": "1", "b": "3"})
    config.write_text(f'rnak = 2\nreport = "{tmp_path}/run.json"')
    with pytest.raises(InputError, match=r"unknown key 'rnak'\. Did you mean rank"):
        job("als", config=config)
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "failed"


@pytest.mark.parametrize(
    ("url", "masked"),
    [
        ("ftp://me:secret@host/m", "ftp://***@host/m"),
        ("ftp://me:p@ss@host/m", "ftp://***@host/m"),
        ("https://token@host/m", "https://***@host/m"),
        ("wasbs://box@shop.net/m?sv=2026&sig=a%2Fb", "wasbs://box@shop.net/m?sv=***&sig=***"),
        ("hdfs://node:8020/user/me@example.com/day=1/part-?", "hdfs://node:8020/user/me@example.com/day=1/part-?"),
    ],
)
def test_secrets_in_urls_are_masked_and_nothing_else(caplog, url, masked):
    log.warning("Wrote %s.", url)
    assert caplog.messages == [f"Wrote {masked}."] == [str(InputError(f"Wrote {url}."))]


@pytest.mark.parametrize("config", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.name)
def test_the_example_settings_are_valid(config):
    assert parse([config.stem.partition("-")[0], "--config", config]).fault is None


@pytest.mark.parametrize(
    "source", ["nowhere://key:hunter2-hunter2@host/x", "/hunter2-hunter2", "a://me:p/ssw0rd@host/x"]
)
def test_a_failure_is_reported_without_credentials(job, tmp_path, source):
    with pytest.raises(InputError):
        job("als", input=source, output=tmp_path / "model", report=tmp_path / "run.json")
    text = (tmp_path / "run.json").read_text()
    assert json.loads(text)["status"] == "failed" and "***" in text and "hunter2" not in text and "ssw0rd" not in text


@pytest.mark.slow
def test_spark_submit_trains_and_rejects_without_noise(tmp_path):
    submit = [Path(pyspark.__file__).parent / "bin/spark-submit", "--master", "local[2]"]
    source, env = (
        write(planted()[0], tmp_path / "in.parquet"),
        os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"},
    )
    job = [ROOT / "jobs/retrain.py", "--input", source, "--store", tmp_path / "store", "--rank", "3"]
    result = subprocess.run([*submit, *job, "--report", tmp_path / "run.json"], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    assert Saved.at(json.loads((tmp_path / "run.json").read_text())["path"]).X.shape == (120, 3)
    rejected = command("retrain", *job[1:], "--where", "user < 9")
    assert (rejected.returncode, rejected.stderr.count("\n")) == (3, 1) and "Rejected" in rejected.stderr


def test_the_demo_runs_the_whole_pipeline(job, tmp_path, capsys):
    report = job("demo", output=tmp_path / "demo")
    assert report["metrics"]["rmse"] < 0.9 * report["baseline"]["rmse"]
    assert report["metrics"]["ndcg"] > 2 * max(report["baseline"]["ndcg"], report["against"]["ndcg"])
    assert "because of" in capsys.readouterr().out and (tmp_path / "demo/report.html").exists()
