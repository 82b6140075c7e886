"""From a table to shards."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame

from mfspark.blocks import rdds
from mfspark.blocks.shards import Shards
from mfspark.blocks.workspace import Workspace
from mfspark.io import schemas
from mfspark.io.table import (
    BATCH_BYTES,
    Piece,
    Table,
    column,
)

Batches = Iterator[pa.RecordBatch]

_TASK_BYTES = 256 << 20
_VALUE_BYTES = 32
_TEXT_BYTES = 256
_ARRAY_BYTES = 64 << 10  # A guess that leaves room for rows a hundred times as long.


def scan(
    workspace: Workspace, table: Table, columns: Sequence[str], task_bytes: int = 0, ordered: bool = False
) -> Shards[Batches]:
    """Each partition's batches, to be taken once. Every job that uses them reads the table again.

    `task_bytes` allows tasks that read local files to be larger than usual. `ordered` keeps a DataFrame's row order.
    """
    if table.pieces is None:
        return _from_spark(workspace, table.frame, columns, ordered)
    return _from_pieces(workspace, table.pieces, columns, max(task_bytes, _TASK_BYTES))


def rebatched(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of about `size` bytes or more, none empty."""
    waiting, held = [], 0
    for batch in batches:
        if len(batch):
            waiting.append(batch)
            held += batch.nbytes
        if held >= size:
            yield waiting[0] if len(waiting) == 1 else pa.concat_batches(waiting)
            waiting, held = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def fetch(workspace: Workspace, table: Table, columns: Sequence[str] | None = None) -> pa.Table:
    """A table that the driver can hold."""
    names = list(columns or table.names)
    schema = pa.schema([(name, table.type_of(name)) for name in names])
    if table.pieces is not None:
        batches = [batch for piece in table.pieces for batch in piece.batches(names)]
    else:
        slabs = scan(workspace, table, names).map(lambda own: rebatched(own, BATCH_BYTES))
        parts = slabs.keep_each(replicated=False)
        size = sum(parts.map(lambda own: sum(batch.nbytes for batch in own)).collect())
        batches = parts.reduce(list.__add__, size)
    return pa.concat_tables([schema.empty_table(), *(pa.table(batch).cast(schema) for batch in batches)])


def _from_pieces(
    workspace: Workspace, pieces: Sequence[Piece], columns: Sequence[str], task_bytes: int
) -> Shards[Batches]:
    cores = workspace.context.defaultParallelism
    groups = _balanced(pieces, cores, task_bytes if workspace.shares_disk else BATCH_BYTES)
    # Pieces that hold their own rows travel in their tasks. Those that name files may share a whole model,
    # so they travel together in the function, which Spark broadcasts.
    nothing: list[list[Piece]] = [[] for _ in groups]
    together, apart = (groups, nothing) if workspace.shares_disk else (nothing, groups)
    shards = Shards.of_rdd(workspace, workspace.context.parallelize(apart, len(groups)))

    def read(own: list[Piece], index: int) -> Batches:
        return (batch for piece in own + together[index] for batch in piece.batches(columns))

    return shards.map(read, shards.index)


def _from_spark(workspace: Workspace, frame: DataFrame, columns: Sequence[str], ordered: bool) -> Shards[Batches]:
    context = workspace.context
    chosen = frame.select([column(name) for name in columns])
    chosen = chosen if ordered else chosen.coalesce(4 * context.defaultParallelism)
    schema = pa.schema(zip(columns, schemas.to_arrow(chosen.schema).types, strict=True))
    row_bytes = sum(map(_assumed_bytes, schema.types))
    messages = rdds.arrow_messages(chosen, max(1, BATCH_BYTES // row_bytes))
    if not messages.getNumPartitions():
        messages = context.parallelize([], 1)

    def read(own: Iterable[bytes]) -> list[Batches]:
        return [(pa.ipc.read_record_batch(pa.py_buffer(message), schema) for message in own)]

    return Shards.of_rdd(workspace, messages.mapPartitions(read))


def _assumed_bytes(kind: pa.DataType) -> int:
    return (
        _ARRAY_BYTES
        if pa.types.is_nested(kind)
        else _TEXT_BYTES
        if kind in (pa.string(), pa.binary())
        else _VALUE_BYTES
    )


def _balanced(pieces: Sequence[Piece], cores: int, task_bytes: int) -> list[list[Piece]]:
    """Runs of neighbouring pieces with about equal sizes, in whole waves of tasks."""
    total = sum(piece.size for piece in pieces) + 1
    count = cores * -(-total // (cores * task_bytes))
    groups: dict[int, list[Piece]] = {}
    before = 0
    for piece in pieces:
        groups.setdefault((before + piece.size // 2) * count // total, []).append(piece)
        before += piece.size
    return list(groups.values()) or [[]]
