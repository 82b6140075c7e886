"""Declaring and checking options."""

import dataclasses
import difflib
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from mfspark.errors import InputError

Parser = Callable[[Any], Any]
"""Takes text or a Python value. Raises ValueError with what it expects."""


def option(default: Any, parse: Parser, meaning: str, metavar: str = "") -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "meaning": meaning, "metavar": metavar})


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {close[0]}?" if close else ""


@dataclasses.dataclass(frozen=True)
class Options:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            try:
                object.__setattr__(self, field.name, field.default if given is None else field.metadata["parse"](given))
            except ValueError as error:
                raise InputError(f"{flag_name(field.name)} must be {error}, not {given!r}.") from None
        self.check()

    def check(self) -> None:
        """Refuse combinations that make no sense."""

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> Self:
        """Build from the entries that belong to this class."""
        return cls(**{name: given[name] for name in cls.names() if name in given})


def refuse_unknown(given: Iterable[str], *groups: type[Options]) -> None:
    known = [name for group in groups for name in group.names()]
    for name in given:
        if name not in known:
            raise InputError(
                f"There is no option {name!r}.{suggestion(name, known)} The options are {', '.join(known)}."
            )


def switch(given: Any) -> bool:
    if not isinstance(given, bool):
        raise ValueError("true or false")
    return given


def text(given: Any) -> str:
    if not isinstance(given, str | os.PathLike) or not str(given):
        raise ValueError("some text")
    return str(given)


def one_of(*choices: str) -> Parser:
    def parse(given: Any) -> str:
        if given not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(given)

    return parse


def whole(least: int, most: int) -> Parser:
    def parse(given: Any) -> int:
        digits = isinstance(given, str) and given.removeprefix("-").isdecimal()
        integral = isinstance(given, numbers.Integral) and not isinstance(given, bool)
        if not (digits or integral) or not least <= int(given) <= most:
            raise ValueError(f"a whole number from {least:,} to {most:,}")
        return int(given)

    return parse


def number(expected: str, allowed: Callable[[float], bool], auto: bool = False) -> Parser:
    def parse(given: Any) -> float | str:
        if auto and given == "auto":
            return "auto"
        try:
            value = math.nan if isinstance(given, bool) else float(given)
        except (TypeError, ValueError):
            value = math.nan
        if not math.isfinite(value) or not allowed(value):
            raise ValueError(f"auto or {expected}" if auto else expected)
        return value

    return parse


def strength(auto: bool = False) -> Parser:
    return number("a number from 0 to 1e15", lambda value: 0 <= value <= 1e15, auto)


def names(given: Any) -> tuple[str, ...]:
    parts = given.split(",") if isinstance(given, str) else given
    if not isinstance(parts, list | tuple) or not parts or not all(isinstance(p, str) and p.strip() for p in parts):
        raise ValueError("column names, separated by commas")
    return tuple(part.strip() for part in parts)


seed = whole(-(2**63), 2**63 - 1)
