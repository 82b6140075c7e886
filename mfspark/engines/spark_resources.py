"""Reading the cores and memory that tasks have from a session's settings."""

from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from mfspark.engines.resources import UNLIMITED, Resources
from mfspark.io.session import is_local


def resources_of(spark: SparkSession) -> Resources:
    """The resources of the executors that have registered so far."""
    context: Any = spark.sparkContext
    settings, cores = context._jsc.sc().conf(), context.defaultParallelism
    # Under spark-submit the builder's spark.driver.memory is reported but ignored, so ask the JVM.
    heap = context._jvm.java.lang.Runtime.getRuntime().maxMemory()
    results = settings.getSizeAsBytes("spark.driver.maxResultSize", "1g") or UNLIMITED
    result_limit = min(results // 2, heap // 6)

    def size(name: str, default: str = "0") -> int:
        value = settings.get(name, default)
        return int(context._jvm.org.apache.spark.network.util.JavaUtils.byteStringAsMb(value)) << 20

    tasks = max(1, settings.getInt("spark.executor.cores", 1) // settings.getInt("spark.task.cpus", 1))
    if python := size("spark.executor.pyspark.memory"):
        return Resources(cores, python // tasks, "spark.executor.pyspark.memory", result_limit)
    if is_local(spark):
        return replace(Resources.of_driver(cores), result_limit=result_limit)
    executor = size("spark.executor.memory", "1g")
    if context.master.startswith(("yarn", "k8s")):  # These kill a container whose Python outgrows the overhead.
        share = 0.4 if context.master.startswith("k8s") else 0.1
        share = settings.getDouble("spark.executor.memoryOverheadFactor", share)
        overhead = size("spark.executor.memoryOverhead") or max(384 << 20, int(executor * share))
        return Resources(cores, overhead // tasks, "spark.executor.memoryOverhead", result_limit)
    return Resources(cores, executor // tasks, "spark.executor.memory", result_limit)
