"""The engine that runs tasks on Spark's executors, as RDD jobs."""

import functools
import itertools
import os
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame, SparkSession

from mfspark.engines import rdd_internals
from mfspark.engines.leases import Lease
from mfspark.engines.resources import Resources
from mfspark.engines.shards import Batches, Engine, N, Shards, U
from mfspark.engines.spark_resources import resources_of
from mfspark.engines.threads import ThreadEngine
from mfspark.engines.transport import Payload, Record, receive, serialize
from mfspark.engines.workers import in_worker
from mfspark.io import schemas
from mfspark.io.scratch import pack, table_of_rows, unpacked_frame
from mfspark.io.session import encrypts_scratch, is_local
from mfspark.io.table import BATCH_BYTES, Piece, Table, column, rebatched

_FAN_IN = 8
_SMALL_RESULT = 64 << 20
_tags = itertools.count()


class RddEngine(Engine):
    """Spark carries every byte, so this suits any cluster. `close` frees all that it has persisted or broadcast."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark, self.context = spark, spark.sparkContext
        self._is_local, self._may_spill = is_local(spark), not encrypts_scratch(spark)
        self._leases = weakref.WeakSet[Lease]()

    @classmethod
    def suits(cls, spark: SparkSession) -> bool:
        """Whether this engine can run in the session."""
        return True

    def close(self) -> None:
        """Free everything that no result refers to."""
        for lease in list(self._leases):
            lease.finalizer()

    @property
    def resources(self) -> Resources:
        return resources_of(self.spark)  # Asked anew each time, as executors may still be joining.

    @functools.cached_property
    def driver(self) -> Engine:
        threads = min(self.context.defaultParallelism if self._is_local else 2, os.cpu_count() or 1)
        return ThreadEngine(self.spark, self, threads)

    def scan(self, table: Table, columns: Sequence[str], task_bytes: int = 0, ordered: bool = False) -> Shards[Batches]:
        if table.pieces is not None:
            groups = self._grouped(table.pieces, BATCH_BYTES)  # Each task is sent only the rows of its own pieces.
            return self._of_rdd(self.context.parallelize(groups, len(groups))).map(
                functools.partial(read_pieces, columns=columns)
            )
        chosen = table.frame.select([column(name) for name in columns])
        chosen = chosen if ordered else chosen.coalesce(4 * self.context.defaultParallelism)
        schema = pa.schema(zip(columns, schemas.to_arrow(chosen.schema).types, strict=True))
        messages = rdd_internals.arrow_messages(chosen, max(1, BATCH_BYTES // schemas.assumed_row_bytes(schema)))
        messages = messages if messages.getNumPartitions() else self.context.parallelize([], 1)
        return self._of_rdd(
            messages.mapPartitions(lambda part: [(pa.ipc.read_record_batch(pa.py_buffer(one), schema) for one in part)])
        )

    def fetch(self, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
        names = list(columns or table.names)
        schema = pa.schema([(name, table.type_of(name)) for name in names])
        if table.pieces is not None:
            batches = list(read_pieces(table.pieces, names))
        else:
            parts = self.scan(table, names).map(lambda part: rebatched(part, BATCH_BYTES)).persist_each(False, False)
            batches = parts.reduce(list.__add__, sum(parts.map(lambda part: sum(b.nbytes for b in part)).collect()))
        return pa.concat_tables([schema.empty_table(), *(pa.table(batch).cast(schema) for batch in batches)])

    def to_table(self, shards: Shards[tuple[Iterable[pa.Table], N]], schema: pa.Schema) -> tuple[Table, list[N]]:
        def packed(pair: tuple[Iterable[pa.Table], N]) -> Iterator[pa.Buffer | N]:
            yield from (pa.py_buffer(pack(pa.table(rows).cast(schema))) for rows in pair[0])  # Buffers can spill.
            yield pair[1]

        kept = shards.map(packed).persist_each(checkpoint=True)
        sizes, notes = zip(*kept.map(lambda part: (sum(map(len, part[:-1])), part[-1])).collect(), strict=True)
        if sum(sizes) <= min(_SMALL_RESULT, self.resources.result_limit):
            parts = [pa.ipc.open_stream(rows).read_all() for part in kept.collect() for rows in part[:-1]]
            return table_of_rows(self.spark, pa.concat_tables([schema.empty_table(), *parts])), list(notes)
        # With no storage that all executors share, their cache is the only home for a large result.
        leases = cast(Lease, kept.leases[0]).with_needs()
        self._leases -= leases

        def make_frame() -> DataFrame:
            for lease in leases:
                lease.finalizer.detach()  # Spark frees it once no DataFrame refers to it.
            rows = self._rdd(kept, lambda _, part: ((cast(pa.Buffer, buffer).to_pybytes(),) for buffer in part[:-1]))
            return unpacked_frame(self.spark.createDataFrame(rows, "packed binary", verifySchema=False), schema)

        return Table(self.spark, schema, make_frame), list(notes)

    def broadcast(self, value: U, count: int) -> Shards[U]:
        folder, leases = self._payload_folder()
        return self._broadcast(Payload.of(value, folder), count, leases).map(Payload.open)

    def all_gather(self, shards: Shards[tuple[U, N]], count: int) -> tuple[Shards[list[U]], list[N]]:
        if shards.engine is not self:
            return super().all_gather(shards, count)
        folder, leases = self._payload_folder()  # The driver passes the payloads on without opening them.
        results = self._rdd(shards, lambda _, pair: [(Payload.of(pair[0], folder), pair[1])]).collect()
        payloads = self._broadcast([payload for payload, _ in results], count, leases)
        return payloads.map(lambda parts: [part.open() for part in parts]), [note for _, note in results]

    def collect(self, shards: Shards[U]) -> list[U]:
        folder, _leases = self._payload_folder()
        return [payload.open() for payload in self._rdd(shards, lambda _, value: [Payload.of(value, folder)]).collect()]

    def reduce(self, shards: Shards[U], combine: Callable[[U, U], U], size: int) -> U:
        limit = self.resources.result_limit
        while shards.count > 1 and shards.count * size > min(limit, 1 << 30):  # A tree, as the driver can't take all.
            addressed = shards.map(lambda value, index: [(index // _FAN_IN, value)], shards.index)
            shards = addressed.shuffle(-(-shards.count // _FAN_IN)).map(functools.partial(functools.reduce, combine))
        if size <= limit:
            return functools.reduce(combine, shards.collect())
        whole = shards.map(pickle.dumps).persist()
        starts = range(0, whole.map(len).collect()[0], limit)
        slices = (whole.map(lambda content, at=at: content[at : at + limit]).collect()[0] for at in starts)
        return cast(U, pickle.loads(b"".join(slices)))

    def persist(self, shards: Shards[Iterable[U]], checkpoint: bool, replicated: bool) -> Shards[list[U]]:
        tag, (folder, leases) = next(_tags), self._payload_folder()

        def emit(index: int, values: Iterable[U]) -> Iterator[Record]:
            for order, value in enumerate(values):
                yield from ((index, (tag, (index, order), part)) for part in serialize(value, folder))

        rdd, on_heap = self._rdd(shards, emit, keeps_partitions=True), folder is not None
        # Arrays stay off the heap, where a large block can kill the JVM. The system's file cache serves as well.
        rdd.persist(StorageLevel(True, on_heap, False, on_heap, 2 if replicated and not self._is_local else 1))
        if checkpoint:
            rdd.localCheckpoint()
        # Recovery may recompute from anything upstream. Even a cut lineage still names its broadcasts.
        recovers = not (checkpoint or self._is_local)
        needs = [lease for lease in shards.leases if recovers or cast(Lease, lease).is_broadcast]
        cached = self._lease(functools.partial(rdd_internals.unpersist, self.context, rdd.id()), needs)
        return Shards(
            self, shards.count, lambda _, got: got[tag], {tag: rdd_internals.computed(rdd)}, (cached, *leases)
        )

    def shuffle(self, shards: Shards[Iterable[tuple[int, U]]], count: int) -> Shards[list[U]]:
        tag, (folder, leases) = next(_tags), self._payload_folder()

        def emit(index: int, pairs: Iterable[tuple[int, U]]) -> Iterator[Record]:
            for order, (target, message) in enumerate(pairs):
                yield from ((int(target), (tag, (index, order), part)) for part in serialize(message, folder))

        rdd = rdd_internals.partitioned(self._rdd(shards, emit), count)
        files = self._lease(functools.partial(rdd_internals.forget_shuffle, rdd))
        return Shards(self, count, lambda _, got: got[tag], {tag: rdd}, (files, *leases, *shards.leases))

    def _payload_folder(self) -> tuple[Path | None, tuple[Lease, ...]]:
        """Where tasks can leave large values for each other, if anywhere, and the lease that keeps them there."""
        return None, ()

    def _lease(self, free: Callable[[], object], needs: Iterable[object] = (), is_broadcast: bool = False) -> Lease:
        self._leases.add(lease := Lease(free, needs, is_broadcast))
        return lease

    def _broadcast(self, value: U, count: int, needs: tuple[Lease, ...]) -> Shards[U]:
        broadcast = self.context.broadcast(value)
        return Shards(self, count, lambda *_: broadcast.value, {}, (self._lease(broadcast.destroy, needs, True),))

    def _of_rdd(self, values: "RDD[U]") -> Shards[U]:
        """Shards from an RDD with one value in each partition."""
        tag = next(_tags)
        records = values.map(lambda value: (0, (tag, (0, 0), Payload(value))))
        return Shards(self, values.getNumPartitions(), lambda _, got: got[tag][0], {tag: records})

    def _rdd(
        self, shards: Shards[U], emit: Callable[[int, U], Iterable[N]], keeps_partitions: bool = False
    ) -> "RDD[N]":
        """The RDD of what `emit` makes of each partition's number and value. The shards must outlive its use."""
        compute, may_spill = shards.compute, self._may_spill

        def run(index: int, records: Iterable[Record]) -> Iterator[N]:
            with in_worker(may_spill):
                yield from emit(index, compute(index, receive(records)))

        # A union of RDDs with one partitioner joins their partitions one to one.
        sources = cast("list[RDD[Record]]", list(shards.datasets.values()))
        joined = functools.reduce(RDD.union, sources or [self.context.parallelize([], shards.count)])
        assert joined.getNumPartitions() == shards.count, "only shards that come from a shuffle can be zipped"
        return joined.mapPartitionsWithIndex(run, keeps_partitions)

    def _grouped(self, pieces: Sequence[Piece], task_bytes: int) -> list[list[Piece]]:
        """Runs of neighbouring pieces with about equal sizes, in whole waves of tasks."""
        total, cores = sum(piece.size for piece in pieces) + 1, self.context.defaultParallelism
        count, groups, before = cores * -(-total // (cores * task_bytes)), dict[int, list[Piece]](), 0
        for piece in pieces:
            groups.setdefault((before + piece.size // 2) * count // total, []).append(piece)
            before += piece.size
        return list(groups.values()) or [[]]


def read_pieces(pieces: Iterable[Piece], columns: Sequence[str]) -> Batches:
    """Some columns of the pieces, one after the other."""
    return (batch for piece in pieces for batch in piece.batches(columns))
