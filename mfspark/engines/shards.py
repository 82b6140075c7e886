"""One Python value for each partition, and the few operations on them that the algorithms need.

PySpark starts a second Python worker for every hop through the JVM, and can only zip RDDs by batches. So shards are
the datasets that really exist (persisted or shuffled) and one function that is still to be applied to them. `map`
only composes that function; everything else is the engine's work.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pyarrow as pa

from mfspark.engines.resources import Resources

if TYPE_CHECKING:
    from mfspark.io.table import Table

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
N = TypeVar("N")

Batches = Iterator[pa.RecordBatch]
TaskInput = Mapping[int, list[Any]]
"""One partition's values from each of the engine's datasets, by the dataset's tag."""


@dataclass(frozen=True)
class Shards(Generic[T_co]):
    """`count` values, of which number i is compute(i, partition i of the `datasets`)."""

    engine: "Engine"
    count: int
    compute: Callable[[int, TaskInput], T_co]
    datasets: Mapping[int, object] = field(default_factory=dict)
    leases: tuple[object, ...] = ()
    """The caches, broadcasts and files that the engine may free once no shards refer to them."""

    def map(self, function: Callable[..., U], *others: "Shards[object]") -> "Shards[U]":
        """function(this value, each other's value), computed when needed. The others must be partitioned alike."""
        every = (self, *others)
        assert all(shards.engine is self.engine for shards in others), "only one engine's shards can be zipped"
        computes = [shards.compute for shards in every]
        datasets = {tag: dataset for shards in every for tag, dataset in shards.datasets.items()}
        leases = tuple({lease: None for shards in every for lease in shards.leases})
        return Shards(self.engine, self.count, lambda *task: function(*(f(*task) for f in computes)), datasets, leases)

    @property
    def index(self) -> "Shards[int]":
        """Each partition's number."""
        return Shards(self.engine, self.count, lambda index, _: index)

    def broadcast(self, value: U) -> "Shards[U]":
        """The same value beside each of these shards."""
        return self.engine.broadcast(value, self.count)

    def collect(self) -> list[T_co]:
        """Compute every value, and bring them to the driver in order."""
        return self.engine.collect(self)

    def collect_all(self: "Shards[Iterable[U]]") -> list[U]:
        """Bring each partition's several values to the driver, as one list."""
        return [value for values in self.map(_listed).collect() for value in values]

    def reduce(self, combine: Callable[[T_co, T_co], T_co], size: int) -> T_co:
        """Combine the values, of about `size` bytes each, in order."""
        return self.engine.reduce(self, combine, size)

    def persist(self, checkpoint: bool = False) -> "Shards[T_co]":
        """Compute the values now and keep them. `checkpoint` cuts their lineage, and keeps a second copy instead."""
        return self.map(lambda value: [value]).persist_each(checkpoint, checkpoint).map(lambda values: values[0])

    def persist_each(
        self: "Shards[Iterable[U]]", checkpoint: bool = False, replicated: bool = True
    ) -> "Shards[list[U]]":
        """Persist values that come one at a time, and that may be too large to hold together."""
        return self.engine.persist(self, checkpoint, replicated)

    def shuffle(self: "Shards[Iterable[tuple[int, U]]]", count: int) -> "Shards[list[U]]":
        """Deliver (partition, message) pairs. Each partition gets its messages in the order of their senders."""
        return self.engine.shuffle(self, count)

    def to_all(self: "Shards[Iterable[U]]", count: int) -> "Shards[list[U]]":
        """Deliver every value to each of `count` partitions, without passing the driver."""
        return self.map(lambda values: ((target, value) for value in values for target in range(count))).shuffle(count)

    def to_table(self: "Shards[Iterable[pa.Table]]", schema: pa.Schema) -> "Table":
        """Compute each partition's rows now, as a table that outlives the engine."""
        return self.engine.to_table(self.map(lambda rows: (rows, None)), schema)[0]


class Engine(ABC):
    """Runs the tasks behind `Shards`. `registry.open_engine` picks one for a session."""

    @property
    @abstractmethod
    def resources(self) -> Resources:
        """The cores and memory that tasks have."""

    @property
    @abstractmethod
    def driver(self) -> "Engine":
        """The engine for work that is too small to be worth a job."""

    @abstractmethod
    def scan(
        self, table: "Table", columns: Sequence[str], task_bytes: int = 0, ordered: bool = False
    ) -> Shards[Batches]:
        """Some columns of a table, which every job that uses them reads again.

        `task_bytes` allows tasks larger than usual, and `ordered` insists on a DataFrame's own row order.
        """

    @abstractmethod
    def fetch(self, table: "Table", columns: Sequence[str] | None = None) -> pa.Table:
        """The rows of a table that the driver can hold."""

    @abstractmethod
    def to_table(self, shards: Shards[tuple[Iterable[pa.Table], N]], schema: pa.Schema) -> "tuple[Table, list[N]]":
        """A table from each partition's (rows, note), and the notes, which are read after their rows."""

    @abstractmethod
    def broadcast(self, value: U, count: int) -> Shards[U]:
        """The same value in each of `count` partitions."""

    @abstractmethod
    def collect(self, shards: Shards[U]) -> list[U]:
        """See `Shards.collect`."""

    @abstractmethod
    def reduce(self, shards: Shards[U], combine: Callable[[U, U], U], size: int) -> U:
        """See `Shards.reduce`."""

    @abstractmethod
    def persist(self, shards: Shards[Iterable[U]], checkpoint: bool, replicated: bool) -> Shards[list[U]]:
        """See `Shards.persist_each`."""

    @abstractmethod
    def shuffle(self, shards: Shards[Iterable[tuple[int, U]]], count: int) -> Shards[list[U]]:
        """See `Shards.shuffle`."""

    def parallelize(self, values: Sequence[U]) -> Shards[U]:
        """One partition for each of a few small values that the driver holds."""
        return Shards(self, len(values), lambda index, _: values[index])

    def adopt(self, shards: Shards[U]) -> Shards[U]:
        """Any engine's shards as this one's."""
        return shards if shards.engine is self else self.parallelize(shards.collect())

    def all_gather(self, shards: Shards[tuple[U, N]], count: int) -> tuple[Shards[list[U]], list[N]]:
        """From any engine's (value, note) pairs: all the values in each of `count` partitions, and the notes."""
        values, notes = zip(*shards.collect(), strict=True)
        return self.broadcast(list(values), count), list(notes)

    def persist_summaries(self, shards: Shards[U]) -> Shards[U]:
        """Persist values that will only be collected or reduced, wherever that is cheapest."""
        return shards.persist()

    def reads_directly(self, table: "Table") -> bool:
        """Whether tasks decode this table's files themselves, so that a second scan costs less than persisting."""
        return False


def _listed(values: Iterable[U]) -> list[U]:
    return list(values)
