"""Running one job in a session, and reporting how it went."""

import time
from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession

from mfspark.blocks.workspace import restarting
from mfspark.cli import handlers
from mfspark.cli.files import Files
from mfspark.cli.parsing import parse, report_path
from mfspark.cli.reports import report_failure, write_report
from mfspark.cli.stale import UNFINISHED
from mfspark.io.session import plain_errors, require_classic


def run(arguments: Sequence[Any], spark: SparkSession) -> dict[str, Any]:
    """Run a job, given as its command line, in the caller's session, and return its report.

    Raises InputError or RejectedError where the command would exit 2 or 3. Never stops Spark.
    """
    require_classic(spark)
    began, target = time.perf_counter(), report_path(arguments)
    try:
        command = parse(arguments)
        command.check()
        if target:
            write_report(spark, arguments, "failed", UNFINISHED, 0.0, {})
        files = Files(spark, command.given)
        with plain_errors():
            outcome = restarting(handlers.HANDLERS[command.job])(files, command.settings) | files.report
    except (Exception, KeyboardInterrupt) as error:
        report_failure(spark, arguments, error, time.perf_counter() - began)
        raise
    return write_report(spark, arguments, "ok", None, time.perf_counter() - began, outcome)
