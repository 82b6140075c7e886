"""Bringing a table's rows to the blocks: each row to the block that owns its id, or all rows to every block."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mfspark.blocks.scans import fetch, rebatched, scan
from mfspark.blocks.shards import Shards
from mfspark.blocks.workspace import Workspace
from mfspark.io.ids import as_ids, keys_of
from mfspark.io.table import Table
from mfspark.kernels import hashing

T = TypeVar("T")

SLAB_BYTES = 64 << 20


@dataclass(frozen=True)
class Placement:
    """Where a set of blocks lives. Whatever one placement delivers can be zipped."""

    workspace: Workspace
    blocks: int
    on_driver: bool

    def by_id(self, table: Table, columns: Sequence[str], id_type: pa.DataType) -> Shards[pa.Table]:
        """The first column is the id. Rows without one go to the first block."""
        blocks, name = self.blocks, columns[0]
        schema = pa.schema([(name, id_type), *((other, table.type_of(other)) for other in columns[1:])])

        def deal(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.Table]]:
            for batch in rebatched(batches, SLAB_BYTES):
                ids = as_ids(batch.column(0), id_type, name)
                homes, named = np.zeros(len(ids), np.int32), ids.is_valid().to_numpy(zero_copy_only=False)
                homes[named] = hashing.homes(keys_of(ids.drop_null()), blocks)
                rows, order = pa.table([ids, *batch.columns[1:]], list(columns)).cast(schema), np.argsort(homes)
                starts = np.searchsorted(homes[order], np.arange(blocks + 1))
                for block in np.flatnonzero(np.diff(starts)):
                    yield int(block), rows.take(order[starts[block] : starts[block + 1]])

        dealt: Shards[Iterable[tuple[int, pa.Table]]]
        if self.on_driver:
            dealt = Shards.on_driver(self.workspace, [deal(fetch(self.workspace, table, columns).to_batches())])
        else:
            dealt = scan(self.workspace, table, columns).map(deal)
        return dealt.shuffle(blocks).map(lambda parts: pa.concat_tables([schema.empty_table(), *parts]))

    def to_all(self, table: Table, routed: bool) -> Shards[list[pa.Table]]:
        """The whole table in slabs: one, broadcast; or many, shuffled past the driver and kept on disk."""
        if not routed:
            return self.share([fetch(self.workspace, table).combine_chunks()])
        slabs = scan(self.workspace, table, table.names).map(lambda own: map(pa.table, rebatched(own, SLAB_BYTES)))
        return slabs.to_all(self.blocks)

    def share(self, value: T) -> Shards[T]:
        return Shards.shared(self.workspace, self.blocks, value, broadcast=not self.on_driver)

    def keep(self, shards: Shards[T]) -> Shards[T]:
        return Shards.on_driver(self.workspace, shards.collect()) if self.on_driver else shards.keep()
