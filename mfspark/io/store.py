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
from mfspark.io.locations import Location
from mfspark.io.outputs import MODEL_FILE, is_litter

FORMAT_VERSION = 1
_COMMIT = re.compile(r"(\d{10})\.json")
_VERSION = re.compile(r"(\d{6,})-\d{8}T\d{6}-[0-9a-f]{8}")


@dataclass(frozen=True)
class Commit:
    """The store's whole state, so that a reader needs only the last one."""

    sequence: int = 0
    action: str = ""
    time: str = ""
    current: str | None = None
    versions: list[dict[str, Any]] = field(default_factory=list)
    """Oldest first. Each has its `id`, the time it was `created`, and the version that it replaced as `parent`."""
    runs: dict[str, list[str]] = field(default_factory=dict)
    """For recent run ids, the version and the fingerprint of its input and settings."""

    def entry(self, version: str | None) -> dict[str, Any] | None:
        return next((entry for entry in self.versions if entry["id"] == version), None)

    def then(self, action: str, **changes: Any) -> "Commit":
        return dataclasses.replace(self, sequence=self.sequence + 1, action=action, time=now().isoformat(), **changes)


@dataclass(frozen=True)
class Store:
    root: Location

    def exists(self) -> bool:
        return (self.root / "commits").is_folder()

    def require_usable(self) -> None:
        names = [name for name in self.root.children() if name[0] not in "._" and name not in ("commits", "versions")]
        names = [name for name in names if not is_litter(self.root / name)]
        self.root.require_writable("--store")
        if not self.exists() and (names or (self.root.exists() and not self.root.is_folder())):
            raise InputError(f"{self.root} is neither empty nor a store. Choose another --store.")

    def latest(self) -> Commit:
        names = [name for name in (self.root / "commits").children() if _COMMIT.fullmatch(name)]
        if not names:
            return Commit()
        file = self.root / "commits" / max(names)
        try:
            fields = json.loads(file.read())
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(f"The store {self.root} was written by a newer mfspark. Upgrade mfspark.")
            return Commit(**{own.name: fields[own.name] for own in dataclasses.fields(Commit)})
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            raise InputError(f"The commit {file} is damaged. Delete it to return to the commit before.") from None

    def folder(self, version: str) -> Location:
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
        """False if another writer got there first."""
        content = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(commit)}, indent=1)
        return (self.root / "commits" / f"{commit.sequence:010}.json").create(content.encode())

    def sweep(self, commit: Commit) -> list[str]:
        """Delete the folders that `commit` doesn't list and that no later commit can."""
        names = [name for name in (self.root / "versions").children() if _VERSION.fullmatch(name)]
        dead = [name for name in names if _number(name) <= commit.sequence and not commit.entry(name)]
        dead = [name for name in dead if not is_litter(self.folder(name))]
        for name in dead:
            (self.folder(name) / MODEL_FILE).delete()
            self.folder(name).delete()
        return dead


def new_version(after: Commit) -> str:
    """The id starts with the only commit that may publish it, which tells a dead run's folder from a live one's."""
    return f"{after.sequence + 1:06}-{now():%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


def now() -> dt.datetime:
    return dt.datetime.now(dt.UTC).replace(microsecond=0)


def _number(version: str) -> int:
    return int(version.partition("-")[0])
