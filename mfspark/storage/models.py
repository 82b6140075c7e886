"""Model folders: model.json and Parquet tables. Nothing in them is ever executed or unpickled."""

import json
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from mfspark.errors import InputError
from mfspark.json_types import Json
from mfspark.storage.locations import Location
from mfspark.storage.outputs import MODEL_FILE, readable
from mfspark.storage.store import Store

FORMAT_VERSION = 2


@dataclass(frozen=True)
class ModelFolder:
    """A saved model, and the `document` in its model.json."""

    place: Location
    document: Json
    version: str | None = None
    """The version's id, if the model is in a store."""

    @classmethod
    def open(cls, place: Location, version: str | None = None) -> "ModelFolder":
        """Open a model folder, or a version of a store."""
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
        return cls(place, document, version)

    def files(self, name: str) -> list[Location]:
        """The Parquet files of one of the model's tables."""
        files = [self.place / name / child for child in (self.place / name).children() if child[0] not in "._"]
        if not files:
            raise InputError(f"{self.place} is incomplete: it has no {name}. Restore it, or train again.")
        return files

    def read(self, name: str, rows: int) -> pa.Table:
        """A whole table, which must have this many rows, without Spark."""
        try:
            files = (pa.py_buffer(file.read()) for file in self.files(name))
            table = pa.concat_tables(pq.ParquetFile(file, page_checksum_verification=True).read() for file in files)
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"Can't read {self.place / name} ({error}). Restore it, or train again.") from None
        self.require_rows(name, len(table), rows)
        return table

    def require_rows(self, name: str, found: int, rows: int) -> None:
        """Refuse a table that has lost or gained rows."""
        if found != rows:
            raise InputError(
                f"{self.place} is incomplete: {name} has {found:,} of {rows:,} rows. Restore it, or train again."
            )


def is_mllib(place: Location) -> bool:
    """Whether a folder is an ALSModel that Spark MLlib saved."""
    return (place / "itemFactors").is_folder() and (place / "metadata").is_folder()


def encode(document: Json) -> bytes:
    """A model.json with one line for each entry: readable, without a line for every number of a matrix."""
    entries = {"format_version": FORMAT_VERSION, **document}.items()
    lines = [f" {json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in entries]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()
