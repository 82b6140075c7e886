"""Listing, rolling back and pruning a store's versions."""

import datetime as dt
import os

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from mfspark.api.public import errors_name_keywords
from mfspark.errors import InputError
from mfspark.io.session import require_classic
from mfspark.json_types import Json
from mfspark.options.stores import Publishing
from mfspark.progress import log
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.models import ModelFolder
from mfspark.storage.store import Commit, Store, now


@errors_name_keywords()
def versions(spark: SparkSession, store: str | os.PathLike[str], rollback: str | bool = False) -> Json:
    """A store's `current` model folder and its `versions`, oldest first.

    `rollback` first makes the named version current, or with True the one that the current version replaced.
    """
    require_classic(spark)
    place = Store(locate(spark, store))
    commit = place.latest()
    current = place.resolve(commit, None)
    if rollback:
        parent = (commit.entry(current) or {}).get("parent")
        if rollback is True and not commit.entry(parent):
            raise InputError(f"No version before {current} is left in the store. Name one with --rollback ID.")
        current = place.resolve(commit, parent if rollback is True else str(rollback))
        ModelFolder.open(place.folder(current))
        commit = commit.then("rollback", current=current)
        if not place.append(commit):
            raise InputError("Another run changed the store in the meantime. Look at its versions, and try again.")
        log.info("Rolled back to %s", current)
    listed = [
        {**entry, "path": str(place.folder(entry["id"])), "current": entry["id"] == current}
        for entry in commit.versions
    ]
    return {"current": str(place.folder(current)), "version": current, "versions": listed}


def retained(records: list[Json], settings: Publishing) -> list[Json]:
    """The records to keep. The last, about to be current, and the one that a rollback would restore always stay."""
    protected = records[-1]["id"], records[-1]["parent"]
    oldest = "" if settings.keep_days is None else (now() - dt.timedelta(days=settings.keep_days)).isoformat()
    recent = [record["id"] for record in records[-settings.keep :] if record["created"] > oldest]
    return [record for record in records if record["id"] in protected or record["id"] in recent]


def tidy(store: Store, commit: Commit) -> list[str]:
    """Delete the folders that a commit doesn't list, as far as that can be done now, and return their names."""
    try:
        return store.sweep(commit)
    except (OSError, Py4JError) as error:
        log.warning(
            "The version is published, but old ones could not all be deleted; the next run will retry. %s", error
        )
        return []
