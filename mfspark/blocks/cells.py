"""Ratings as a few packed arrays, and their way into blocks.

An id's key decides its block, and each block keeps its own ids, so no id has to visit the driver. With two
blocks, where ann and cy hash to the first:

    (ann, tea, 5)                  block 0: ids [cy, ann]   column ids [tea, jam]
    (bob, tea, 1)                           starts [0, 1, 3]   columns [1, 0, 1]   values [2, 5, 4]
    (cy,  jam, 2)       ->
    (ann, jam, 4)                  block 1: ids [bob]   column ids [tea]
                                            starts [0, 1]   columns [0]   values [1]

Rows and columns are in the order of their keys, so a row's sums are taken in one order whatever the
order of the input or the number of blocks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from mfspark.blocks.scans import rebatched, scan
from mfspark.blocks.shards import Shards
from mfspark.blocks.surveys import settled_reader
from mfspark.blocks.tally import Distinct, Histogram, Tally
from mfspark.blocks.workspace import Workspace
from mfspark.errors import InputError
from mfspark.io.columns import given_header
from mfspark.io.ids import Ids
from mfspark.io.ratings import RatingsReader, Rows
from mfspark.io.table import Table
from mfspark.kernels import hashing, sparse
from mfspark.kernels.sparse import Compressed

Repeats = Literal["average", "sum", "keep"]

_CHUNK_BYTES = 40 << 20
_TALLY_BYTES = 256 << 10


class Cells(NamedTuple):
    """Cell n is (row_ids[rows[n]], column_ids[columns[n]], values[n])."""

    row_ids: Ids
    column_ids: Ids
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def dealt(self, blocks: int) -> Iterator[tuple[int, "Cells"]]:
        """The cells of each block that owns some rows, in their present order, with only the ids that they use."""
        homes = hashing.homes(self.row_ids.keys, blocks)
        first_rows = np.searchsorted(homes, np.arange(blocks + 1, dtype=np.int32)).tolist()
        starts, *grouped = sparse.group(sparse.lookup(homes, self.rows), blocks, self.rows, self.columns, self.values)
        for block in np.flatnonzero(np.diff(starts)):
            rows, columns, values = (array[starts[block] : starts[block + 1]] for array in grouped)
            rows -= first_rows[block]
            used = sparse.occurrences(columns, len(self.column_ids)) > 0
            if not used.all():
                columns = sparse.lookup(np.cumsum(used, dtype=np.int32) - 1, columns)
            row_ids = self.row_ids.take(np.arange(first_rows[block], first_rows[block + 1]))
            yield int(block), Cells(row_ids, self.column_ids.take(np.flatnonzero(used)), rows, columns, values)


@dataclass(frozen=True)
class Block:
    """All the ratings of the ids that hash to it."""

    ids: Ids
    column_ids: Ids
    ratings: Compressed
    liked: np.ndarray
    """Each row's number of positive values."""

    @classmethod
    def of(cls, ids: Ids, column_ids: Ids, ratings: Compressed) -> "Block":
        return cls(ids, column_ids, ratings, ratings.sums(ratings.values > 0))

    @classmethod
    def empty(cls, id_type: pa.DataType, column_type: pa.DataType) -> "Block":
        return _user_block([], id_type, column_type, np.float32, "keep", False)

    def ratings_of(self, ids: pa.Array) -> Compressed:
        """A row for each of the given ids, empty where this block lacks it."""
        return self.ratings.take(self.ids.find(ids))

    def with_ratings(self, ratings: Compressed) -> "Block":
        return self.of(self.ids, self.column_ids, ratings)

    def flipped(self) -> Cells:
        """The cells by column, for the other side's blocks, which need only these rows' keys."""
        nameless = Ids(pa.nulls(len(self.ids)), self.ids.keys)
        return Cells(self.column_ids, nameless, self.ratings.columns, self.ratings.row_of_each(), self.ratings.values)


@dataclass(frozen=True)
class ScannedRatings:
    """A table, read once and cached, before the number of blocks is known."""

    reader: RatingsReader
    chunks: Shards[list[Cells]]
    tally: Tally
    dtype: type
    header: list[str] | None

    def require_rows(self) -> None:
        if not self.tally.values.size:
            raise InputError(f"The input has {self.tally}. Check its columns, --where, --window and --as-of.")

    def user_blocks(self, blocks: int, repeats: Repeats, skips_gaps: bool = False) -> Shards[Block]:
        """With `skips_gaps`, a pair's value is NaN only if none of its rows has a finite one."""
        kinds, dtype = (self.reader.user_type, self.reader.item_type), self.dtype
        dealt = self.chunks.map(lambda chunks: (pair for cells in chunks for pair in cells.dealt(blocks)))
        return dealt.shuffle(blocks).map(lambda parts: _user_block(parts, *kinds, dtype, repeats, skips_gaps))


def scan_ratings(
    workspace: Workspace,
    table: Table,
    reader: RatingsReader,
    dtype: type = np.float32,
    checksum: bool = False,
) -> ScannedRatings:
    reader = settled_reader(workspace, table, reader)

    def encode(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Cells, Tally]]:
        return (_encode(reader.read(batch), dtype, checksum) for batch in rebatched(batches, _CHUNK_BYTES))

    kept = scan(workspace, table, reader.columns).map(encode).keep_each()
    tally = kept.map(lambda own: sum((tally for _, tally in own), Tally())).reduce(Tally.__add__, _TALLY_BYTES)
    return ScannedRatings(reader, kept.map(lambda own: [cells for cells, _ in own]), tally, dtype, given_header(table))


def item_blocks(users: Shards[Block], item_type: pa.DataType) -> Shards[Block]:
    blocks = users.count
    dealt = users.map(lambda block: block.flipped().dealt(blocks))
    return dealt.shuffle(blocks).map(lambda parts: _item_block(parts, item_type))


def _encode(rows: Rows, dtype: type, checksum: bool) -> tuple[Cells, Tally]:
    (users, user_codes), (items, item_codes) = Ids.encode(rows.users), Ids.encode(rows.items)
    values: np.ndarray = rows.values.astype(dtype)
    digest = 0
    if checksum:
        pairs = hashing.pair_keys(users.keys[user_codes], items.keys[item_codes], 0)
        digest = int(hashing.mix(pairs ^ values.astype(np.float64).view(np.uint64)).sum())
    distinct = Distinct.of(users.keys), Distinct.of(items.keys)
    id_bytes = np.array(
        [users.values.nbytes, items.values.nbytes, items.values.nbytes * len(values) // max(len(items), 1)]
    )
    tally = Tally(Histogram.of(rows.values), *distinct, rows.dropped, rows.newest, digest, id_bytes)
    return Cells(users, items, user_codes, item_codes, values), tally


def _user_block(
    parts: list[Cells], user_type: pa.DataType, item_type: pa.DataType, dtype: type, repeats: Repeats, skips_gaps: bool
) -> Block:
    users, rows = _recoded([(part.row_ids, part.rows) for part in parts], user_type)
    items, columns = _recoded([(part.column_ids, part.columns) for part in parts], item_type)
    values = _joined([part.values for part in parts], dtype)
    # Grouping by item first leaves each user's items in order, with repeats side by side.
    by_item = Compressed(*sparse.group(columns, len(items), rows, values))
    del rows, columns, values
    ratings = by_item.transposed(len(users))
    if repeats != "keep":
        ratings = sparse.merge_repeats(ratings, repeats == "average", skips_gaps)
    return Block.of(users, items, ratings)


def _item_block(parts: list[Cells], item_type: pa.DataType) -> Block:
    """The parts come from the user blocks in order, so their users are distinct and ascend."""
    items, rows = _recoded([(part.row_ids, part.rows) for part in parts], item_type)
    keys = _joined([part.column_ids.keys for part in parts], np.uint64)
    firsts = np.cumsum([0, *(len(part.column_ids) for part in parts)]).tolist()
    columns = _joined([part.columns + first for part, first in zip(parts, firsts, strict=False)], np.int32)
    ratings = Compressed(*sparse.group(rows, len(items), columns, _joined([part.values for part in parts], np.float32)))
    return Block.of(items, Ids(pa.nulls(len(keys)), keys), ratings)


def _recoded(parts: list[tuple[Ids, np.ndarray]], kind: pa.DataType) -> tuple[Ids, np.ndarray]:
    ids, positions = Ids.union([own.values for own, _ in parts], kind)
    return ids, _joined([sparse.lookup(new, codes) for new, (_, codes) in zip(positions, parts, strict=True)], np.int32)


def _joined(arrays: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *arrays])
