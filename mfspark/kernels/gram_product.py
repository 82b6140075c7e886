"""AᵀA times a few vectors, for a sparse A.

Each cell of A reads and adds to a random column's entries. So the vectors go eight at a time, which puts those
entries in one cache line that can be fetched ahead.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from mfspark.kernels.arrays import DOUBLES_A_LINE, FLOATS_A_LINE, aligned_zeros, readonly
from mfspark.kernels.compiling import kernel
from mfspark.kernels.simd import prefetch_row
from mfspark.kernels.sparse import Csr

_AHEAD = 48
_LINE = ir.VectorType(ir.DoubleType(), DOUBLES_A_LINE)


class GramProduct:
    """Sums `vectors` AᵀA over parts of A's rows. `vectors` is (k, columns), and all values are float64."""

    def __init__(self, vectors: np.ndarray) -> None:
        groups, width = -(-len(vectors) // DOUBLES_A_LINE), vectors.shape[1]
        self._vectors, self._totals = (
            aligned_zeros(groups * width, FLOATS_A_LINE).view(np.float64).reshape(groups, width, DOUBLES_A_LINE)
            for _ in range(2)
        )
        for lines, part in zip(self._vectors, _groups(vectors), strict=True):
            lines[:, : len(part)] = part.T

    def add(self, rows: Csr) -> None:
        """Add the part of some rows of A."""
        for vectors, totals in zip(self._vectors, self._totals, strict=True):
            _add_rows(*map(readonly, rows), vectors, totals, np.zeros(DOUBLES_A_LINE))

    def finish_into(self, total: np.ndarray) -> None:
        """Add the sum to `total`, (k, columns). Nothing can be added afterwards."""
        del self._vectors  # Makes room for `total`, whose pages may be untouched so far.
        for lines, part in zip(self._totals, _groups(total), strict=True):
            part += lines.T[: len(part)]


def _groups(vectors: np.ndarray) -> list[np.ndarray]:
    return np.split(vectors, range(DOUBLES_A_LINE, len(vectors), DOUBLES_A_LINE))


@intrinsic
def _add_line(_: Any, target: Any, to: Any, factor: Any, source: Any, of: Any) -> Any:
    """target[to] += factor × source[of], for lines of doubles. Numba doesn't vectorise so short a loop."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def line(place: int) -> Any:
            array = context.make_array(signature.args[place])(context, builder, arguments[place])
            return builder.gep(builder.bitcast(array.data, _LINE.as_pointer()), [arguments[place + 1]])

        factors = ir.Constant(_LINE, None)
        for lane in range(DOUBLES_A_LINE):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        added = builder.fmul(factors, builder.load(line(3), align=8), flags=("contract",))
        builder.store(builder.fadd(builder.load(line(0), align=8), added, flags=("contract",)), line(0), align=8)

    return numba.void(target, numba.int64, numba.float64, source, numba.int64), emit


@kernel
def _add_rows(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, V: np.ndarray, totals: np.ndarray, scores: np.ndarray
) -> None:
    for u in range(len(starts) - 1):
        for k in range(DOUBLES_A_LINE):
            scores[k] = 0
        for j in range(starts[u], starts[u + 1]):
            coming = columns[min(j + _AHEAD, len(columns) - 1)]
            prefetch_row(V, coming), prefetch_row(totals, coming)
            _add_line(scores, 0, values[j], V, columns[j])
        for j in range(starts[u], starts[u + 1]):
            _add_line(totals, columns[j], values[j], scores, 0)
