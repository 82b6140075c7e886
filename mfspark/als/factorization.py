"""A finished ALS model as plain data."""

from dataclasses import dataclass

import pyarrow as pa

from mfspark.io.table import Table
from mfspark.scoring.metadata import AlsMetadata


@dataclass(frozen=True)
class Factorization:
    """A model's metadata, and its tables of user and item factors."""

    metadata: AlsMetadata
    tables: tuple[Table, Table]
    neighbours: Table | None = None
    """The columns id, neighbour and weight, if the model's lists use them."""

    def id_type(self, side: int) -> pa.DataType:
        """The type of the user or item ids."""
        return self.tables[side].type_of("id")
