"""MᵀM times a few long vectors, under either exchange. The rows' side of the product never leaves its blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from mfspark.blocks.shards import Shards
from mfspark.blocks.workspace import Workspace
from mfspark.decomposition.centring import Centring
from mfspark.decomposition.matrix import Chunk, Matrix
from mfspark.io.matrices import Data
from mfspark.kernels import hashing
from mfspark.kernels.gram_product import GramProduct
from mfspark.kernels.sparse import Compressed

Vectors = Shards[np.ndarray]
"""Vectors with an entry for each column, as rows, cut into one slab of columns for each shard."""


class Product(ABC):
    """By a Gram matrix over `unit`, its trace: the squares of a product would overflow long before the matrix."""

    def __init__(self, size: int, trace: float, slabs: Shards[object]) -> None:
        edges = np.linspace(0, size, slabs.count + 1).astype(int)
        self.size, self.unit, self.edges = size, trace or 1.0, edges
        self.slabs = slabs.map(lambda _, index: np.arange(edges[index], edges[index + 1]), slabs.index)

    def noise(self, count: int, seed: int) -> Vectors:
        return self.slabs.map(lambda own: hashing.noise(hashing.mix(own), count, seed).T.astype(float)).keep(final=True)

    @abstractmethod
    def times(self, vectors: Vectors) -> Vectors: ...


class Formed(Product):
    """By a Gram matrix that the driver holds."""

    def __init__(self, workspace: Workspace, gram: np.ndarray) -> None:
        super().__init__(len(gram), float(np.trace(gram)), _driver_slabs(workspace))
        self._rows = Shards.on_driver(workspace, np.split(gram, self.edges[1:-1]))

    def times(self, vectors: Vectors) -> Vectors:
        whole = np.hstack(vectors.collect())
        return self._rows.map(lambda own: whole @ own.T / self.unit).keep()


class _ByRows(Product):
    """By a pass over M."""

    def __init__(self, matrix: Matrix, centring: Centring, slabs: Shards[object]) -> None:
        super().__init__(matrix.columns, centring.total(matrix), slabs)
        self._rows = matrix.rows
        self._leftover = self.slabs.map(lambda own, all: all[own], slabs.share(centring.leftover))

    def times(self, vectors: Vectors) -> Vectors:
        along = self._rows * vectors.map(np.matmul, self._leftover).reduce(np.add, 1 << 16)
        unit = self.unit

        def centre(own: np.ndarray, leftover: np.ndarray) -> np.ndarray:
            centred = own - np.outer(along, leftover)
            return np.divide(centred, unit, out=centred)

        return self._uncentred(vectors).map(centre, self._leftover).keep(final=True)

    @abstractmethod
    def _uncentred(self, vectors: Vectors) -> Vectors:
        """CᵀC times the vectors; see `Centring`."""


class Broadcast(_ByRows):
    """The vectors are on the driver, and every task gets them whole."""

    def __init__(self, matrix: Matrix, centring: Centring) -> None:
        super().__init__(matrix, centring, _driver_slabs(matrix.chunks.workspace))
        self._chunks, self._centring = matrix.chunks.keep_each(replicated=False), matrix.chunks.share(centring)

    def _uncentred(self, vectors: Vectors) -> Vectors:
        def partial(chunks: Iterable[Chunk], centring: Centring, whole: np.ndarray) -> np.ndarray:
            return _summed((tile for chunk in chunks for tile in centring.tiles(chunk.data)), whole)

        whole = np.hstack(vectors.collect())
        total = self._chunks.map(partial, self._centring, self._chunks.share(whole)).reduce(np.add, whole.nbytes)
        return Shards.on_driver(vectors.workspace, np.hsplit(total, self.edges[1:-1]))


class Routed(_ByRows):
    """The vectors stay in their slabs, and a block of rows is sent only the entries of the columns that it uses."""

    def __init__(self, matrix: Matrix, centring: Centring) -> None:
        chunks, count = matrix.chunks, matrix.chunks.count
        # Shuffled to where they are, since only what comes from a shuffle can be zipped.
        placed = chunks.map(_narrowed, chunks.share(centring), chunks.index).shuffle(count).keep_each()
        edges = np.linspace(0, matrix.columns, count + 1).astype(int)

        def wanted(own: list[Data]) -> Iterator[tuple[int, np.ndarray]]:
            for slab, columns in enumerate(np.split(own[0], np.searchsorted(own[0], edges[1:-1]))):
                yield slab, columns - edges[slab]

        self._blocks, self._routes = placed, placed.map(wanted).shuffle(count).keep()
        super().__init__(matrix, centring, self._routes)

    def _uncentred(self, vectors: Vectors) -> Vectors:
        def send(own: np.ndarray, routes: list[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
            return ((block, own.T[columns]) for block, columns in enumerate(routes))

        def multiply(parts: list[np.ndarray], block: list[Data]) -> Iterable[tuple[int, np.ndarray]]:
            total = _summed(block[1:], np.vstack(parts).T)
            return enumerate(np.split(total.T, np.cumsum(list(map(len, parts)))[:-1]))

        def gather(parts: list[np.ndarray], routes: list[np.ndarray], slab: np.ndarray) -> np.ndarray:
            total = np.zeros((len(slab), parts[0].shape[1]))
            for part, columns in zip(parts, routes, strict=True):
                total[columns] += part
            return total.T

        delivered = vectors.map(send, self._routes).shuffle(vectors.count)
        return delivered.map(multiply, self._blocks).shuffle(vectors.count).map(gather, self._routes, self.slabs)


def _driver_slabs(workspace: Workspace) -> Shards[object]:
    return Shards.on_driver(workspace, [None] * workspace.driver_threads)


def _narrowed(chunks: Iterable[Chunk], centring: Centring, index: int) -> Iterator[tuple[int, Data]]:
    """The columns that a block uses, and then its rows of C over those columns alone."""
    chunks, used = list(chunks), centring.shift != 0
    for chunk in chunks:
        used[chunk.data.indices if sparse.issparse(chunk.data) else slice(None)] = True
    yield index, np.flatnonzero(used)
    yield from ((index, centring.adjusted(chunk.data)[:, used]) for chunk in chunks)


def _summed(tiles: Iterable[Data], vectors: np.ndarray) -> np.ndarray:
    total, of_sparse = np.zeros(vectors.shape), None
    for tile in tiles:
        if sparse.issparse(tile):
            of_sparse = of_sparse or GramProduct(vectors)
            of_sparse.add(Compressed(tile.indptr, tile.indices, tile.data))
        else:
            total += vectors @ tile.T @ tile
    if of_sparse:
        of_sparse.finish_into(total)
    return total
