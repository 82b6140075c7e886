"""A matrix as cached chunks of rows, from any layout."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mfspark.blocks.cells import Block, ScannedRatings, scan_ratings
from mfspark.blocks.plan import Size, plan_for
from mfspark.blocks.shards import Shards
from mfspark.blocks.tables import rebatched, scan
from mfspark.blocks.windows import within
from mfspark.blocks.workspace import Workspace
from mfspark.decomposition.moments import Moments
from mfspark.errors import InputError
from mfspark.io.ids import Ids, keys_of, positions_in
from mfspark.io.matrices import Data, MatrixReader, check_values, compact
from mfspark.io.ratings import NO_RATING, RatingsReader
from mfspark.io.table import Table
from mfspark.io.window import Window
from mfspark.kernels import hashing
from mfspark.options.tables import MatrixLayout, Reading, Spread

_CHUNK_BYTES = 12 << 20
_SLAB_BYTES = 128 << 20
_CELLS_A_CHUNK = 4_000_000
_ROWS_A_CHUNK = 250_000  # Each row becomes a dense row of scores.


class Chunk(NamedTuple):
    ids: pa.Array
    data: Data
    first: int = 0
    """The position of its first row in the matrix."""


@dataclass(frozen=True)
class Matrix:
    chunks: Shards[Iterable[Chunk]]
    rows: int
    id_type: pa.DataType
    column_ids: pa.Array
    moments: Moments
    cells: int
    """Stored values."""
    is_sparse: bool
    """Whether any chunk is."""

    @property
    def columns(self) -> int:
        return len(self.column_ids)

    def checksum(self) -> int:
        """The same for the same rows in any order."""

        def digest(chunks: Iterable[Chunk]) -> int:
            total = 0
            for chunk in chunks:
                cells = sparse.coo_array(chunk.data)
                keys = keys_of(chunk.ids.cast(pa.string()).fill_null(""))[cells.row]
                bits = cells.data.astype(np.float64).view(np.uint64)
                total += int(hashing.mix(hashing.pair_keys(keys, cells.col.astype(np.uint64), 0) ^ bits).sum())
            return total

        return sum(self.chunks.map(digest).collect()) % 2**64

    def transposed(self, adjusted: Callable[[Data], Data]) -> "Matrix":
        """The transpose of the `adjusted` rows. Its columns are these rows' positions."""
        workspace, width, is_sparse = self.chunks.workspace, self.columns, self.is_sparse
        slabs = min(width, max(workspace.context.defaultParallelism, -(-self.cells * 12 // _SLAB_BYTES)))
        edges = np.linspace(0, width, slabs + 1).astype(int).tolist()

        def cut(chunks: Iterable[Chunk]) -> Iterator[tuple[int, Data]]:
            for chunk in chunks:
                flipped = adjusted(chunk.data).T
                flipped = sparse.csr_array(flipped) if is_sparse else flipped
                yield from ((slab, flipped[edges[slab] : edges[slab + 1]].copy()) for slab in range(slabs))

        def join(parts: list[Data], ids: pa.Array, slab: int) -> Iterator[Chunk]:
            data = sparse.hstack(parts, "csr") if is_sparse else np.hstack(parts)
            yield Chunk(ids.take(np.arange(edges[slab], edges[slab + 1])), data)

        delivered = self.chunks.map(cut).shuffle(slabs)
        flipped = delivered.map(join, delivered.share(self.column_ids), delivered.index)
        return _surveyed(flipped.keep_each(), self.column_ids.type, pa.array(np.arange(self.rows)))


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
    layout: MatrixLayout,
    reading: Reading,
    spread: Spread,
    check_shape: Callable[[int, int], None] = lambda rows, columns: None,
) -> Source:
    """`check_shape` is told the rough shape, 0 where unknown, as early as it can be."""
    reader, gaps_allowed = MatrixReader.of(table, layout, reading), layout.missing == "mean"
    if reader is None:
        ratings = RatingsReader.of(table, reading)
        if reading.rating_col != NO_RATING:
            ratings.refuse_overlooked_values(table)
        scanned, blocks = rating_blocks(workspace, table, ratings, spread)
        check_shape(scanned.tally.users.estimate, scanned.tally.items.estimate)
        blocks = blocks.keep()
        ids = _all_items(blocks, ratings.item_type, scanned.tally.items.estimate)
        chunks = blocks.map(lambda block, ids: chunks_of(block, ids, gaps_allowed), blocks.share(ids))
        found = replace(reading, user_col=ratings.user, item_col=ratings.item, rating_col=ratings.rating or NO_RATING)
        described: dict[str, Any] = {
            "missing": layout.missing,
            "reading": {name: getattr(found, name) for name in Reading.names()},
        }
        return Source(
            _surveyed(chunks.keep_each(), ratings.user_type, ids),
            described,
            scanned.tally.rows,
            scanned.tally.newest,
            spread.exchange,
        )

    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
        for batch in rebatched(batches, _CHUNK_BYTES):
            ids = batch.column(reader.id) if reader.id else pa.nulls(len(batch))
            yield Chunk(ids.take(np.arange(len(ids))), checked_rows(reader, batch, None, gaps_allowed))

    dropped, newest = Counter[str](), None
    if window := Window.of(table, reading):
        table, dropped, newest = within(workspace, table.select(list({*reader.columns, window.column})), window)
    check_shape(table.rows or 0, len(reader.numeric))
    id_type = table.type_of(reader.id) if reader.id else None
    rows = scan(workspace, table, reader.columns, read)
    # Reading local Parquet again is faster than writing a copy of it.
    matrix = _surveyed(
        rows if table.pieces and workspace.shares_disk else rows.keep_each(),
        id_type,
        pa.array(reader.numeric) or None,
    )
    described = {"missing": layout.missing, "features_col": reader.features, "columns": list(reader.numeric)}
    return Source(
        matrix,
        described,
        {"read": matrix.rows + dropped.total(), "used": matrix.rows, "dropped": dropped},
        newest,
        spread.exchange,
    )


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
    plan = plan_for(Size(tally.values.size, tally.users.estimate, tally.items.estimate, 1), workspace.resources, spread)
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


def _summed(first: list[Moments], second: list[Moments]) -> list[Moments]:
    """Each holds one value or none."""
    return [first[0] + second[0]] if first and second else first or second


def _surveyed(kept: Shards[Iterable[Chunk]], id_type: pa.DataType | None, column_ids: pa.Array | None) -> Matrix:
    """With no ids given, rows and columns are named by their positions."""

    def survey(own: Iterable[Chunk]) -> tuple[list[tuple[int, int, int, bool, Any]], list[Moments]]:
        shapes, moments = [], list[Moments]()
        for ids, data, _ in own:
            shapes.append((*data.shape, data.size, sparse.issparse(data), ids[0].as_py()))
            if data.shape[1] == shapes[0][1]:  # Any other is refused below.
                moments = _summed(moments, [Moments.of(data)])
        return shapes, moments

    surveys = kept.map(survey).keep()
    by_shard = surveys.map(operator.itemgetter(0)).collect()
    found = [shape for own in by_shard for shape in own]
    if not found or not found[0][1]:
        raise InputError("The matrix has no rows or no columns. Check the input and --where.")
    _, widths, cells, kinds, names = zip(*found, strict=True)
    for width, name in zip(widths, names, strict=True):
        if width != widths[0]:
            raise InputError(
                f"The rows must all have one length, but row {names[0]!r} has {widths[0]} values and row {name!r} "
                f"has {width}. Mend or drop one kind."
            )
    firsts = np.cumsum([0, *(sum(shape[0] for shape in own) for own in by_shard)]).tolist()

    def placed(own: Iterable[Chunk], index: int) -> Iterator[Chunk]:
        first = firsts[index]
        for ids, data, _ in own:
            yield Chunk(ids if id_type else pa.array(np.arange(first, first + len(ids))), data, first)
            first += len(ids)

    each = surveys.map(operator.itemgetter(1))
    (moments,) = each.reduce(_summed, 24 * widths[0])
    column_ids = pa.array(np.arange(widths[0], dtype=np.int32)) if column_ids is None else column_ids
    if len(empty := np.flatnonzero(moments.count == 0)):
        raise InputError(
            f"Column {column_ids[int(empty[0])].as_py()!r} has no values, so it has no mean. Leave it out."
        )
    if not np.isfinite(moments.scatter.sum() + firsts[-1] * (moments.mean @ moments.mean)):
        raise InputError("The matrix holds values whose squares overflow. Rescale it.")
    return Matrix(
        kept.map(placed, kept.index), firsts[-1], id_type or pa.int64(), column_ids, moments, sum(cells), any(kinds)
    )
