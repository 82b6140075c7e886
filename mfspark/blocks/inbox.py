"""Where a task keeps what it is sent."""

import mmap
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from pyspark import TaskContext

from mfspark.blocks.parcels import Frame, Layout, Parcel
from mfspark.kernels.arrays import CACHE_LINE, aligned_zeros

Record = tuple[int, tuple[int, Any, Parcel[Any] | Layout | Frame]]
"""(partition, (the tag of its RDD, its place in the order of delivery, the value or a part of it))."""

Inbox = dict[int, list[Any]]
"""A task's values, in order, by tag."""

NO_CLEAR_SCRATCH = "mfspark.noClearScratch"
"""A property of the tasks of a session that encrypts its scratch files."""

IN_MEMORY_BYTES = 512 << 20
"""A task keeps what it is sent beyond this on disk."""


def inbox_of(records: Iterable[Record]) -> Inbox:
    heads, framed, room = dict[Any, Parcel[Any] | Layout](), dict[Any, memoryview](), _Room()
    for _, (tag, order, part) in records:
        if not isinstance(part, Frame):
            heads[tag, order] = part
            continue
        if (tag, order) not in framed:
            framed[tag, order] = room.take(part.size)
        framed[tag, order][part.start : part.start + len(part.content)] = part.content
    inbox: Inbox = defaultdict(list)
    for key in sorted(heads):
        head = heads[key]
        inbox[key[0]].append(head.value_in(framed[key]) if isinstance(head, Layout) else head.open())
    return inbox


def on_disk(size: int) -> memoryview:
    """Zeros in a nameless file, whose pages the system can drop when memory is short.

    Where Spark encrypts its own scratch files, they stay in memory.
    """
    if (task := TaskContext.get()) is not None and task.getLocalProperty(NO_CLEAR_SCRATCH):
        return memoryview(mmap.mmap(-1, size))
    with tempfile.TemporaryFile(dir=os.environ.get("SPARK_LOCAL_DIRS", tempfile.gettempdir()).split(",")[0]) as file:
        file.truncate(size)
        return memoryview(mmap.mmap(file.fileno(), size))


class _Room:
    """Memory, and then a few large files: one for each value would use up the process's file handles."""

    def __init__(self) -> None:
        self._taken, self._spare = 0, memoryview(b"")

    def take(self, size: int) -> memoryview:
        size += -size % CACHE_LINE
        self._taken += size
        if self._taken <= IN_MEMORY_BYTES:
            return aligned_zeros(1, size // 4)[0].view(np.uint8).data
        if len(self._spare) < size:
            self._spare = on_disk(max(size, IN_MEMORY_BYTES))
        taken, self._spare = self._spare[:size], self._spare[size:]
        return taken
