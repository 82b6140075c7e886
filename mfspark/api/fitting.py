"""Fitting ALS models."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame

from mfspark.als.earlier import aligned, attach
from mfspark.als.estimate import Pair
from mfspark.als.factorization import Factorization
from mfspark.als.half_step import Solver
from mfspark.als.objective import Objective
from mfspark.als.publish import publish
from mfspark.als.settle import settle
from mfspark.als.starts import cold_start, warm_start
from mfspark.als.sweeps import State, converge
from mfspark.als.training import Training, prepare, read_training
from mfspark.api.recommender import Recommender
from mfspark.blocks.grid import Grid
from mfspark.blocks.workspace import Workspace, restarting
from mfspark.errors import InputError
from mfspark.evaluation import split as splitting
from mfspark.io.table import Table
from mfspark.options.base import refuse_unknown
from mfspark.options.recommendation import Als, Split, Tune
from mfspark.options.tables import Reading, Spread
from mfspark.progress import Progress, log
from mfspark.tuning import search
from mfspark.tuning.trials import as_flags

_TUNED_RANK = 128
_REGROWTH = 1.5
"""Searched settings carry over from an earlier model until the data has grown or shrunk by this factor."""


@restarting
def fit_als(ratings: DataFrame | Table, *, init: Recommender | None = None, **options: Any) -> Recommender:
    """Factorise a table of ratings or events. Takes the options of the `als` job; `init` is a model to start from."""
    refuse_unknown(options, Als, Reading, Spread)
    table = Table.of(ratings)
    with Workspace(table.spark) as workspace:
        return fit(_training(workspace, table, options), init).model


@restarting
def tune(ratings: DataFrame | Table, *, init: Recommender | None = None, **options: Any) -> Recommender:
    """The best of `trials` settings, refitted on all rows. `rank` is the largest to try; see `report["trials"]`."""
    refuse_unknown(options, Als, Reading, Spread, Tune)
    table, budget = Table.of(ratings), Tune.pick(options).trials
    with Workspace(table.spark) as workspace:
        training = _training(workspace, table, {**options, "rank": options.get("rank") or _TUNED_RANK})
        best, trials = search.tune(training, budget)
        log.info("Best of %d trials: %s", len(trials), as_flags(best))
        objective = settle(best, training.objective.feedback, training.grid.values)
        model = fit(replace(training, options=best, objective=objective), init).model
    model.report["trials"] = trials
    return model


def split(ratings: DataFrame, **options: Any) -> tuple[DataFrame, DataFrame]:
    """(train, test): by a hash of each (user, item) pair, or by `time_col`."""
    refuse_unknown(options, Split)
    train, test = splitting.split(Table.of(ratings), Split.pick(options))
    return train.frame, test.frame


@dataclass(frozen=True)
class Fitted:
    model: Recommender
    options: Als
    """With what was chosen."""
    state: State
    earlier: Pair | None
    """The earlier model's rows in these blocks, if it could be compared."""


def fit(training: Training, earlier: Recommender | None = None, warm: bool = True) -> Fitted:
    """Fit on prepared blocks. The result is aligned to a like `earlier` model, and starts from it if `warm`."""
    grid = training.grid
    if earlier is not None and not isinstance(earlier, Recommender):
        raise InputError(f"An ALS fit can only start from an ALS model, not from {earlier!r}.")
    change = earlier and _difference(training.objective, earlier.factorization.objective)
    if change:
        log.warning("Starting cold: %s", change)
    related = None if change else earlier
    options, chosen = _choose(training, related if warm else None)
    objective = settle(options, training.objective.feedback, grid.values)
    attached = related and attach(grid, related.factorization, objective)
    source = (related.factorization, attached) if related and attached and warm else None
    state, sweeps = train(grid, objective, options, source, "sweep")
    coding, drift = None, None
    if related and attached:
        state, coding, drift = aligned(grid, state, related.factorization, attached)
    plain = publish(training, grid, state, coding)
    settings = {**dataclasses.asdict(options), "feedback": objective.feedback}
    report = {
        "rows": {**training.tally.rows, "repeats": training.tally.values.size - grid.ratings},
        "users": grid.users.size,
        "items": grid.items.size,
        "ratings": grid.ratings,
        **{name: settings[name] for name in ("feedback", "rank", "reg", "count_reg", "alpha", "count_weight")},
        "effective_rank": plain.effective_rank,
        "plan": training.plan.describe(),
        "start": "warm" if source else "cold",
        **({"cold_because": change} if change else {}),
        **({} if drift is None else {"drift": drift}),
        **chosen,
        "sweeps": sweeps,
    }
    _summarise(plain, len(sweeps))
    return Fitted(Recommender(plain, settings, report), options, state, attached or None)


def train(
    grid: Grid, objective: Objective, options: Als, source: tuple[Factorization, Pair] | None, name: str
) -> tuple[State, list[dict[str, float]]]:
    """Sweep to convergence, from a `source` model and its attached rows if there is one."""
    if source is None:
        start = cold_start(grid, objective, options.seed)
    else:
        learned = source[0].objective
        if objective.priors and learned.priors:
            objective = objective.but(priors=learned.priors, noise=learned.noise)
        start = warm_start(grid, objective, source[1], options.seed)
    progress = Progress(name, options.max_iter)
    try:
        return converge(grid, start, Solver(options.solver), options.max_iter, options.tol, progress)
    finally:
        progress.close()


def _training(workspace: Workspace, table: Table, given: Mapping[str, Any]) -> Training:
    reading, options, spread = Reading.pick(given), Als.pick(given), Spread.pick(given)
    return prepare(read_training(workspace, table, reading), reading, options, spread)


def _difference(new: Objective, old: Objective) -> str | None:
    for name in "rank", "feedback", "nonnegative":
        if getattr(new, name) != getattr(old, name):
            return f"the {name} changed from {getattr(old, name)} to {getattr(new, name)}"
    return None


def _choose(training: Training, earlier: Recommender | None) -> tuple[Als, dict[str, Any]]:
    """The options with their `auto`s settled, and the report's account of that."""
    options, ratings = training.options, training.grid.ratings
    if not search.needs_search(options, training.objective.feedback):
        return options, {}
    asked = {name: getattr(options, name) for name in ("reg", "user_reg", "item_reg", "alpha", "count_weight")}
    past = earlier.report.get("search") if earlier else None
    if earlier and past and past["asked"] == asked and 1 / _REGROWTH < ratings / past["ratings"] < _REGROWTH:
        carried = ["alpha", "count_weight", *([] if options.ridges else ["reg", "count_reg"])]
        options = replace(options, **{name: earlier.settings[name] for name in carried})
        return options, {"search": {**past, "trials": []}}
    options, trials = search.choose(training)
    log.info("Chose %s; give these to skip the search", as_flags(options))
    return options, {"search": {"asked": asked, "ratings": ratings, "trials": trials}}


def _summarise(model: Factorization, sweeps: int) -> None:
    log.info("Fitted in %d sweep(s); effective rank %d of %d", sweeps, model.effective_rank, model.objective.rank)
    if not model.effective_rank:
        what = "The data supports biases only" if model.objective.priors else "The penalty shrank every factor to 0"
        remedy = "use --feedback implicit" if model.objective.priors else "lower --reg or --l1"
        log.warning("%s, so all users get the same ranking. For personal lists, %s.", what, remedy)
