"""MᵀM times a few long vectors, under either exchange. The rows' side of the product never leaves its blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from mfspark.blocks.exchange import BroadcastExchange, Exchange, RoutedExchange, Routes
from mfspark.decomposition.centring import Centring
from mfspark.decomposition.matrix import Chunk, Matrix
from mfspark.engines.shards import Engine, Shards
from mfspark.io.matrices import Data
from mfspark.kernels import hashing
from mfspark.kernels.gram_product import GramProduct
from mfspark.kernels.sparse import Csr

Vectors = Shards[np.ndarray]
"""Some vectors with an entry for each column of M, cut into one slab of shape (vectors, columns) for each partition."""


class Product(ABC):
    """Multiplies by a Gram matrix over its trace, `unit`: a product's squares would overflow long before the matrix."""

    def __init__(self, size: int, trace: float, partitions: Shards[object]) -> None:
        self.size, self.unit, self.edges = size, trace or 1.0, _edges(size, partitions.count)
        edges = self.edges
        self.slabs = partitions.map(lambda _, index: np.arange(edges[index], edges[index + 1]), partitions.index)

    def noise(self, count: int, seed: int) -> Vectors:
        """Random vectors that don't depend on the partitioning."""
        return self.slabs.map(lambda slab: hashing.noise(hashing.mix(slab), count, seed).T.astype(float)).persist(
            checkpoint=True
        )

    @abstractmethod
    def times(self, vectors: Vectors) -> Vectors:
        """The Gram matrix over its trace, times each vector."""


class FormedProduct(Product):
    """Multiplies by a Gram matrix that the driver holds."""

    def __init__(self, driver: Engine, gram: np.ndarray) -> None:
        super().__init__(len(gram), float(np.trace(gram)), driver.broadcast(None, driver.resources.cores))
        self._rows = driver.parallelize(np.split(gram, self.edges[1:-1]))

    def times(self, vectors: Vectors) -> Vectors:
        whole = np.hstack(vectors.collect())
        return self._rows.map(lambda rows: whole @ rows.T / self.unit).persist()


class DistributedProduct(Product):
    """Multiplies by a pass over M. The vectors stay on the driver or, if `routed`, in slabs on the executors."""

    def __init__(self, matrix: Matrix, centring: Centring, routed: bool) -> None:
        chunks, shared, engine = matrix.chunks, matrix.chunks.broadcast(centring), matrix.chunks.engine
        self._exchange: Exchange
        self._tiles: Shards[Iterable[Data]]
        if routed:  # Shuffled to where they are, since only what comes from a shuffle can be zipped.
            blocks = chunks.map(_narrowed, shared, chunks.index).shuffle(chunks.count).persist_each()
            partitions: Shards[object] = (
                routes := _routes(blocks.map(lambda block: block[0]), matrix.columns).persist()
            )
            self._exchange, self._tiles = RoutedExchange(routes), blocks.map(lambda block: block[1:])
        else:
            partitions = engine.driver.broadcast(None, engine.driver.resources.cores)
            self._exchange = BroadcastExchange(engine, chunks.count)
            kept = chunks.persist_each(replicated=False)
            self._tiles = kept.map(lambda part, by: (tile for chunk in part for tile in by.tiles(chunk.data)), shared)
        super().__init__(matrix.columns, centring.total(matrix), partitions)
        self._rows = matrix.rows
        self._leftover = self.slabs.map(lambda slab, whole: whole[slab], partitions.broadcast(centring.leftover))

    def times(self, vectors: Vectors) -> Vectors:
        along, unit = self._rows * vectors.map(np.matmul, self._leftover).reduce(np.add, 1 << 16), self.unit

        def centre(uncentred: np.ndarray, leftover: np.ndarray) -> np.ndarray:
            centred = uncentred.T - np.outer(along, leftover)
            return np.divide(centred, unit, out=centred)

        rows, _ = self._exchange.distribute(vectors.map(lambda slab: (slab.T, 0)), 0)
        parts = self._tiles.map(lambda tiles, used: _summed(tiles, used.T).T, rows.deliver())
        uncentred = self._exchange.accumulate(parts, np.diff(self.edges).tolist(), 8 * self.size * len(along))
        return uncentred.map(centre, self._leftover).persist(checkpoint=True)


def _edges(size: int, slabs: int) -> np.ndarray:
    return np.linspace(0, size, slabs + 1).astype(int)


def _narrowed(chunks: Iterable[Chunk], centring: Centring, index: int) -> Iterator[tuple[int, Data]]:
    """A mask of the columns that a block uses, and then its rows of C over those columns alone."""
    chunks, used = list(chunks), centring.shift != 0
    for chunk in chunks:
        used[chunk.data.indices if isinstance(chunk.data, sparse.csr_array) else slice(None)] = True
    yield index, used
    yield from ((index, centring.adjusted(chunk.data)[:, used]) for chunk in chunks)


def _routes(masks: Shards[np.ndarray], columns: int) -> Shards[Routes]:
    """For each slab, which of its columns each block uses."""
    cuts = _edges(columns, masks.count)[1:-1]
    bitmaps = masks.map(lambda used: enumerate(np.packbits(part, bitorder="little") for part in np.split(used, cuts)))
    return bitmaps.shuffle(masks.count).map(np.array)


def _summed(tiles: Iterable[Data], vectors: np.ndarray) -> np.ndarray:
    """The vectors, (k, columns), times CᵀC of the tiles' rows."""
    total, of_sparse = np.zeros(vectors.shape), None
    for tile in tiles:
        if isinstance(tile, sparse.sparray):
            of_sparse = of_sparse or GramProduct(vectors)
            of_sparse.add(Csr(tile.indptr, tile.indices, tile.data))
        else:
            total += vectors @ tile.T @ tile
    if of_sparse:
        of_sparse.finish_into(total)
    return total
