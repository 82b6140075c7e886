"""Options that say how to read a table."""

import datetime as dt
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mfspark.errors import InputError
from mfspark.options.base import Options, flag_name, names, one_of, option, text, whole

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _weights(given: Any) -> dict[str, float]:
    try:
        pairs = given.items() if isinstance(given, Mapping) else [part.rsplit("=", 1) for part in given.split(",")]
        weights = {str(name).strip(): float(weight) for name, weight in pairs}
    except (AttributeError, TypeError, ValueError):
        weights = {}
    if not weights or len(weights) < len(pairs) or not all(map(math.isfinite, weights.values())):
        raise ValueError("one weight for each event type, such as view=1,buy=5")
    return weights


def _duration(given: Any) -> str:
    if not re.fullmatch(r"[1-9]\d{0,5}[smhdw]", str(given)):
        raise ValueError("a length of time such as 36h, 90d or 12w")
    return str(given)


TIME_FORMAT = "the spelling of times that could be read in two ways, such as %d/%m/%Y, or the unit of numbers"


def time_format(given: Any) -> str:
    units = "seconds", "milliseconds", "microseconds", "days", "spreadsheet"
    if given not in units and "%" not in str(given):
        raise ValueError(f"a spelling such as %d/%m/%Y, or one of {', '.join(units)}")
    return str(given)


def _instant(given: Any) -> str:
    try:
        dt.datetime.fromisoformat(str(given))
    except ValueError:
        raise ValueError("a date or time such as 2026-03-01 or 2026-03-01T18:00") from None
    return str(given)


@dataclass(frozen=True)
class Spread(Options):
    """How work is spread over the executors."""

    blocks: int | None = option(None, whole(1, 20_000), "blocks a side; planned from the data and memory", "N")
    exchange: str = option(
        "auto", one_of("auto", "broadcast", "routed"), "how factors reach the blocks", "auto|broadcast|routed"
    )


@dataclass(frozen=True)
class Pairs(Options):
    """Which columns make a table a ratings table. `split` and `predict` need only the first two."""

    user_col: str | None = option(None, text, "the user column; found by its usual names", "NAME")
    item_col: str | None = option(None, text, "the item column; found by its usual names", "NAME")
    rating_col: str | None = option(None, text, "the rating column; none counts each row as one event", "NAME")


@dataclass(frozen=True)
class Reading(Pairs):
    """How a table's rows become ratings."""

    event_col: str | None = option(None, text, "a column of event types, in place of ratings", "NAME")
    event_weights: dict[str, float] | None = option(None, _weights, "the weight of each event type", "view=1,buy=5")
    time_col: str | None = option(None, text, "the column of event times", "NAME")
    time_format: str | None = option(None, time_format, TIME_FORMAT, "FORMAT")
    window: str | None = option(None, _duration, "keep only this much time, ending at --as-of", "90d")
    as_of: str | None = option(None, _instant, "drop later events; the newest event by default", "DATE")

    def check(self) -> None:
        needs = {"event_col": "event_weights", "event_weights": "event_col", "window": "time_col", "as_of": "time_col"}
        needs["time_format"] = "time_col"
        for name, needed in needs.items():
            if getattr(self, name) and not getattr(self, needed):
                raise InputError(f"{flag_name(name)} needs {flag_name(needed)} as well.")

    @property
    def window_seconds(self) -> int | None:
        return int(self.window[:-1]) * _SECONDS[self.window[-1]] if self.window else None

    @property
    def last_microsecond(self) -> int | None:
        """The end of --as-of. A date includes its whole day, and a time with no zone is UTC."""
        if self.as_of is None:
            return None
        end = dt.datetime.fromisoformat(self.as_of)
        if len(self.as_of) <= len("2026-03-01"):
            end = dt.datetime.combine(end, dt.time.max)
        since = end.replace(tzinfo=end.tzinfo or dt.UTC) - dt.datetime.fromtimestamp(0, dt.UTC)
        return since // dt.timedelta(microseconds=1)


@dataclass(frozen=True)
class MatrixLayout(Options):
    """Where a table keeps its matrix, if it is not a ratings table."""

    features_col: str | None = option(None, text, "an array or ML vector column that holds each row", "NAME")
    columns: tuple[str, ...] | None = option(None, names, "numeric columns; * and ? match several", "a,b,f_*")
    exclude: tuple[str, ...] | None = option(None, names, "take every column but these and the id", "label")
    id_col: str | None = option(None, text, "the column that names the rows; id by default", "NAME")
    missing: str = option("error", one_of("error", "mean"), "refuse nulls and NaN, or fill them", "error|mean")

    def check(self) -> None:
        if self.features_col and (self.columns or self.exclude):
            raise InputError("Give --features-col or --columns/--exclude, not both.")
