"""The driver's own disk."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from mfspark.errors import InputError
from mfspark.storage.locations.base import Location, Status


class Local(Location):
    """A path on the driver's disk. Hadoop's local file system has no atomic create, and forks to set permissions."""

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
                with suppress(FileNotFoundError):
                    _copy_access(self.path, temporary.path)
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

    def make_like(self, other: Self) -> None:
        os.mkdir(self.path, 0o700)
        _copy_access(other.path, self.path)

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


def _copy_access(source: str, target: str) -> None:
    """Give the target the source's group, mode and access control lists."""
    with suppress(PermissionError):  # Only a member may choose a group, and some mounts have no modes.
        os.chown(target, -1, os.stat(source).st_gid)
    with suppress(PermissionError):
        shutil.copystat(source, target)
        os.utime(target)


def _expand(pattern: str) -> list[str]:
    """Expand Hadoop's {a,b} alternatives, which Python's glob lacks."""
    end = pattern.find("}")
    start = pattern.rfind("{", 0, max(end, 0))
    if start < 0:
        return [pattern]
    choices = pattern[start + 1 : end].split(",")
    return [full for choice in choices for full in _expand(pattern[:start] + choice + pattern[end + 1 :])]
