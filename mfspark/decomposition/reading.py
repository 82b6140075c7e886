"""From a table in any layout to a matrix."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mfspark.blocks.building import ScannedRatings, scan_ratings
from mfspark.blocks.plan import Size, plan_for
from mfspark.blocks.summary import row_counts
from mfspark.blocks.surveys import check_numbers, within
from mfspark.data.block import RatingBlock
from mfspark.data.ids import IdIndex, positions_in
from mfspark.decomposition.matrix import Chunk, Matrix, surveyed
from mfspark.engines.shards import Engine, Shards
from mfspark.io.matrices import Data, MatrixReader, check_values, compact
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import Table, rebatched
from mfspark.io.window import Window
from mfspark.json_types import Json
from mfspark.options.decomposition import MatrixJob
from mfspark.options.tables import Partitioning, Reading

_CHUNK_BYTES = 12 << 20
_TASK_BYTES = 1 << 30  # Every task returns sums of the same size, so fewer tasks are cheaper.
_QUICK_TO_REREAD = 2048
"""Reading this many columns of local Parquet again is faster than writing a copy."""
_CELLS_A_CHUNK = 4_000_000
_ROWS_A_CHUNK = 250_000  # Each row becomes a dense row of scores.


class MatrixInput(NamedTuple):
    """A matrix, with the account of its table's rows and the time of the newest."""

    matrix: Matrix
    layout: Json
    """How the table was read, for `transform` to repeat."""
    rows: Json
    newest: int | None


def read_matrix(
    engine: Engine,
    table: Table,
    job: MatrixJob,
    check_shape: Callable[[int, int], None] = lambda rows, columns: None,
    products_up_to: int = 0,
) -> MatrixInput:
    """Read a table in any layout. `check_shape` is told the rough shape, 0 where unknown, as early as it can be.

    A dense matrix of at most `products_up_to` columns has its AᵀA summed in the same pass as its means.
    """
    reader, gaps_allowed = MatrixReader.of(table, job, job), job.missing == "mean"
    if reader is None:
        return _of_ratings(engine, table, job, check_shape)

    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
        for batch in rebatched(batches, _CHUNK_BYTES):
            ids = batch.column(reader.id) if reader.id else pa.nulls(len(batch))
            yield Chunk(ids.take(np.arange(len(ids))), checked_rows(reader, batch, None, gaps_allowed))

    dropped, newest = Counter[str](), None
    if window := Window.of(table, job):
        table, dropped, newest = within(engine, table.select(list({*reader.columns, window.column})), window)
    check_numbers(engine, table, reader.numeric)
    check_shape(table.rows or 0, len(reader.numeric))
    task_bytes = min(_TASK_BYTES, engine.resources.task_memory // 4)
    chunks: Shards[Iterable[Chunk]] = engine.scan(table, reader.columns, task_bytes, not reader.id).map(read)
    if not (engine.reads_directly(table) and len(reader.numeric) <= _QUICK_TO_REREAD):
        chunks = chunks.persist_each()
    id_type, names = table.type_of(reader.id) if reader.id else None, pa.array(reader.numeric) or None
    matrix = surveyed(chunks, id_type, names, 0 if gaps_allowed else products_up_to)
    described = {"missing": job.missing, "features_col": reader.features, "columns": list(reader.numeric)}
    rows = row_counts(matrix.rows, dropped)
    return MatrixInput(matrix, described, rows, newest)


def _of_ratings(
    engine: Engine,
    table: Table,
    job: MatrixJob,
    check_shape: Callable[[int, int], None],
) -> MatrixInput:
    reader, gaps_allowed = RatingsReader.for_training(table, job.only(Reading)), job.missing == "mean"
    scanned, blocks = rating_blocks(engine, table, reader, job)
    summary = scanned.summary
    check_shape(summary.users.estimate, summary.items.estimate)
    blocks = blocks.persist()
    ids = _all_items(blocks, reader.item_type, summary.items.estimate)
    chunks = blocks.map(lambda block, ids: chunks_of(block, ids, gaps_allowed), blocks.broadcast(ids)).persist_each()
    described = {"missing": job.missing, "reading": asdict(reader.reading), "header": reader.header}
    return MatrixInput(surveyed(chunks, reader.user_type, ids), described, summary.rows, summary.newest)


def checked_rows(reader: MatrixReader, batch: pa.RecordBatch, width: int | None, gaps_allowed: bool) -> Data:
    """A batch's rows, once their width and values have been checked."""
    data = reader.read(batch, width)
    check_values(
        data,
        gaps_allowed,
        functools.partial(reader.row_name, batch),
        reader.numeric.__getitem__ if reader.numeric else int,
    )
    return data


def rating_blocks(
    engine: Engine, table: Table, reader: RatingsReader, options: Partitioning
) -> tuple[ScannedRatings, Shards[RatingBlock]]:
    """A ratings table as blocks of users, with repeats summed."""
    scanned = scan_ratings(engine, table, replace(reader, gaps="keep", dtype=np.float64))
    scanned.require_rows()
    summary = scanned.summary
    plan = plan_for(Size.of(summary, 1), engine, options)
    return scanned, scanned.user_blocks(plan.blocks, "sum")


def chunks_of(block: RatingBlock, column_ids: pa.Array, gaps_allowed: bool) -> Iterator[Chunk]:
    """A block's rows over the given columns; its other columns are left out."""
    starts, columns, values = block.ratings.renumbered(positions_in(column_ids, block.column_ids.values))
    starts = starts.astype(np.int32)
    data, ids = sparse.csr_array((values, columns, starts), (len(block.ids), len(column_ids))), block.ids.values
    check_values(data, gaps_allowed, lambda row: f"row {ids[row].as_py()!r}", lambda column: column_ids[column].as_py())
    step = min(_ROWS_A_CHUNK, max(1, _CELLS_A_CHUNK * len(ids) // max(1, data.nnz)))
    for lo in range(0, len(ids), step):
        yield Chunk(ids.take(np.arange(lo, min(lo + step, len(ids)))), compact(data[lo : lo + step]))


def _all_items(blocks: Shards[RatingBlock], kind: pa.DataType, about: int) -> pa.Array:
    items = blocks.map(lambda block: block.column_ids.values).reduce(
        lambda a, b: IdIndex.union([a, b], kind)[0].values, 32 * about
    )
    return items.take(pc.sort_indices(items))
