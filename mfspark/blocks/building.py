"""Ratings as a few packed arrays, and their way into blocks.

An id's key decides its block, and each block keeps its own ids, so no id has to visit the driver. With two
blocks, where ann and cy hash to the first:

    (ann, tea, 5)                  block 0: ids [cy, ann]   column ids [tea, jam]
    (bob, tea, 1)                           indptr [0, 1, 3]   indices [1, 0, 1]   values [2, 5, 4]
    (cy,  jam, 2)       ->
    (ann, jam, 4)                  block 1: ids [bob]   column ids [tea]
                                            indptr [0, 1]   indices [0]   values [1]

Rows and columns are in the order of their keys, so a row's sums are taken in one order whatever the
order of the input or the number of blocks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mfspark.blocks.summary import DistinctSketch, RatingsSummary
from mfspark.blocks.surveys import resolve_reader
from mfspark.data.block import RatingBlock, Repeats, dated
from mfspark.data.histogram import Histogram
from mfspark.data.ids import IdIndex
from mfspark.engines.shards import Engine, Shards
from mfspark.errors import InputError
from mfspark.io.ratings import RatingRows, RatingsReader
from mfspark.io.table import Table, rebatched
from mfspark.io.window import believable, newest_of
from mfspark.kernels import hashing, sparse
from mfspark.kernels.sparse import Csr
from mfspark.options.ranking import MICROSECONDS_A_DAY

UNKNOWN_AGE = 2.0**30

_NO_TIME = -(1 << 62)
_CHUNK_BYTES = 40 << 20
_SUMMARY_BYTES = 256 << 10


class Coo(NamedTuple):
    """Ratings in coordinate form: number n is (row_ids[rows[n]], column_ids[columns[n]], values[n])."""

    row_ids: IdIndex
    column_ids: IdIndex
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    times: np.ndarray | None = None
    """In microseconds since 1970, if they were asked for."""

    def aged(self, now: int) -> "Coo":
        """The ratings with their ages in their values. One with no time is older than any other."""
        assert self.times is not None
        ages = np.where(self.times == _NO_TIME, UNKNOWN_AGE, np.maximum(now - self.times, 0) / MICROSECONDS_A_DAY)
        return self._replace(values=dated(self.values, ages), times=None)

    def partitioned(self, blocks: int) -> Iterator[tuple[int, "Coo"]]:
        """Each block's number and its rows' ratings, in their present order and with only the ids that they use."""
        partitions = hashing.partitions_of(self.row_ids.keys, blocks)
        first_rows = np.searchsorted(partitions, np.arange(blocks + 1, dtype=np.int32)).tolist()
        labels = sparse.lookup(partitions, self.rows)
        starts, *grouped = sparse.group(labels, blocks, self.rows, self.columns, self.values)
        for block in np.flatnonzero(np.diff(starts)):
            rows, columns, values = (array[starts[block] : starts[block + 1]] for array in grouped)
            rows -= first_rows[block]
            used = sparse.occurrences(columns, len(self.column_ids)) > 0
            if not used.all():
                columns = sparse.lookup(np.cumsum(used, dtype=np.int32) - 1, columns)
            row_ids = self.row_ids.take(np.arange(first_rows[block], first_rows[block + 1]))
            yield int(block), Coo(row_ids, self.column_ids.take(np.flatnonzero(used)), rows, columns, values)


@dataclass(frozen=True)
class ScannedRatings:
    """A table that has been read once and persisted, before the number of blocks is known."""

    reader: RatingsReader
    chunks: Shards[list[Coo]]
    summary: RatingsSummary
    now: int | None = None
    """The time from which the blocks count their ratings' ages, if they are to have any."""

    def require_rows(self) -> None:
        """Refuse a table of which nothing is left."""
        if not self.summary.values.size:
            raise InputError(f"The input has {self.summary}. Check its columns, --where, --window and --as-of.")

    def user_blocks(self, blocks: int, repeats: Repeats) -> Shards[RatingBlock]:
        """The ratings partitioned by user, after one shuffle."""
        reader, now = self.reader, self.now

        def send(chunks: list[Coo]) -> Iterator[tuple[int, Coo]]:
            return (pair for one in chunks for pair in (one if now is None else one.aged(now)).partitioned(blocks))

        received = self.chunks.map(send).shuffle(blocks)
        return received.map(lambda parts: _user_block(parts, reader, now).merged(repeats, reader.gaps == "unrated"))


def scan_ratings(
    engine: Engine, table: Table, reader: RatingsReader, checksum: bool = False, timed: bool = False
) -> ScannedRatings:
    """Read a table into persisted chunks. `checksum` tells equal inputs apart, and `timed` keeps any times."""
    reader = resolve_reader(engine, table, reader)

    def encode(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Coo, RatingsSummary]]:
        return (
            _encode(reader.read(batch), reader.dtype, checksum, timed) for batch in rebatched(batches, _CHUNK_BYTES)
        )

    encoded = engine.scan(table, reader.columns).map(encode).persist_each()
    summaries = encoded.map(lambda pairs: sum((summary for _, summary in pairs), RatingsSummary()))
    chunks = encoded.map(lambda pairs: [chunk for chunk, _ in pairs])
    summary = summaries.reduce(RatingsSummary.__add__, _SUMMARY_BYTES)
    return ScannedRatings(reader, chunks, summary, summary.newest if timed else None)


def item_blocks(users: Shards[RatingBlock], item_type: pa.DataType) -> Shards[RatingBlock]:
    """The same ratings partitioned by item. These blocks know their users by their keys alone."""
    blocks = users.count

    def transpose(block: RatingBlock) -> Iterator[tuple[int, Coo]]:
        ratings, keys = block.entries, IdIndex.of_keys(block.ids.keys)
        return Coo(block.column_ids, keys, ratings.indices, ratings.row_indices(), ratings.values).partitioned(blocks)

    return users.map(transpose).shuffle(blocks).map(lambda parts: _item_block(parts, item_type))


def _encode(rows: RatingRows, dtype: type, checksum: bool, timed: bool) -> tuple[Coo, RatingsSummary]:
    (users, user_codes), (items, item_codes) = IdIndex.encode(rows.users), IdIndex.encode(rows.items)
    values: np.ndarray = rows.values.astype(dtype)
    digest = 0
    if checksum:
        pairs = hashing.pair_keys(users.keys[user_codes], items.keys[item_codes], 0)
        digest = int(hashing.mix(pairs ^ values.astype(np.float64).view(np.uint64)).sum())
    sketches = DistinctSketch.of(users.keys), DistinctSketch.of(items.keys)
    id_bytes = np.array([users.values.nbytes, items.values.nbytes, rows.items.nbytes])
    newest = None if rows.times is None else newest_of(rows.times)
    times = believable(rows.times).fill_null(_NO_TIME).to_numpy() if timed and rows.times is not None else None
    summary = RatingsSummary(Histogram.of(rows.values), *sketches, rows.dropped, newest, digest, id_bytes)
    return Coo(users, items, user_codes, item_codes, values, times), summary


def _user_block(parts: list[Coo], reader: RatingsReader, now: int | None) -> RatingBlock:
    users, rows = _recoded([(part.row_ids, part.rows) for part in parts], reader.user_type)
    items, columns = _recoded([(part.column_ids, part.columns) for part in parts], reader.item_type)
    nothing: np.ndarray = np.zeros(0, reader.dtype)
    values = np.concatenate([dated(nothing, None if now is None else nothing), *(part.values for part in parts)])
    # Grouping by item first leaves each user's items in order, with repeats side by side.
    by_item = Csr(*sparse.group(columns, len(items), rows, values))
    del rows, columns, values
    return RatingBlock.of(users, items, by_item.transposed(len(users)))


def _item_block(parts: list[Coo], item_type: pa.DataType) -> RatingBlock:
    """One block from parts that come from the user blocks in order, so that their users are distinct and ascend."""
    items, rows = _recoded([(part.row_ids, part.rows) for part in parts], item_type)
    keys = _joined([part.column_ids.keys for part in parts], np.uint64)
    firsts = np.cumsum([0, *(len(part.column_ids) for part in parts)]).tolist()
    columns = _joined([part.columns + first for part, first in zip(parts, firsts, strict=False)], np.int32)
    ratings = Csr(*sparse.group(rows, len(items), columns, _joined([part.values for part in parts], np.float32)))
    return RatingBlock.of(items, IdIndex.of_keys(keys), ratings)


def _recoded(parts: list[tuple[IdIndex, np.ndarray]], kind: pa.DataType) -> tuple[IdIndex, np.ndarray]:
    ids, positions = IdIndex.union([index.values for index, _ in parts], kind)
    return ids, _joined([sparse.lookup(new, codes) for new, (_, codes) in zip(positions, parts, strict=True)], np.int32)


def _joined(arrays: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate(arrays) if arrays else np.zeros(0, dtype)
