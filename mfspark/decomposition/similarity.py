"""The `gram` job: every pair of columns or of rows compared, or each one's nearest others."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from mfspark.decomposition.centring import Centring, gram_matrix
from mfspark.decomposition.matrix import Chunk, Matrix
from mfspark.decomposition.routes import GRAM_SIDE
from mfspark.engines.shards import Shards
from mfspark.errors import InputError
from mfspark.io.matrices import Data
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.options.decomposition import GramJob
from mfspark.topk.heaps import Candidates, Excluded, TopK, TopKHeaps, merged

MOST_CELLS = 200_000_000
_TILE_CELLS = 2_000_000


class _Operands(NamedTuple):
    """Rows such that the measure between two is <a, b> - leftover[a] leftover[b]."""

    ids: pa.Array
    data: Data
    transposed: Data
    """The data transposed by the sender, so that the receiver can leave it on disk."""
    leftover: np.ndarray


Tiles = Iterable[tuple[Candidates, np.ndarray]]
"""One run of queries' values against each part of the candidates."""


def refuse_too_many(count: int, options: GramJob) -> None:
    """Refuse a whole matrix of this side if it would be too large to write."""
    if options.top is None and count**2 > MOST_CELLS:
        raise InputError(
            f"The whole matrix for about {count:,} {options.of} would have {count**2:,} rows "
            f"({count**2 * 16 / 1e9:,.0f} GB), over the limit of {MOST_CELLS:,}. "
            "Give --top N for each one's nearest, or compress it with svd."
        )


def gram(matrix: Matrix, options: GramJob) -> tuple[Table, Json]:
    """The table of i, j and value, and its report."""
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

    def rows(partition: Iterable[tuple[pa.Array, Tiles]]) -> Iterator[pa.Table]:
        return (pa.table(row, schema.names) for ids, tiles in partition for row in _cells(ids, tiles, options.top))

    return runs.map(rows).to_table(schema), {"shape": [matrix.rows, matrix.columns], "compared": count}


def _named(flipped: Matrix, matrix: Matrix) -> Matrix:
    ids = matrix.chunks.map(lambda chunks: [chunk.ids for chunk in chunks]).collect()
    return replace(flipped, column_ids=pa.concat_arrays([part for partition in ids for part in partition]))


def _units(squares: np.ndarray, raw_squares: np.ndarray, length: int, measure: str) -> np.ndarray:
    """What to multiply each vector by. One with no length has cosine and correlation 0 with everything."""
    if measure in ("dot", "covariance"):
        return np.full(len(squares), 1.0 if measure == "dot" else (length - 1) ** -0.5)
    return np.where(squares > 1e-29 * raw_squares, squares, np.inf) ** -0.5


def _by_gram(matrix: Matrix, options: GramJob, centred: bool) -> Shards[Iterable[tuple[pa.Array, Tiles]]]:
    values, ids = gram_matrix(matrix, Centring.of(matrix, centred)), matrix.column_ids
    units = _units(values.diagonal(), matrix.rows * matrix.moments.mean**2, matrix.rows, options.measure)
    values *= np.outer(units, units)
    candidates, step = Candidates(ids), max(1, _TILE_CELLS // len(ids))
    runs = [[(ids[lo : lo + step], [(candidates, values[lo : lo + step])])] for lo in range(0, len(ids), step)]
    return matrix.chunks.engine.driver.parallelize(runs)


def _by_pairs(matrix: Matrix, options: GramJob, centred: bool) -> Shards[Iterable[tuple[pa.Array, Tiles]]]:
    filled, is_sparse = Centring.of(matrix, centre=False).adjusted, matrix.is_sparse

    def prepare(chunks: Iterable[Chunk]) -> Iterator[_Operands]:
        return (_vectors(chunk.ids, filled(chunk.data), is_sparse, options.measure, centred) for chunk in chunks)

    def runs(everything: list[_Operands], index: int) -> Iterator[tuple[pa.Array, Tiles]]:
        targets = [(Candidates(operands.ids), operands.transposed, operands.leftover) for operands in everything]
        step = max(16, _TILE_CELLS // max(len(operands.ids) for operands in everything))
        starts = [(operands, lo) for operands in everything for lo in range(0, len(operands.ids), step)]
        for operands, lo in starts[index::blocks]:
            part = slice(lo, lo + step)
            yield (
                operands.ids[part],
                ((ids, _product(operands.data[part], operands.leftover[part], *rest)) for ids, *rest in targets),
            )

    blocks = matrix.chunks.engine.resources.cores
    delivered = matrix.chunks.map(prepare).to_all(blocks)
    return delivered.map(runs, delivered.index)


def _vectors(ids: pa.Array, data: Data, is_sparse: bool, measure: str, centred: bool) -> _Operands:
    length = data.shape[1]
    means = data.sum(1) / length * centred
    raw_squares = length * means**2
    # Rows that are mostly filled are centred outright, where a large mean would otherwise cancel.
    shift = means * ((np.diff(data.indptr) > length / 2) if isinstance(data, sparse.sparray) else 1)
    if shift.any():
        data = data - (
            sparse.csr_array(shift[:, None]) @ sparse.csr_array(np.ones((1, length)))
            if isinstance(data, sparse.sparray)
            else shift[:, None]
        )
    leftover = (means - shift) * length**0.5
    units = _units((data * data).sum(1) - leftover**2, raw_squares, length, measure)
    scaled = sparse.diags_array(units) @ data
    scaled = sparse.csr_array(scaled) if is_sparse else scaled
    return _Operands(ids, scaled, scaled.T.tocsr() if is_sparse else scaled.T, leftover * units)


def _product(rows: Data, leftover: np.ndarray, columns: Data, other_leftover: np.ndarray) -> np.ndarray:
    values = rows @ columns
    values = values.toarray() if isinstance(values, sparse.sparray) else values
    return values - np.outer(leftover, other_leftover) if leftover.any() else values


def _cells(ids: pa.Array, tiles: Tiles, top: int | None) -> Iterator[list[pa.Array | np.ndarray]]:
    if top is None:
        for candidates, values in tiles:
            i, j = np.divmod(np.arange(values.size), values.shape[1])
            yield [ids.take(i), candidates.ids.take(j), values.ravel()]
        return

    def best(candidates: Candidates, values: np.ndarray) -> TopK:
        heaps = TopKHeaps(len(ids), top, candidates, Excluded.selves(ids), values.dtype)
        heaps.offer(np.ascontiguousarray(values), np.arange(len(ids)), 0)
        return heaps.lists()

    found = merged((best(*tile) for tile in tiles), top)
    yield [ids.take(found.queries), found.ids, found.scores, found.ranks]
