"""Bringing a table's rows to the blocks: each row to the block of its id, or all rows to every block."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from mfspark.data.ids import as_ids, keys_of
from mfspark.engines.shards import Engine, Shards
from mfspark.io.table import Table, rebatched
from mfspark.kernels import hashing

SLAB_BYTES = 64 << 20


def partition_by_id(
    engine: Engine, table: Table, columns: Sequence[str], id_type: pa.DataType, blocks: int
) -> Shards[pa.Table]:
    """Some columns of a table, partitioned by the first as ids of the given type. Rows with no id go to block 0."""
    name, schema = columns[0], pa.schema([(columns[0], id_type), *((c, table.type_of(c)) for c in columns[1:])])

    def address(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.Table]]:
        for batch in rebatched(batches, SLAB_BYTES):
            ids = as_ids(batch.column(0), id_type, name)
            targets, named = np.zeros(len(ids), np.int32), ids.is_valid().to_numpy(zero_copy_only=False)
            targets[named] = hashing.partitions_of(keys_of(ids.drop_null()), blocks)
            rows, order = pa.table([ids, *batch.columns[1:]], schema.names).cast(schema), np.argsort(targets)
            starts = np.searchsorted(targets[order], np.arange(blocks + 1))
            for block in np.flatnonzero(np.diff(starts)):
                yield int(block), rows.take(order[starts[block] : starts[block + 1]])

    received = engine.scan(table, columns).map(address).shuffle(blocks)
    return received.map(lambda parts: pa.concat_tables([schema.empty_table(), *parts]))


def replicate(engine: Engine, table: Table, blocks: int, routed: bool) -> Shards[list[pa.Table]]:
    """The whole table for each block: one slab by broadcast or, if `routed`, many that are shuffled and may spill."""
    if not routed:
        return engine.broadcast([engine.fetch(table).combine_chunks()], blocks)
    return engine.scan(table, table.names).map(lambda part: map(pa.table, rebatched(part, SLAB_BYTES))).to_all(blocks)
