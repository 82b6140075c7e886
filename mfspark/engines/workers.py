"""What surrounds our code in every task: one BLAS thread, and room on disk for what doesn't fit in memory."""

import gc
import mmap
import os
import sys
import tempfile
import threading
import zipimport
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache

from threadpoolctl import ThreadpoolController

IN_MEMORY_BYTES = 512 << 20
"""A task keeps what it is sent beyond this on disk."""

DEDICATED = "MFSPARK_DEDICATED_WORKERS"
"""The environment variable that tells a Python worker that it runs nobody else's code."""

_may_spill = ContextVar("may_spill", default=False)


class _OneBlasThread:
    """Spark runs a task a core, so BLAS threads would only fight. Counts its users, as the limit is process-wide."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limit.enter_context(_libraries(len(sys.modules)).limit(limits=1))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.close()


one_blas_thread = _OneBlasThread()


@contextmanager
def in_worker(may_spill: bool) -> Iterator[None]:
    """Run a task in one of Spark's Python workers. It may not spill where Spark encrypts its scratch files."""
    _may_spill.set(may_spill)
    with one_blas_thread:
        yield
    if DEDICATED in os.environ:
        # Around each task PySpark collects all garbage and rereads its zip files, which outlasts a small task.
        _freeze(len(sys.modules))
        for path, finder in list(sys.path_importer_cache.items()):
            if isinstance(finder, zipimport.zipimporter):
                del sys.path_importer_cache[path]


def spilled_zeros(size: int) -> memoryview:
    """Zeros in a nameless file, whose pages the system can drop when memory is short."""
    if not _may_spill.get():
        return memoryview(mmap.mmap(-1, size))
    with tempfile.TemporaryFile(dir=os.environ.get("SPARK_LOCAL_DIRS", tempfile.gettempdir()).split(",")[0]) as file:
        file.truncate(size)
        return memoryview(mmap.mmap(file.fileno(), size))


@lru_cache(1)
def _libraries(modules: int) -> ThreadpoolController:
    """The loaded BLAS libraries, which are searched for again only when the number of modules has changed."""
    return ThreadpoolController()


@lru_cache(1)
def _freeze(modules: int) -> None:
    gc.collect()
    gc.freeze()
