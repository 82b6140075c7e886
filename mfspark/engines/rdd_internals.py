"""What PySpark's public RDD methods can't do, through its private names. `scripts/test --oldest` checks them too."""

from collections.abc import Iterable, Iterator
from typing import Any

from pyspark import RDD
from pyspark.serializers import NoOpSerializer, pack_long

from mfspark.engines.transport import Record


def arrow_messages(frame: Any, rows_a_batch: int) -> "RDD[bytes]":
    """The Arrow batches behind `toPandas`. `mapInArrow` takes four times as long, and a second worker."""
    private = frame.sparkSession._jsparkSession.newSession()  # The user's settings are not ours to change.
    private.conf().set("spark.sql.execution.arrow.maxRecordsPerBatch", str(rows_a_batch))
    private.conf().set("spark.sql.execution.arrow.useLargeVarTypes", "false")
    rows = private.internalCreateDataFrame(frame._jdf.queryExecution().toRdd(), frame._jdf.schema(), False)
    return RDD(rows.toArrowBatchRdd().toJavaRDD(), frame.sparkSession.sparkContext, NoOpSerializer())


def partitioned(records: Any, count: int) -> "RDD[Record]":
    """Each record in the partition that it names. `partitionBy` would join up to a thousand into one again."""
    jvm, serializer = records.context._jvm, records.context.serializer.serializer

    def addressed(partition: Iterable[Record]) -> Iterator[bytes]:
        for record in partition:
            yield from (pack_long(record[0]), serializer.dumps([record]))

    keyed = records.mapPartitions(addressed)
    keyed._bypass_serializer = True
    pairs = jvm.PairwiseRDD(keyed._jrdd.rdd()).asJavaPairRDD().partitionBy(jvm.org.apache.spark.HashPartitioner(count))
    return RDD(jvm.PythonRDD.valueOfPair(pairs), records.context, records.context.serializer)


def computed(rdd: Any) -> "RDD[Record]":
    """Compute a persisted RDD now, and drop its Python ancestry for the one serializer that spares `union` a pass."""
    rdd._jrdd.count()
    return RDD(rdd._jrdd, rdd.context, rdd.context.serializer)


def unpersist(context: Any, rdd_id: int) -> None:
    """Free a persisted RDD, without the warning that RDD.unpersist logs for every cut lineage."""
    if context._jsc is not None:
        context._jsc.sc().unpersistRDD(rdd_id, False)


def forget_shuffle(rdd: Any) -> None:
    """Delete a shuffle's files now. Spark would keep them until the JVM happens to collect its garbage."""
    context = rdd.context
    if context._jsc is not None and (cleaner := context._jsc.sc().cleaner()).isDefined():
        shuffled = rdd._jrdd.rdd().dependencies().head().rdd()
        cleaner.get().doCleanupShuffle(shuffled.dependencies().head().shuffleId(), False)
