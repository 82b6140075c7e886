"""Trying settings on one set of blocks, each from the best factors so far."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from mfspark.als.holdout import TOP, Holdout
from mfspark.als.starts import cold_start, warm_start
from mfspark.als.state import State
from mfspark.als.sweeps import converge
from mfspark.als.training import Training
from mfspark.blocks.building import UNKNOWN_AGE
from mfspark.blocks.plan import is_small
from mfspark.data.histogram import Histogram
from mfspark.json_types import Json
from mfspark.objective.losses import Loss
from mfspark.objective.objective import Objective
from mfspark.options.als import Als
from mfspark.options.base import flag_name
from mfspark.progress import Progress

FEWEST_USERS = 30

_HELD_OUT = 0.15
_ENOUGH_RATINGS = 60_000
_MOST_FOLDS = 3
_SEARCHED = ("rank", "reg", "count_reg", "alpha", "count_weight", "half_life")
_LATEST_RATINGS = 100_000


@dataclass(kw_only=True)
class Trials:
    """A budget of fits that are scored on held-out ratings, with a `table` of their results."""

    loss: Loss
    holdouts: list[Holdout]
    budget: int
    cold_sweeps: int
    warm_sweeps: int
    """The sweeps of a trial that starts from the best so far; 0 starts every trial cold."""
    progress: Progress
    table: list[Json] = field(default_factory=list)
    scores: dict[Als, float] = field(default_factory=dict)
    best_states: list[State] = field(default_factory=list)

    def spent(self, _: int = 0) -> bool:
        """Whether the budget is used up."""
        return len(self.table) >= self.budget

    def score(self, options: Als) -> float:
        """The options' held-out quality, for which higher is better."""
        if options not in self.scores:
            began, states = time.perf_counter(), [self._fit(options, fold) for fold in range(len(self.holdouts))]
            value = float(
                np.mean([one.value(one.merits(state)) for one, state in zip(self.holdouts, states, strict=True)])
            )
            name, score = ("rmse", -value) if self.holdouts[0].metric == "rmse" else (f"ndcg@{TOP}", value)
            if score > max(self.scores.values(), default=-np.inf):
                self.best_states = states
            self.scores[options] = score
            self.table.append(
                {one: getattr(options, one) for one in _SEARCHED}
                | {name: value, "seconds": time.perf_counter() - began}
            )
            self.progress.step(f"{as_flags(options)}  {name} {value:.4f}")
        return self.scores[options]

    def _fit(self, options: Als, fold: int) -> State:
        ratings, objective = self.holdouts[fold].ratings, Objective.of(self.loss, options)
        if self.warm_sweeps and self.best_states:
            start = warm_start(ratings, self.best_states[fold]._replace(objective=objective), options.seed)
            return converge(ratings, start, "cg", self.warm_sweeps, 0)[0]
        tolerance = 0 if self.warm_sweeps else options.tol
        return converge(ratings, cold_start(ratings, objective, options.seed), "cg", self.cold_sweeps, tolerance)[0]


def hold_out(training: Training) -> list[Holdout]:
    """The splits to judge by: several of small data, where one is too noisy."""
    ratings, seed = training.ratings, training.options.seed
    if training.events and training.loss.has_confidence and (horizon := _horizon(ratings.ages)) is not None:
        latest = Holdout.of_latest(training, training.events, horizon)
        if len(latest) >= FEWEST_USERS:
            return [latest]
    if is_small(ratings.count, Objective.of(training.loss, training.options).layout.width):
        ratings = ratings.on(training.plan.engine.driver)
    folds = min(_MOST_FOLDS, -(-_ENOUGH_RATINGS // ratings.count))
    return [Holdout.of(ratings, training.loss, _HELD_OUT, seed + fold) for fold in range(folds)]


def _horizon(ages: Histogram) -> float | None:
    """The days to hold out: enough to judge by, and few enough to resemble next week. None if times can't split."""
    horizon = ages.quantile(float(np.clip(_LATEST_RATINGS / ages.size, 0.01, 0.1)))
    later = ages.values[ages.values > horizon]
    is_split = len(later) and later[0] < UNKNOWN_AGE and ages.average(ages.values <= horizon) < 0.5
    return (horizon + later[0]) / 2 if is_split else None


def as_flags(options: Als, names: Iterable[str] = _SEARCHED) -> str:
    """Some options as a command line would give them."""
    given = {name: getattr(options, name) for name in names if getattr(options, name) not in (None, "auto")}
    return " ".join(
        f"{flag_name(name)} {value if isinstance(value, str) else f'{value:g}'}" for name, value in given.items()
    )
