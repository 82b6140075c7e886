"""Running one job in a session, and reporting how it went."""

import time
from collections.abc import Sequence

from pyspark.sql import SparkSession

from mfspark.api.public import in_command
from mfspark.cli.handlers import execute
from mfspark.cli.parsing import Command, parse
from mfspark.cli.reports import report_failure, write_report
from mfspark.cli.stale import UNFINISHED
from mfspark.engines.registry import with_restarts
from mfspark.io.session import plain_errors, require_classic
from mfspark.json_types import Json


def run(arguments: Sequence[object], spark: SparkSession) -> Json:
    """Run a job, given as its command line, in the caller's session, and return its report.

    Raises InputError or RejectedError where the command would exit 2 or 3. Never stops Spark.
    """
    require_classic(spark)
    return run_command(parse(arguments), spark)


def run_command(command: Command, spark: SparkSession) -> Json:
    """Run a parsed command, and write its --report whatever the outcome."""
    began, token = time.perf_counter(), in_command.set(True)
    try:
        if command.fault:
            raise command.fault
        write_report(spark, command, {"status": "failed", "error": UNFINISHED}, 0.0)
        with plain_errors():
            outcome = with_restarts(lambda: execute(spark, command))
    except (Exception, KeyboardInterrupt) as error:
        report_failure(spark, command, error, time.perf_counter() - began)
        raise
    finally:
        in_command.reset(token)
    return write_report(spark, command, outcome, time.perf_counter() - began)
