"""The blended top k against brute force, on random cases."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from mfspark.kernels.blending import Links
from mfspark.kernels.sparse import Csr
from mfspark.scoring.blend import Blend
from mfspark.scoring.blended import BlendScorer, ItemTerms
from mfspark.scoring.scorer import Queries
from support import best


@pytest.mark.parametrize("seed", range(12))
def test_the_top_k_is_exact(seed):
    rng = np.random.default_rng(seed)
    users, items, k, likes = 30, int(rng.integers(3, 1500)), int(rng.integers(1, 12)), seed % 2
    X, Y, tastes, qualities = (rng.normal(size=(n, 5)).astype("f4") for n in (users, items, users, items))

    def scattered(rows, density):
        matrix = sparse.random(rows, items, density, "csr", np.float32, seed + rows)
        return matrix.toarray(), Csr(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)

    (graph, edges), (seen, histories) = scattered(items, rng.choice([0.005, 0.2])), scattered(users, 0.02)
    ids, places, excludes = pa.array(rng.permutation(items)), np.arange(items, dtype=np.int32), seed % 3 > 0
    terms = ItemTerms(ids, Y, np.ones(items), qualities=qualities if likes else None)
    repeats = None if excludes else histories
    queries = Queries(X, np.zeros(users), histories, ids, excludes, histories, repeats, tastes if likes else None)
    lists = BlendScorer(Blend(neighbour_weight=6), terms, Links(edges, places, places)).top_k(queries, k)

    scores = X @ Y.T + 6 * seen @ graph + (0 if excludes else seen)
    scores = np.where((scores > 0) & bool(likes), scores / (1 + np.exp(-tastes @ qualities.T)), scores)
    for user in range(users):
        expected = best(scores[user], k, seen[user] == 0 if excludes else None)
        np.testing.assert_allclose(lists.scores[lists.queries == user], scores[user, expected], rtol=1e-4, atol=1e-5)
        assert lists.ids.filter(lists.queries == user).to_pylist() == ids.take(expected).to_pylist()
