"""Each item's strongest co-occurrences: the largest entries of the normalised Gram matrix.

    S[i, j] = Σ_u 1 / n_u / √(n_i n_j), over the users u who have both

The users' blocks send each item a sample of its raters, with a sample of each one's history. The samples are drawn by
the pairs' hashes and reweighted, so a task's work and memory are bounded whatever one user or item holds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mfspark.als.state import SideFactors
from mfspark.blocks.matrix import BlockedRatings, pair_keys
from mfspark.data.block import USERS, RatingBlock
from mfspark.data.ids import IdIndex
from mfspark.engines.shards import Shards
from mfspark.kernels import hashing
from mfspark.kernels.cooccurrence import strongest_cooccurrences
from mfspark.kernels.selection import NOTHING, Heaps
from mfspark.kernels.sparse import Csr, group, indptr_of, lookup
from mfspark.objective.statistics import SideStatistics

_USUAL = 200
_MOST_EDGES = 16_000_000
_RATERS = 1000
_PRODUCTS = 2.5e9
_ENTRIES_A_TASK = 50_000_000
_RATINGS_A_TASK = 12_000_000
_SALT = 0xC0CC


class _Raters(NamedTuple):
    """What one block of users tells one block of items."""

    items: IdIndex
    counts: np.ndarray
    histories: Csr
    """Each sampled user's sampled items."""
    pairs: Csr
    """For each of those users, the receiver's items that sampled them, with the weights."""


def neighbours_for(items: int, asked: int | str) -> int:
    """How many neighbours each item keeps. `auto` keeps the table small enough for every task to hold."""
    return asked if isinstance(asked, int) else int(np.clip(_MOST_EDGES // items, 5, _USUAL))


def build_graph(ratings: BlockedRatings, most: int, seed: int) -> Shards[RatingBlock]:
    """For each block of items, up to `most` neighbours of each, among the positive ratings."""
    blocks, longest = ratings.items.blocks.count, int(np.clip(_PRODUCTS / ratings.count, 128, 4096))
    raters = float(_RATERS)
    if ratings.count > _ENTRIES_A_TASK:  # A task can't hold every history any more.
        items_a_task = ratings.items.size * _RATINGS_A_TASK / ratings.count
        raters = float(
            np.clip(_ENTRIES_A_TASK / (items_a_task * min(longest, ratings.count / ratings.users.size)), 8, raters)
        )

    def send(block: RatingBlock, item_counts: np.ndarray) -> Iterator[tuple[int, _Raters]]:
        block, counts = block.where(block.ratings.values > 0), np.maximum(item_counts[:, 0], 1)
        rows, lengths = block.ratings.row_indices(), np.maximum(block.ratings.counts, 1).astype(np.float32)
        draws = pair_keys(block, USERS, seed + _SALT).view(np.uint32).reshape(-1, 2).T * np.float32(2**-32)
        histories = block.ratings.where(draws[0] * lengths[rows] <= longest)
        sampled = np.flatnonzero(draws[1] * counts[block.ratings.indices] <= raters)
        users, items = rows[sampled], block.ratings.indices[sampled]
        weights = (np.maximum(counts / np.float32(raters), 1) / np.sqrt(counts))[items] / np.minimum(lengths, longest)[
            users
        ]
        targets = lookup(hashing.partitions_of(block.column_ids.keys, blocks), items)
        starts, users, items, weights = group(targets, blocks, users, items, weights)
        for target in np.flatnonzero(np.diff(starts)):
            part = slice(starts[target], starts[target + 1])
            senders, each = np.unique(users[part], return_counts=True)
            sent, used = histories.take(senders), np.zeros(len(counts), bool)
            used[sent.indices] = used[items[part]] = True
            new = np.maximum(np.cumsum(used) - 1, 0)
            pairs, sent = Csr(indptr_of(each), items[part], weights[part]), sent._replace(values=weights[:0])
            ids = block.column_ids.take(np.flatnonzero(used))
            yield int(target), _Raters(ids, counts[used], sent.renumbered(new), pairs.renumbered(new))

    counts = SideFactors.computed(
        ratings.items, 1, lambda block: (block.positive_counts[:, None].astype(np.float32), SideStatistics())
    )
    received = ratings.users.blocks.map(send, counts.deliver()).shuffle(blocks)
    return received.map(lambda parts, block: _strongest(parts, block, most), ratings.items.blocks).persist()


def _strongest(parts: list[_Raters], block: RatingBlock, most: int) -> RatingBlock:
    items, moves = IdIndex.union([part.items.values for part in parts], block.ids.values.type)
    scales, nothing = np.zeros(len(items), np.float32), Csr.empty(0)
    for part, move in zip(parts, moves, strict=True):
        scales[move] = part.counts**-0.5
    histories = Csr.stacked(
        [nothing, *(part.histories.renumbered(move) for part, move in zip(parts, moves, strict=True))]
    )
    pairs = Csr.stacked([nothing, *(part.pairs.renumbered(block.ids.find(part.items.values)) for part in parts)])
    heaps = Heaps.empty(len(block.ids), max(1, min(most, len(items))), np.dtype(np.float32))
    raters, selves = pairs.transposed(len(block.ids)), items.find(block.ids.values)
    strongest_cooccurrences(raters, histories, selves, scales, np.zeros(len(items), np.float32), heaps)
    filled = heaps.labels != NOTHING
    edges = Csr(indptr_of(filled.sum(1)), heaps.labels[filled], heaps.scores[filled])
    return RatingBlock.of(block.ids, items, edges)
