"""Numba compilation with a disk cache that many workers can share."""

import hashlib
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import resources
from typing import Any

import numba
import numpy as np
from llvmlite import binding

_OPTIONS = {
    # No "nnan" or "ninf": kernels compare with infinities.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    # Kernels never allocate, and reference counting in their inner loops costs several times the arithmetic.
    "_nrt": False,
}


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use.

    Numba's cache misses edits to a callee in another file, and two processes that add different
    entries to one index can swap them. So each version of the code, CPU and argument types gets a
    cache file of its own.
    """

    @cache
    def variant(argument_types: str) -> Callable[..., Any]:
        copy = types.FunctionType(function.__code__, function.__globals__)
        digest = hashlib.sha256((_environment() + argument_types).encode()).hexdigest()[:16]
        copy.__qualname__ = f"{function.__name__}_{digest}"
        compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(copy)
        with suppress(RuntimeError):  # Nowhere to write: a read-only install compiles once a process.
            compiled.enable_caching()
        return compiled

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return variant(_describe(arguments))(*arguments)

    return call


def _describe(argument: Any) -> str:
    if isinstance(argument, tuple):
        return " ".join(map(_describe, argument))
    if isinstance(argument, np.ndarray):
        return f"{argument.dtype.char}{argument.ndim}{argument.flags.writeable:d}{argument.flags.c_contiguous:d}"
    return type(argument).__name__


@cache
def _environment() -> str:
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    sources = "".join(file.read_text("utf-8") for file in files if file.name.endswith(".py"))
    return sources + binding.get_host_cpu_name() + binding.get_host_cpu_features().flatten()
