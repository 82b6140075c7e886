"""One whole fit: choose what the options leave open, start, sweep, align with a previous model, and publish."""

import dataclasses
from dataclasses import dataclass, replace
from typing import NamedTuple

from mfspark.als.alignment import aligned, state_from
from mfspark.als.factorization import Factorization
from mfspark.als.publish import publish
from mfspark.als.starts import cold_start, warm_start
from mfspark.als.state import State
from mfspark.als.sweeps import converge
from mfspark.als.training import Training
from mfspark.als.tuning import search
from mfspark.als.tuning.trials import as_flags
from mfspark.blocks.matrix import BlockedRatings
from mfspark.json_types import Json
from mfspark.objective.codec import FactorCodec
from mfspark.objective.objective import Objective
from mfspark.options.als import Als
from mfspark.progress import Progress, log

_REGROWTH = 1.5
"""Searched settings carry over from a previous model until the data has grown or shrunk by this factor."""


class AlsModel(NamedTuple):
    """A factorization with the settings and the report of its fit."""

    factorization: Factorization
    settings: Json
    report: Json


@dataclass(frozen=True)
class Fit:
    """A model, and what the gates need of the fit that made it."""

    model: AlsModel
    options: Als
    """The options, with a number for each one that was searched."""
    state: State
    previous: State | None
    """The previous model's rows in these blocks, if the two can be compared."""


def fit(training: Training, previous: AlsModel | None = None, warm: bool = True) -> Fit:
    """Fit on prepared blocks. The result is aligned to a like `previous` model, and starts from it if `warm`."""
    ratings, summary, report = training.ratings, training.scanned.summary, Json()
    if previous and (change := _difference(training, previous.factorization.metadata.objective)):
        log.warning("Starting cold: %s", change)
        previous, report["cold_because"] = None, change
    options, searched = _choose(training, previous if warm else None)
    objective = Objective.of(training.loss, options)
    old = previous and state_from(ratings, previous.factorization, objective)
    state, sweeps = train(ratings, old if old and warm else objective, options, "sweep")
    codec = FactorCodec(state.objective)
    if previous and old:
        state, codec, report["drift"] = aligned(ratings, state, old, previous.factorization.metadata.codec)
    factorization = publish(training.scanned, ratings, state, codec)
    settings = {**dataclasses.asdict(options), "feedback": objective.loss.feedback}
    report = {
        "rows": {**summary.rows, "repeats": summary.values.size - ratings.count},
        "users": ratings.users.size,
        "items": ratings.items.size,
        "ratings": ratings.count,
        **{name: settings[name] for name in ("feedback", "rank", "reg", "count_reg", "alpha", "count_weight")},
        "effective_rank": factorization.metadata.effective_rank,
        "plan": training.plan.describe(),
        "start": "warm" if old and warm else "cold",
        **report,
        **searched,
        "sweeps": sweeps,
    }
    _summarise(objective, report["effective_rank"], len(sweeps))
    return Fit(AlsModel(factorization, settings, report), options, state, old)


def train(
    ratings: BlockedRatings, start: State | Objective, options: Als, name: str
) -> tuple[State, list[dict[str, float]]]:
    """Sweep to convergence: warm from a previous state, or cold for an objective. `name` labels the progress."""
    state = (
        warm_start(ratings, start, options.seed)
        if isinstance(start, State)
        else cold_start(ratings, start, options.seed)
    )
    with Progress(name, options.max_iter) as progress:
        return converge(ratings, state, options.solver, options.max_iter, options.tol, progress)


def _difference(training: Training, old: Objective) -> str | None:
    """Why a previous model is no start for this fit, if it isn't."""
    pairs = {
        "rank": (old.rank, training.options.rank),
        "feedback": (old.loss.feedback, training.loss.feedback),
        "nonnegative": (old.regulariser.nonnegative, training.options.nonnegative),
    }
    return next((f"the {name} changed from {was} to {now}" for name, (was, now) in pairs.items() if was != now), None)


def _choose(training: Training, previous: AlsModel | None) -> tuple[Als, Json]:
    """The options with a number for each `auto` that the sweeps don't learn, and the report's account of that."""
    options, ratings = training.options, training.ratings.count
    if not search.needs_search(training):
        return options, {}
    asked = {name: getattr(options, name) for name in ("reg", "user_reg", "item_reg", "alpha", "count_weight")}
    past = previous.report.get("search") if previous else None
    if previous and past and past["asked"] == asked and 1 / _REGROWTH < ratings / past["ratings"] < _REGROWTH:
        carried = ["alpha", "count_weight", *([] if options.ridges else ["reg", "count_reg"])]
        return replace(options, **{name: previous.settings[name] for name in carried}), {
            "search": {**past, "trials": []}
        }
    options, trials = search.choose(training)
    log.info("Chose %s; give these to skip the search", as_flags(options))
    return options, {"search": {"asked": asked, "ratings": ratings, "trials": trials}}


def _summarise(objective: Objective, effective_rank: int, sweeps: int) -> None:
    log.info("Fitted in %d sweep(s); effective rank %d of %d", sweeps, effective_rank, objective.rank)
    if not effective_rank:
        learned = objective.regulariser.is_learned
        what = "The data supports biases only" if learned else "The penalty shrank every factor to 0"
        remedy = "use --feedback implicit" if learned else "lower --reg or --l1"
        log.warning("%s, so all users get the same ranking. For personal lists, %s.", what, remedy)
