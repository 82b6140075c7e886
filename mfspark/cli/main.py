"""The entry point of `mfspark` and of the files in jobs/."""

import importlib
import logging
import signal
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from mfspark.cli.parsing import Command, parse
from mfspark.cli.stale import withdraw_local_report
from mfspark.errors import InputError, RejectedError
from mfspark.progress import log


def main(job: str | None = None) -> int:
    """Run a job in a new session. The exit status is 0 when done, 2 for bad input, 3 for a rejection, and else 1."""
    command = parse([job, *sys.argv[1:]] if job else sys.argv[1:])
    if command.fault and not command.files.report:  # A report may be anywhere, so writing one takes a session.
        return _fail(str(command.fault), 2)
    try:
        return _run_in_new_session(command)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 1)


def _run_in_new_session(command: Command) -> int:
    withdraw_local_report(command.files.report, command.name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop cleans up as Ctrl-C does.
    logging.getLogger().addHandler(logging.NullHandler())  # Py4J logs a trace there for every Ctrl-C.
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.ERROR if command.files.quiet else logging.INFO)
    log.propagate = False
    warnings.filterwarnings("ignore", module="pyspark")
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    for name in "SQLQueryContextLogger", "DataFrameQueryContextLogger":  # They print every SQL error a second time.
        logging.getLogger(name).disabled = True

    from mfspark.cli import spark as sessions  # Importing PySpark takes longer than --help should.
    from mfspark.io.session import without_secrets

    spark = None
    try:
        with ThreadPoolExecutor(1) as pool:  # Our imports go on while the JVM starts.
            running = pool.submit(importlib.import_module, "mfspark.cli.running")
            if command.name in ("pca", "svd", "transform", "gram"):
                pool.submit(importlib.import_module, "mfspark.api.decomposition")
            try:
                spark = sessions.start(command.name, command.master, command.conf)
            except Exception as error:
                importlib.import_module("mfspark.cli.reports").report_failure(None, command, error, 0.0)
                raise
        signal.signal(signal.SIGINT, signal.default_int_handler)  # PySpark's own calls the JVM in mid-call.
        running.result().run_command(command, spark)
    except (InputError, RejectedError) as error:
        return _fail(without_secrets(str(error), spark), 2 if isinstance(error, InputError) else 3)
    except Exception as error:
        if _was_interrupted(error):
            raise KeyboardInterrupt from None
        return _fail(without_secrets(traceback.format_exc(), spark), 1)
    finally:
        with suppress(Exception):  # Ctrl-C may have cut a call to the JVM in half.
            if spark:
                spark.stop()
    return 0


def _was_interrupted(error: BaseException | None) -> bool:
    """Whether an error arose while Ctrl-C was being handled, as Py4J's do."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _was_interrupted(error.__context__))


def _fail(message: str, status: int) -> int:
    print(f"mfspark: {message}", file=sys.stderr)
    return status
