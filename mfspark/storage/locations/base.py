"""What a file or folder can do, wherever it is."""

import posixpath
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple, Self


class Status(NamedTuple):
    """What a listing says about a file or folder."""

    is_folder: bool
    size: int
    modified: float


class Location(ABC):
    """A path to a file or folder, which need not exist."""

    path: str
    """The absolute path, as users would write it."""

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> Self:
        return self._at(posixpath.join(self.path, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def uri(self) -> str:
        """The name to give Spark's writer."""
        return self.path

    @property
    def literal_uri(self) -> str:
        """The name to give Spark's reader, which would otherwise expand these characters."""
        return "".join(f"\\{c}" if c in "\\[]{}*?" else c for c in self.uri)

    @property
    def parent(self) -> Self:
        head, separator, rest = self.path.rpartition("://")
        return self._at(head + separator + (posixpath.dirname(rest) or rest))

    def ancestors(self) -> Iterator[Self]:
        """The folders above this path, nearest first."""
        place = self
        while (above := place.parent).path != place.path:
            yield (place := above)

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or inside it."""
        return (other.path + "/").startswith(self.path.rstrip("/") + "/")

    def exists(self) -> bool:
        """Whether anything is at this path."""
        return self.status() is not None

    def is_folder(self) -> bool:
        """Whether a folder is at this path."""
        status = self.status()
        return status is not None and status.is_folder

    def files(self) -> Iterator[str]:
        """The files under this folder, by their paths from it."""
        for name, status in self.children().items():
            yield from (f"{name}/{rest}" for rest in (self / name).files()) if status.is_folder else [name]

    def require_writable(self, option: str) -> None:
        """Refuse early what is sure to fail late, where the file system can tell."""
        return

    @property
    def renames_folders(self) -> bool:
        """Whether a folder is renamed in one step. An object store moves it file by file."""
        return self.uri.startswith(("file:", "hdfs:"))

    def read(self) -> bytes:
        """This file's content."""
        with self.open() as file:
            return file.read()

    def starts_with(self, content: bytes) -> bool:
        """Whether this file's first bytes are these."""
        with self.open() as file:
            return file.read(len(content)) == content

    def _temporary(self) -> Self:
        return self.parent / f".{self.name}.{uuid.uuid4().hex}.tmp"

    @abstractmethod
    def _at(self, path: str) -> Self: ...

    @abstractmethod
    def status(self) -> Status | None:
        """What is at this path, if anything."""

    @abstractmethod
    def children(self) -> dict[str, Status]:
        """A folder's entries by name, in order. Anything else has none."""

    @abstractmethod
    def matches(self) -> list[Self]:
        """What this path names when read as a glob."""

    @abstractmethod
    def open(self) -> IO[bytes]:
        """This file, for reading."""

    @abstractmethod
    def write(self, content: bytes) -> None:
        """Create or replace a file, so that no reader sees a part of it."""

    @abstractmethod
    def create(self, content: bytes) -> bool:
        """Create a file only if it is absent. Of several racers, one gets True."""

    @abstractmethod
    def make_like(self, other: Self) -> None:
        """Create this folder with the other's permissions and group, as far as the file system has them."""

    @abstractmethod
    def copy_from(self, file: Path) -> None:
        """Make this file a copy of one on the driver's disk."""

    @abstractmethod
    def rename(self, target: "Location") -> None:
        """Move this file or folder to a path that is free."""

    @abstractmethod
    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""
