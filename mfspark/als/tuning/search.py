"""Filling in what the options leave to the fit: the short search for implicit feedback, and `tune`."""

import math
from collections.abc import Callable
from dataclasses import replace

from mfspark.als.power_iteration import singular_value
from mfspark.als.training import Training
from mfspark.als.tuning.compass import Axis, Point, maximise, middle_of_the_best
from mfspark.als.tuning.trials import Trials, hold_out
from mfspark.errors import InputError
from mfspark.json_types import Json
from mfspark.objective.objective import Objective
from mfspark.options.als import Als
from mfspark.progress import Progress

_FEWEST_USERS = 30
_NOISE = 0.005
_BUDGETS = ((300_000, 16, 4), (2_000_000, 11, 3), (math.inf, 7, 2))
"""(up to this many ratings, trials, sweeps a trial). Large data has a broad optimum and costly sweeps."""


def needs_search(training: Training) -> bool:
    """Whether the options leave something open that the sweeps don't learn."""
    options, loss = training.options, training.loss
    is_open = options.ridges is None or (loss.has_confidence and options.alpha == "auto")
    return is_open and loss.covers_absent_pairs and not loss.is_mllib


def choose(training: Training) -> tuple[Als, list[Json]]:
    """The options with a number for each `auto`, and the trials behind them."""
    options, loss, ratings = training.options, training.loss, training.ratings
    if not loss.has_confidence:  # The first direction left out measures the noise, and is 0 where the rank is enough.
        noise = singular_value(ratings, Objective.of(loss, options), options.rank + 1, options.seed)
        return replace(options, reg=_rounded(0.3 * noise)), []
    holdouts, (axes, options_at) = hold_out(training), _space(training)
    if min(map(len, holdouts)) < _FEWEST_USERS:
        return options_at({name: axis.start for name, axis in axes.items()}), []
    budget, sweeps = next((trials, sweeps) for most, trials, sweeps in _BUDGETS if ratings.count <= most)
    with Progress("trial", budget) as progress:
        trials = Trials(
            loss=loss, holdouts=holdouts, budget=budget, cold_sweeps=2 * sweeps, warm_sweeps=sweeps, progress=progress
        )
        tried = maximise(lambda point: trials.score(options_at(point)), axes, trials.spent)
    # On a coarse grid, so that rounding in the trials, which varies with the blocks, doesn't move the choice.
    return options_at({name: round(4 * at) / 4 for name, at in middle_of_the_best(tried, _NOISE).items()}), trials.table


def tune(training: Training, budget: int) -> tuple[Als, list[Json]]:
    """Search the rank, up to the options', and whatever they leave `auto`. Every trial is a whole, cold fit."""
    options, loss, holdouts, top = training.options, training.loss, hold_out(training), math.log2(training.options.rank)
    if not all(map(len, holdouts)):
        raise InputError("No user has enough ratings to hold some out, so there is nothing to tune on. Use als.")
    with Progress("trial", budget) as progress:
        trials = Trials(
            loss=loss, holdouts=holdouts, budget=budget, cold_sweeps=options.max_iter, warm_sweeps=0, progress=progress
        )
        if Objective.of(loss, options).regulariser.is_learned:  # It needs only a rank; a given ridge has to beat it.
            for halvings in range(min(-(-budget // 2), int(top) + 1, 4)):
                trials.score(replace(options, rank=options.rank >> halvings))
        axes, options_at = _space(training)
        if not trials.spent():
            axes = {"rank": Axis(max(top - 1, 0), -1, 0, top), **axes}
            maximise(lambda point: trials.score(options_at(point)), axes, trials.spent)
    return max(trials.scores, key=trials.scores.__getitem__), trials.table


def _space(training: Training) -> tuple[dict[str, Axis], Callable[[Point], Als]]:
    """Axes in powers of two around the data's own scales, so that one search fits any data; and a point's options."""
    options, loss, ratings, axes = training.options, training.loss, training.ratings, {}
    # Events get a share of all the absent pairs' weight, and a larger one where each user has few.
    share = 0.3 * min(max(16 * ratings.users.size / ratings.count, 1 / 4), 4)
    alpha = share * ratings.users.effective_size * ratings.items.effective_size / ratings.count
    alpha, ridge = alpha if options.alpha == "auto" else options.alpha, loss.scale * 16
    if options.reg == "auto" and options.user_reg is None:
        axes["reg"] = Axis(-2.5, 1.5, -5, 1.2) if loss.covers_absent_pairs else Axis(-1, 1, -6, 6)
        if loss.covers_absent_pairs:
            # A direction whose singular value is under λ dies. On a tiny catalogue the last ones are all noise.
            position = min(options.rank, -(-min(ratings.users.size, ratings.items.size) // 4))
            ridge = singular_value(ratings, Objective.of(loss, replace(options, alpha=alpha)), position, options.seed)
    if loss.has_confidence and options.alpha == "auto":
        axes["alpha"] = Axis(0, 1.5, -5, 4.5)
        if options.count_weight is None and ratings.values.low < ratings.values.high and not loss.is_mllib:
            axes["count_weight"] = Axis(-1, -2, -3, 0)
    if "reg" in axes and not loss.is_mllib:
        axes["count_reg"] = Axis(0, 1.2, -6, 4)

    def options_at(point: Point) -> Als:
        confidence, usual = (1 + alpha * 2 ** point.get("alpha", 0), 1 + alpha) if loss.has_confidence else (1, 1)
        units = {"rank": 1, "count_weight": 1, "alpha": alpha, "count_reg": loss.scale * 0.03 * confidence}
        units["reg"] = 0.2 if loss.is_mllib else ridge * (confidence / usual) ** 0.7
        values = {name: _rounded(units[name] * 2**position) for name, position in point.items()}
        return Als.pick(vars(options) | values | {"rank": round(values.get("rank", options.rank))})

    return axes, options_at


def _rounded(value: float) -> float:
    """The value with few digits, so that typing it back gives the very same model."""
    return float(f"{value:.4g}")
