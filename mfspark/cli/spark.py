"""Starting Spark for a job."""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mfspark.blocks.resources import machine_memory
from mfspark.errors import InputError

SPEED_UPS = {
    "spark.buffer.size": str(1 << 20),
    "spark.broadcast.compress": "false",
    "spark.ui.showConsoleProgress": "false",
    # glibc would return each large array's pages to the system, and fault them in again for the next task.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
"""Never required, and never set over the user's own."""

# The JVM would spend a quarter of a core optimising Spark's scheduler. Code that runs for every row still qualifies.
_CALM_COMPILER = (
    "-XX:Tier4InvocationThreshold=200000 -XX:Tier4MinInvocationThreshold=20000 "
    "-XX:Tier4CompileThreshold=500000 -XX:Tier4BackEdgeThreshold=1000000"
)
_DAEMON = "mfspark.cli.daemon"
_LONGEST_SOCKET_FOLDER = 61


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def start(job: str, master: str | None, given: dict[str, str]) -> SparkSession:
    if is_submitted() and (master or given):
        raise InputError("Under spark-submit, --master and --conf go before the job's file.")
    launch: Any = SparkConf().setAll(list(given.items()))
    if not is_submitted():
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ["SPARK_SUBMIT_OPTS"] = f"{_CALM_COMPILER} {os.environ.get('SPARK_SUBMIT_OPTS', '')}"
        launch.setIfMissing("spark.driver.memory", f"{min(max(machine_memory() // 6 >> 20, 1024), 16384)}m")
        if master:
            launch.setMaster(master)
    with _jvm_output_held("spark.log.level" not in given and not is_submitted()) as held:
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
def _jvm_output_held(holding: bool) -> Iterator[IO[bytes]]:
    """The JVM inherits this file as its stderr: it prints banners before any log setting can take effect."""
    with tempfile.TemporaryFile() as file:
        ours = os.dup(2)
        if holding:
            os.dup2(file.fileno(), 2)
        try:
            yield file
        finally:
            os.dup2(ours, 2)
            os.close(ours)
