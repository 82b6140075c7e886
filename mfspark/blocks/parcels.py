"""Values on their way from one task to another.

On a cluster a parcel is the value itself, and Spark carries its bytes. Where all tasks share the driver's
disk, a large value's arrays go to a file in Spark's scratch space; Spark carries the name, and the
reader maps the file, which spares four copies through the JVM.
"""

import mmap
import pickle
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import numpy as np

from mfspark.kernels.arrays import CACHE_LINE

T = TypeVar("T")

_WORTH_A_FILE = 128 << 10


@dataclass(frozen=True)
class Parcel(Generic[T]):
    content: Any
    """The value, or its pickle without the arrays."""
    size: int = 0
    """The bytes of the arrays that it carries itself."""
    file: Path | None = None
    spans: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, value: T, folder: Path | None) -> "Parcel[T]":
        skeleton, buffers = _dissect(value)
        size = sum(buffer.nbytes for buffer in buffers)
        if folder is None or size < _WORTH_A_FILE:
            return cls(value, size)
        path = folder / uuid.uuid4().hex  # Unique, so that a retried task never overwrites a file in use.
        with path.open("wb") as file:
            return cls(skeleton, 0, path, _write(file, buffers))

    def open(self) -> T:
        """The value. Its arrays may be shared, so they must not be changed."""
        if self.file is None:
            return self.content
        with self.file.open("rb") as file:
            return _read(file, self.content, self.spans)


def spilled(value: T, folder: str) -> T:
    """The same value with its arrays in a nameless file, whose pages the system can drop when memory is short."""
    skeleton, buffers = _dissect(value)
    with tempfile.TemporaryFile(dir=folder) as file:
        return _read(file, skeleton, _write(file, buffers))


def spilled_matrix(rows: int, width: int, folder: str) -> np.ndarray:
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.asarray(np.memmap(file, np.float32, "w+", shape=(rows, width)))


def _dissect(value: Any) -> tuple[bytes, list[memoryview]]:
    buffers: list[pickle.PickleBuffer] = []
    return pickle.dumps(value, 5, buffer_callback=buffers.append), [buffer.raw() for buffer in buffers]


def _write(file: IO[bytes], buffers: list[memoryview]) -> tuple[tuple[int, int], ...]:
    spans = []
    for buffer in buffers:
        file.write(bytes(-file.tell() % CACHE_LINE))
        spans.append((file.tell(), file.tell() + buffer.nbytes))
        file.write(buffer)
    file.flush()
    return tuple(spans)


def _read(file: IO[bytes], skeleton: bytes, spans: tuple[tuple[int, int], ...]) -> Any:
    mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(skeleton, buffers=[mapped[start:end] for start, end in spans])
