"""The --report file."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from mfspark.cli.parsing import report_path
from mfspark.errors import InputError, RejectedError, without_passwords
from mfspark.io.locations import Local, Location, locate
from mfspark.io.outputs import MODEL_FILE, is_report
from mfspark.io.session import without_secrets


def write_report(
    spark: SparkSession | None,
    arguments: Sequence[Any],
    status: str,
    error: str | None,
    seconds: float,
    outcome: dict[str, Any],
) -> dict[str, Any]:
    fields = {"status": status, "error": error, "job": str(arguments[0]) if arguments else None, "seconds": seconds}
    text = without_passwords(json.dumps(fields | outcome, indent=2))
    if target := report_path(arguments):
        file = report_file(spark, target)
        try:
            file.write(text.encode() + b"\n")
        except (OSError, Py4JError):
            file.delete()  # A full disk still allows this, and no report is better than the last run's.
            raise
    return dict(json.loads(text))


def report_failure(spark: SparkSession | None, arguments: Sequence[Any], error: BaseException, seconds: float) -> None:
    """Also where Spark is dead or never started: yesterday's "ok" must not stand."""
    status, outcome = ("rejected", error.report) if isinstance(error, RejectedError) else ("failed", {})
    message = type(error).__name__
    with suppress(Py4JError, ConnectionError):  # A Java error asks the JVM for its text.
        message = without_secrets(str(error) or message, spark)
    for session in spark, None:
        try:
            write_report(session, arguments, status, message, seconds, outcome)
        except (Py4JError, ConnectionError):
            continue
        except (InputError, OSError):
            pass  # The job's own error matters more than the report's.
        return


def report_file(spark: SparkSession | None, path: str) -> Location:
    if spark is None and ":" in path:
        raise InputError(f"{path} can't be reached without Spark.")
    file = locate(spark, path) if spark else Local(os.path.realpath(path))
    status = file.status()
    plain_json = file.name.endswith(".json") and file.name != MODEL_FILE and file.parent.name != "commits"
    if status and (status.is_folder or (status.size and not plain_json and not is_report(file))):
        raise InputError(f"--report {file} would replace something that is not a report. Choose another name.")
    file.require_writable("--report")
    return file
