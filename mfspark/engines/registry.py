"""Choosing a session's engine, and starting work again after Spark has lost it for good."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mfspark.engines.rdd import RddEngine
from mfspark.engines.shards import Engine
from mfspark.engines.shared_disk import SharedDiskEngine
from mfspark.io.session import plain_errors, require_classic
from mfspark.progress import log

T = TypeVar("T")

ENGINES = (SharedDiskEngine, RddEngine)
"""A session gets the first that suits it."""

_RESTARTS = 3
_is_guarded = ContextVar("is_guarded", default=False)


@contextmanager
def open_engine(spark: SparkSession) -> Iterator[Engine]:
    """The session's engine. On leaving, nothing is persisted, and executors' errors have become plain ones."""
    require_classic(spark)
    with plain_errors(), closing(next(kind for kind in ENGINES if kind.suits(spark))(spark)) as engine:
        yield engine


def with_restarts(work: Callable[[], T]) -> T:
    """Run `work` again if every copy of a checkpoint is lost, as when the only executor dies."""
    if _is_guarded.get():  # The outermost call does the restarts, or they would multiply.
        return work()
    token = _is_guarded.set(True)
    try:
        for _ in range(_RESTARTS):
            try:
                return work()
            except (Py4JError, PySparkException) as error:
                if not re.search(r"Checkpoint block \S+ not found", str(error)):
                    raise
            log.warning("Executors were lost with every copy of some factors; starting again")
        return work()
    finally:
        _is_guarded.reset(token)
