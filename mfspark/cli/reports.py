"""The --report file."""

import json
import os
from contextlib import suppress

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from mfspark.cli.parsing import Command
from mfspark.errors import InputError, RejectedError, without_passwords
from mfspark.io.session import without_secrets
from mfspark.json_types import Json
from mfspark.storage.locations import Local, Location
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.outputs import MODEL_FILE, is_report


def write_report(spark: SparkSession | None, command: Command, outcome: Json, seconds: float) -> Json:
    """The report of an outcome, which is ok unless it has a `status`. It is written if the command asks."""
    fields = {"status": "ok", "error": None, "job": command.name or None, "seconds": seconds}
    text = without_passwords(json.dumps(fields | outcome, indent=2))
    if command.files.report:
        file = _report_file(spark, command.files.report)
        try:
            file.write(text.encode() + b"\n")
        except (OSError, Py4JError):
            file.delete()  # A full disk still allows this, and no report is better than the last run's.
            raise
    return dict(json.loads(text))


def report_failure(spark: SparkSession | None, command: Command, error: BaseException, seconds: float) -> None:
    """Write a failure's report, also where Spark is dead or never started."""
    outcome = {**error.report, "status": "rejected"} if isinstance(error, RejectedError) else {"status": "failed"}
    outcome["error"] = type(error).__name__
    with suppress(Py4JError, ConnectionError):  # A Java error asks the JVM for its text.
        outcome["error"] = without_secrets(str(error) or type(error).__name__, spark)
    for session in spark, None:
        with suppress(Py4JError, InputError, OSError):  # The job's own error matters more than the report's.
            write_report(session, command, outcome, seconds)
            return


def _report_file(spark: SparkSession | None, path: str) -> Location:
    if spark is None and ":" in path:
        raise InputError(f"{path} can't be reached without Spark.")
    file = locate(spark, path) if spark else Local(os.path.realpath(path))
    status = file.status()
    plain_json = file.name.endswith(".json") and file.name != MODEL_FILE and file.parent.name != "commits"
    if status and (status.is_folder or (status.size and not plain_json and not is_report(file))):
        raise InputError(f"--report {file} would replace something that is not a report. Choose another name.")
    file.require_writable("--report")
    return file
