"""Moving the rows of a tall, thin matrix between the partitions that hold them and the blocks that use them.

ALS moves one side's factors to the other side's blocks; iterative PCA moves its vectors to the blocks of rows, and
adds up what comes back. A block needs only the rows that its entries name. `BroadcastExchange` gives every task all
rows to pick from. `RoutedExchange` leaves them in their partitions, which send each block its rows by a shuffle.
"""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mfspark.engines import workers
from mfspark.engines.shards import Engine, Shards
from mfspark.kernels.arrays import aligned_zeros

S = TypeVar("S")

Routes = np.ndarray
"""For one partition, a (blocks, rows / 8) bitmap, little-endian, of the rows that each block uses."""


@dataclass(frozen=True)
class DistributedRows:
    """A matrix whose rows are partitioned, ready for the blocks that use it."""

    partitions: Shards[np.ndarray]
    """Each partition's rows, which must not be changed."""
    deliver: Callable[[], Shards[np.ndarray]]
    """Gives each block a private copy of the rows that it uses, in the partitions' order."""


class Exchange(ABC):
    """A way between a matrix's partitions and the blocks that use its rows."""

    @abstractmethod
    def distribute(self, results: Shards[tuple[np.ndarray, S]], summary_bytes: int) -> tuple[DistributedRows, S]:
        """Compute each partition's (rows, summary) now. Returns the rows, and the sum of the summaries."""

    @abstractmethod
    def accumulate(self, parts: Shards[np.ndarray], sizes: Sequence[int], size: int) -> Shards[np.ndarray]:
        """Add up the blocks' values for their rows, about `size` bytes each, into partitions of `sizes` rows."""


class BroadcastExchange(Exchange):
    """Through the driver, whole, to every task. With no `routes`, every block uses every row."""

    def __init__(self, engine: Engine, blocks: int, routes: Shards[Routes] | None = None) -> None:
        self._engine, self._blocks = engine, blocks
        self._routes = routes and engine.all_gather(routes.map(lambda bitmap: (bitmap, None)), blocks)[0]

    def distribute(self, results: Shards[tuple[np.ndarray, S]], summary_bytes: int) -> tuple[DistributedRows, S]:
        def pick(parts: list[np.ndarray], routes: list[Routes], block: int) -> np.ndarray:
            return _assemble(parts, [_positions(bitmap[block]) for bitmap in routes])

        whole, summaries = self._engine.all_gather(results, self._blocks)
        used = whole.map(pick, self._routes, whole.index) if self._routes else whole.map(np.concatenate)
        rows = DistributedRows(whole.map(list.__getitem__, whole.index), lambda: used)
        return rows, functools.reduce(operator.add, summaries)

    def accumulate(self, parts: Shards[np.ndarray], sizes: Sequence[int], size: int) -> Shards[np.ndarray]:
        assert self._routes is None, "every block must use every row"
        return self._engine.driver.parallelize(np.split(parts.reduce(np.add, size), np.cumsum(sizes)[:-1]))


class RoutedExchange(Exchange):
    """By a shuffle of only the rows that each block uses, so that no one holds them all."""

    def __init__(self, routes: Shards[Routes]) -> None:
        self._routes = routes.persist()

    def distribute(self, results: Shards[tuple[np.ndarray, S]], summary_bytes: int) -> tuple[DistributedRows, S]:
        kept = results.persist(checkpoint=True)
        rows = kept.map(operator.itemgetter(0))

        def send(partition: np.ndarray, routes: Routes) -> Iterator[tuple[int, np.ndarray]]:
            return ((block, partition.take(_positions(bitmap), 0)) for block, bitmap in enumerate(routes))

        def deliver() -> Shards[np.ndarray]:
            received = rows.map(send, self._routes).shuffle(rows.count)
            return received.map(lambda parts: _assemble(parts, [np.arange(len(part)) for part in parts]))

        return DistributedRows(rows, deliver), kept.map(operator.itemgetter(1)).reduce(operator.add, summary_bytes)

    @functools.cached_property
    def _return_counts(self) -> Shards[list[int]]:
        """For each block, how many of its rows come from each partition."""
        counts = self._routes.map(lambda routes: enumerate(np.bitwise_count(routes).sum(1).tolist()))
        return counts.shuffle(counts.count).persist()

    def accumulate(self, parts: Shards[np.ndarray], sizes: Sequence[int], size: int) -> Shards[np.ndarray]:
        def add(received: list[np.ndarray], routes: Routes, partition: int) -> np.ndarray:
            total = np.zeros((sizes[partition], received[0].shape[1]), received[0].dtype)
            for rows, bitmap in zip(received, routes, strict=True):
                total[_positions(bitmap)] += rows
            return total

        sent = parts.map(lambda rows, counts: enumerate(np.split(rows, np.cumsum(counts)[:-1])), self._return_counts)
        return sent.shuffle(parts.count).map(add, self._routes, parts.index)


def _positions(bitmap: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(bitmap, bitorder="little"))


def _assemble(parts: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> np.ndarray:
    """The wanted rows of each part, one after the other, in a matrix that starts on a cache line."""
    rows, row_bytes = sum(map(len, wanted)), parts[0].shape[1] * parts[0].itemsize
    # A hit that nearly every user rated draws nearly every user's row to its block.
    fits = rows * row_bytes <= 2 * workers.IN_MEMORY_BYTES
    memory = aligned_zeros(rows, row_bytes // 4) if fits else np.asarray(workers.spilled_zeros(rows * row_bytes))
    table, at = memory.view(parts[0].dtype).reshape(rows, parts[0].shape[1]), 0
    for part, positions in zip(parts, wanted, strict=True):
        part.take(positions, 0, table[at : at + len(positions)], mode="clip")
        at += len(positions)
    return table
