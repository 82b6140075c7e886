"""What all models share: a report of their fit, and saving."""

import os
from abc import ABC, abstractmethod

from pyspark.sql import SparkSession

from mfspark.api.public import errors_name_keywords
from mfspark.engines.writing import write_table
from mfspark.io.listing import DataFile
from mfspark.io.parquet import open_parquet
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.storage.locations import Location
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.models import ModelFolder, encode
from mfspark.storage.outputs import MODEL_FILE, replacing


class Model(ABC):
    """A fitted or loaded model of any kind."""

    settings: Json
    """The options of the fit, with a number for each one that a search chose."""
    report: Json
    """The fit's figures, as in the job's --report."""
    version: str | None = None
    """The id of the store's version that this was loaded from."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """The job that fits such a model: als, pca or svd."""

    @property
    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """The model's tables, by the names of their folders."""

    @abstractmethod
    def document(self) -> Json:
        """The content of model.json."""

    @property
    def spark(self) -> SparkSession:
        """The session that the model's tables belong to."""
        return next(iter(self.tables.values())).spark

    @errors_name_keywords()
    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model folder. It appears whole or not at all; `overwrite` replaces only mfspark's own output."""
        with replacing(locate(self.spark, path), overwrite, encode(self.document())) as folder:
            self._write_tables(folder)

    def write_into(self, folder: Location) -> None:
        """Write the model into a new folder that nobody reads yet, with model.json last."""
        self._write_tables(folder)
        (folder / MODEL_FILE).write(encode(self.document()))

    def _write_tables(self, folder: Location) -> None:
        for name, table in self.tables.items():
            write_table(table, folder / name)


def open_model_table(spark: SparkSession, folder: ModelFolder, name: str, rows: int) -> Table:
    """One of a saved model's tables, which must have this many rows."""
    files = [DataFile(file, {}) for file in folder.files(name)]
    table = open_parquet(spark, files)
    folder.require_rows(name, table.rows or 0, rows)
    return table
