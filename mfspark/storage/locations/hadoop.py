"""Any file system that the session's Hadoop settings reach."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from py4j.protocol import Py4JJavaError
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from mfspark.errors import InputError
from mfspark.storage.locations.base import Location, Status
from mfspark.storage.locations.local import Local

CATALOG = "table:"
"""What starts the name of a table in the session's catalog."""

_CONDITIONAL_CREATE = "fs.option.create.conditional.overwrite"


def locate(spark: SparkSession, path: str | os.PathLike[str]) -> Location:
    """The place that Spark would take this path for."""
    session: Any = spark
    name = os.path.expanduser(os.fspath(path))
    if name.startswith(CATALOG):
        raise InputError(f"{name} names a table of the catalog, and only inputs can be those. Give a path.")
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


class Hadoop(Location):
    """A path on one of Hadoop's file systems, reached through the driver's JVM."""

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

    def make_like(self, other: Self) -> None:
        status = other._ask("getFileStatus")
        self._system.mkdirs(self._java, status.getPermission())
        with suppress(Py4JJavaError):  # Object stores have neither, and only a member may choose a group.
            self._system.setPermission(self._java, status.getPermission())
            self._system.setOwner(self._java, None, status.getGroup())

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

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(16 << 20), b""))  # Each call to the JVM has a large fixed cost.

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()


def _is(error: Py4JJavaError, name: str) -> bool:
    return bool(error.java_exception.getClass().getSimpleName() == name)


def _fill(stream: Any, content: bytes) -> None:
    stream.write(content)
    stream.close()
