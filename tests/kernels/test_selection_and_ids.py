"""Top-k selection, merging of repeats, and ids."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from mfspark.data.ids import IdIndex
from mfspark.kernels import hashing
from mfspark.kernels.sparse import Csr, merge_repeats
from mfspark.topk.heaps import Excluded
from mfspark.topk.inner_products import InnerProductIndex
from support import best


@pytest.mark.parametrize("seed", range(8))
def test_top_n_matches_brute_force_with_ties_and_exclusions(seed):
    rng = np.random.default_rng(seed)
    count, top = int(rng.choice([3, 512, 1500])), int(rng.choice([1, 10, 2000]))
    items, users = rng.integers(-2, 3, (count, 4)).astype("f4"), rng.integers(-2, 3, (300, 4)).astype("f4")
    items *= rng.integers(1, 9, (count, 1))
    seen, order = sparse.csr_array(rng.random((300, count)) < rng.random((300, 1)) ** 4), rng.permutation(count)
    cells = Csr(seen.indptr.astype(np.int64), seen.indices.astype(np.int32), seen.data.astype("f4"))
    found = InnerProductIndex(pa.array(order), items[order]).top_k(
        users, top, Excluded(cells, pa.array(np.arange(count)))
    )
    expected = [best(row, top, ~own) for row, own in zip(users @ items.T, seen.toarray(), strict=True)]
    assert found.ids.to_pylist() == np.concatenate(expected).tolist()
    assert found.queries.tolist() == np.repeat(np.arange(300), list(map(len, expected))).tolist()


@pytest.mark.parametrize("average", [True, False])
def test_repeats_merge(average):
    rows = Csr(np.array([0, 3, 3, 5]), np.array([1, 1, 2, 2, 2], "i4"), np.array([1, 2, 5, 3, 5], "f4"))
    merged, _ = merge_repeats(rows, average)
    assert [part.tolist() for part in merged] == [[0, 2, 2, 3], [1, 2, 2], [1.5, 5, 4] if average else [3, 5, 8]]


def test_ids_whose_keys_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(hashing, "text_keys", lambda offsets, _: np.diff(offsets).astype(np.uint64))
    ids, codes = IdIndex.encode(pa.array(["bb", "a", "ab", "bb"]))
    assert (ids.values.to_pylist(), codes.tolist()) == (["a", "ab", "bb"], [2, 0, 1, 2])
    assert ids.find(pa.array(["bb", "zz", None, "ab"])).tolist() == [2, -1, -1, 1]
