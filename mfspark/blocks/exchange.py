"""How one side's factors reach the other side's blocks.

A block needs only the rows that its ratings name. `Broadcast` gives every task the whole side to pick
from; `Routed` leaves the factors in their blocks, which send each block its rows through a shuffle.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from mfspark.blocks.cells import Block
from mfspark.blocks.inbox import IN_MEMORY_BYTES, on_disk
from mfspark.blocks.shards import Shards
from mfspark.kernels import hashing, sparse
from mfspark.kernels.arrays import aligned_zeros


@dataclass(frozen=True)
class Factors:
    rows: Shards[np.ndarray]
    """For each own block, its rows. Not to be changed."""
    neighbours: Callable[[], Shards[np.ndarray]]
    """For each block of the other side, a private copy of the rows of its columns."""


class Exchange(Protocol):
    def hold(self, results: Shards[tuple[np.ndarray, Any]]) -> tuple[Factors, Any]:
        """Compute each block's (rows, summary). Returns the factors and the sum of the summaries."""


class Broadcast:
    def __init__(self, blocks: Shards[Block]) -> None:
        count = blocks.count
        self._routes, _ = blocks.map(lambda block: (_routes(block, count), None)).gather()

    def hold(self, results: Shards[tuple[np.ndarray, Any]]) -> tuple[Factors, Any]:
        parts, summaries = results.gather()

        def pick(parts: list[np.ndarray], routes: list[np.ndarray], index: int) -> np.ndarray:
            return _assemble(parts, [_wanted(own[index]) for own in routes])

        rows, neighbours = parts.map(list.__getitem__, parts.index), parts.map(pick, self._routes, parts.index)
        return Factors(rows, lambda: neighbours), sum(summaries[1:], summaries[0])


class Routed:
    def __init__(self, blocks: Shards[Block], width: int) -> None:
        count = blocks.count
        self._routes, self._summary_bytes = blocks.map(lambda block: _routes(block, count)).keep(), 16 * width**2

    def hold(self, results: Shards[tuple[np.ndarray, Any]]) -> tuple[Factors, Any]:
        kept = results.keep(final=True)
        rows = kept.map(lambda pair: pair[0])

        def send(own: np.ndarray, routes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
            for target, bits in enumerate(routes):
                yield target, own.take(_wanted(bits), 0)

        def neighbours() -> Shards[np.ndarray]:
            delivered = rows.map(send, self._routes).shuffle(rows.count)
            return delivered.map(lambda parts: _assemble(parts, [np.arange(len(part)) for part in parts]))

        summary = kept.map(lambda pair: pair[1]).reduce(lambda a, b: a + b, self._summary_bytes)
        return Factors(rows, neighbours), summary


def _routes(block: Block, blocks: int) -> np.ndarray:
    """For each block of the other side, a bitmap of this block's rows that it rates."""
    return sparse.rows_by_label(block.ratings, hashing.homes(block.column_ids.keys, blocks), blocks)


def _wanted(bits: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(bits, bitorder="little"))


def _assemble(parts: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> np.ndarray:
    """Blocks and their rows are both in key order, which is the order of the receiver's columns."""
    rows, width = sum(map(len, wanted)), parts[0].shape[1]
    # A hit that nearly every user rated draws nearly every user's row to its block.
    if rows * width * 4 > 2 * IN_MEMORY_BYTES:
        table = np.frombuffer(on_disk(rows * width * 4), np.float32).reshape(rows, width)
    else:
        table = aligned_zeros(rows, width)
    at = 0
    for part, positions in zip(parts, wanted, strict=True):
        part.take(positions, 0, table[at : at + len(positions)], mode="clip")
        at += len(positions)
    return table
