"""The row solvers against dense NumPy solves."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from scipy import optimize, sparse

from mfspark.data.block import RatingBlock
from mfspark.data.ids import IdIndex
from mfspark.kernels import conjugate_gradient
from mfspark.kernels.sparse import Csr
from mfspark.objective.losses import loss_class
from mfspark.objective.objective import Objective
from mfspark.objective.regulariser import Penalty, Regulariser
from mfspark.objective.row_solver import RowSolver

LOSSES = {name: loss_class(name)() for name in ("explicit", "full")}
LOSSES["implicit"] = loss_class("implicit")(alpha=3.0, count_weight=1.0)
FEEDBACKS, SOLVERS = list(LOSSES), ["cg", "exact"]


def problem(feedback, rank, penalty=Penalty(0.5, 0.02), rows=12, columns=70, nonnegative=False):  # noqa: B008
    rng = np.random.default_rng(rank)
    objective = Objective(LOSSES[feedback], Regulariser((penalty, penalty), nonnegative), rank)
    values = rng.integers(-2, 6, (rows, columns)) * (rng.random((rows, columns)) < np.linspace(0, 0.9, rows)[:, None])
    cells = sparse.csr_array(values.astype(np.float32))
    ratings = Csr(cells.indptr.astype(np.int64), cells.indices.astype(np.int32), cells.data)
    block = RatingBlock.of(*(IdIndex.encode(pa.array(range(count)))[0] for count in values.shape), ratings)
    Y = objective.prior_rows(1, columns)
    Y[:, :rank] = rng.normal(size=(columns, rank)) / rank**0.5
    if objective.layout.has_biases:
        Y[:, objective.layout.bias_column(1)] = rng.normal(size=columns)
    return objective, block, values, Y


def dense_system(objective, row, Y):
    """(A, b, constant) of xᵀAx - 2bᵀx + constant, for the factors and then the bias."""
    rank, penalty, rated = objective.rank, objective.regulariser.penalties[0], row != 0
    Z, weights, targets, count = Y[:, :rank].astype(float), np.ones(len(row)), row, rated.sum()
    if objective.loss.feedback == "explicit":
        Z, weights, targets = np.c_[Z, weights], rated * 1.0, row - Y[:, rank + 1]
    elif objective.loss.feedback == "implicit":
        weights, targets, count = 1 + 3.0 * np.abs(row), row > 0, (row > 0).sum()
    ridge = (penalty.ridge + count * penalty.ridge_per_count) * np.eye(Z.shape[1])
    return Z.T @ (Z * weights[:, None]) + ridge, Z.T @ (weights * targets), weights @ targets**2.0


def solve(objective, block, Y, solver, times=1):
    factors = Y[:, : objective.rank].astype(float)
    X, step = objective.prior_rows(0, len(block.ids)), RowSolver(objective, 0, solver, factors.T @ factors)
    for _ in range(times):
        X, sums = step.solve(block, X, Y)
    return X[:, : objective.rank + objective.layout.has_biases], sums


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize("rank", [1, 7, 16, 33, 100])
@pytest.mark.parametrize(("solver", "times"), [("exact", 1), ("cg", 60)])
def test_half_step_equals_a_dense_solve(feedback, rank, solver, times):
    objective, block, values, Y = problem(feedback, rank)
    X, sums = solve(objective, block, Y, solver, times)
    systems = [dense_system(objective, row, Y) for row in values]
    expected = np.array([np.linalg.solve(A, b) for A, b, _ in systems])
    np.testing.assert_allclose(X, expected, atol=2e-4)
    assert sums.loss == pytest.approx(sum(c - b @ x for (_, b, c), x in zip(systems, expected, strict=True)), rel=1e-4)


def test_the_largest_rank():
    objective, block, values, Y = problem("implicit", 1024, rows=3)
    expected = np.linalg.solve(*dense_system(objective, values[-1], Y)[:2])
    for solver, times in ("exact", 1), ("cg", 60):
        np.testing.assert_allclose(solve(objective, block, Y, solver, times)[0][-1], expected, atol=2e-4)


@pytest.mark.parametrize("feedback", FEEDBACKS)
@pytest.mark.parametrize("solver", SOLVERS)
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
    X, _ = solve(objective, block, Y, "exact")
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
def test_a_batch_of_long_rows_gets_exactly_what_each_would_alone(monkeypatch, feedback, rank):
    objective, block, values, Y = problem(feedback, rank, rows=30, columns=3000)
    monkeypatch.setattr(conjugate_gradient, "NEAR_BYTES", 1 << 40)
    alone, sums_alone = solve(objective, block, Y, "cg")
    batches, kernel = [], conjugate_gradient._solve_batches
    monkeypatch.setattr(conjugate_gradient, "NEAR_BYTES", 16 << 10)
    monkeypatch.setattr(conjugate_gradient, "_solve_batches", lambda *given: batches.append(given[5]) or kernel(*given))
    together, sums = solve(objective, block, Y, "cg")
    assert len(batches[0].sums) > 20 and batches[0].stretches > 5
    np.testing.assert_array_equal(together, alone)
    assert sums.loss == pytest.approx(sums_alone.loss, rel=1e-12)
    expected = np.linalg.solve(*dense_system(objective, values[-1], Y)[:2])
    np.testing.assert_allclose(solve(objective, block, Y, "cg", 20)[0][-1], expected, atol=2e-4)


def test_a_row_of_a_million_ratings_keeps_its_precision():
    objective, block, values, Y = problem("explicit", 4, rows=2, columns=1_200_000)
    expected = np.linalg.solve(*dense_system(objective, values[1], Y)[:2])
    for solver in SOLVERS:
        np.testing.assert_allclose(solve(objective, block, Y, solver, 5)[0][1], expected, atol=1e-4)


@pytest.mark.slow
def test_sixteen_lanes_and_no_cache_folder_give_the_same_rows(tmp_path):
    """Executors may have wider vectors than this machine, and nowhere to write."""
    code = (
        "from mfspark.kernels import simd; import llvmlite.ir as ir, numba.core.dispatcher as d\n"
        "def refuse(self): raise RuntimeError('no locator available')\n"
        "d.Dispatcher.enable_caching = refuse\n"
        "simd.LANES = 16; simd._REGISTER = ir.VectorType(ir.FloatType(), 16)\n"
        "simd.Emitter.zero = ir.Constant(simd._REGISTER, None)\n"
        "import test_row_solver as t\n"
        "for feedback in t.FEEDBACKS: t.test_half_step_equals_a_dense_solve(feedback, 33, 'cg', 60)\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONPATH": os.path.dirname(__file__)})
