"""Values on their way from one task to another.

On a cluster Spark carries a value's bytes, and large arrays go in frames, so that neither the JVM's heap nor its
2 GB limit on a record bounds a block. Where all tasks share the driver's disk, the arrays go to a file in Spark's
scratch space; Spark carries the name, and the reader maps the file, which spares four copies through the JVM.
"""

import mmap
import pickle
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from mfspark.engines import workers
from mfspark.engines.shards import TaskInput
from mfspark.kernels.arrays import CACHE_LINE, aligned_zeros

T = TypeVar("T")

_WORTH_A_FILE = 128 << 10
_WORTH_FRAMES = 16 << 10
_FRAME_BYTES = 384 << 10  # On a small heap, the JVM's collector treats arrays from 512 KB as huge.


class Envelope(NamedTuple):
    """A value's pickle without its arrays, and the (start, end) of each array in one run of bytes."""

    skeleton: bytes
    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, value: object) -> tuple["Envelope", list[memoryview]]:
        """A value's envelope, and the memory of its arrays."""
        buffers: list[pickle.PickleBuffer] = []
        envelope = cls(pickle.dumps(value, 5, buffer_callback=buffers.append), [])
        arrays = [buffer.raw() for buffer in buffers]
        for array in arrays:
            start = envelope.size + -envelope.size % CACHE_LINE
            envelope.spans.append((start, start + len(array)))
        return envelope, arrays

    @property
    def size(self) -> int:
        return self.spans[-1][1] if self.spans else 0

    def value_in(self, memory: memoryview) -> object:
        """The value, with its arrays in the given run of bytes."""
        return pickle.loads(self.skeleton, buffers=[memory[start:end] for start, end in self.spans])


@dataclass(frozen=True)
class Payload(Generic[T]):
    """A value, or its envelope and the file that holds its arrays."""

    content: T | Envelope
    file: Path | None = None

    @classmethod
    def of(cls, value: T, folder: Path | None) -> "Payload[T]":
        """The value as it is, unless it is large and there is a folder to leave it in."""
        envelope, arrays = Envelope.of(value if folder else None)
        if folder is None or envelope.size < _WORTH_A_FILE:
            return cls(value)
        path = folder / uuid.uuid4().hex  # Unique, so that a retried task never overwrites a file in use.
        with path.open("wb") as file:
            for (start, _), array in zip(envelope.spans, arrays, strict=True):
                file.write(bytes(start - file.tell()))
                file.write(array)
        return cls(envelope, path)

    def open(self) -> T:
        """The value. Its arrays may be shared, so they must not be changed."""
        if not (self.file and isinstance(self.content, Envelope)):
            return cast(T, self.content)
        with self.file.open("rb") as file:
            return cast(T, self.content.value_in(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))))


class Frame(NamedTuple):
    """A part of a value's arrays: the bytes from `start` on, of `size` in all."""

    size: int
    start: int
    content: bytes


Record = tuple[int, tuple[int, tuple[int, int], Payload[object] | Envelope | Frame]]
"""(partition, (the tag of its dataset, its sender and place in the order of delivery, a value or a part of one))."""


def serialize(value: object, folder: Path | None) -> Iterator[Payload[object] | Envelope | Frame]:
    """One payload, or an envelope and its frames, which may arrive in any order."""
    envelope, arrays = Envelope.of(None if folder else value)
    if envelope.size < _WORTH_FRAMES:
        yield Payload.of(value, folder)
        return
    yield envelope
    for (start, _), array in zip(envelope.spans, arrays, strict=True):
        for lo in range(0, len(array), _FRAME_BYTES):
            yield Frame(envelope.size, start + lo, bytes(array[lo : lo + _FRAME_BYTES]))


def receive(records: Iterable[Record]) -> TaskInput:
    """Put a task's records together into values, in order and by dataset."""
    heads, memory, arena = (
        dict[tuple[int, ...], Payload[object] | Envelope](),
        dict[tuple[int, ...], memoryview](),
        _Arena(),
    )
    for _, (tag, order, part) in records:
        key = (tag, *order)
        if not isinstance(part, Frame):
            heads[key] = part
            continue
        if key not in memory:
            memory[key] = arena.take(part.size)
        memory[key][part.start : part.start + len(part.content)] = part.content
    values = defaultdict(list)
    for place, head in sorted(heads.items(), key=lambda pair: pair[0]):
        values[place[0]].append(head.value_in(memory[place]) if isinstance(head, Envelope) else head.open())
    return values


class _Arena:
    """Hands out memory, and then parts of a few large files: one for each value would use up the file handles."""

    def __init__(self) -> None:
        self._taken, self._spare = 0, memoryview(b"")

    def take(self, size: int) -> memoryview:
        size += -size % CACHE_LINE
        self._taken += size
        if self._taken <= workers.IN_MEMORY_BYTES:
            return aligned_zeros(1, size // 4)[0].view(np.uint8).data
        if len(self._spare) < size:
            self._spare = workers.spilled_zeros(max(size, workers.IN_MEMORY_BYTES))
        taken, self._spare = self._spare[:size], self._spare[size:]
        return taken
