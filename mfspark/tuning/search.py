"""Filling in what the options leave to the fit: the short search for implicit feedback, and `tune`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mfspark.als.starts import singular_value
from mfspark.als.training import Training
from mfspark.blocks.grid import Grid
from mfspark.errors import InputError
from mfspark.options.recommendation import Als
from mfspark.tuning.compass import Axis, Point, maximise
from mfspark.tuning.trials import Trials, hold_out

_FEWEST_USERS = 30
_BUDGETS = ((300_000, 16, 3), (2_000_000, 11, 3), (math.inf, 7, 2))
"""(up to this many ratings, trials, sweeps a trial). Large data has a broad optimum and costly sweeps."""


def needs_search(options: Als, feedback: str) -> bool:
    open_alpha = feedback == "implicit" and options.alpha == "auto"
    return not options.preset and feedback != "explicit" and (options.ridges is None or open_alpha)


def choose(training: Training) -> tuple[Als, list[dict[str, Any]]]:
    """The options with a number for each `auto` that the sweeps don't learn, and the trials behind them."""
    options, objective, grid = training.options, training.objective, training.grid
    if not needs_search(options, objective.feedback):
        return options, []
    if objective.feedback == "full":
        # The first direction left out measures the noise, and is 0 where the rank is enough.
        return replace(options, reg=_rounded(0.3 * singular_value(grid, objective, options.rank + 1, options.seed))), []
    holdout = hold_out(training)
    axes, settings = _space(training, holdout.grid if len(holdout) >= _FEWEST_USERS else grid)
    if len(holdout) < _FEWEST_USERS:
        return settings({name: axis.start for name, axis in axes.items()}), []
    budget, sweeps = next((trials, sweeps) for most, trials, sweeps in _BUDGETS if grid.ratings <= most)
    return _run(Trials(training, holdout, budget, sweeps + 2, sweeps), axes, settings)


def tune(training: Training, budget: int) -> tuple[Als, list[dict[str, Any]]]:
    """Search the rank, up to the options', and whatever they leave `auto`. Every trial is a whole, cold fit."""
    options, holdout = training.options, hold_out(training)
    if not len(holdout):
        raise InputError("No user has enough ratings to hold some out, so there is nothing to tune on. Use als.")
    trials = Trials(training, holdout, budget, options.max_iter, 0)
    top = math.log2(options.rank)
    if training.objective.priors:  # Learned priors need only a rank; a given ridge has to beat them.
        for halvings in range(min(-(-budget // 2), int(top) + 1, 4)):
            trials.score(replace(options, rank=options.rank >> halvings))
    axes, settings = _space(training, holdout.grid)
    return _run(trials, {"rank": Axis(max(top - 1, 0), -1, 0, top), **axes}, settings)


def _run(trials: Trials, axes: dict[str, Axis], settings: Callable[[Point], Als]) -> tuple[Als, list[dict[str, Any]]]:
    if not trials.spent():
        maximise(lambda point: trials.score(settings(point)), axes, trials.spent)
    trials.progress.close()
    assert trials.best
    return trials.best, trials.table


def _space(training: Training, grid: Grid) -> tuple[dict[str, Axis], Callable[[Point], Als]]:
    """Axes in powers of two around the data's own scales, so that one search fits any data."""
    options, objective = training.options, training.objective
    implicit, axes = objective.feedback == "implicit", {}
    # This alpha makes the events weigh about a third as much as all the absent pairs.
    alpha = 0.3 * grid.users.effective_size * grid.items.effective_size / max(grid.ratings, 1)
    alpha = alpha if options.alpha == "auto" else float(options.alpha)
    ridge, per_count = objective.scale * 16, objective.scale * 0.03
    if options.reg == "auto" and options.user_reg is None:
        axes["reg"] = Axis(-2, 1.8, -6, 1.2) if objective.feedback != "explicit" else Axis(-1, 1, -6, 6)
        if objective.feedback != "explicit":
            # A direction whose singular value is under λ dies. On a tiny catalogue the last ones are all noise.
            position = min(options.rank, -(-min(grid.users.size, grid.items.size) // 4))
            ridge = singular_value(grid, objective.but(alpha=alpha), position, options.seed)
    if implicit and options.alpha == "auto":
        axes["alpha"] = Axis(-1, 1.5, -6, 5)
    if "reg" in axes and not options.preset:
        axes["count_reg"] = Axis(0, 1.5, -5, 4)

    def settings(point: Point) -> Als:
        chosen: dict[str, Any] = {name: 2**position for name, position in point.items()}
        own_alpha = alpha * chosen.get("alpha", 1)
        confidence = (1 + own_alpha, 1 + alpha) if implicit else (1, 1)
        units = {"rank": 1, "alpha": alpha, "count_reg": per_count * confidence[0]}
        units["reg"] = 0.2 if options.preset else ridge * confidence[0] / confidence[1]
        values = {name: _rounded(units[name] * multiple) for name, multiple in chosen.items()}
        return replace(options, **values | {"rank": round(values.get("rank", options.rank))})  # type: ignore[arg-type]

    return axes, settings


def _rounded(value: float) -> float:
    """Few digits, so that typing the chosen values back gives the very same model."""
    return float(f"{value:.4g}")
