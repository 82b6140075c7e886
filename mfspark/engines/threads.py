"""The engine that runs tasks on the driver's threads."""

import functools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from pyspark.sql import SparkSession

from mfspark.engines.resources import Resources
from mfspark.engines.shards import Batches, Engine, N, Shards, U
from mfspark.engines.workers import one_blas_thread
from mfspark.io.scratch import table_of_rows
from mfspark.io.table import Table


class ThreadEngine(Engine):
    """Holds everything in the driver's memory, and leaves the reading of tables to the session's engine."""

    def __init__(self, spark: SparkSession, reader: Engine, threads: int) -> None:
        self._spark, self._reader, self._threads = spark, reader, threads

    @property
    def resources(self) -> Resources:
        return Resources.of_driver(self._threads)

    @property
    def driver(self) -> Engine:
        return self

    def scan(self, table: Table, columns: Sequence[str], task_bytes: int = 0, ordered: bool = False) -> Shards[Batches]:
        return self.parallelize([self.fetch(table, columns).to_batches()]).map(iter)

    def fetch(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        return self._reader.fetch(table, columns)

    def to_table(self, shards: Shards[tuple[Iterable[pa.Table], N]], schema: pa.Schema) -> tuple[Table, list[N]]:
        results = shards.map(lambda pair: ([pa.table(rows).cast(schema) for rows in pair[0]], pair[1])).collect()
        rows = pa.concat_tables([schema.empty_table(), *(part for parts, _ in results for part in parts)])
        return table_of_rows(self._spark, rows), [note for _, note in results]

    def broadcast(self, value: U, count: int) -> Shards[U]:
        return self.parallelize([value] * count)

    def collect(self, shards: Shards[U]) -> list[U]:
        with one_blas_thread, ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(lambda index: shards.compute(index, {}), range(shards.count)))

    def reduce(self, shards: Shards[U], combine: Callable[[U, U], U], size: int) -> U:
        return functools.reduce(combine, shards.collect())

    def persist(self, shards: Shards[Iterable[U]], checkpoint: bool, replicated: bool) -> Shards[list[U]]:
        return self.parallelize(shards.map(lambda values: [*values]).collect())

    def shuffle(self, shards: Shards[Iterable[tuple[int, U]]], count: int) -> Shards[list[U]]:
        delivered: list[list[U]] = [[] for _ in range(count)]
        for target, message in shards.collect_all():
            delivered[target].append(message)
        return self.parallelize(delivered)
