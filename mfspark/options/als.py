"""Options of ALS and of the jobs around it."""

from typing import Annotated, Literal

from annotated_types import Interval

from mfspark.errors import InputError
from mfspark.options.base import Options, Seed, Share, Strength, flag_name, option
from mfspark.options.ranking import NEIGHBOUR_OPTIONS, PICK_OPTIONS, TIME_OPTIONS, Ranking
from mfspark.options.tables import Pairs, Partitioning, Reading, Timed, parse_instant

Feedback = Literal["explicit", "implicit", "full"]
"""The losses: each is the module of that name in `objective/losses/`."""
Solver = Literal["cg", "exact"]
Rank = Annotated[int, Interval(ge=1, le=1024)]
ListLength = Annotated[int, Interval(ge=1, le=100_000)]


class Factoring(Options):
    """What factors to fit."""

    feedback: Feedback | None = option(
        None, "ratings, events, or a whole matrix with zeros; needed unless the values look like ratings"
    )
    rank: Rank = option(64, "factors a user and item", "K")
    max_iter: Annotated[int, Interval(ge=1, le=100_000)] = option(30, "the most sweeps", "N")
    tol: Share | None = option(
        None,
        "stop when the loss changes by less than this share; 0 runs every sweep "
        "(default: 0.0002 when the regularisation is learned, else 0.0005)",
    )
    reg: Strength | Literal["auto"] = option("auto", "λ of the ridge penalty λ‖x‖²", "auto|X")
    user_reg: Strength | None = option(None, "λ for users alone")
    item_reg: Strength | None = option(None, "λ for items alone")
    l1: Strength = option(0.0, "λ of the penalty λ‖x‖₁, which gives exact zeros")
    reg_scaling: Literal["flat", "count"] = option("flat", "count multiplies each λ above by the row's ratings")
    count_reg: Strength | None = option(None, "a further ridge penalty for each rating of a row")
    nonnegative: bool = option(False, "keep every factor at 0 or above")
    alpha: Strength | Literal["auto"] = option("auto", "implicit: the confidence of an average event", "auto|X")
    count_weight: Share | None = option(
        None,
        "implicit: the share of confidence that follows an event's size "
        "(default: 1 with --event-weights, else searched along with alpha, else 0.5)",
        "SHARE",
    )
    preset: Literal["mllib"] | None = option(None, "use MLlib's loss exactly")
    solver: Solver = option("cg", "a few warm steps a row, or its exact solution")
    seed: Seed = option(0, "seeds the start and the held-out rows", "N")

    def check(self) -> None:
        super().check()
        if self.preset and self.feedback not in (None, "explicit", "implicit"):
            raise InputError(
                f"MLlib has no {self.feedback} objective: use --preset mllib with explicit or implicit feedback."
            )
        if self.reg == "auto" and not self.preset:
            if (self.user_reg is None) != (self.item_reg is None):
                raise InputError("One side's λ can't be learned alone: give both --user-reg and --item-reg, or --reg.")
            if self.user_reg is None and (self.reg_scaling == "count" or self.count_reg is not None):
                raise InputError("--reg-scaling count and --count-reg need a number for --reg.")

    @property
    def ridges(self) -> tuple[float, float] | None:
        """λ for users and for items, or None where they are left to the fit."""
        shared = (0.1 if self.preset else None) if self.reg == "auto" else self.reg
        user, item = (shared if given is None else given for given in (self.user_reg, self.item_reg))
        return None if user is None or item is None else (user, item)


class Als(Ranking, Factoring):
    """What to fit."""

    def check(self) -> None:
        super().check()
        if not self.ranks and (name := self.first_set(*NEIGHBOUR_OPTIONS, *TIME_OPTIONS, *PICK_OPTIONS)):
            raise InputError(
                f"{flag_name(name)} adds to the factors, which --factors-only, --preset mllib and --feedback full "
                "use alone. Drop it."
            )
        if self.pick_count_reg is not None and self.pick_reg == "auto":
            raise InputError("--pick-count-reg needs a number for --pick-reg.")

    @property
    def ranks(self) -> bool:
        """Whether the model's lists may use more than its factors."""
        return not (self.factors_only or self.preset or self.feedback == "full")


class AlsJob(Partitioning, Reading, Als):
    """The options of `als`."""

    def check(self) -> None:
        super().check()
        if not self.time_col and (name := self.first_set(*TIME_OPTIONS)):
            raise InputError(f"{flag_name(name)} needs --time-col as well.")


class TuneJob(AlsJob):
    """The options of `tune`."""

    rank: Rank = option(128, "the largest rank to try", "K")
    trials: Annotated[int, Interval(ge=1, le=10_000)] = option(20, "settings to try", "N")


class PredictJob(Partitioning, Pairs):
    """The options of `predict`."""


class Listing(Options):
    """How long lists are, and what orders them."""

    top: ListLength = option(10, "the length of each list", "N")
    by: Literal["picks", "rating"] = option("picks", "what people pick and like, or the score of `predict` alone")


class Evaluate(Listing):
    """What lists to judge."""

    include_seen: bool = option(False, "let lists hold items from the user's history")


class Recommend(Evaluate):
    """What lists to make."""

    refresh: bool = option(False, "solve known users again from their history")
    explain: Annotated[int, Interval(ge=0, le=100)] = option(
        0, "add the N history items that contribute most to each score", "N"
    )


class EvaluateJob(Partitioning, Reading, Evaluate):
    """The options of `evaluate`."""


class RecommendJob(Partitioning, Reading, Recommend):
    """The options of `recommend`."""


class SimilarJob(Partitioning, Listing):
    """The options of `similar`."""

    of: Literal["items", "users"] = option("items", "whose neighbours to find")
    min_count: Annotated[int, Interval(ge=0)] | None = option(
        None, "list only neighbours with this many ratings (default: 5, fewer on small data)", "N"
    )


class SplitJob(Timed):
    """The options of `split`."""

    test_fraction: Annotated[float, Interval(gt=0, lt=1)] = option(
        0.2, "the share of rows to test on: random pairs, or with --time-col the latest rows"
    )
    at: str | None = option(None, "with --time-col: test on every row from then on", "DATE", parse_instant)
    seed: Seed = option(0, "picks the random pairs", "N")

    def check(self) -> None:
        super().check()
        if self.at and self.test_fraction != SplitJob.test_fraction:
            raise InputError("Give --at or --test-fraction, not both.")


class MllibLoss(Options):
    """What an MLlib model was trained with. MLlib doesn't save it, and fold-in needs it."""

    feedback: Literal["explicit", "implicit"] = option("explicit", "an MLlib model's kind of feedback")
    reg: Strength = option(0.1, "an MLlib model's regParam")
    alpha: Strength = option(1.0, "an MLlib model's alpha")
    nonnegative: bool = option(False, "whether an MLlib model was non-negative")


class ConvertJob(MllibLoss):
    """The options of `convert`."""

    to: Literal["mllib", "mfspark", "vectors"] | None = option(None, "the form to write")
