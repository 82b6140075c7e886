"""One whole fit: choose what the options leave open, start, sweep, align with a previous model, and publish."""

import dataclasses
from dataclasses import dataclass, replace
from typing import NamedTuple

from mfspark.als.alignment import aligned, state_from
from mfspark.als.factorization import Factorization
from mfspark.als.publish import publish
from mfspark.als.ranker import Ranker
from mfspark.als.starts import cold_start, warm_start
from mfspark.als.state import State
from mfspark.als.sweeps import converge
from mfspark.als.training import Training
from mfspark.als.tuning.choice import chosen_options
from mfspark.blocks.matrix import BlockedRatings
from mfspark.json_types import Json
from mfspark.objective.codec import FactorCodec
from mfspark.objective.objective import Objective
from mfspark.objective.prior_means import pick_features
from mfspark.options.als import Als
from mfspark.progress import Progress, log
from mfspark.scoring.metadata import AlsMetadata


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


class _Part(NamedTuple):
    """One set of factors of a model, and its entries in the report."""

    state: State
    codec: FactorCodec
    previous: State | None
    report: Json


def fit(training: Training, previous: AlsModel | None = None, warm: bool = True) -> Fit:
    """Fit on prepared blocks. The result is aligned to a like `previous` model, and starts from it if `warm`."""
    ratings, summary, report = training.ratings, training.scanned.summary, Json()
    if previous and (change := _difference(training, previous.factorization.metadata.objective)):
        log.warning("Starting cold: %s", change)
        previous, report["cold_because"] = None, change
    old = previous and previous.factorization
    searched = training.of_picks() if training.has_picks else training
    past = previous.report.get("search") if previous and warm else None
    searched, options, search_report = chosen_options(searched, training.options, past)
    if training.has_picks:
        alike = old and old.metadata.picks and not _difference(searched, old.metadata.picks)
        picks = _fit_part(searched, old if alike else None, warm, "pick sweep")
        part = _fit_part(
            replace(training, ratings=_described(ratings, picks.state), options=options), old, warm, "sweep"
        )
        report["picks"] = picks.report
    else:
        picks = part = _fit_part(searched, old, warm, "sweep")
    ranker = Ranker.of(searched.ratings, options, picks.state if training.has_picks else None)
    factorization = publish(training.scanned, ratings, part.state, part.codec, ranker)
    settings = {**dataclasses.asdict(options), "feedback": training.loss.feedback}
    report = {
        "rows": {**summary.rows, "repeats": summary.values.size - ratings.count},
        "users": ratings.users.size,
        "items": ratings.items.size,
        "ratings": ratings.count,
        **{name: settings[name] for name in ("feedback", "rank", "reg", "count_reg", "alpha", "count_weight")},
        "effective_rank": factorization.metadata.effective_rank,
        "blend": dataclasses.asdict(factorization.metadata.blend),
        "plan": training.plan.describe(),
        **report,
        **search_report,
        **part.report,
    }
    _summarise(factorization.metadata, len(report["sweeps"]))
    return Fit(AlsModel(factorization, settings, report), options, part.state, part.previous)


def _fit_part(training: Training, previous: Factorization | None, warm: bool, name: str) -> _Part:
    ratings, objective = training.ratings, Objective.of(training.loss, training.options)
    old, old_codec = None, None
    if previous:
        old_codec = previous.metadata.pick_codec if training.loss.has_confidence else previous.metadata.codec
        old = state_from(ratings, previous, objective, old_codec)
    state, sweeps = train(ratings, old if old and warm else objective, training.options, name)
    codec, report = FactorCodec(state.objective), Json(start="warm" if old and warm else "cold")
    if old and old_codec:
        state, codec, report["drift"] = aligned(ratings, state, old, old_codec)
    return _Part(state, codec, old, report | {"sweeps": sweeps})


def _described(ratings: BlockedRatings, picks: State) -> BlockedRatings:
    """The ratings with each row's features, from which a learned prior takes its mean."""
    rank = picks.objective.rank
    users, items = (
        replace(side, features=side.blocks.map(lambda b, X: pick_features(X[:, :rank], b.ratings.counts), factors.rows))
        for side, factors in zip(ratings.sides, picks[:2], strict=True)
    )
    return replace(ratings, users=users, items=items)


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


def _summarise(model: AlsMetadata, sweeps: int) -> None:
    log.info("Fitted in %d sweep(s); effective rank %d of %d", sweeps, model.effective_rank, model.objective.rank)
    if not model.effective_rank and not model.is_blended("picks"):
        learned = model.objective.regulariser.is_learned
        what = "The data supports biases only" if learned else "The penalty shrank every factor to 0"
        remedy = "drop --factors-only" if learned else "lower --reg or --l1"
        log.warning("%s, so all users get the same ranking. For personal lists, %s.", what, remedy)
