"""The engine for local mode, where tasks see the driver's files and so can leave the JVM out."""

import functools
import shutil
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from mfspark.engines.leases import Lease
from mfspark.engines.rdd import RddEngine, read_pieces
from mfspark.engines.resources import UNLIMITED, Resources
from mfspark.engines.shards import Batches, N, Shards, U
from mfspark.engines.spark_resources import resources_of
from mfspark.io.scratch import table_of_files, write_file
from mfspark.io.session import scratch_folder, shares_disk
from mfspark.io.table import Table

_TASK_BYTES = 256 << 20
_MOST_MAPPED = 64  # Each mapped file holds a handle.


class SharedDiskEngine(RddEngine):
    """Large values are memory-mapped files in Spark's scratch folder, and Spark carries only their names."""

    @classmethod
    def suits(cls, spark: SparkSession) -> bool:
        return shares_disk(spark)

    @functools.cached_property
    def resources(self) -> Resources:
        return replace(resources_of(self.spark), result_limit=UNLIMITED)

    def reads_directly(self, table: Table) -> bool:
        return table.pieces is not None

    def scan(self, table: Table, columns: Sequence[str], task_bytes: int = 0, ordered: bool = False) -> Shards[Batches]:
        if table.pieces is None:
            return super().scan(table, columns, ordered=ordered)
        groups = self._grouped(table.pieces, max(task_bytes, _TASK_BYTES))
        return self.parallelize(groups).map(functools.partial(read_pieces, columns=columns))

    def to_table(self, shards: Shards[tuple[Iterable[pa.Table], N]], schema: pa.Schema) -> tuple[Table, list[N]]:
        folder = scratch_folder()
        try:
            written = shards.map(lambda pair: (write_file(folder / uuid.uuid4().hex, schema, pair[0]), pair[1]))
            files, notes = zip(*written.collect(), strict=True)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return table_of_files(self.spark, schema, folder, files), list(notes)

    def persist_summaries(self, shards: Shards[U]) -> Shards[U]:
        return self.driver.adopt(shards) if shards.count <= _MOST_MAPPED else shards.persist()

    def _payload_folder(self) -> tuple[Path | None, tuple[Lease, ...]]:
        folder = scratch_folder()
        return folder, (self._lease(lambda: shutil.rmtree(folder, ignore_errors=True)),)
