"""The cores and memory that a session offers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from mfspark.io.session import is_local, shares_disk

_UNLIMITED = 1 << 62


@dataclass(frozen=True)
class Resources:
    cores: int
    task_memory: int
    """Bytes for one task's Python process."""
    memory_setting: str
    """What raises `task_memory`."""
    result_limit: int
    """Bytes that one job may safely return to the driver."""

    @property
    def broadcast_limit(self) -> int:
        """The largest table to give to every task, each of which holds it about twice."""
        return min(1 << 30, self.task_memory // 5, self.result_limit)


def machine_memory() -> int:
    """This machine's memory, or its container's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if file.exists() and (limit := file.read_text().strip()).isdecimal():
            limits.append(int(limit))
    return min(limits)


def resources_of(spark: SparkSession) -> Resources:
    context: Any = spark.sparkContext
    settings, cores = context._jsc.sc().conf(), context.defaultParallelism
    # Under spark-submit the builder's spark.driver.memory is reported but ignored, so ask the JVM.
    heap = context._jvm.java.lang.Runtime.getRuntime().maxMemory()
    results = settings.getSizeAsBytes("spark.driver.maxResultSize", "1g") or _UNLIMITED
    result_limit = _UNLIMITED if shares_disk(spark) else min(results // 2, heap // 6)

    def size(name: str, default: str = "0") -> int:
        value = settings.get(name, default)
        return int(context._jvm.org.apache.spark.network.util.JavaUtils.byteStringAsMb(value)) << 20

    tasks = max(1, settings.getInt("spark.executor.cores", 1) // settings.getInt("spark.task.cpus", 1))
    if python := size("spark.executor.pyspark.memory"):
        return Resources(cores, python // tasks, "spark.executor.pyspark.memory", result_limit)
    if is_local(spark):
        each = machine_memory() * 3 // 4 // min(cores, os.cpu_count() or 1)
        return Resources(cores, each, "the machine's memory, or lower N in local[N]", result_limit)
    executor = size("spark.executor.memory", "1g")
    if context.master.startswith(("yarn", "k8s")):  # These kill a container whose Python outgrows the overhead.
        share = 0.4 if context.master.startswith("k8s") else 0.1
        share = settings.getDouble("spark.executor.memoryOverheadFactor", share)
        overhead = size("spark.executor.memoryOverhead") or max(384 << 20, int(executor * share))
        return Resources(cores, overhead // tasks, "spark.executor.memoryOverhead", result_limit)
    return Resources(cores, executor // tasks, "spark.executor.memory", result_limit)
