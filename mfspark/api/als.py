"""Fitting ALS models, and splitting ratings for them."""

from dataclasses import field, replace

from mfspark.als.fit import fit
from mfspark.als.training import prepare, read_training
from mfspark.als.tuning import search
from mfspark.als.tuning.trials import as_flags
from mfspark.api.public import public
from mfspark.api.recommender import Recommender, as_als
from mfspark.api.tables import Data, ReportedFrame, Result, as_table
from mfspark.engines.registry import open_engine
from mfspark.evaluation.split import split_table
from mfspark.io.text_tables import Usage
from mfspark.options.als import AlsJob, SplitJob, TuneJob
from mfspark.progress import log


class _FitArguments(AlsJob):
    ratings: Data = field(kw_only=False)
    init: Recommender | None = None


class _TuneArguments(TuneJob):
    ratings: Data = field(kw_only=False)
    init: Recommender | None = None


class _SplitArguments(SplitJob):
    ratings: Data = field(kw_only=False)


@public(_FitArguments)
def fit_als(given: _FitArguments) -> Recommender:
    """Factorise a table of `ratings` or events. `init` is a model to start from."""
    table = as_table(given.ratings, given)
    with open_engine(table.spark) as engine:
        return Recommender(*fit(prepare(read_training(engine, table, given), given), as_als(given.init)).model)


@public(_TuneArguments)
def tune(given: _TuneArguments) -> Recommender:
    """Try settings on held-out `ratings`, and fit the best on all of them. `report["trials"]` lists the trials."""
    table = as_table(given.ratings, given)
    with open_engine(table.spark) as engine:
        training = prepare(read_training(engine, table, given), given)
        best, trials = search.tune(training, given.trials)
        log.info("Best of %d trials: %s", len(trials), as_flags(best))
        if training.has_picks:  # The best rank for the ratings says nothing about that for the picks.
            best = replace(best, pick_rank=given.pick_rank or min(given.rank, AlsJob.rank))
        model = fit(replace(training, options=best), as_als(given.init)).model
    return Recommender(model.factorization, model.settings, model.report | {"trials": trials})


@public(_SplitArguments)
def split(given: _SplitArguments) -> tuple[ReportedFrame, ReportedFrame]:
    """Split `ratings` into (train, test), by a hash of each (user, item) pair or by time. Both are lazy."""
    table, names = as_table(given.ratings, given, Usage(needed=())), ("train", "test")
    with open_engine(table.spark) as engine:
        result = Result(dict(zip(names, split_table(engine, table, given.only(SplitJob)), strict=True)), {}, names)
    return result.frame("train"), result.frame("test")
