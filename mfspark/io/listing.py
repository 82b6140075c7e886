"""Which files make up a table, and the columns that their partition folders add."""

import datetime as dt
import json
import re
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from mfspark.errors import InputError
from mfspark.progress import log
from mfspark.storage.locations import Location

_MARKERS = ("_started_", "_committed_")


class DataFile(NamedTuple):
    """One file of a table."""

    place: Location
    partition: dict[str, str | None]
    """The column values that its folders name."""


def data_files(place: Location, partition: dict[str, str | None] | None = None) -> list[DataFile]:
    """The files under a folder that belong to its table, in the order of their names."""
    partition, found, children = partition or {}, [], place.children()
    uncommitted = uncommitted_in(place, list(children))
    for name, status in children.items():
        key, is_partition, value = name.partition("=")
        hidden = name.startswith(".") or (name.startswith("_") and not is_partition) or name.endswith("._COPYING_")
        if hidden or name in uncommitted:
            continue
        if not status.is_folder:
            found.append(DataFile(place / name, partition))
        elif is_partition:
            named = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            found += data_files(place / name, {**partition, unquote(key): named})
        else:
            raise InputError(
                f"{place} holds the folder {name!r}, which is no partition. Name one folder, or use a glob."
            )
    return found


def uncommitted_in(folder: Location, names: list[str]) -> set[str]:
    """The files that Databricks' commit markers say are unfinished or replaced."""
    started, committed = ({name.removeprefix(mark) for name in names if name.startswith(mark)} for mark in _MARKERS)
    added, removed = dict[str, set[str]](), set[str]()
    for transaction in committed:
        try:
            changes = json.loads((folder / f"_committed_{transaction}").read())
            added[transaction] = set(changes["added"])
            removed.update(changes["removed"])
        except (ValueError, KeyError, TypeError):
            continue  # A marker that is still being written commits nothing.
    for name in names:
        writer = re.search(r"-tid-(\d+)-", name)
        if writer and (writer[1] in started or writer[1] in added) and name not in added.get(writer[1], ()):
            removed.add(name)
    if skipped := removed & set(names):
        log.warning("Skipped %d file(s) in %s that Databricks left uncommitted or replaced", len(skipped), folder)
    return skipped


def partition_types(files: list[DataFile]) -> dict[str, pa.DataType]:
    """Each partition column's type. Spark's own guess would turn the id 007 into 7."""
    if len({tuple(file.partition) for file in files}) > 1:
        raise InputError("The input's files are partitioned by different columns. Read one layout at a time.")
    types = {}
    for name in files[0].partition:
        values = {text for file in files if (text := file.partition[name]) is not None}
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in values):
            types[name] = pa.int64()
        else:
            types[name] = pa.date32() if all(map(_is_date, values)) else pa.string()
    return types


def partition_values(file: DataFile, types: dict[str, pa.DataType]) -> dict[str, pa.Scalar]:
    """A file's partition values in their columns' types."""
    return {name: pa.scalar(text, pa.string()).cast(types[name]) for name, text in file.partition.items()}


def _is_date(text: str) -> bool:
    try:
        return dt.date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False
