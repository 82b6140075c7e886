"""What surrounds our code in every task."""

import gc
import os
import sys
import tempfile
import threading
import zipimport
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from mfspark.blocks.parcels import Parcel, spilled

Record = tuple[int, tuple[int, Any, Parcel[Any]]]
"""(partition, (the tag of its RDD, its place in the order of delivery, the value))."""

Inbox = dict[int, list[Any]]
"""A task's values, in order, by tag."""

IN_MEMORY_BYTES = 512 << 20
"""A task keeps what it is sent beyond this on disk."""


def inbox_of(records: Iterable[Record]) -> Inbox:
    received, held = defaultdict(list), 0
    for _, (tag, order, parcel) in records:
        held += parcel.size
        value = spilled(parcel.open(), local_folder()) if parcel.size and held > IN_MEMORY_BYTES else parcel.open()
        received[tag].append((order, value))
    ordered = {
        tag: [value for _, value in sorted(found, key=lambda entry: entry[0])] for tag, found in received.items()
    }
    return defaultdict(list, ordered)


def local_folder() -> str:
    return os.environ.get("SPARK_LOCAL_DIRS", tempfile.gettempdir()).split(",")[0]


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
