"""Parquet row groups that a task reads by itself, giving the rows that Spark's reader would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mfspark.errors import InputError
from mfspark.io.table import BATCH_BYTES, Piece


def row_groups(path: str, footer: pq.FileMetaData, schema: pa.Schema, partition: dict[str, Any]) -> list[Piece]:
    groups = (footer.row_group(n) for n in range(footer.num_row_groups))
    return [
        _RowGroup(path, n, group.num_rows, max(group.total_byte_size, 12 * group.num_rows), schema, partition)
        for n, group in enumerate(groups)
        if group.num_rows
    ]


@dataclass(frozen=True)
class _RowGroup:
    path: str
    index: int
    rows: int
    size: int
    schema: pa.Schema
    partition: dict[str, Any]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        try:
            with pq.ParquetFile(self.path, coerce_int96_timestamp_unit="us", buffer_size=1 << 20) as file:
                stored = [name for name in columns if name in file.schema_arrow.names and name not in self.partition]
                step = max(1, BATCH_BYTES * self.rows // self.size)
                for batch in file.iter_batches(step, [self.index], stored, use_threads=False):
                    yield pa.RecordBatch.from_arrays([self._column(batch, name) for name in columns], columns)
        except (OSError, pa.ArrowInvalid) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"Can't read {self.path} ({cause}). Write the file again, or remove it.") from None

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        kind = self.schema.field(name).type
        if name not in batch.schema.names:
            return pa.repeat(pa.scalar(self.partition.get(name), kind), len(batch))
        stored = batch.column(name)
        return stored if stored.type == kind else stored.cast(kind, safe=not pa.types.is_timestamp(kind))
