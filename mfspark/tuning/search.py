"""Filling in what the options leave to the fit: the short search for implicit feedback, and `tune`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mfspark.als.directions import singular_value
from mfspark.als.training import Training
from mfspark.errors import InputError
from mfspark.options.recommendation import Als
from mfspark.tuning.compass import Axis, Point, maximise, middle_of_the_best
from mfspark.tuning.trials import Trials, hold_out

_FEWEST_USERS = 30
_NOISE = 0.005
_BUDGETS = ((300_000, 16, 4), (2_000_000, 11, 3), (math.inf, 7, 2))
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
    holdouts, (axes, settings) = hold_out(training), _space(training)
    if min(map(len, holdouts)) < _FEWEST_USERS:
        return settings({name: axis.start for name, axis in axes.items()}), []
    budget, sweeps = next((trials, sweeps) for most, trials, sweeps in _BUDGETS if grid.ratings <= most)
    trials = Trials(training, holdouts, budget, 2 * sweeps, sweeps)
    tried = maximise(lambda point: trials.score(settings(point)), axes, trials.spent)
    trials.progress.close()
    # On a coarse grid, so that rounding in the trials, which varies with the blocks, doesn't move the choice.
    return settings({name: round(4 * at) / 4 for name, at in middle_of_the_best(tried, _NOISE).items()}), trials.table


def tune(training: Training, budget: int) -> tuple[Als, list[dict[str, Any]]]:
    """Search the rank, up to the options', and whatever they leave `auto`. Every trial is a whole, cold fit."""
    options, holdouts = training.options, hold_out(training)
    if not all(map(len, holdouts)):
        raise InputError("No user has enough ratings to hold some out, so there is nothing to tune on. Use als.")
    trials = Trials(training, holdouts, budget, options.max_iter, 0)
    top = math.log2(options.rank)
    if training.objective.priors:  # Learned priors need only a rank; a given ridge has to beat them.
        for halvings in range(min(-(-budget // 2), int(top) + 1, 4)):
            trials.score(replace(options, rank=options.rank >> halvings))
    axes, settings = _space(training)
    if not trials.spent():
        axes = {"rank": Axis(max(top - 1, 0), -1, 0, top), **axes}
        maximise(lambda point: trials.score(settings(point)), axes, trials.spent)
    trials.progress.close()
    assert trials.best
    return trials.best, trials.table


def _space(training: Training) -> tuple[dict[str, Axis], Callable[[Point], Als]]:
    """Axes in powers of two around the data's own scales, so that one search fits any data."""
    options, objective, grid = training.options, training.objective, training.grid
    implicit, axes = objective.feedback == "implicit", {}
    # Events get a share of all the absent pairs' weight, and a larger one where each user has few.
    share = 0.3 * min(max(16 * grid.users.size / grid.ratings, 1 / 4), 4)
    alpha = share * grid.users.effective_size * grid.items.effective_size / grid.ratings
    alpha = alpha if options.alpha == "auto" else float(options.alpha)
    ridge, per_count = objective.scale * 16, objective.scale * 0.03
    if options.reg == "auto" and options.user_reg is None:
        axes["reg"] = Axis(-2.5, 1.5, -5, 1.2) if objective.feedback != "explicit" else Axis(-1, 1, -6, 6)
        if objective.feedback != "explicit":
            # A direction whose singular value is under λ dies. On a tiny catalogue the last ones are all noise.
            position = min(options.rank, -(-min(grid.users.size, grid.items.size) // 4))
            ridge = singular_value(grid, objective.but(alpha=alpha), position, options.seed)
    if implicit and options.alpha == "auto":
        axes["alpha"] = Axis(0, 1.5, -5, 4.5)
        if options.count_weight is None and grid.values.low < grid.values.high and not options.preset:
            axes["count_weight"] = Axis(-1, -2, -3, 0)
    if "reg" in axes and not options.preset:
        axes["count_reg"] = Axis(0, 1.2, -6, 4)

    def settings(point: Point) -> Als:
        chosen: dict[str, Any] = {name: 2**position for name, position in point.items()}
        own_alpha = alpha * chosen.get("alpha", 1)
        confidence = (1 + own_alpha, 1 + alpha) if implicit else (1, 1)
        units = {"rank": 1, "count_weight": 1, "alpha": alpha, "count_reg": per_count * confidence[0]}
        units["reg"] = 0.2 if options.preset else ridge * (confidence[0] / confidence[1]) ** 0.7
        values: dict[str, Any] = {name: _rounded(units[name] * multiple) for name, multiple in chosen.items()}
        return replace(options, **values | {"rank": round(values.get("rank", options.rank))})

    return axes, settings


def _rounded(value: float) -> float:
    """Few digits, so that typing the chosen values back gives the very same model."""
    return float(f"{value:.4g}")
