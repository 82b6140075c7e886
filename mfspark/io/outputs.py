"""Putting a result in place whole, without ever losing what was there.

A result is built in a hidden sibling folder. To replace an old one, that is renamed aside, the new one is
renamed in and sealed, and only then is the old one deleted. After a crash in between, `readable` finds
the old result and the next writer puts it back.
"""

import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mfspark.errors import InputError
from mfspark.io.locations import Local, Location

MODEL_FILE = "model.json"
REPORT_START = b'{\n  "status": '
_SUCCESS = "_SUCCESS"
_MANIFEST = "_MFSPARK"
_ABANDONED_SECONDS = 24 * 3600


def check_output(target: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> None:
    """Refuse, before any work, an output that can't or mustn't be written."""
    for source in inputs:
        if target.holds(source) or (source.holds(target) and source.is_folder()):
            raise InputError(f"The output {target} overlaps the input {source}. Choose another --output.")
    if isinstance(target, Local):
        _check_writable(target)
    current = readable(target)
    found = {name for name in current.children() if not _is_litter(name) and not is_report(current / name)}
    if current.exists() and not current.is_folder():
        raise InputError(f"The output {target} is a file. Choose another --output.")
    if found and not overwrite:
        raise InputError(f"The output {target} is not empty. Choose another --output, or give --overwrite.")
    if foreign := sorted(found - _own_names(current)):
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
    staging, aside = target.parent / f"{_staging_prefix(target)}{uuid.uuid4().hex}", _aside(target)
    try:
        yield staging
        (staging / _SUCCESS).delete()
        (staging / _MANIFEST).write(json.dumps(list(staging.children())).encode())
        check_output(target, overwrite)
        if _sealed(target):
            target.rename(aside)
        target.delete()
        staging.rename(target)
        (target / (_SUCCESS if model is None else MODEL_FILE)).write(model or b"")
    finally:
        staging.delete()
        _recover(target)


def is_report(file: Location) -> bool:
    """Whether a file is an earlier --report, which may be replaced."""
    status = file.status()
    if status is None or status.is_folder:
        return False
    with file.open() as content:
        return content.read(len(REPORT_START)) == REPORT_START


def _recover(target: Location) -> None:
    aside = _aside(target)
    if readable(target).path == aside.path:
        target.delete()
        aside.rename(target)
    elif aside.exists():
        # Unsealed first, so that a half-deleted folder is never taken for a result.
        (aside / MODEL_FILE).delete()
        (aside / _SUCCESS).delete()
        aside.delete()
    for name, status in target.parent.children().items():
        if name.startswith(_staging_prefix(target)) and 0 < status.modified < time.time() - _ABANDONED_SECONDS:
            (target.parent / name).delete()


def _check_writable(target: Local) -> None:
    if os.path.ismount(target.path):
        raise InputError(f"The output {target} is a mount point, which can't be replaced whole. Name a folder in it.")
    above = next(folder for folder in target.ancestors() if folder.exists())
    if not above.is_folder() or not os.access(above.path, os.W_OK):
        raise InputError(f"Can't create {target}: {above} is not a writable folder. Choose another --output.")


def _own_names(folder: Location) -> set[str]:
    manifest = folder / _MANIFEST
    return {_MANIFEST, _SUCCESS, MODEL_FILE, *json.loads(manifest.read())} if manifest.exists() else set()


def _is_litter(name: str) -> bool:
    return name == ".DS_Store" or (name.startswith(".") and name.endswith((".crc", ".tmp")))


def _sealed(folder: Location) -> bool:
    return (folder / MODEL_FILE).exists() or (folder / _SUCCESS).exists()


def _aside(target: Location) -> Location:
    return target.parent / f".{target.name}.replaced"


def _staging_prefix(target: Location) -> str:
    return f".{target.name}.staging-"
