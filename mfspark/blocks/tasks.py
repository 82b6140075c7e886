"""What surrounds our code in every task."""

import gc
import sys
import threading
import zipimport
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _OneBlasThread:
    """Spark runs a task a core, so BLAS threads would only fight. Counts its users, as the limit is process-wide."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limit = _libraries(len(sys.modules)).limit(limits=1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


@contextmanager
def in_worker() -> Iterator[None]:
    with one_blas_thread:
        yield
    # Around each task PySpark collects all garbage and rereads its zip files, which takes longer than a small task.
    _freeze(len(sys.modules))
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimport.zipimporter):
            del sys.path_importer_cache[path]


@lru_cache(1)
def _libraries(modules: int) -> ThreadpoolController:
    """Searched again only after new imports."""
    return ThreadpoolController()


@lru_cache(1)
def _freeze(modules: int) -> None:
    gc.collect()
    gc.freeze()
