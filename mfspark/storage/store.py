"""A store of immutable versions, and the log of commits that says which is current. docs/formats.md describes it.

Creating commit N + 1 only if it is absent is the one atomic step, so there is no lock and no folder is renamed.
"""

import dataclasses
import datetime as dt
import json
import re
import uuid
from dataclasses import dataclass, field
from typing import Any

from mfspark.errors import InputError
from mfspark.json_types import Json
from mfspark.storage.locations import Location
from mfspark.storage.outputs import MODEL_FILE, is_ignorable

FORMAT_VERSION = 2
_COMMIT = re.compile(r"(\d{10})\.json")
_VERSION = re.compile(r"(\d{6,})-\d{8}T\d{6}-[0-9a-f]{8}")


@dataclass(frozen=True)
class Commit:
    """The store's whole state, so that a reader needs only the last one."""

    sequence: int = 0
    action: str = ""
    time: str = ""
    current: str | None = None
    versions: list[Json] = field(default_factory=list)
    """Kept versions, oldest first. Each has an `id`, the time it was `created`, and the `parent` that it replaced."""
    runs: dict[str, list[str]] = field(default_factory=dict)
    """For recent run ids, the version and the fingerprint of its input and settings."""

    def entry(self, version: str | None) -> Json | None:
        """The record of a version, if it is kept."""
        return next((entry for entry in self.versions if entry["id"] == version), None)

    def then(self, action: str, **changes: Any) -> "Commit":
        """The commit that follows this one, with some changes."""
        return dataclasses.replace(self, sequence=self.sequence + 1, action=action, time=now().isoformat(), **changes)


@dataclass(frozen=True)
class Store:
    """A folder of versions and commits."""

    root: Location

    def exists(self) -> bool:
        """Whether anything has been committed here."""
        return (self.root / "commits").is_folder()

    def require_usable(self) -> None:
        """Refuse a folder that can't be written, or that holds anything but a store."""
        names = [name for name in self.root.children() if name[0] not in "._" and name not in ("commits", "versions")]
        names = [name for name in names if not is_ignorable(self.root / name)]
        self.root.require_writable("--store")
        if not self.exists() and (names or (self.root.exists() and not self.root.is_folder())):
            raise InputError(f"{self.root} is neither empty nor a store. Choose another --store.")

    def latest(self) -> Commit:
        """The last commit, or an empty one."""
        names = [name for name in (self.root / "commits").children() if _COMMIT.fullmatch(name)]
        if not names:
            return Commit()
        file = self.root / "commits" / max(names)
        try:
            fields = json.loads(file.read())
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(f"The store {self.root} was written by a newer mfspark. Upgrade mfspark.")
            return Commit(**{field.name: fields[field.name] for field in dataclasses.fields(Commit)})
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise InputError(f"The commit {file} is damaged. Delete it to return to the commit before.") from None

    def folder(self, version: str) -> Location:
        """Where a version's model is."""
        return self.root / "versions" / version

    def resolve(self, commit: Commit, version: str | None) -> str:
        """The id of the current version, or of the one named by its id, its number or its run id."""
        if commit.current is None:
            raise InputError(f"The store {self.root} has no version yet. Publish one with retrain.")
        if version is None:
            return commit.current
        for key in (
            (lambda entry: entry["id"]),
            (lambda entry: entry["run_id"]),
            (lambda entry: str(_number(entry["id"]))),
        ):
            if found := [entry["id"] for entry in commit.versions if key(entry) == version]:
                return str(found[-1])
        known = ", ".join(entry["id"] for entry in commit.versions)
        raise InputError(f"The store {self.root} has no version {version!r}. It has: {known}.")

    def append(self, commit: Commit) -> bool:
        """Add a commit to the log. Returns False if another writer got there first."""
        content = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(commit)}, indent=1)
        return (self.root / "commits" / f"{commit.sequence:010}.json").create(content.encode())

    def sweep(self, commit: Commit) -> list[str]:
        """Delete the folders that `commit` doesn't list and that no later commit can."""
        names = [name for name in (self.root / "versions").children() if _VERSION.fullmatch(name)]
        dead = [name for name in names if _number(name) <= commit.sequence and not commit.entry(name)]
        dead = [name for name in dead if not is_ignorable(self.folder(name))]
        for name in dead:
            (self.folder(name) / MODEL_FILE).delete()
            self.folder(name).delete()
        return dead


def new_version(after: Commit) -> str:
    """A new version's id. It starts with the only commit that may publish it, which marks a dead run's folder."""
    return f"{after.sequence + 1:06}-{now():%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


def now() -> dt.datetime:
    """The time in UTC, to the second."""
    return dt.datetime.now(dt.UTC).replace(microsecond=0)


def _number(version: str) -> int:
    return int(version.partition("-")[0])
