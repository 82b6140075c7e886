"""Running one job in a session, and reporting how it went."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pyspark.sql import SparkSession

from mfspark.cli import handlers
from mfspark.cli.files import Files
from mfspark.cli.parsing import parse, report_path
from mfspark.errors import InputError, RejectedError
from mfspark.io.locations import Location, locate
from mfspark.io.outputs import is_report
from mfspark.io.session import plain_errors, require_classic, without_secrets


def run(arguments: Sequence[Any], spark: SparkSession) -> dict[str, Any]:
    """Run a job, given as its command line, in the caller's session, and return its report.

    Raises InputError or RejectedError where the command would exit 2 or 3. Never stops Spark.
    """
    require_classic(spark)
    began, target, outcome = time.perf_counter(), report_path(arguments), dict[str, Any]()

    def report(status: str, error: BaseException | None) -> dict[str, Any]:
        message = error and without_secrets(str(error) or type(error).__name__, spark)
        fields = {"status": status, "error": message, "job": str(arguments[0]) if arguments else None}
        text = without_secrets(json.dumps(fields | {"seconds": time.perf_counter() - began} | outcome, indent=2), None)
        if target:
            _report_file(spark, target).write(text.encode() + b"\n")
        return dict(json.loads(text))

    try:
        command = parse(arguments)
        target = command.given.get("report")
        command.check()
        if target:
            _report_file(spark, target)
        files = Files(spark, command.given)
        with plain_errors():
            outcome = handlers.HANDLERS[command.job](files, command.settings) | files.report
    except (Exception, KeyboardInterrupt) as error:
        outcome = error.report if isinstance(error, RejectedError) else {}
        with suppress(InputError, OSError):  # The job's own error matters more than the report's.
            report("rejected" if isinstance(error, RejectedError) else "failed", error)
        raise
    return report("ok", None)


def _report_file(spark: SparkSession, path: str) -> Location:
    file = locate(spark, path)
    status = file.status()
    if status and (status.is_folder or (status.size and not is_report(file) and not _is_other_report(file))):
        raise InputError(f"--report {file} would replace something that is not a report. Choose another name.")
    return file


def _is_other_report(file: Location) -> bool:
    return file.name.endswith(".json") and file.name != "model.json" and file.parent.name != "commits"
