"""Trying settings on one set of blocks, each from the best factors so far."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mfspark.als.half_step import Solver
from mfspark.als.settle import settle
from mfspark.als.starts import cold_start, warm_start
from mfspark.als.sweeps import State, converge
from mfspark.als.training import Training
from mfspark.blocks.plan import is_small
from mfspark.evaluation.holdout import TOP, Holdout
from mfspark.options.recommendation import Als
from mfspark.progress import Progress

_HELD_OUT = 0.15
_ENOUGH_RATINGS = 60_000
_MOST_FOLDS = 3


@dataclass
class Trials:
    training: Training
    holdouts: list[Holdout]
    budget: int
    cold_sweeps: int
    warm_sweeps: int
    """0 starts every trial cold."""
    table: list[dict[str, Any]] = field(default_factory=list)
    best: Als | None = None
    _best_states: list[State] = field(default_factory=list)
    _scores: dict[Als, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.progress = Progress("trial", self.budget)

    def spent(self) -> bool:
        return len(self.table) >= self.budget

    def score(self, options: Als) -> float:
        """Higher is better."""
        if options not in self._scores:
            began, states = time.perf_counter(), [self._fit(options, fold) for fold in range(len(self.holdouts))]
            name = "rmse" if self.training.objective.feedback == "explicit" else f"ndcg@{TOP}"
            value = float(np.mean(list(map(_measure, self.holdouts, states))))
            score = -value if name == "rmse" else value
            if score > max(self._scores.values(), default=-np.inf):
                self.best, self._best_states = options, states
            self._scores[options] = score
            self.table.append({**searched(options), name: value, "seconds": time.perf_counter() - began})
            self.progress.step(f"{as_flags(options)}  {name} {value:.4f}")
        return self._scores[options]

    def _fit(self, options: Als, fold: int) -> State:
        grid, near = self.holdouts[fold].grid, self._best_states[fold] if self._best_states else None
        objective = settle(options, self.training.objective.feedback, grid.values)
        if self.warm_sweeps and near and near.objective.rank == objective.rank:
            start, sweeps = warm_start(grid, objective, near.estimates, options.seed), self.warm_sweeps
        else:
            start, sweeps = cold_start(grid, objective, options.seed), self.cold_sweeps
        return converge(grid, start, Solver.CG, sweeps, 0 if self.warm_sweeps else options.tol)[0]


def _measure(holdout: Holdout, state: State) -> float:
    if state.objective.feedback == "explicit":
        return holdout.rmse(holdout.squared_errors(state.estimates, state.objective))
    return float(holdout.ndcg(state.estimates, state.objective).mean())


def hold_out(training: Training) -> list[Holdout]:
    """Several splits of small data, where one is too noisy to choose by."""
    grid, objective, seed = training.grid, training.objective, training.options.seed
    if is_small(grid.ratings, objective.width) and not grid.placement.on_driver:
        grid = grid.on_driver()
    folds = min(_MOST_FOLDS, -(-_ENOUGH_RATINGS // grid.ratings))
    return [Holdout.of(grid, _HELD_OUT, seed + fold, objective.feedback != "explicit") for fold in range(folds)]


def searched(options: Als) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("rank", "reg", "count_reg", "alpha", "count_weight")}


def as_flags(options: Als) -> str:
    given = {name: value for name, value in searched(options).items() if value not in (None, "auto")}
    return " ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in given.items())
