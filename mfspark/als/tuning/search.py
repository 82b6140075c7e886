"""Filling in what the options leave to the fit: the short search for implicit feedback, and `tune`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mfspark.als.holdout import Holdout, RankingHoldout
from mfspark.als.neighbours import neighbours_for
from mfspark.als.power_iteration import singular_value
from mfspark.als.training import Training
from mfspark.als.tuning.blend import BlendSearch
from mfspark.als.tuning.compass import Axis, Point, maximise, middle_of_the_best
from mfspark.als.tuning.scales import half_life_at, rounded, trend_half_life_at
from mfspark.als.tuning.trials import FEWEST_USERS, Trials, hold_out
from mfspark.data.block import fade
from mfspark.errors import InputError
from mfspark.json_types import Json
from mfspark.objective.objective import Objective
from mfspark.options.als import Als
from mfspark.options.ranking import NEIGHBOUR_OPTIONS, TIME_OPTIONS, days_in
from mfspark.progress import Progress
from mfspark.scoring.blend import Blend

_NOISE = 0.005
_BUDGETS = ((300_000, 16, 4), (2_000_000, 11, 3), (math.inf, 7, 2))
"""(up to this many ratings, trials, sweeps a trial). Large data has a broad optimum and costly sweeps."""


def open_options(training: Training) -> list[str]:
    """The options that are left to a search, of those that apply to this fit. The sweeps learn a ridge for stars."""
    options, loss = training.options, training.loss
    if not loss.covers_absent_pairs or loss.is_mllib:
        return []
    names = [] if options.ridges else ["reg", "count_reg"]
    names += ["alpha", "count_weight"] if loss.has_confidence and options.alpha == "auto" else []
    if not (options.ranks and loss.has_confidence):
        return names
    blend = [
        *(NEIGHBOUR_OPTIONS if options.neighbours and options.neighbour_weight else ()),
        *(TIME_OPTIONS if training.events else ()),
    ]
    return names + [name for name in blend if getattr(options, name) == "auto"]


def choose(training: Training) -> tuple[Als, Json]:
    """The options with a value for each of the `open_options`, and the trials behind them."""
    options, loss, ratings = training.options, training.loss, training.ratings
    if not loss.has_confidence:  # The first direction left out measures the noise, and is 0 where the rank is enough.
        noise = singular_value(ratings, Objective.of(loss, options), options.rank + 1, options.seed)
        return replace(options, reg=rounded(0.3 * noise)), {"trials": []}
    holdouts = hold_out(training)
    axes, options_at = _space(training, holdouts[0])
    if min(map(len, holdouts)) < FEWEST_USERS:
        return _completed(training, options_at({name: axis.start for name, axis in axes.items()})), {"trials": []}
    if horizon := holdouts[0].horizon:  # Judged with no trend, fading would be chosen to stand in for one.
        usual = {"trend": 0.5, "trend_half_life": trend_half_life_at(horizon, -1)}
        first = Als.pick(
            vars(options) | {name: value for name, value in usual.items() if getattr(options, name) == "auto"}
        )
        holdouts = [replace(holdouts[0], blend=replace(Blend.of(first), neighbour_weight=0.0))]
    budget, sweeps = next((trials, sweeps) for most, trials, sweeps in _BUDGETS if ratings.count <= most)
    if ratings.count > _BUDGETS[-2][0]:  # Where trials cost most, fewer axes get fewer.
        budget = min(budget, max(2 * len(axes), 1))
    with Progress("trial", budget if axes else 1) as progress:
        trials = Trials(
            loss=loss, holdouts=holdouts, budget=budget, cold_sweeps=2 * sweeps, warm_sweeps=sweeps, progress=progress
        )
        tried = maximise(lambda point: trials.score(options_at(point)), axes, trials.spent)
    # On a coarse grid, so that rounding in the trials, which varies with the blocks, doesn't move the choice.
    options = options_at({name: round(4 * at) / 4 for name, at in middle_of_the_best(tried, _NOISE).items()})
    if not open_options(replace(training, options=options)) or not options.ranks:
        return options, {"trials": trials.table}
    blend = BlendSearch.of([one for one in holdouts if isinstance(one, RankingHoldout)], trials.best_states, options)
    return _completed(training, blend.choose(options)), {"trials": trials.table, "blends": blend.table}


def _completed(training: Training, options: Als) -> Als:
    """The options with each term off that the search had no evidence for, or found no use in."""
    left = [
        name for name in open_options(replace(training, options=options)) if name in (*NEIGHBOUR_OPTIONS, *TIME_OPTIONS)
    ]
    values: Json = {name: "none" if name.endswith("half_life") else 0 for name in left}
    if "trend_half_life" in left:  # The fallback list needs one.
        values["trend_half_life"] = half_life_at(training.ratings.ages, 5)
    if "neighbour_weight" in left and options.neighbours != "auto":
        values["neighbour_weight"] = 1.0
    if options.ranks and options.neighbours:
        weight = values.get("neighbour_weight", options.neighbour_weight)
        values["neighbours"] = neighbours_for(training.ratings.items.size, options.neighbours) if weight else 0
    return Als.pick(vars(options) | values)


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
        axes, options_at = _space(training, holdouts[0])
        if not trials.spent():
            axes = {"rank": Axis(max(top - 1, 0), -1, 0, top), **axes}
            maximise(lambda point: trials.score(options_at(point)), axes, trials.spent)
    return max(trials.scores, key=trials.scores.__getitem__), trials.table


def _space(training: Training, holdout: Holdout) -> tuple[dict[str, Axis], Callable[[Point], Als]]:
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
    if holdout.horizon and options.half_life == "auto":
        axes = {"half_life": Axis(0, 2, 0, 6), **axes}

    def options_at(point: Point) -> Als:
        point = dict(point)
        half_life = half_life_at(ratings.ages, point.pop("half_life")) if "half_life" in point else options.half_life
        days = days_in(half_life) if ratings.ages.size else None
        left = ratings.ages.average(np.asarray(fade(ratings.ages.values, days))) if days else 1.0
        confidence, usual = (1 + alpha * 2 ** point.get("alpha", 0), 1 + alpha) if loss.has_confidence else (1, 1)
        units = {"rank": 1, "count_weight": 1, "alpha": alpha / left, "count_reg": loss.scale * 0.03 * confidence}
        units["reg"] = 0.2 if loss.is_mllib else ridge * (confidence / usual) ** 0.7
        values = {name: rounded(units[name] * 2**position) for name, position in point.items()}
        return Als.pick(
            vars(options) | values | {"rank": round(values.get("rank", options.rank)), "half_life": half_life}
        )

    return axes, options_at
