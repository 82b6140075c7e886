"""Declaring and checking options. A field's type says what it accepts, and pydantic checks that."""

import dataclasses
import difflib
import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Self, TypeVar, cast, dataclass_transform

from annotated_types import Interval, MinLen

from mfspark.errors import InputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")
G = TypeVar("G", bound="Options")

Name = Annotated[str, MinLen(1)]
Share = Annotated[float, Interval(ge=0, le=1)]
Strength = Annotated[float, Interval(ge=0, le=1e15)]
Seed = Annotated[int, Interval(ge=-(2**63), lt=2**63)]


def option(default: T, meaning: str, metavar: str = "", parse: object = None) -> T:
    """A field of an options class. `parse` converts a value first, and raises ValueError with what it expects."""
    metadata = {"meaning": meaning, "metavar": metavar, "parse": parse}
    return cast(T, dataclasses.field(default=default, metadata=metadata))


@dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field,))
class Options:
    """A group of options, as a frozen dataclass whose values are converted and checked. None means the default."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for field in self.fields():
            given = getattr(self, field.name)
            if "parse" in field.metadata and given is not field.default:
                object.__setattr__(self, field.name, field.default if given is None else _validated(field, given))
        self.check()

    def check(self) -> None:
        """Refuse combinations that make no sense."""

    @classmethod
    def fields(cls) -> list[dataclasses.Field[object]]:
        """The group's fields, with those that it inherits first."""
        return list(vars(cls).get("__dataclass_fields__", {}).values())

    @classmethod
    def pick(cls, given: Mapping[str, object]) -> Self:
        """The group built from the entries that belong to it."""
        return cls(**{field.name: given[field.name] for field in cls.fields() if field.name in given})

    def only(self, group: type[G]) -> G:
        """The part of these options that belongs to another group."""
        return group.pick(vars(self))


def flag_name(name: str) -> str:
    """An option's spelling on the command line."""
    return "--" + name.replace("_", "-")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, if any is close."""
    close = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {close[0]}?" if close else ""


def _validated(field: dataclasses.Field[object], given: object) -> object:
    from pydantic import ValidationError  # Importing it takes longer than --help should.

    value = os.fspath(given) if isinstance(given, os.PathLike) else given
    try:
        strict = isinstance(value, bool) or None  # Or True would pass for the number 1.
        return _adapter(field).validate_python((field.metadata["parse"] or (lambda same: same))(value), strict=strict)
    except ValidationError as error:
        faults = (one["msg"].partition(" should ")[2].partition(", unable")[0] or "be valid" for one in error.errors())
        expected = " or ".join(dict.fromkeys(faults))
    except ValueError as error:
        expected = f"be {error}"
    raise InputError(f"{flag_name(field.name)} must {expected}, not {given!r}.")


@functools.cache
def _adapter(field: dataclasses.Field[object]) -> "TypeAdapter[object]":
    from pydantic import TypeAdapter

    return TypeAdapter(cast(type[object], field.type))
