"""The row solvers against dense NumPy solves."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from scipy import optimize, sparse

from mfspark.als.half_step import HalfStep, Solver
from mfspark.als.objective import Objective, Penalty
from mfspark.blocks.cells import Block
from mfspark.io.ids import Ids
from mfspark.kernels import conjugate_gradient, hashing
from mfspark.kernels.sparse import Compressed, merge_repeats
from mfspark.topn.lists import Excluded
from mfspark.topn.products import Catalogue
from support import best

FEEDBACKS = ["explicit", "implicit", "full"]


def problem(feedback, rank, penalty=Penalty(0.5, 0.02), rows=12, columns=70, **settings):  # noqa: B008
    rng = np.random.default_rng(rank)
    objective = Objective(feedback, rank, (penalty, penalty), alpha=3.0, **settings)
    values = rng.integers(-2, 6, (rows, columns)) * (rng.random((rows, columns)) < np.linspace(0, 0.9, rows)[:, None])
    cells = sparse.csr_array(values.astype(np.float32))
    ratings = Compressed(cells.indptr.astype(np.int64), cells.indices.astype(np.int32), cells.data)
    block = Block.of(*(Ids.encode(pa.array(range(count)))[0] for count in values.shape), ratings)
    Y = objective.blank(1, columns)
    Y[:, :rank] = rng.normal(size=(columns, rank)) / rank**0.5
    if objective.has_biases:
        Y[:, objective.bias_column(1)] = rng.normal(size=columns)
    return objective, block, values, Y


def dense_system(objective, row, Y):
    """(A, b, constant) of xᵀAx - 2bᵀx + constant, for the factors and then the bias."""
    rank, penalty, rated = objective.rank, objective.penalties[0], row != 0
    Z, weights, targets, count = Y[:, :rank].astype(float), np.ones(len(row)), row, rated.sum()
    if objective.feedback == "explicit":
        Z, weights, targets = np.c_[Z, weights], rated * 1.0, row - Y[:, rank + 1]
    elif objective.feedback == "implicit":
        weights, targets, count = 1 + 3.0 * np.abs(row), row > 0, (row > 0).sum()
    ridge = (penalty.ridge + count * penalty.ridge_per_count) * np.eye(Z.shape[1])
    return Z.T @ (Z * weights[:, None]) + ridge, Z.T @ (weights * targets), weights @ targets**2.0


def solve(objective, block, Y, solver, times=1):
    factors = Y[:, : objective.rank].astype(float)
    X, step = objective.blank(0, len(block.ids)), HalfStep(objective, 0, solver, factors.T @ factors)
    for _ in range(times):
        X, sums = step.solve(block, X, Y)
    return X[:, : objective.rank + objective.has_biases], sums


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize("rank", [1, 7, 16, 33, 100])
@pytest.mark.parametrize(("solver", "times"), [(Solver.EXACT, 1), (Solver.CG, 60)])
def test_half_step_equals_a_dense_solve(feedback, rank, solver, times):
    objective, block, values, Y = problem(feedback, rank)
    X, sums = solve(objective, block, Y, solver, times)
    systems = [dense_system(objective, row, Y) for row in values]
    expected = np.array([np.linalg.solve(A, b) for A, b, _ in systems])
    np.testing.assert_allclose(X, expected, atol=2e-4)
    assert sums.objective == pytest.approx(
        sum(c - b @ x for (_, b, c), x in zip(systems, expected, strict=True)), rel=1e-4
    )


def test_the_largest_rank():
    objective, block, values, Y = problem("implicit", 1024, rows=3)
    expected = np.linalg.solve(*dense_system(objective, values[-1], Y)[:2])
    for solver, times in (Solver.EXACT, 1), (Solver.CG, 60):
        np.testing.assert_allclose(solve(objective, block, Y, solver, times)[0][-1], expected, atol=2e-4)


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize("solver", Solver)
def test_singular_systems_give_finite_minimisers(feedback, solver):
    objective, block, values, Y = problem(feedback, 40, Penalty(), columns=10)
    X, _ = solve(objective, block, Y, solver, 50)
    assert np.abs(X).max() < 1e3
    for x, row in zip(X, values, strict=True):
        A, b, _ = dense_system(objective, row, Y)
        np.testing.assert_allclose(A @ x, b, atol=5e-3)


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize(("l1", "nonnegative"), [(2.0, False), (0.0, True), (2.0, True)])
def test_constrained_rows_match_a_general_optimiser(feedback, l1, nonnegative):
    objective, block, values, Y = problem(feedback, 6, Penalty(0.5, 0.0, l1), nonnegative=nonnegative)
    X, _ = solve(objective, block, Y, Solver.EXACT)
    for x, row in zip(X, values, strict=True):
        A, b, _ = dense_system(objective, row, Y)
        size, cost = len(b), np.tile(np.r_[[l1] * 6, [0] * (len(b) - 6)], 2)

        def loss(parts, A=A, b=b, size=size, cost=cost):
            own = parts[:size] - parts[size:]
            slope = 2 * (A @ own - b)
            return own @ A @ own - 2 * b @ own + cost @ parts, np.r_[slope, -slope] + cost

        bounds = [(0, None)] * size + [(0, 0 if nonnegative and k < 6 else None) for k in range(size)]
        parts = optimize.minimize(loss, np.zeros(2 * size), jac=True, bounds=bounds, tol=1e-14).x
        np.testing.assert_allclose(x, parts[:size] - parts[size:], atol=1e-3)
    assert (X[1:, :6] == 0).any()


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize("rank", [5, 64])
def test_a_team_of_long_rows_gets_exactly_what_each_would_alone(monkeypatch, feedback, rank):
    objective, block, values, Y = problem(feedback, rank, rows=30, columns=3000)
    monkeypatch.setattr(conjugate_gradient, "NEAR_BYTES", 1 << 40)
    alone, sums_alone = solve(objective, block, Y, Solver.CG)
    teams, kernel = [], conjugate_gradient._solve_teams
    monkeypatch.setattr(conjugate_gradient, "NEAR_BYTES", 16 << 10)
    monkeypatch.setattr(conjugate_gradient, "_solve_teams", lambda *given: teams.append(given[5]) or kernel(*given))
    together, sums = solve(objective, block, Y, Solver.CG)
    assert len(teams[0].sums) > 20 and teams[0].stretches > 5
    np.testing.assert_array_equal(together, alone)
    assert sums.objective == pytest.approx(sums_alone.objective, rel=1e-12)
    expected = np.linalg.solve(*dense_system(objective, values[-1], Y)[:2])
    np.testing.assert_allclose(solve(objective, block, Y, Solver.CG, 20)[0][-1], expected, atol=2e-4)


def test_a_row_of_a_million_ratings_keeps_its_precision():
    objective, block, values, Y = problem("explicit", 4, rows=2, columns=1_200_000)
    expected = np.linalg.solve(*dense_system(objective, values[1], Y)[:2])
    for solver in Solver:
        np.testing.assert_allclose(solve(objective, block, Y, solver, 5)[0][1], expected, atol=1e-4)


def test_sixteen_lanes_and_no_cache_folder_give_the_same_rows(tmp_path):
    """Executors may have wider vectors than this machine, and nowhere to write."""
    code = (
        "from mfspark.kernels import simd; import llvmlite.ir as ir, numba.core.dispatcher as d\n"
        "def refuse(self): raise RuntimeError('no locator available')\n"
        "d.Dispatcher.enable_caching = refuse\n"
        "simd.LANES = 16; simd._REGISTER = ir.VectorType(ir.FloatType(), 16)\n"
        "simd.Emitter.zero = ir.Constant(simd._REGISTER, None)\n"
        "import test_kernels as t\n"
        "for feedback in t.FEEDBACKS: t.test_half_step_equals_a_dense_solve(feedback, 33, t.Solver.CG, 60)\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONPATH": os.path.dirname(__file__)})


@pytest.mark.parametrize("seed", range(8))
def test_top_n_matches_brute_force_with_ties_and_exclusions(seed):
    rng = np.random.default_rng(seed)
    count, top = int(rng.choice([3, 512, 1500])), int(rng.choice([1, 10, 2000]))
    items, users = rng.integers(-2, 3, (count, 4)).astype("f4"), rng.integers(-2, 3, (300, 4)).astype("f4")
    items *= rng.integers(1, 9, (count, 1))
    seen, order = sparse.csr_array(rng.random((300, count)) < rng.random((300, 1)) ** 4), rng.permutation(count)
    cells = Compressed(seen.indptr.astype(np.int64), seen.indices.astype(np.int32), seen.data.astype("f4"))
    found = Catalogue(pa.array(order), items[order]).best(users, top, Excluded(cells, pa.array(np.arange(count))))
    expected = [best(row, top, ~own) for row, own in zip(users @ items.T, seen.toarray(), strict=True)]
    assert found.ids.to_pylist() == np.concatenate(expected).tolist()
    assert found.queries.tolist() == np.repeat(np.arange(300), list(map(len, expected))).tolist()


@pytest.mark.parametrize("average", [True, False])
def test_repeats_merge(average):
    rows = Compressed(np.array([0, 3, 3, 5]), np.array([1, 1, 2, 2, 2], "i4"), np.array([1, 2, 5, 3, 5], "f4"))
    merged = merge_repeats(rows, average)
    assert [part.tolist() for part in merged] == [[0, 2, 2, 3], [1, 2, 2], [1.5, 5, 4] if average else [3, 5, 8]]


def test_ids_whose_keys_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(hashing, "text_keys", lambda offsets, _: np.diff(offsets).astype(np.uint64))
    ids, codes = Ids.encode(pa.array(["bb", "a", "ab", "bb"]))
    assert (ids.values.to_pylist(), codes.tolist()) == (["a", "ab", "bb"], [2, 0, 1, 2])
    assert ids.find(pa.array(["bb", "zz", None, "ab"])).tolist() == [2, -1, -1, 1]
