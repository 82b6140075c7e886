"""What all models share: a report of their fit, and saving."""

import os
from abc import ABC, abstractmethod
from typing import Any

from pyspark.sql import SparkSession

from mfspark.blocks.results import write_table
from mfspark.io.locations import Location, locate
from mfspark.io.models import encode
from mfspark.io.outputs import replacing
from mfspark.io.table import Table


class Model(ABC):
    settings: dict[str, Any]
    """The options of the fit, with a number for each one that a search chose."""
    report: dict[str, Any]
    """The fit's figures, as in the job's --report."""
    version: str | None = None
    """The id of the store's version that this was loaded from."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """als, pca or svd."""

    @property
    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """By the name of their folder."""

    @abstractmethod
    def document(self) -> dict[str, Any]:
        """The content of model.json."""

    @property
    def spark(self) -> SparkSession:
        return next(iter(self.tables.values())).spark

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model folder. It appears whole or not at all; `overwrite` replaces only mfspark's own output."""
        with replacing(locate(self.spark, path), overwrite, encode(self.document())) as folder:
            self.write_tables(folder)

    def write_tables(self, folder: Location) -> None:
        for name, table in self.tables.items():
            write_table(table, folder / name)
