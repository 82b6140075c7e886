"""Starting Spark for a job."""

import atexit
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mfspark.engines.resources import machine_memory
from mfspark.engines.workers import DEDICATED
from mfspark.errors import InputError

SPEED_UPS = {
    "spark.buffer.size": str(1 << 20),
    "spark.broadcast.compress": "false",
    "spark.ui.showConsoleProgress": "false",
    f"spark.executorEnv.{DEDICATED}": "1",
    # glibc would return each large array's pages to the system, and fault them in again for the next task.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
"""Settings that only save time. None is required, and none is set over the user's own."""

# The JVM would spend a quarter of a core optimising Spark's scheduler. Code that runs for every row still qualifies.
_CALM_COMPILER = (
    "-XX:Tier4InvocationThreshold=200000 -XX:Tier4MinInvocationThreshold=20000 "
    "-XX:Tier4CompileThreshold=500000 -XX:Tier4BackEdgeThreshold=1000000"
)
_DAEMON = "mfspark.cli.daemon"
_LONGEST_SOCKET_FOLDER = 61


def is_submitted() -> bool:
    """Whether spark-submit started this process."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def start(job: str, master: str | None, given: dict[str, str]) -> SparkSession:
    """A session for one job, with the `given` Spark settings."""
    if is_submitted() and (master or given):
        raise InputError("Under spark-submit, --master and --conf go before the job's file.")
    launch = SparkConf().setAll(list(given.items()))
    if not is_submitted():
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ["SPARK_SUBMIT_OPTS"] = f"{_CALM_COMPILER} {os.environ.get('SPARK_SUBMIT_OPTS', '')}"
        launch.setIfMissing("spark.driver.memory", f"{min(max(machine_memory() // 6 >> 20, 1024), 16384)}m")
        if master:
            launch.setMaster(master)
    with _interrupts_deferred(), _jvm_output_held("spark.log.level" not in given and not is_submitted()) as held:
        try:
            SparkContext._ensure_initialized(conf=launch)  # Only the JVM knows what spark-submit was given.
        except (PySparkException, OSError):
            held.seek(0)
            said = " ".join(held.read().decode(errors="replace").split())[:400]
            raise InputError(
                f"Spark didn't start. It needs Java 17 or later, and valid --master and --conf. {said}"
            ) from None
    conf = SparkConf().setIfMissing("spark.master", "local[*]")
    for name, value in (
        SPEED_UPS | (_local_speed_ups() if conf.get("spark.master", "").startswith("local") else {})
    ).items():
        conf.setIfMissing(name, value)
    if not is_submitted():  # Under spark-submit, the log is the site's.
        conf.setIfMissing("spark.log.level", "OFF")
        conf.setAppName(given.get("spark.app.name", f"mfspark {job}"))
    context = SparkContext.getOrCreate(conf)
    with ThreadPoolExecutor(1) as pool:
        if conf.get("spark.python.daemon.module") == _DAEMON:  # The workers start while the session does.
            pool.submit(lambda: context.parallelize([0], 1).map(abs).collect())
        return SparkSession.builder.getOrCreate()


def _local_speed_ups() -> dict[str, str]:
    settings = {"spark.ui.enabled": "false", "spark.python.daemon.module": _DAEMON}
    version = tuple(map(int, pyspark.__version__.split(".")[:2]))
    folder = tempfile.mkdtemp(prefix="mfspark-")  # Only its owner can enter it.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if version >= (4, 1) and len(folder) <= _LONGEST_SOCKET_FOLDER:
        settings["spark.python.unix.domain.socket.enabled"] = "true"
        settings["spark.python.unix.domain.socket.dir"] = folder
    return settings


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back for a moment: a JVM whose Python dies while it starts would run for ever."""
    caught = []
    handlers = {
        number: signal.signal(number, lambda *_: caught.append(True)) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            raise KeyboardInterrupt


@contextmanager
def _jvm_output_held(holding: bool) -> Iterator[IO[bytes]]:
    """A file for the JVM to inherit as its stderr, since it prints banners before any log setting can take effect."""
    with tempfile.TemporaryFile() as file:
        ours = os.dup(2)
        if holding:
            os.dup2(file.fileno(), 2)
        try:
            yield file
        finally:
            os.dup2(ours, 2)
            os.close(ours)
