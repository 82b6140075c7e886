"""The owner of everything that a run caches, broadcasts or spills."""

import functools
import os
import re
import shutil
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mfspark.blocks.inbox import NO_CLEAR_SCRATCH
from mfspark.blocks.resources import Resources, resources_of
from mfspark.io.session import encrypts_scratch, is_local, plain_errors, require_classic, scratch_folder, shares_disk
from mfspark.progress import log

P = ParamSpec("P")
T = TypeVar("T")

_RESTARTS = 3
_is_guarded = ContextVar("is_guarded", default=False)


class Held:
    """Something outside Python's memory, freed when its last user is gone or the workspace closes."""

    def __init__(self, free: Callable[[], Any], needs: tuple["Held", ...], is_broadcast: bool) -> None:
        self.needs, self.is_broadcast = needs, is_broadcast
        self.finalizer = weakref.finalize(self, _quietly, free)
        self.finalizer.atexit = False

    def with_needs(self) -> list["Held"]:
        return [self, *(held for needed in self.needs for held in needed.with_needs())]


class Workspace:
    """A context manager. On leaving it nothing is cached, and executors' errors have become plain ones."""

    def __init__(self, spark: SparkSession) -> None:
        require_classic(spark)
        self.spark, self.context = spark, spark.sparkContext
        self.shares_disk, self.is_local = shares_disk(spark), is_local(spark)
        self._held = weakref.WeakSet[Held]()
        self._resources: Resources | None = None

    def __enter__(self) -> Self:
        if encrypts_scratch(self.spark):
            self.context.setLocalProperty(NO_CLEAR_SCRATCH, "true")
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        for held in list(self._held):
            held.finalizer()
        if error:
            with plain_errors():
                raise error

    @property
    def resources(self) -> Resources:
        """Asked anew each time on a cluster, where executors may still be joining."""
        if not (self._resources and self.is_local):
            self._resources = resources_of(self.spark)
        return self._resources

    @functools.cached_property
    def driver_threads(self) -> int:
        return min(self.context.defaultParallelism if self.is_local else 2, os.cpu_count() or 1)

    def hold(self, free: Callable[[], Any], needs: tuple[Held, ...] = (), is_broadcast: bool = False) -> Held:
        self._held.add(held := Held(free, needs, is_broadcast))
        return held

    def disown(self, held: Held) -> None:
        """Let something outlive the workspace."""
        self._held -= held.with_needs()

    def parcel_folder(self) -> tuple[Path | None, tuple[Held, ...]]:
        """Where tasks can leave large values, if anywhere, and what keeps it there."""
        if not self.shares_disk:
            return None, ()
        folder = scratch_folder()
        return folder, (self.hold(lambda: shutil.rmtree(folder, ignore_errors=True)),)


def restarting(work: Callable[P, T]) -> Callable[P, T]:
    """Run `work` again if every copy of something with a cut lineage is lost, as when the only executor dies."""

    @functools.wraps(work)
    def attempt(*arguments: P.args, **options: P.kwargs) -> T:
        if _is_guarded.get():  # The outermost call does the restarts, or they would multiply.
            return work(*arguments, **options)
        token = _is_guarded.set(True)
        try:
            for _ in range(_RESTARTS):
                try:
                    return work(*arguments, **options)
                except (Py4JError, PySparkException) as error:
                    if not re.search(r"Checkpoint block \S+ not found", str(error)):
                        raise
                log.warning("Executors were lost with every copy of some factors; starting again")
            return work(*arguments, **options)
        finally:
            _is_guarded.reset(token)

    return attempt


def _quietly(free: Callable[[], Any]) -> None:
    with suppress(Py4JError, ConnectionError):  # A session that has stopped holds nothing any more.
        free()
