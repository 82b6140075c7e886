"""The largest entries in each row of a product of two sparse matrices, which is never formed."""

import numpy as np

from mfspark.kernels.compiling import kernel
from mfspark.kernels.selection import Heaps, offer
from mfspark.kernels.sparse import Csr, span_of


@kernel
def strongest_cooccurrences(
    raters: Csr, histories: Csr, selves: np.ndarray, scales: np.ndarray, sums: np.ndarray, heaps: Heaps
) -> None:
    """For each row i of `raters`, keep the columns j other than selves[i] with the largest scales[j] Σ_u raters[i, u].

    The sum is over the users u whose row of `histories` has j. `sums` has a 0 for each column, and is left so.
    """
    for i in range(len(selves)):
        lo, hi, visited = raters.indptr[i], raters.indptr[i + 1], 0
        for entry in range(lo, hi):
            weight, items = raters.values[entry], histories.indices[span_of(histories, raters.indices[entry])]
            for n in range(len(items)):
                sums[np.uint32(items[n])] += weight
            visited += len(items)
        if selves[i] >= 0:
            sums[selves[i]] = 0
        scores, labels = heaps.scores[i], heaps.labels[i]
        if 4 * visited > len(sums):  # A walk over all columns is then faster than a second one over the histories.
            for j in range(len(sums)):
                if sums[j] * scales[j] >= max(scores[0], np.float32(1e-30)):
                    offer(scores, labels, sums[j] * scales[j], j)
                sums[j] = 0
            continue
        for entry in range(lo, hi):
            for j in histories.indices[span_of(histories, raters.indices[entry])]:
                if sums[j] > 0:
                    offer(scores, labels, sums[j] * scales[j], j)
                    sums[j] = 0
