"""What makes a function public: real keyword arguments from its options class, and errors that name them."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Concatenate, Literal, ParamSpec, TypeVar, cast, get_args, get_origin, get_type_hints

from mfspark.engines.registry import with_restarts
from mfspark.errors import InputError, RejectedError
from mfspark.options.als import RecommendJob, SimilarJob, TuneJob
from mfspark.options.base import Options, suggestion
from mfspark.options.decomposition import GramJob, TransformJob
from mfspark.options.files import Files
from mfspark.options.stores import RetrainJob

P = ParamSpec("P")
Q = TypeVar("Q")
R = TypeVar("R")
S = TypeVar("S")

in_command = ContextVar("in_command", default=False)
"""Whether a command line is calling, which wants its errors to name flags and has no use for DataFrames."""

_IN_PYTHON = {"where": "DataFrame.where", "output": "path", "model": "path", "input": "table"}
_GROUPS = RetrainJob, TuneJob, RecommendJob, SimilarJob, GramJob, TransformJob, Files
_FIELDS = {field.name: field for group in _GROUPS for field in group.fields()}


def public(arguments: Callable[P, Q]) -> Callable[[Callable[[Q], R]], Callable[P, R]]:
    """Give a function of one options object the signature and the documentation of that object's class."""
    return lambda function: _exposed(function, cast(type[Options], arguments), 0)


def public_method(arguments: Callable[P, Q]) -> Callable[[Callable[[S, Q], R]], Callable[Concatenate[S, P], R]]:
    """The same as `public`, for a method."""
    return lambda method: _exposed(method, cast(type[Options], arguments), 1)


@contextmanager
def errors_name_keywords() -> Iterator[None]:
    """Spell the options in an error as a Python caller gives them, unless a command line is calling."""
    try:
        yield
    except (InputError, RejectedError) as error:
        if not in_command.get():
            error.args = (re.sub(r"(?<![\w-])--([a-z][a-z0-9-]*)(?: ([\w%/]+))?", _as_keyword, str(error)),)
        raise


def _as_keyword(flag: re.Match[str]) -> str:
    name, following = flag[1].replace("-", "_"), flag[2] or ""
    if name not in _FIELDS:
        return flag[0]
    kinds = _FIELDS[name].type, *get_args(_FIELDS[name].type)
    choices = {choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)}
    if following in choices or re.fullmatch(r"none|column\d+|%.*", following):
        return f"{name}={following!r}"
    return f"{_IN_PYTHON.get(name, name)}{'=True' * (kinds[0] is bool)} {following}".rstrip()


def _exposed(function: Callable[..., R], arguments: type[Options], leading: int) -> Callable[..., R]:
    """`leading` is the number of arguments, such as self, that come before the options."""
    names = [field.name for field in arguments.fields()]

    @functools.wraps(function)
    def call(*given: object, **keywords: object) -> R:
        with errors_name_keywords():
            for name in (name for name in keywords if name not in names):
                raise InputError(
                    f"There is no option {name!r}.{suggestion(name, names)} The options are {', '.join(names)}."
                )
            request = arguments(*given[leading:], **keywords)
            return with_restarts(lambda: function(*given[:leading], request))

    types, signature = get_type_hints(arguments), inspect.signature(function)
    parameters = [one.replace(annotation=types[one.name]) for one in inspect.signature(arguments).parameters.values()]
    vars(call)["__signature__"] = signature.replace(
        parameters=[*list(signature.parameters.values())[:leading], *parameters]
    )
    options = (_described(field, types[field.name]) for field in arguments.fields() if field.metadata)
    call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *options])
    return call


def _described(field: dataclasses.Field[object], kind: object) -> str:
    meaning = re.sub(r"--([a-z-]+)()", _as_keyword, field.metadata["meaning"])
    heading = f"  {field.name}: {inspect.formatannotation(kind)} = {field.default!r}"
    return "\n      ".join([heading, *textwrap.wrap(meaning, 100)])
