"""Values on their way from one task to another.

On a cluster Spark carries a value's bytes, and large arrays go in frames, so that neither the JVM's heap nor its
2 GB limit on a record bounds a block. Where all tasks share the driver's disk, the arrays go to a file in Spark's
scratch space; Spark carries the name, and the reader maps the file, which spares four copies through the JVM.
"""

import mmap
import pickle
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from mfspark.kernels.arrays import CACHE_LINE

T = TypeVar("T")

_WORTH_A_FILE = 128 << 10
_WORTH_FRAMES = 16 << 10
_FRAME_BYTES = 384 << 10  # On a small heap, the JVM's collector treats arrays from 512 KB as huge.


class Layout(NamedTuple):
    """A value's pickle without its arrays, and where those lie in one run of bytes."""

    skeleton: bytes
    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, value: Any) -> tuple["Layout", list[memoryview]]:
        buffers: list[pickle.PickleBuffer] = []
        layout = cls(pickle.dumps(value, 5, buffer_callback=buffers.append), [])
        arrays = [buffer.raw() for buffer in buffers]
        for array in arrays:
            start = layout.size + -layout.size % CACHE_LINE
            layout.spans.append((start, start + len(array)))
        return layout, arrays

    @property
    def size(self) -> int:
        return self.spans[-1][1] if self.spans else 0

    def value_in(self, memory: memoryview) -> Any:
        return pickle.loads(self.skeleton, buffers=[memory[start:end] for start, end in self.spans])


@dataclass(frozen=True)
class Parcel(Generic[T]):
    content: Any
    """The value, or its layout in the file."""
    file: Path | None = None

    @classmethod
    def of(cls, value: T, folder: Path | None) -> "Parcel[T]":
        if folder is None:
            return cls(value)
        layout, arrays = Layout.of(value)
        if layout.size < _WORTH_A_FILE:
            return cls(value)
        path = folder / uuid.uuid4().hex  # Unique, so that a retried task never overwrites a file in use.
        with path.open("wb") as file:
            for (start, _), array in zip(layout.spans, arrays, strict=True):
                file.write(bytes(start - file.tell()))
                file.write(array)
        return cls(layout, path)

    def open(self) -> T:
        """The value. Its arrays may be shared, so they must not be changed."""
        if self.file is None:
            return self.content
        with self.file.open("rb") as file:
            return self.content.value_in(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)))


class Frame(NamedTuple):
    """The bytes from `start` on, of a value's `size`."""

    size: int
    start: int
    content: bytes


def posted(value: T, folder: Path | None) -> Iterator[Parcel[T] | Layout | Frame]:
    """One parcel, or a layout and its frames, which may arrive in any order."""
    if folder is not None:
        yield Parcel.of(value, folder)
        return
    layout, arrays = Layout.of(value)
    if layout.size < _WORTH_FRAMES:
        yield Parcel(value)
        return
    yield layout
    for (start, _), array in zip(layout.spans, arrays, strict=True):
        for lo in range(0, len(array), _FRAME_BYTES):
            yield Frame(layout.size, start + lo, bytes(array[lo : lo + _FRAME_BYTES]))
