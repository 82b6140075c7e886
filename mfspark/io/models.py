"""Model folders: model.json and Parquet tables. Nothing in them is ever executed or unpickled."""

import json
from dataclasses import dataclass
from typing import Any

from pyspark.sql import SparkSession

from mfspark.errors import InputError
from mfspark.io.listing import data_files
from mfspark.io.locations import Location
from mfspark.io.outputs import MODEL_FILE, readable
from mfspark.io.parquet import open_parquet
from mfspark.io.store import Store
from mfspark.io.table import Table

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelFolder:
    spark: SparkSession
    place: Location
    document: dict[str, Any]
    version: str | None = None
    """Its id, if it is in a store."""

    @classmethod
    def open(cls, spark: SparkSession, place: Location, version: str | None = None) -> "ModelFolder":
        """A model folder, or a version of a store."""
        if (store := Store(place)).exists():
            version = store.resolve(store.latest(), version)
            place = store.folder(version)
        elif version is not None:
            raise InputError(f"{place} is not a store, so it has no versions. Drop --model-version.")
        place = readable(place)
        if is_mllib(place):
            raise InputError(f"{place} is a model of Spark MLlib. Convert it first: mfspark convert --to mfspark.")
        if not (place / MODEL_FILE).exists():
            fault = (
                f"has no {MODEL_FILE}, so it is not a model or its run never finished"
                if place.exists()
                else "is absent"
            )
            raise InputError(f"{place} {fault}. Check the path, or train again.")
        try:
            document = json.loads((place / MODEL_FILE).read())
            newer = document["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{place / MODEL_FILE} is damaged. Restore the model, or train again.") from None
        if newer:
            raise InputError(
                f"{place} has format {document['format_version']}, from a newer mfspark; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade mfspark."
            )
        return cls(spark, place, document, version)

    def table(self, name: str, rows: int) -> Table:
        files = data_files(self.place / name)
        table = open_parquet(self.spark, files) if files else None
        if table is None or table.rows != rows:
            found = table.rows if table else 0
            raise InputError(
                f"{self.place} is incomplete: {name} has {found:,} of {rows:,} rows. Restore it, or train again."
            )
        return table


def is_mllib(place: Location) -> bool:
    return (place / "itemFactors").is_folder() and (place / "metadata").is_folder()


def encode(document: dict[str, Any]) -> bytes:
    """One line for each entry: readable, without a line for every number of a matrix."""
    entries = {"format_version": FORMAT_VERSION, **document}.items()
    lines = [f" {json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in entries]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()
