"""Options that say what, beside the factors, goes into a model's lists."""

from contextlib import suppress
from typing import Annotated, Literal

from annotated_types import Interval

from mfspark.options.base import Options, Strength, option
from mfspark.options.tables import microseconds_in, parse_duration

MICROSECONDS_A_DAY = 86_400 * 10**6

NEIGHBOUR_OPTIONS = ("neighbours", "neighbour_weight", "neighbour_tilt")
TIME_OPTIONS = ("half_life", "trend", "trend_half_life", "popularity_weight", "repeat_weight", "repeat_half_life")
PICK_OPTIONS = {"pick_rank": "rank", "pick_reg": "reg", "pick_count_reg": "count_reg", "pick_alpha": "alpha"}
"""The options of a model of stars for its picks, with the names that they have in a fit of events."""

Weight = Strength | Literal["auto"]


def days_in(half_life: str) -> float | None:
    """A half-life option's length, if it has one."""
    return None if half_life in ("auto", "none") else microseconds_in(half_life) / MICROSECONDS_A_DAY


def as_half_life(days: float) -> str:
    """A length of time as an option's value, in the largest unit that keeps it within a tenth."""
    counts = {"d": days, "h": 24 * days, "m": 1440 * days}
    unit, count = next(((unit, count) for unit, count in counts.items() if count >= 5), ("s", 86_400 * days))
    return f"{min(max(round(count), 1), 999_999)}{unit}"


def _parse_half_life(given: object) -> object:
    with suppress(ValueError):
        return given if given in ("auto", "none") else parse_duration(given)
    raise ValueError("auto, none, or a length of time such as 36h or 30d")


class Ranking(Options):
    """The terms that lists add to the factors' score. A search on held-out rows sets each `auto`."""

    factors_only: bool = option(False, "fit the factors alone: no picks, no neighbours and no use of time")
    neighbours: Annotated[int, Interval(ge=0, le=10_000)] | Literal["auto"] = option(
        "auto", "co-occurring items kept for each item; 0 leaves them out", "auto|N"
    )
    neighbour_weight: Weight = option("auto", "the weight of the neighbours beside the factors", "auto|X")
    neighbour_tilt: Annotated[float, Interval(ge=-1, le=1)] | Literal["auto"] = option(
        "auto", "the power of a neighbour's count that scales it", "auto|X"
    )
    half_life: str = option("auto", "with --time-col: how fast old events fade", "auto|none|30d", _parse_half_life)
    trend: Annotated[float, Interval(ge=0, le=4)] | Literal["auto"] = option(
        "auto", "with --time-col: how far rising items are favoured", "auto|X"
    )
    trend_half_life: str = option("auto", "what counts as now, for trends", "auto|none|7d", _parse_half_life)
    popularity_weight: Weight = option("auto", "the weight of what is popular now", "auto|X")
    repeat_weight: Weight = option("auto", "the worth of a repeat, where seen items may be listed", "auto|X")
    repeat_half_life: str = option("auto", "how fast that worth fades", "auto|none|90d", _parse_half_life)
    pick_rank: Annotated[int, Interval(ge=1, le=1024)] | None = option(
        None, "stars: --rank for what people pick (default: --rank)", "K"
    )
    pick_reg: Weight = option("auto", "stars: --reg for what people pick", "auto|X")
    pick_count_reg: Strength | None = option(None, "stars: --count-reg for what people pick")
    pick_alpha: Weight = option("auto", "stars: --alpha for what people pick", "auto|X")

    def first_set(self, *names: str) -> str | None:
        """The first of these options whose value asks for something."""
        return next((name for name in names if getattr(self, name) not in ("auto", "none", None, 0)), None)
