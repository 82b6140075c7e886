"""The iterative eigensolver against LAPACK, on spectra that are hard for it."""

import numpy as np
import pytest

from mfspark.decomposition.iterative import Goal, top_eigenpairs
from mfspark.decomposition.products import FormedProduct
from mfspark.engines.threads import ThreadEngine

SIZE = 400
TAIL = np.linspace(0.9, 0, SIZE)
SPECTRA = {
    "falling": 1 / np.arange(1, SIZE + 1),
    "flat, so that it restarts": TAIL + 3,
    "twelve orders of magnitude": np.r_[np.logspace(12, 0, 20), TAIL],
    "one giant": np.r_[1e12, TAIL],
    "more copies than a block": np.r_[9, [5] * 14, 3, 2, TAIL],
    "nearly equal copies": np.r_[5 + 1e-10 * np.arange(14), 3, 2, TAIL],
    "a close cluster": np.r_[5 + 1e-6 * np.arange(14), 3, 2, TAIL],
    "two values": np.r_[[5] * 100, np.ones(SIZE)],
    "rank three": np.r_[9, 5, 2, np.zeros(SIZE)],
    "identity": np.ones(SIZE),
    "zero": np.zeros(SIZE),
    "tiny": 1e-250 / np.arange(1, SIZE + 1),
    "huge": 1e250 / np.arange(1, SIZE + 1),
}


def solved(gram, goal):
    pairs = top_eigenpairs(FormedProduct(ThreadEngine(None, None, 2), gram), goal)
    return pairs, np.hstack(pairs.vectors.collect()).T


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize(("count", "turned"), [(1, True), (12, False), (20, True), (50, True), (150, False)])
@pytest.mark.parametrize("narrow", [True, False])
def test_the_top_pairs_are_found_to_the_stated_residual(name, count, turned, narrow):
    values = SPECTRA[name][:SIZE]
    axes = np.linalg.qr(np.random.default_rng(count).normal(size=(SIZE, SIZE)))[0] if turned else np.eye(SIZE)
    gram = axes * values @ axes.T
    pairs, vectors = solved(gram, Goal(count, 1e-8, 1000, narrow))
    expected, rounding = np.sort(values)[::-1][:count], 2e-13 * values.max()
    assert pairs.residual <= 1e-8
    np.testing.assert_allclose(pairs.values, expected, rtol=1e-8, atol=rounding)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(count), atol=1e-12)
    assert (np.hypot.reduce(gram @ vectors - vectors * pairs.values) <= 1e-8 * expected + rounding).all()


def test_running_out_of_passes_gives_the_true_residual():
    gram = np.diag(TAIL + 3)
    pairs, vectors = solved(gram, Goal(4, 1e-8, 16, narrow=True))
    residuals = np.linalg.norm(gram @ vectors - vectors * pairs.values, axis=0) / pairs.values
    assert pairs.passes == 16 and pairs.residual == pytest.approx(residuals.max()) and pairs.residual > 1e-8
