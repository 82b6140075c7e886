"""Files and folders, on the driver's disk or on any file system that the session's Hadoop settings reach."""

import glob
import io
import os
import posixpath
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from py4j.protocol import Py4JJavaError
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from mfspark.errors import InputError

_CONDITIONAL_CREATE = "fs.option.create.conditional.overwrite"


class Status(NamedTuple):
    is_folder: bool
    size: int
    modified: float


class Location(ABC):
    path: str
    """Absolute, and as users would write it."""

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
        place = self
        while (above := place.parent).path != place.path:
            yield (place := above)

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or inside it."""
        return (other.path + "/").startswith(self.path.rstrip("/") + "/")

    def exists(self) -> bool:
        return self.status() is not None

    def is_folder(self) -> bool:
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
        with self.open() as file:
            return file.read()

    def _temporary(self) -> Self:
        return self.parent / f".{self.name}.{uuid.uuid4().hex}.tmp"

    @abstractmethod
    def _at(self, path: str) -> Self: ...

    @abstractmethod
    def status(self) -> Status | None: ...

    @abstractmethod
    def children(self) -> dict[str, Status]:
        """By name, in order. Empty if this is not a folder."""

    @abstractmethod
    def matches(self) -> list[Self]:
        """What this path names when read as a glob."""

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    @abstractmethod
    def write(self, content: bytes) -> None:
        """Create or replace a file, so that no reader sees a part of it."""

    @abstractmethod
    def create(self, content: bytes) -> bool:
        """Create a file only if it is absent. Of several racers, one gets True."""

    @abstractmethod
    def copy_from(self, file: Path) -> None: ...

    @abstractmethod
    def rename(self, target: "Location") -> None: ...

    @abstractmethod
    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""


class Local(Location):
    """Python's own file calls: Hadoop's local file system has no atomic create, and forks to set permissions."""

    def __init__(self, path: str | Path) -> None:
        self.path = str(path)

    def _at(self, path: str) -> Self:
        return type(self)(path)

    @property
    def uri(self) -> str:
        return "file:" + self.path

    def status(self) -> Status | None:
        try:
            found = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Status(os.path.isdir(self.path), found.st_size, found.st_mtime)

    def children(self) -> dict[str, Status]:
        try:
            names = sorted(os.listdir(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        return {name: status for name in names if (status := (self / name).status())}

    def require_writable(self, option: str) -> None:
        above = next(
            place for place in (self, *self.ancestors()) if place.is_folder() or (place != self and place.exists())
        )
        if not above.is_folder() or not os.access(above.path, os.W_OK):
            raise InputError(f"Can't write {self}: {above} is not a writable folder. Choose another {option}.")

    def matches(self) -> list[Self]:
        return [self._at(path) for path in sorted({p for pattern in _expand(self.path) for p in glob.glob(pattern)})]

    def open(self) -> IO[bytes]:
        return open(self.path, "rb")

    @contextmanager
    def _staged(self, content: bytes) -> Iterator[str]:
        os.makedirs(self.parent.path, exist_ok=True)
        temporary = self._temporary()
        try:
            with open(temporary.path, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield temporary.path
        finally:
            temporary.delete()

    def write(self, content: bytes) -> None:
        with self._staged(content) as temporary:
            os.replace(temporary, self.path)

    def create(self, content: bytes) -> bool:
        with self._staged(content) as temporary, suppress(FileExistsError):
            os.link(temporary, self.path)
            return True
        return False

    def copy_from(self, file: Path) -> None:
        os.makedirs(self.parent.path, exist_ok=True)
        shutil.copyfile(file, self.path)
        with self.open() as copy:
            os.fsync(copy.fileno())  # A power cut must not leave a published model with empty files.

    def rename(self, target: Location) -> None:
        os.rename(self.path, target.path)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            (shutil.rmtree if self.is_folder() else os.remove)(self.path)


class Hadoop(Location):
    def __init__(self, jvm: Any, system: Any, path: str) -> None:
        self._jvm, self._system, self.path = jvm, system, path

    def _at(self, path: str) -> Self:
        return type(self)(self._jvm, self._system, path)

    @property
    def _java(self) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path(self.path if self.path.count("/") > 2 else self.path + "/")

    def _ask(self, method: str) -> Any:
        """The file system's answer about this path, or None if there is no such path."""
        try:
            return getattr(self._system, method)(self._java)
        except Py4JJavaError as error:
            if _is(error, "FileNotFoundException"):
                return None
            raise

    @staticmethod
    def _status(found: Any) -> Status:
        return Status(found.isDirectory(), found.getLen(), found.getModificationTime() / 1000)

    def status(self) -> Status | None:
        found = self._ask("getFileStatus")
        return None if found is None else self._status(found)

    def children(self) -> dict[str, Status]:
        found = (self._ask("listStatus") or []) if self.is_folder() else []
        return dict(sorted((child.getPath().getName(), self._status(child)) for child in found))

    def matches(self) -> list[Self]:
        return [self._at(found.getPath().toString()) for found in self._ask("globStatus") or []]

    def open(self) -> IO[bytes]:
        status = self.status()
        if status is None:
            raise FileNotFoundError(self.path)
        return io.BufferedReader(_HadoopStream(self._system.open(self._java), status.size))

    def write(self, content: bytes) -> None:
        if self.path.startswith("s3a:"):  # An object appears whole or not at all.
            _fill(self._system.create(self._java, True), content)
            return
        temporary = self._temporary()
        _fill(self._system.create(temporary._java, True), content)
        self.delete()
        temporary.rename(self)

    def create(self, content: bytes) -> bool:
        self._system.mkdirs(self.parent._java)
        mounted = self._system.resolvePath(self.parent._java).toUri()
        if mounted.getScheme() == "file":
            return (Local(mounted.getPath()) / self.name).create(content)
        if self._system.hasPathCapability(self._java, _CONDITIONAL_CREATE):
            try:
                _fill(self._system.createFile(self._java).must(_CONDITIONAL_CREATE, True).build(), content)
            except Py4JJavaError:
                if not self.exists():
                    raise
                return self.read() == content  # A retried request can lose to its own first try.
            return True
        temporary = self._temporary()
        _fill(self._system.create(temporary._java, True), content)
        try:
            return bool(self._system.rename(temporary._java, self._java))
        finally:
            temporary.delete()

    def copy_from(self, file: Path) -> None:
        self._system.copyFromLocalFile(self._jvm.org.apache.hadoop.fs.Path(Local(file).uri), self._java)

    def rename(self, target: Location) -> None:
        self._system.mkdirs(self._at(target.parent.path)._java)
        if not self._system.rename(self._java, self._at(target.path)._java):
            raise OSError(f"Can't rename {self} to {target}")

    def delete(self) -> None:
        self._system.delete(self._java, True)


class _HadoopStream(io.RawIOBase):
    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size, self._position = stream, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._position))
        if count:
            self._stream.seek(self._position)
            buffer[:count] = self._stream.readNBytes(count)
            self._position += count
        return count

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()


def locate(spark: SparkSession, path: str | os.PathLike[str]) -> Location:
    """The place that Spark would take this path for."""
    session: Any = spark
    name = os.path.expanduser(os.fspath(path))
    if not name.partition("/")[0].endswith(":"):
        if session._jsc.hadoopConfiguration().get("fs.defaultFS", "file:").startswith("file:"):
            return Local(os.path.realpath(name))
    elif name.startswith("file:"):
        return Local(os.path.realpath("/" + name.removeprefix("file:").lstrip("/")))
    try:
        java = session._jvm.org.apache.hadoop.fs.Path(name)
        system = java.getFileSystem(session._jsparkSession.sessionState().newHadoopConf())
    except (Py4JJavaError, IllegalArgumentException) as error:
        cause = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
        raise InputError(f"Spark can't reach {name} ({cause}). Check the path, and add its connector's jars.") from None
    return Hadoop(session._jvm, system, system.makeQualified(java).toString())


def _is(error: Py4JJavaError, name: str) -> bool:
    return bool(error.java_exception.getClass().getSimpleName() == name)


def _fill(stream: Any, content: bytes) -> None:
    stream.write(content)
    stream.close()


def _expand(pattern: str) -> list[str]:
    """Expand Hadoop's {a,b} alternatives, which Python's glob lacks."""
    end = pattern.find("}")
    start = pattern.rfind("{", 0, max(end, 0))
    if start < 0:
        return [pattern]
    choices = pattern[start + 1 : end].split(",")
    return [full for choice in choices for full in _expand(pattern[:start] + choice + pattern[end + 1 :])]
