"""Searching for a fit's open options, or carrying a previous model's choices over."""

from dataclasses import replace

from mfspark.als.training import Training
from mfspark.als.tuning import search
from mfspark.als.tuning.trials import as_flags
from mfspark.json_types import Json
from mfspark.options.als import Als
from mfspark.options.ranking import NEIGHBOUR_OPTIONS, PICK_OPTIONS, TIME_OPTIONS
from mfspark.progress import log

_SEARCHABLE = ("reg", "user_reg", "item_reg", "count_reg", "alpha", "count_weight", *NEIGHBOUR_OPTIONS, *TIME_OPTIONS)
_REGROWTH = 1.5
"""Searched settings carry over from a previous model until the data has grown or shrunk by this factor."""


def chosen_options(training: Training, given: Als, past: Json | None) -> tuple[Training, Als, Json]:
    """The training and the `given` options with a value for each that is left to a search, and the report's account.

    The training may be that of the given options' picks. `past` is a previous model's account.
    """
    ratings, names = training.ratings.count, search.open_options(training)
    if not names:
        return training, given, {}
    asked = {name: getattr(training.options, name) for name in _SEARCHABLE} | {"timed": training.events is not None}
    if past and past["asked"] == asked and 1 / _REGROWTH < ratings / past["ratings"] < _REGROWTH:
        options, trials, ratings = Als.pick(vars(training.options) | past["chosen"]), Json(trials=[]), past["ratings"]
    else:
        options, trials = search.choose(training)
    chosen = {name: getattr(options, name) for name in _SEARCHABLE if getattr(options, name) != asked[name]}
    renamed = {name: pick_name for pick_name, name in PICK_OPTIONS.items() if training.options is not given}
    named = {renamed.get(name, name): value for name, value in chosen.items()}
    given = Als.pick(vars(given) | named)
    if not past or past.get("chosen") != chosen:
        log.info("Chose %s; give these to skip the search", as_flags(given, named))
    account = {"asked": asked, "ratings": ratings, "chosen": chosen, **trials}
    return replace(training, options=options), given, {"search": account}
