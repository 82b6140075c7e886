"""From the Gram route's directions to an accurate M ≈ UΣVᵀ."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import to_lists
from mfspark.data.ids import positions_in
from mfspark.decomposition.centring import Centring
from mfspark.decomposition.matrix import Chunk, Matrix
from mfspark.decomposition.routes import top_directions
from mfspark.engines.shards import Shards
from mfspark.errors import InputError
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.kernels import hashing
from mfspark.options.decomposition import Pca

NOISE = 2e-7
"""Squaring halves the digits, so a singular value under this share of the largest can't be told from 0."""


@dataclass(frozen=True, kw_only=True)
class Components:
    """What a model needs to project rows: all of it fits on the driver."""

    column_ids: pa.Array
    vectors: np.ndarray
    """The orthonormal directions, (columns, rank)."""
    singular_values: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    centred: bool
    whiten: bool
    rows: int
    total: float
    """The squared norm of the matrix that was decomposed."""

    @property
    def variances(self) -> np.ndarray:
        return self.singular_values**2 / (self.rows - 1)

    @property
    def ratios(self) -> np.ndarray:
        return self.singular_values**2 / (self.total or 1)

    @property
    def score_units(self) -> np.ndarray:
        """What turns a projection into a score: 0 for a component with no variance."""
        alive = self.singular_values > 0
        return alive / np.sqrt(np.where(alive, self.variances, 1)) if self.whiten else alive * 1.0


def decompose(
    matrix: Matrix, options: Pca, centred: bool, exchange: str, previous: Components | None = None
) -> tuple[Components, Table | None, Json]:
    """The components, the rows' table (scores if `centred`, else U), and the report. Signs follow `previous`."""
    shape = f"{matrix.rows:,} × {matrix.columns:,}"
    if matrix.rows < 2:
        raise InputError(f"The matrix is {shape}, and one row can't be decomposed. Check the input and --where.")
    if (options.rank or 0) > (most := min(matrix.rows, matrix.columns)):
        raise InputError(f"--rank {options.rank} is more than a {shape} matrix has. Give at most {most}.")
    centring = Centring.of(matrix, centred, options.standardize)
    directions = top_directions(matrix, centring, options, centred, exchange)
    rough = _denoised(np.sqrt(directions.squares))

    # B = MV/Σ is orthonormal only to ε(σ₁/σₖ)². With B = QR, the SVD of RΣ corrects U, Σ and V to ε.
    left, gram = _left_vectors(matrix, centring, directions.vectors, rough)
    lengths, axes = np.linalg.eigh(gram)
    lengths = np.sqrt(np.maximum(lengths, 1e-30))
    rotate_left, values, rotate_right = np.linalg.svd((axes * lengths).T * rough)
    values, vectors = _denoised(values), directions.vectors @ rotate_right.T
    signs = _signs(vectors, matrix.column_ids, previous)
    components = Components(
        column_ids=matrix.column_ids,
        vectors=vectors * signs,
        singular_values=values,
        mean=matrix.moments.mean,
        scale=centring.scale,
        centred=centred,
        whiten=options.whiten,
        rows=matrix.rows,
        total=directions.total,
    )
    to_rows = (axes / lengths) @ rotate_left * signs * (values * components.score_units if centred else 1)
    complete = len(values) == most or values[-1] == 0
    report = {
        "shape": [matrix.rows, matrix.columns],
        "rank": len(values),
        **directions.account,
        "explained_variance_ratio": float(components.ratios.sum()),
        "reconstruction_error": 0.0 if complete else float(np.sqrt(max(directions.total - values @ values, 0))),
        "similarity_error": 0.0 if complete else directions.similarity_error,
    }
    return components, None if options.no_scores else _row_table(left, to_rows, matrix.id_type), report


def _denoised(singular_values: np.ndarray) -> np.ndarray:
    return np.where(singular_values > NOISE * singular_values[0], singular_values, 0)


def _left_vectors(
    matrix: Matrix, centring: Centring, vectors: np.ndarray, values: np.ndarray
) -> tuple[Shards[Iterable[Chunk]], np.ndarray]:
    """B and BᵀB. A direction with no singular value gets noise, from which the correction completes U."""
    dead, rank = values == 0, len(values)

    def project(chunks: Iterable[Chunk], given: tuple[Centring, np.ndarray]) -> Iterator[Chunk]:
        shared, scaled = given
        for chunk in chunks:
            rows = shared.times(chunk.data, scaled)
            keys = hashing.mix(np.arange(chunk.first, chunk.first + len(rows)))
            rows[:, dead] = hashing.noise(keys, int(dead.sum()), 0) / rows_root
            yield chunk._replace(data=rows)

    rows_root = matrix.rows**0.5
    shared = matrix.chunks.broadcast((centring, vectors / np.where(dead, 1, values)))
    left = matrix.chunks.map(project, shared).persist_each(replicated=False)
    grams = left.map(lambda chunks: sum((chunk.data.T @ chunk.data for chunk in chunks), np.zeros((rank, rank))))
    return left, grams.reduce(np.add, 8 * rank**2)


def _signs(vectors: np.ndarray, column_ids: pa.Array, previous: Components | None) -> np.ndarray:
    """Each component's largest loading is positive; of near ties, the one with the smallest id."""
    by_id = vectors[pc.sort_indices(column_ids).to_numpy()]
    sizes = np.abs(by_id)
    signs = np.sign(by_id[(sizes >= sizes.max(0) * (1 - 1e-9)).argmax(0), np.arange(by_id.shape[1])])
    if previous is not None:
        shared = min(vectors.shape[1], previous.vectors.shape[1])
        at = positions_in(previous.column_ids.cast(pa.string()), column_ids.cast(pa.string()))
        agreement = np.einsum("nk,nk->k", vectors[at >= 0, :shared], previous.vectors[at[at >= 0], :shared])
        signs[:shared] = np.where(agreement == 0, signs[:shared], np.sign(agreement))
    return signs


def _row_table(left: Shards[Iterable[Chunk]], to_rows: np.ndarray, id_type: pa.DataType) -> Table:
    schema = pa.schema({"id": id_type, "features": pa.list_(pa.float64())})

    rows = left.map(
        lambda chunks: (pa.table([chunk.ids, to_lists(chunk.data @ to_rows)], schema.names) for chunk in chunks)
    )
    return rows.to_table(schema)
