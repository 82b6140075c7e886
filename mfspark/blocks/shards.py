"""One Python value for each partition: the few RDD operations that the algorithms need.

PySpark starts a second Python worker for every hop through the JVM, and can only zip RDDs by batches.
So Shards are the RDDs that really exist (cached or shuffled) and one function that is still to be applied
to their records. `map` and `zip` only compose that function. Shards with no RDD behind them are
computed on the driver's threads.
"""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pyspark import RDD, StorageLevel

from mfspark.blocks import rdds
from mfspark.blocks.inbox import Inbox, Record, inbox_of
from mfspark.blocks.parcels import Parcel, posted
from mfspark.blocks.tasks import in_worker, one_blas_thread
from mfspark.blocks.workspace import Held, Workspace

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")

_FAN_IN = 8
_MOST_MAPPED = 64  # Each mapped file holds a handle.
_tags = itertools.count()


@dataclass(frozen=True)
class Shards(Generic[T_co]):
    workspace: Workspace
    count: int
    compute: Callable[[int, Inbox], T_co]
    sources: Mapping[int, "RDD[Record]"] = field(default_factory=dict)
    holds: tuple[Held, ...] = ()

    @staticmethod
    def on_driver(workspace: Workspace, values: Sequence[U]) -> "Shards[U]":
        return Shards(workspace, len(values), lambda index, _: values[index])

    @staticmethod
    def of_rdd(workspace: Workspace, values: "RDD[U]") -> "Shards[U]":
        """From an RDD with one value in each partition."""
        tag = next(_tags)
        records: Any = values.map(lambda value: (0, (tag, 0, Parcel(value))))
        return Shards(workspace, values.getNumPartitions(), lambda _, inbox: inbox[tag][0], {tag: records})

    @staticmethod
    def shared(workspace: Workspace, count: int, value: U, broadcast: bool) -> "Shards[U]":
        plain = Shards(workspace, count, lambda *_: value)
        if not broadcast:
            return plain
        folder, holds = workspace.parcel_folder()
        return plain._broadcast(Parcel.of(value, folder), holds).map(Parcel.open)

    def map(self, function: Callable[..., U], *others: "Shards[Any]") -> "Shards[U]":
        """function(own value, each other's value). Others must be partitioned alike, or be shared."""
        computes = [shards.compute for shards in (self, *others)]
        sources = {tag: rdd for shards in (self, *others) for tag, rdd in shards.sources.items()}
        holds = tuple({held: None for shards in (self, *others) for held in shards.holds})

        def compute(index: int, inbox: Inbox) -> U:
            return function(*(part(index, inbox) for part in computes))

        return Shards(self.workspace, self.count, compute, sources, holds)

    @property
    def index(self) -> "Shards[int]":
        return Shards(self.workspace, self.count, lambda index, _: index)

    def share(self, value: U) -> "Shards[U]":
        """The same value beside each of these shards: a broadcast, unless they are on the driver."""
        return Shards.shared(self.workspace, self.count, value, broadcast=bool(self.sources))

    def collect(self) -> list[T_co]:
        compute = self.compute
        if not self.sources:
            with one_blas_thread, ThreadPoolExecutor(self.workspace.driver_threads) as pool:
                return list(pool.map(lambda index: compute(index, {}), range(self.count)))
        folder, _held = self.workspace.parcel_folder()
        return [parcel.open() for parcel in self.rdd(lambda _, value: [Parcel.of(value, folder)]).collect()]

    def collect_all(self: "Shards[Iterable[U]]") -> list[U]:
        """Every shard's values, in order."""
        lists: list[list[Any]] = self.map(list).collect()
        return [value for own in lists for value in own]

    def gather(self: "Shards[tuple[U, Any]]") -> "tuple[Shards[list[U]], list[Any]]":
        """From (value, note) pairs, broadcast the list of all values and return the notes."""
        if not self.sources:
            values, notes = zip(*self.collect(), strict=True)
            return self.share(list(values)), list(notes)
        folder, holds = self.workspace.parcel_folder()
        results = self.rdd(lambda _, pair: [(Parcel.of(pair[0], folder), pair[1])]).collect()
        shared = self._broadcast([parcel for parcel, _ in results], holds)
        return shared.map(lambda parcels: [parcel.open() for parcel in parcels]), [note for _, note in results]

    def reduce(self, combine: Callable[[T_co, T_co], T_co], size: int) -> T_co:
        """Combine values of about `size` bytes each in order, in a tree where the driver can't take them all."""
        limit = self.workspace.resources.result_limit if self.sources else size * self.count
        shards = self
        while shards.count > 1 and shards.count * size > min(limit, 1 << 30) and shards.sources:
            addressed = shards.map(lambda value, index: [(index // _FAN_IN, value)], shards.index)
            shards = addressed.shuffle(-(-shards.count // _FAN_IN)).map(functools.partial(functools.reduce, combine))
        if size <= limit:
            return functools.reduce(combine, shards.collect())
        whole = shards.map(pickle.dumps).keep()
        (length,), step = whole.map(len).collect(), limit
        slices = (whole.map(lambda content, at=at: content[at : at + step]) for at in range(0, length, step))
        return pickle.loads(b"".join(part.collect()[0] for part in slices))

    def keep(self, final: bool = False) -> "Shards[T_co]":
        """Compute now and cache. `final` cuts the lineage, and keeps a second copy in its place."""
        return self.map(lambda value: [value]).keep_each(final, replicated=final).map(lambda values: values[0])

    def keep_close(self) -> "Shards[T_co]":
        """As `keep`, for values that are only to be looked at and combined. Where it can, the driver maps them."""
        if self.workspace.shares_disk and self.count <= _MOST_MAPPED:
            return Shards.on_driver(self.workspace, self.collect())
        return self.keep()

    def keep_each(self: "Shards[Iterable[U]]", final: bool = False, replicated: bool = True) -> "Shards[list[U]]":
        """As `keep`, for values that come one at a time and may be too large together."""
        workspace, tag = self.workspace, next(_tags)
        if not self.sources:
            return Shards.on_driver(workspace, self.map(list).collect())
        folder, holds = workspace.parcel_folder()

        def emit(index: int, values: Iterable[U]) -> Iterator[Record]:
            for order, value in enumerate(values):
                yield from ((index, (tag, order, part)) for part in posted(value, folder))

        rdd: Any = self.rdd(emit, keeps_partitions=True)
        # Arrays stay off the heap, where a large block can kill the JVM. The system's file cache serves as well.
        copies = 2 if replicated and not workspace.is_local else 1
        names_only = workspace.shares_disk
        rdd.persist(StorageLevel(True, names_only, False, names_only, copies))
        if final:
            rdd.localCheckpoint()
        # Recovery may recompute from anything upstream. Even a cut lineage still names its broadcasts.
        needs = tuple(held for held in self.holds if held.is_broadcast or not (final or workspace.is_local))
        cached = workspace.hold(functools.partial(rdds.uncache, workspace.context, rdd.id()), needs)
        rdd._jrdd.count()
        return Shards(workspace, self.count, lambda _, inbox: inbox[tag], {tag: rdds.plain(rdd)}, (cached, *holds))

    def shuffle(self: "Shards[Iterable[tuple[int, U]]]", count: int) -> "Shards[list[U]]":
        """Deliver (target, message) pairs. Each target gets its messages in the order of their senders."""
        workspace, tag = self.workspace, next(_tags)
        if not self.sources:
            sent = self.collect_all()
            return Shards.on_driver(workspace, [[m for target, m in sent if target == own] for own in range(count)])
        folder, holds = workspace.parcel_folder()

        def emit(index: int, pairs: Iterable[tuple[int, U]]) -> Iterator[Record]:
            for order, (target, message) in enumerate(pairs):
                yield from ((int(target), (tag, (index, order), part)) for part in posted(message, folder))

        rdd = rdds.delivered(self.rdd(emit), count)
        files = workspace.hold(functools.partial(rdds.forget_shuffle, rdd))
        return Shards(workspace, count, lambda _, inbox: inbox[tag], {tag: rdd}, (files, *holds, *self.holds))

    def to_all(self: "Shards[Iterable[U]]", count: int) -> "Shards[list[U]]":
        """Deliver every value to each of `count` shards, without passing the driver."""
        return self.map(lambda values: ((target, value) for value in values for target in range(count))).shuffle(count)

    def rdd(self, emit: Callable[[int, T_co], Iterable[U]], keeps_partitions: bool = False) -> "RDD[U]":
        """The RDD of what `emit` makes of each shard. These shards must outlive its use."""
        compute = self.compute

        def run(index: int, records: Iterable[Record]) -> Iterator[U]:
            with in_worker():
                yield from emit(index, compute(index, inbox_of(records)))

        # A union of RDDs with one partitioner joins their partitions one to one.
        joined = functools.reduce(RDD.union, self.sources.values())
        assert joined.getNumPartitions() == self.count, "only shards that come from a shuffle can be zipped"
        return joined.mapPartitionsWithIndex(run, keeps_partitions)

    def _broadcast(self, value: U, needs: tuple[Held, ...]) -> "Shards[U]":
        broadcast = self.workspace.context.broadcast(value)
        held = self.workspace.hold(broadcast.destroy, needs, is_broadcast=True)
        return Shards(self.workspace, self.count, lambda *_: broadcast.value, {}, (held,))
