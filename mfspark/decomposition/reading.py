"""From a table in any layout to a matrix."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mfspark.blocks.cells import Block, ScannedRatings, scan_ratings
from mfspark.blocks.plan import Size, plan_for
from mfspark.blocks.scans import rebatched, scan
from mfspark.blocks.shards import Shards
from mfspark.blocks.surveys import check_numbers, within
from mfspark.blocks.workspace import Workspace
from mfspark.decomposition.matrix import Chunk, Matrix, surveyed
from mfspark.io.columns import given_header
from mfspark.io.ids import Ids, positions_in
from mfspark.io.matrices import Data, MatrixReader, check_values, compact
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import Table
from mfspark.io.window import Window
from mfspark.options.tables import MatrixLayout, Reading, Spread

_CHUNK_BYTES = 12 << 20
_TASK_BYTES = 1 << 30  # Every task returns sums of the same size, so fewer tasks are cheaper.
_QUICK_TO_REREAD = 2048
"""Reading this many columns of local Parquet again is faster than writing a copy."""
_CELLS_A_CHUNK = 4_000_000
_ROWS_A_CHUNK = 250_000  # Each row becomes a dense row of scores.


class Source(NamedTuple):
    matrix: Matrix
    layout: dict[str, Any]
    """How the table was read, for `transform` to repeat."""
    rows: dict[str, Any]
    newest: int | None
    exchange: str


def read_matrix(
    workspace: Workspace,
    table: Table,
    given: Mapping[str, Any],
    check_shape: Callable[[int, int], None] = lambda rows, columns: None,
    products_up_to: int = 0,
) -> Source:
    """`check_shape` is told the rough shape, 0 where unknown, as early as it can be.

    A dense matrix of at most `products_up_to` columns has its AᵀA summed in the same pass as its means.
    """
    layout, reading, spread = MatrixLayout.pick(given), Reading.pick(given), Spread.pick(given)
    reader, gaps_allowed = MatrixReader.of(table, layout, reading), layout.missing == "mean"
    if reader is None:
        return _of_ratings(workspace, table, layout, reading, spread, check_shape)

    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
        for batch in rebatched(batches, _CHUNK_BYTES):
            ids = batch.column(reader.id) if reader.id else pa.nulls(len(batch))
            yield Chunk(ids.take(np.arange(len(ids))), checked_rows(reader, batch, None, gaps_allowed))

    dropped, newest = Counter[str](), None
    if window := Window.of(table, reading):
        table, dropped, newest = within(workspace, table.select(list({*reader.columns, window.column})), window)
    check_numbers(workspace, table, reader.numeric)
    check_shape(table.rows or 0, len(reader.numeric))
    task_bytes = min(_TASK_BYTES, workspace.resources.task_memory // 4)
    chunks: Shards[Iterable[Chunk]] = scan(workspace, table, reader.columns, task_bytes, not reader.id).map(read)
    if not (table.pieces and workspace.shares_disk and len(reader.numeric) <= _QUICK_TO_REREAD):
        chunks = chunks.keep_each()
    id_type, names = table.type_of(reader.id) if reader.id else None, pa.array(reader.numeric) or None
    matrix = surveyed(chunks, id_type, names, 0 if gaps_allowed else products_up_to)
    described = {"missing": layout.missing, "features_col": reader.features, "columns": list(reader.numeric)}
    rows = {"read": matrix.rows + dropped.total(), "used": matrix.rows, "dropped": dropped}
    return Source(matrix, described, rows, newest, spread.exchange)


def _of_ratings(
    workspace: Workspace,
    table: Table,
    layout: MatrixLayout,
    reading: Reading,
    spread: Spread,
    check_shape: Callable[[int, int], None],
) -> Source:
    reader, gaps_allowed = RatingsReader.for_training(table, reading), layout.missing == "mean"
    scanned, blocks = rating_blocks(workspace, table, reader, spread)
    tally = scanned.tally
    check_shape(tally.users.estimate, tally.items.estimate)
    blocks = blocks.keep()
    ids = _all_items(blocks, reader.item_type, tally.items.estimate)
    chunks = blocks.map(lambda block, ids: chunks_of(block, ids, gaps_allowed), blocks.share(ids)).keep_each()
    described = {"missing": layout.missing, "reading": asdict(reader.found(reading)), "header": given_header(table)}
    return Source(surveyed(chunks, reader.user_type, ids), described, tally.rows, tally.newest, spread.exchange)


def checked_rows(reader: MatrixReader, batch: pa.RecordBatch, width: int | None, gaps_allowed: bool) -> Data:
    data = reader.read(batch, width)
    check_values(
        data,
        gaps_allowed,
        functools.partial(reader.row_name, batch),
        reader.numeric.__getitem__ if reader.numeric else int,
    )
    return data


def rating_blocks(
    workspace: Workspace, table: Table, reader: RatingsReader, spread: Spread
) -> tuple[ScannedRatings, Shards[Block]]:
    scanned = scan_ratings(workspace, table, replace(reader, keeps_gaps=True), np.float64)
    scanned.require_rows()
    tally = scanned.tally
    plan = plan_for(Size.of(tally, 1), workspace.resources, spread)
    return scanned, scanned.user_blocks(plan.blocks, "sum")


def chunks_of(block: Block, column_ids: pa.Array, gaps_allowed: bool) -> Iterator[Chunk]:
    """A block's rows over the given columns; its other columns are left out."""
    starts, columns, values = block.ratings.renumbered(positions_in(column_ids, block.column_ids.values))
    starts = starts.astype(np.int32)
    data, ids = sparse.csr_array((values, columns, starts), (len(block.ids), len(column_ids))), block.ids.values
    check_values(data, gaps_allowed, lambda row: f"row {ids[row].as_py()!r}", lambda column: column_ids[column].as_py())
    step = min(_ROWS_A_CHUNK, max(1, _CELLS_A_CHUNK * len(ids) // max(1, data.nnz)))
    for lo in range(0, len(ids), step):
        yield Chunk(ids.take(np.arange(lo, min(lo + step, len(ids)))), compact(data[lo : lo + step]))


def _all_items(blocks: Shards[Block], kind: pa.DataType, about: int) -> pa.Array:
    items = blocks.map(lambda block: block.column_ids.values).reduce(
        lambda a, b: Ids.union([a, b], kind)[0].values, 32 * about
    )
    return items.take(pc.sort_indices(items))
