"""Options that say how to read a table, and how to partition it."""

import datetime as dt
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Literal

from annotated_types import Interval, MinLen

from mfspark.errors import InputError
from mfspark.options.base import Name, Options, flag_name, option

ExchangeKind = Literal["auto", "broadcast", "routed"]
Missing = Literal["error", "mean"]
Names = Annotated[Sequence[Name], MinLen(1)]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def microseconds_in(duration: str) -> int:
    """The length of a time such as 90d."""
    return int(duration[:-1]) * _SECONDS[duration[-1]] * 10**6


def microseconds_at(instant: str, end_of_day: bool = False) -> int:
    """An ISO date or time since 1970. A time with no zone is UTC, and a date is its start unless `end_of_day`."""
    at = dt.datetime.fromisoformat(instant)
    at = dt.datetime.combine(at, dt.time.max) if end_of_day and len(instant) <= len("2026-03-01") else at
    return (at.replace(tzinfo=at.tzinfo or dt.UTC) - dt.datetime.fromtimestamp(0, dt.UTC)) // dt.timedelta(
        microseconds=1
    )


def parse_duration(given: object) -> str:
    """Check a length of time."""
    if not re.fullmatch(r"[1-9]\d{0,5}[smhdw]", str(given)):
        raise ValueError("a length of time such as 36h, 90d or 12w")
    return str(given)


def parse_instant(given: object) -> str:
    """Check a date or a time."""
    with suppress(ValueError):
        dt.datetime.fromisoformat(str(given))
        return str(given)
    raise ValueError("a date or time such as 2026-03-01 or 2026-03-01T18:00")


def _parse_weights(given: object) -> dict[str, float]:
    with suppress(TypeError, ValueError):
        pairs = given.items() if isinstance(given, Mapping) else [part.rsplit("=", 1) for part in str(given).split(",")]
        weights = {str(name).strip(): float(weight) for name, weight in pairs}
        if weights and len(weights) == len(pairs) and all(map(math.isfinite, weights.values())):
            return weights
    raise ValueError("one weight for each event type, such as view=1,buy=5")


def _parse_time_format(given: object) -> object:
    units = "seconds", "milliseconds", "microseconds", "days", "spreadsheet"
    if given not in units and "%" not in str(given):
        raise ValueError(f"a spelling such as %d/%m/%Y, or one of {', '.join(units)}")
    return given


def parse_names(given: object) -> object:
    """Split column names at their commas."""
    return tuple(name.strip() for name in given.split(",")) if isinstance(given, str) else given


class Partitioning(Options):
    """How work is divided between the executors."""

    blocks: Annotated[int, Interval(ge=1, le=20_000)] | None = option(
        None, "blocks a side; planned from the data and memory", "N"
    )
    exchange: ExchangeKind = option("auto", "how factors reach the blocks")


class Pairs(Options):
    """Which columns make a table a ratings table. `split` and `predict` need only the first two."""

    user_col: Name | None = option(None, "the user column; found by its usual names", "NAME")
    item_col: Name | None = option(None, "the item column; found by its usual names", "NAME")
    rating_col: Name | None = option(None, "the rating column; none counts each row as one event", "NAME")


class Timed(Pairs):
    """The columns of a ratings table whose rows may have times."""

    time_col: Name | None = option(None, "the column of event times", "NAME")
    time_format: Name | None = option(
        None, "the spelling of times, such as %d/%m/%Y, or the unit of numbers", "FORMAT", _parse_time_format
    )

    def check(self) -> None:
        super().check()
        needs = {"event_col": "event_weights", "event_weights": "event_col"}
        for name, needed in (needs | dict.fromkeys(("time_format", "window", "as_of", "at"), "time_col")).items():
            if getattr(self, name, None) and not getattr(self, needed):
                raise InputError(f"{flag_name(name)} needs {flag_name(needed)} as well.")


class Reading(Timed):
    """How a table's rows become ratings."""

    event_col: Name | None = option(None, "a column of event types, in place of ratings", "NAME")
    event_weights: dict[str, float] | str | None = option(
        None, "the weight of each event type", "view=1,buy=5", _parse_weights
    )
    window: str | None = option(None, "keep only this much time, ending at --as-of", "90d", parse_duration)
    as_of: str | None = option(None, "drop later events; the newest event by default", "DATE", parse_instant)

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each event type, if there are any."""
        return self.event_weights if isinstance(self.event_weights, dict) else {}


class MatrixLayout(Options):
    """Where a table keeps its matrix, if it is not a ratings table."""

    features_col: Name | None = option(None, "an array or ML vector column that holds each row", "NAME")
    columns: Names | None = option(None, "numeric columns; * and ? match several", "a,b,f_*", parse_names)
    exclude: Names | None = option(None, "take every column but these and the id", "label", parse_names)
    id_col: Name | None = option(None, "the column that names the rows; id by default", "NAME")
    missing: Missing = option("error", "refuse nulls and NaN, or fill them")

    def check(self) -> None:
        super().check()
        if self.features_col and (self.columns or self.exclude):
            raise InputError("Give --features-col or --columns/--exclude, not both.")
