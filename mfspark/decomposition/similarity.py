"""The `gram` job: every pair of columns or of rows compared, or each one's nearest others."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from mfspark.blocks.results import to_table
from mfspark.blocks.shards import Shards
from mfspark.decomposition.centring import Centring, gram_matrix
from mfspark.decomposition.matrix import Chunk, Matrix
from mfspark.decomposition.routes import GRAM_SIDE
from mfspark.errors import InputError
from mfspark.io.matrices import Data
from mfspark.io.table import Table
from mfspark.options.decomposition import Gram
from mfspark.topn.lists import Candidates, Excluded, Found, Lists, merged

MOST_CELLS = 200_000_000
_TILE_CELLS = 2_000_000


class Vectors(NamedTuple):
    """Rows such that the measure between two is <a, b> - leftover[a] leftover[b]."""

    ids: pa.Array
    data: Data
    transposed: Data
    """Made by the sender, so that the receiver can leave it on disk."""
    leftover: np.ndarray


Tiles = Iterable[tuple[Candidates, np.ndarray]]
"""One run of queries' values against each part of the candidates."""


def refuse_too_many(count: int, options: Gram) -> None:
    if options.top is None and count**2 > MOST_CELLS:
        raise InputError(
            f"The whole matrix for about {count:,} {options.of} would have {count**2:,} rows "
            f"({count**2 * 16 / 1e9:,.0f} GB), over the limit of {MOST_CELLS:,}. "
            "Give --top N for each one's nearest, or compress it with svd."
        )


def gram(matrix: Matrix, options: Gram) -> tuple[Table, dict[str, Any]]:
    by_rows = options.of == "rows"
    count, length = (matrix.rows, matrix.columns) if by_rows else (matrix.columns, matrix.rows)
    refuse_too_many(count, options)
    centred = options.measure in ("covariance", "correlation")
    if centred and length < 2:
        raise InputError(
            f"A {options.measure} needs at least two values in each of the {options.of}. Use dot or cosine."
        )
    kind, filled = matrix.id_type if by_rows else matrix.column_ids.type, Centring.of(matrix, centre=False).adjusted
    schema = pa.schema({"i": kind, "j": kind, "value": pa.float64()} | ({"rank": pa.int32()} if options.top else {}))
    # Few long vectors are summed where they lie. Many are brought together and multiplied pair by pair.
    if count <= GRAM_SIDE and count <= length:
        runs = _by_gram(_named(matrix.transposed(filled), matrix) if by_rows else matrix, options, centred)
    else:
        runs = _by_pairs(matrix if by_rows else matrix.transposed(filled), options, centred)

    def rows(own: Iterable[tuple[pa.Array, Tiles]]) -> tuple[Iterator[pa.Table], None]:
        return (pa.table(row, schema.names) for ids, tiles in own for row in _cells(ids, tiles, options.top)), None

    return to_table(runs.map(rows), schema)[0], {"shape": [matrix.rows, matrix.columns], "compared": count}


def _named(flipped: Matrix, matrix: Matrix) -> Matrix:
    ids = matrix.chunks.map(lambda chunks: [chunk.ids for chunk in chunks]).collect()
    return replace(flipped, column_ids=pa.concat_arrays([part for own in ids for part in own]))


def _units(squares: np.ndarray, raw_squares: np.ndarray, length: int, measure: str) -> np.ndarray:
    """What to multiply each vector by. One with no length has cosine and correlation 0 with everything."""
    if measure in ("dot", "covariance"):
        return np.full(len(squares), 1.0 if measure == "dot" else (length - 1) ** -0.5)
    return np.where(squares > 1e-29 * raw_squares, squares, np.inf) ** -0.5


def _by_gram(matrix: Matrix, options: Gram, centred: bool) -> Shards[Iterable[tuple[pa.Array, Tiles]]]:
    values, ids = gram_matrix(matrix, Centring.of(matrix, centred)), matrix.column_ids
    units = _units(values.diagonal(), matrix.rows * matrix.moments.mean**2, matrix.rows, options.measure)
    values *= np.outer(units, units)
    candidates, step = Candidates(ids), max(1, _TILE_CELLS // len(ids))
    runs = [[(ids[lo : lo + step], [(candidates, values[lo : lo + step])])] for lo in range(0, len(ids), step)]
    return Shards.on_driver(matrix.chunks.workspace, runs)


def _by_pairs(matrix: Matrix, options: Gram, centred: bool) -> Shards[Iterable[tuple[pa.Array, Tiles]]]:
    filled, is_sparse = Centring.of(matrix, centre=False).adjusted, matrix.is_sparse

    def prepare(chunks: Iterable[Chunk]) -> Iterator[Vectors]:
        return (_vectors(chunk.ids, filled(chunk.data), is_sparse, options.measure, centred) for chunk in chunks)

    def runs(everything: list[Vectors], index: int) -> Iterator[tuple[pa.Array, Tiles]]:
        targets = [(Candidates(own.ids), own.transposed, own.leftover) for own in everything]
        step = max(16, _TILE_CELLS // max(len(own.ids) for own in everything))
        starts = [(own, lo) for own in everything for lo in range(0, len(own.ids), step)]
        for own, lo in starts[index::blocks]:
            part = slice(lo, lo + step)
            yield own.ids[part], ((ids, _product(own.data[part], own.leftover[part], *rest)) for ids, *rest in targets)

    blocks = matrix.chunks.workspace.context.defaultParallelism
    delivered = matrix.chunks.map(prepare).to_all(blocks)
    return delivered.map(runs, delivered.index)


def _vectors(ids: pa.Array, data: Data, is_sparse: bool, measure: str, centred: bool) -> Vectors:
    length = data.shape[1]
    means = data.sum(1) / length * centred
    raw_squares = length * means**2
    # Rows that are mostly filled are centred outright, where a large mean would otherwise cancel.
    shift = means * ((np.diff(data.indptr) > length / 2) if sparse.issparse(data) else 1)
    if shift.any():
        data = data - (
            sparse.csr_array(shift[:, None]) @ sparse.csr_array(np.ones((1, length)))
            if sparse.issparse(data)
            else shift[:, None]
        )
    leftover = (means - shift) * length**0.5
    units = _units((data * data).sum(1) - leftover**2, raw_squares, length, measure)
    scaled = sparse.diags_array(units) @ data
    scaled = sparse.csr_array(scaled) if is_sparse else scaled
    return Vectors(ids, scaled, scaled.T.tocsr() if is_sparse else scaled.T, leftover * units)


def _product(rows: Data, leftover: np.ndarray, columns: Data, other_leftover: np.ndarray) -> np.ndarray:
    values = rows @ columns
    values = values.toarray() if sparse.issparse(values) else values
    return values - np.outer(leftover, other_leftover) if leftover.any() else values


def _cells(ids: pa.Array, tiles: Tiles, top: int | None) -> Iterator[list[Any]]:
    if top is None:
        for candidates, values in tiles:
            i, j = np.divmod(np.arange(values.size), values.shape[1])
            yield [ids.take(i), candidates.ids.take(j), values.ravel()]
        return

    def best(candidates: Candidates, values: np.ndarray) -> Found:
        lists = Lists(len(ids), top, candidates, Excluded.selves(ids), values.dtype)
        lists.offer(np.ascontiguousarray(values), np.arange(len(ids)), 0)
        return lists.found()

    found = merged((best(*tile) for tile in tiles), top)
    yield [ids.take(found.queries), found.ids, found.scores, found.ranks]
