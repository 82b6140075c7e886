"""A matrix as chunks of rows."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from mfspark.data.ids import keys_of
from mfspark.decomposition.moments import Moments, merged, moments_of
from mfspark.engines.shards import Shards
from mfspark.errors import InputError
from mfspark.io.matrices import Data
from mfspark.kernels import hashing

_SLAB_BYTES = 128 << 20


class Chunk(NamedTuple):
    """Some consecutive rows of a matrix, with their ids."""

    ids: pa.Array
    data: Data
    first: int = 0
    """The position of its first row in the matrix."""


@dataclass(frozen=True)
class Matrix:
    """A partitioned matrix, with what one pass has learned about it."""

    chunks: Shards[Iterable[Chunk]]
    rows: int
    id_type: pa.DataType
    column_ids: pa.Array
    moments: Moments
    cells: int
    """The number of stored values."""
    is_sparse: bool
    """Whether any chunk is sparse."""

    @property
    def columns(self) -> int:
        return len(self.column_ids)

    def checksum(self) -> int:
        """A hash that is the same for the same rows in any order."""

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
        engine, width, is_sparse = self.chunks.engine, self.columns, self.is_sparse
        cores = engine.resources.cores
        slabs = min(width, cores * (1 + self.cells * 12 // (cores * _SLAB_BYTES)))  # Whole waves of tasks.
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
        flipped = delivered.map(join, delivered.broadcast(self.column_ids), delivered.index)
        return surveyed(flipped.persist_each(), self.column_ids.type, pa.array(np.arange(self.rows)))


class _Shape(NamedTuple):
    """What the driver needs to know about one chunk."""

    rows: int
    columns: int
    cells: int
    is_sparse: bool
    first_id: object


def surveyed(
    chunks: Shards[Iterable[Chunk]], id_type: pa.DataType | None, column_ids: pa.Array | None, products_up_to: int = 0
) -> Matrix:
    """The matrix of these chunks, after one pass. With no ids given, rows and columns are named by their positions."""
    surveys = chunks.engine.persist_summaries(chunks.map(lambda partition: _survey(partition, products_up_to)))
    by_shard = surveys.map(operator.itemgetter(0)).collect()
    shapes = [shape for partition in by_shard for shape in partition]
    width = _common_width(shapes)
    firsts = np.cumsum([0, *(sum(shape.rows for shape in partition) for partition in by_shard)]).tolist()

    def placed(partition: Iterable[Chunk], index: int) -> Iterator[Chunk]:
        first = firsts[index]
        for ids, data, _ in partition:
            yield Chunk(ids if id_type else pa.array(np.arange(first, first + len(ids))), data, first)
            first += len(ids)

    moments = surveys.map(operator.itemgetter(1)).reduce(merged, 8 * width * (3 + width * (width <= products_up_to)))
    assert moments
    column_ids = pa.array(np.arange(width, dtype=np.int32)) if column_ids is None else column_ids
    if len(empty := np.flatnonzero(moments.count == 0)):
        raise InputError(
            f"Column {column_ids[int(empty[0])].as_py()!r} has no values, so it has no mean. Leave it out."
        )
    if not np.isfinite(moments.scatter.sum() + firsts[-1] * (moments.mean @ moments.mean)):
        raise InputError("The matrix holds values whose squares overflow. Rescale it.")
    cells, is_sparse = sum(shape.cells for shape in shapes), any(shape.is_sparse for shape in shapes)
    kind = id_type or pa.int64()
    return Matrix(chunks.map(placed, chunks.index), firsts[-1], kind, column_ids, moments, cells, is_sparse)


def _survey(chunks: Iterable[Chunk], products_up_to: int) -> tuple[list[_Shape], Moments | None]:
    shapes = list[_Shape]()

    def noted() -> Iterator[Data]:
        for ids, data, _ in chunks:
            shapes.append(
                _Shape(data.shape[0], data.shape[1], data.size, isinstance(data, sparse.sparray), ids[0].as_py())
            )
            if shapes[-1].columns == shapes[0].columns:  # The driver refuses any other.
                yield data

    return shapes, moments_of(noted(), products_up_to)


def _common_width(shapes: list[_Shape]) -> int:
    if not shapes or not shapes[0].columns:
        raise InputError("The matrix has no rows or no columns. Check the input and --where.")
    for shape in shapes:
        if shape.columns != shapes[0].columns:
            raise InputError(
                f"The rows must all have one length, but row {shapes[0].first_id!r} has {shapes[0].columns} values "
                f"and row {shape.first_id!r} has {shape.columns}. Mend or drop one kind."
            )
    return shapes[0].columns
