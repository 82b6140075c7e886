"""Options of ALS and of the jobs around it."""

from dataclasses import dataclass

from mfspark.errors import InputError
from mfspark.options.base import Options, number, one_of, option, seed, strength, switch, text, whole
from mfspark.options.tables import TIME_FORMAT, Pairs, time_format

MAX_RANK = 1024
MAX_TOP = 100_000


@dataclass(frozen=True)
class Als(Options):
    """What to fit."""

    feedback: str | None = option(
        None,
        one_of("explicit", "implicit", "full"),
        "ratings, events, or a whole matrix with zeros; needed unless the values look like ratings",
        "explicit|implicit|full",
    )
    rank: int = option(64, whole(1, MAX_RANK), "factors a user and item", "K")
    max_iter: int = option(30, whole(1, 100_000), "the most sweeps", "N")
    tol: float | None = option(
        None,
        number("a number from 0 to 1", lambda value: 0 <= value <= 1),
        "stop when the loss changes by less than this share; 0 runs every sweep "
        "(default: 0.0002 when the regularisation is learned, else 0.0005)",
        "X",
    )
    reg: float | str = option("auto", strength(auto=True), "λ of the ridge penalty λ‖x‖²", "auto|X")
    user_reg: float | None = option(None, strength(), "λ for users alone", "X")
    item_reg: float | None = option(None, strength(), "λ for items alone", "X")
    l1: float = option(0.0, strength(), "λ of the penalty λ‖x‖₁, which gives exact zeros", "X")
    reg_scaling: str = option(
        "flat", one_of("flat", "count"), "count multiplies each λ above by the row's ratings", "flat|count"
    )
    count_reg: float | None = option(None, strength(), "a further ridge penalty for each rating of a row", "X")
    nonnegative: bool = option(False, switch, "keep every factor at 0 or above")
    alpha: float | str = option("auto", strength(auto=True), "implicit: the confidence of an average event", "auto|X")
    count_weight: float | None = option(
        None,
        number("a share from 0 to 1", lambda value: 0 <= value <= 1),
        "implicit: the share of confidence that follows an event's size "
        "(default: 1 with --event-weights, else searched along with alpha, else 0.5)",
        "SHARE",
    )
    preset: str | None = option(None, one_of("mllib"), "use MLlib's loss exactly", "mllib")
    solver: str = option("cg", one_of("cg", "exact"), "a few warm steps a row, or its exact solution", "cg|exact")
    seed: int = option(0, seed, "seeds the start and the held-out rows", "N")

    def check(self) -> None:
        if self.preset and self.feedback == "full":
            raise InputError("MLlib has no full objective: use --preset mllib with explicit or implicit feedback.")
        if self.reg == "auto" and not self.preset:
            if (self.user_reg is None) != (self.item_reg is None):
                raise InputError("One side's λ can't be learned alone: give both --user-reg and --item-reg, or --reg.")
            if self.user_reg is None and (self.reg_scaling == "count" or self.count_reg is not None):
                raise InputError("--reg-scaling count and --count-reg need a number for --reg.")

    @property
    def ridges(self) -> tuple[float, float] | None:
        """λ for users and for items, or None where they are left to the fit."""
        shared = (0.1 if self.preset else None) if self.reg == "auto" else float(self.reg)
        user, item = (shared if own is None else own for own in (self.user_reg, self.item_reg))
        return None if user is None or item is None else (user, item)


@dataclass(frozen=True)
class Tune(Options):
    trials: int = option(20, whole(1, 10_000), "settings to try", "N")


@dataclass(frozen=True)
class Top(Options):
    top: int = option(10, whole(1, MAX_TOP), "the length of each list", "N")


@dataclass(frozen=True)
class Evaluate(Top):
    include_seen: bool = option(False, switch, "let lists hold items from the user's history")


@dataclass(frozen=True)
class Recommend(Evaluate):
    refresh: bool = option(False, switch, "solve known users again from their history")
    explain: int = option(0, whole(0, 100), "add the N history items that contribute most to each score", "N")


@dataclass(frozen=True)
class Similar(Top):
    of: str = option("items", one_of("items", "users"), "whose neighbours to find", "items|users")
    min_count: int | None = option(
        None, whole(0, 10**9), "list only neighbours with this many ratings (default: 5, fewer on small data)", "N"
    )


@dataclass(frozen=True)
class Split(Pairs):
    test_fraction: float = option(
        0.2, number("a number between 0 and 1", lambda value: 0 < value < 1), "the share of rows to test on", "X"
    )
    time_col: str | None = option(None, text, "test on the latest rows, in place of random pairs", "NAME")
    time_format: str | None = option(None, time_format, TIME_FORMAT, "FORMAT")
    seed: int = option(0, seed, "picks the random pairs", "N")


@dataclass(frozen=True)
class Convert(Options):
    to: str | None = option(None, one_of("mllib", "mfspark", "vectors"), "the form to write", "mllib|mfspark|vectors")

    def check(self) -> None:
        if self.to is None:
            raise InputError("Say which form to write: --to mllib, --to mfspark or --to vectors.")


@dataclass(frozen=True)
class MllibLoss(Options):
    """What an MLlib model was trained with. MLlib doesn't save it, and fold-in needs it."""

    feedback: str = option("explicit", one_of("explicit", "implicit"), "of an MLlib model", "explicit|implicit")
    reg: float = option(0.1, strength(), "an MLlib model's regParam", "X")
    alpha: float = option(1.0, strength(), "an MLlib model's alpha", "X")
    nonnegative: bool = option(False, switch, "whether an MLlib model was non-negative")
