"""Putting a result in place whole, without ever losing what was there.

A result is built in a hidden sibling folder. To replace an old one, that is moved aside, the new one is moved in
and sealed, and only then is the old one deleted. After a crash in between, `readable` finds the old result and the
next writer puts it back.
"""

import json
import os
import posixpath
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mfspark.errors import InputError
from mfspark.storage.locations import Local, Location

MODEL_FILE = "model.json"
REPORT_START = b'{\n  "status": '
_SUCCESS = "_SUCCESS"
_SEALS = (MODEL_FILE, _SUCCESS)
_MANIFEST = "_MFSPARK"
_ALL_ASIDE = "_ALL_ASIDE"  # Until this is in the folder aside, what is still in the target belongs to the old result.
_OUR_NAMES = re.compile(r"part-\d{5}(-[0-9a-f]{8}.*\.parquet)?|_SUCCESS|_MFSPARK|(model|pairs|\d{10})\.json")
_ABANDONED_SECONDS = 24 * 3600


def check_output(target: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> None:
    """Refuse, before any work, an output that can't or mustn't be written."""
    for source in inputs:
        if target.holds(source) or (source.holds(target) and source.is_folder()):
            raise InputError(f"The output {target} overlaps the input {source}. Choose another --output.")
    if isinstance(target, Local) and os.path.ismount(target.path):
        raise InputError(f"The output {target} is a mount point, which can't be replaced whole. Name a folder in it.")
    target.parent.require_writable("--output")
    current = readable(target)
    if current.exists() and not current.is_folder():
        raise InputError(f"The output {target} is a file. Choose another --output.")
    found = {name for name in current.children() if not is_ignorable(current / name)}
    if found and not overwrite:
        raise InputError(f"The output {target} is not empty. Choose another --output, or give --overwrite.")
    if foreign := _foreign_files(current, found, _manifest(current, target)):
        raise InputError(
            f"{target} holds {foreign[0]!r}, which mfspark didn't write, so --overwrite won't delete it. "
            "Choose another --output, or empty it yourself."
        )


def readable(target: Location) -> Location:
    """The target, or the result that it was about to replace when its writer died."""
    return _aside(target) if not _sealed(target) and _sealed(_aside(target)) else target


@contextmanager
def replacing(target: Location, overwrite: bool, model: bytes | None = None) -> Iterator[Location]:
    """Yield a folder to fill, then put it at `target` and seal it: with `model` as its model.json, if given."""
    check_output(target, overwrite)
    _recover(target)
    staging = target.parent / f"{_staging_prefix(target)}{uuid.uuid4().hex}"
    try:
        if target.exists():  # Before anything is in it, so that a private output is never open to others.
            staging.make_like(target)
        yield staging
        (staging / _SUCCESS).delete()
        (staging / _MANIFEST).write(json.dumps(list(staging.files())).encode())
        check_output(target, overwrite)
        for name in (name for name in target.children() if is_report(target / name)):
            (staging / name).write((target / name).read())
        if _sealed(target):
            _put_aside(target)
        target.delete()
        _move(staging, target, first=(_MANIFEST,))
        (target / (_SUCCESS if model is None else MODEL_FILE)).write(model or b"")
    finally:
        staging.delete()
        _recover(target)


def is_report(file: Location) -> bool:
    """Whether a file is a --report."""
    status = file.status()
    return status is not None and not status.is_folder and file.name[0] != "." and file.starts_with(REPORT_START)


def is_ignorable(entry: Location) -> bool:
    """Whether an entry leaves its folder as good as empty. Some S3 servers list emptied folders for a while."""
    gone = not entry.renames_folders and (entry.is_folder() or not entry.exists()) and not any(entry.files())
    return _is_hidden(entry.name) or gone or is_report(entry)


def _put_aside(target: Location) -> None:
    if target.exists():
        _move(target, _aside(target), first=_SEALS)
    (_aside(target) / _ALL_ASIDE).write(b"")


def _move(source: Location, target: Location, first: tuple[str, ...]) -> None:
    """Move a folder. Where that takes many steps, the files named go `first`, and a move cut short can be run again."""
    if source.renames_folders and not target.exists():
        source.rename(target)
        return
    for name in sorted(source.files(), key=lambda name: (name not in first, name in _SEALS)):
        (target / name).delete()
        (source / name).rename(target / name)


def _recover(target: Location) -> None:
    aside = _aside(target)
    if readable(target).path == aside.path:
        if not (aside / _ALL_ASIDE).exists():
            _put_aside(target)
        target.delete()
        (aside / _ALL_ASIDE).delete()
        _move(aside, target, first=())
    if aside.exists():
        for name in _SEALS:  # Unsealed first, so that a half-deleted folder is never taken for a result.
            (aside / name).delete()
        aside.delete()
    for name, status in target.parent.children().items():
        if name.startswith(_staging_prefix(target)) and 0 < status.modified < time.time() - _ABANDONED_SECONDS:
            (target.parent / name).delete()


def _manifest(*folders: Location) -> set[str]:
    """The paths that mfspark wrote in an output."""
    manifest = next((folder / _MANIFEST for folder in folders if (folder / _MANIFEST).exists()), None)
    return {_MANIFEST, _ALL_ASIDE, *_SEALS, *json.loads(manifest.read())} if manifest else set()


def _foreign_files(output: Location, names: set[str], ours: set[str]) -> list[str]:
    """The files at any depth under these names that are not ours, and the folders that hold none of ours."""
    foreign = []
    for name in sorted(names):
        paths = [f"{name}/{rest}" for rest in (output / name).files() if not _is_hidden(posixpath.basename(rest))]
        if name in ours:  # The manifests of 0.1 list folders only, whose files are then told by their names.
            foreign += [path for path in paths if not _OUR_NAMES.fullmatch(posixpath.basename(path))]
        elif paths or not any(path.startswith(f"{name}/") for path in ours):
            foreign += [path for path in paths or [name] if path not in ours]
    return foreign


def _is_hidden(name: str) -> bool:
    """Whether a file is one that Hadoop, macOS or a cut-short write leaves behind."""
    return name == ".DS_Store" or (name.startswith(".") and name.endswith((".crc", ".tmp")))


def _sealed(folder: Location) -> bool:
    return any((folder / name).exists() for name in _SEALS)


def _aside(target: Location) -> Location:
    return target.parent / f".{target.name}.replaced"


def _staging_prefix(target: Location) -> str:
    return f".{target.name}.staging-"
