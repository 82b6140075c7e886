"""Parquet row groups that a task reads by itself, giving the rows that Spark's reader would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mfspark.errors import InputError
from mfspark.io import schemas
from mfspark.io.table import BATCH_BYTES, Piece

_PIECES_A_FILE = 16
_ROWS_OF_WIDE_BATCH = 1024


def row_groups(path: str, footer: pq.FileMetaData, schema: pa.Schema, partition: dict[str, Any]) -> list[Piece]:
    """Many small groups go together, since each piece parses the whole footer again."""
    groups = map(footer.row_group, range(footer.num_row_groups))
    sizes = {index: _stored_size(group) for index, group in enumerate(groups) if group.num_rows}
    least = min(BATCH_BYTES, sum(sizes.values()) // _PIECES_A_FILE)
    runs, filled = list[list[int]](), least
    for index, size in sizes.items():
        if filled >= least:
            runs.append([])
            filled = 0
        runs[-1].append(index)
        filled += size
    return [_RowGroups(path, run, sum(sizes[index] for index in run), schema, partition) for run in runs]


def _stored_size(group: pq.RowGroupMetaData) -> int:
    return max(group.total_byte_size, 12 * group.num_rows)


def _group_batches(file: pq.ParquetFile, index: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    group = file.metadata.row_group(index)
    # Repeated values, such as zeros, take next to no room until they are decoded.
    size = max(_stored_size(group), 4 * sum(group.column(n).num_values for n in range(group.num_columns)))
    # Each column of each batch has a fixed cost, which a table of thousands of columns must spread over more rows.
    step = max(1, BATCH_BYTES * group.num_rows // size, min(len(columns) // 4, _ROWS_OF_WIDE_BATCH))
    return file.iter_batches(step, [index], columns, use_threads=False)


@dataclass(frozen=True)
class _RowGroups:
    path: str
    indices: list[int]
    size: int
    schema: pa.Schema
    partition: dict[str, Any]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(self.schema.field, columns))
        try:
            # Arrow would hold a whole row group in memory before it decodes any of it.
            with pq.ParquetFile(
                self.path, coerce_int96_timestamp_unit="us", buffer_size=1 << 16, pre_buffer=False
            ) as file:
                stored = set(file.schema_arrow.names) - set(self.partition)
                names = [name for name in columns if name in stored]
                for batch in (own for index in self.indices for own in _group_batches(file, index, names)):
                    if batch.schema == wanted:
                        yield batch.replace_schema_metadata()
                    else:
                        yield pa.RecordBatch.from_arrays([self._column(batch, field) for field in wanted], columns)
        except (OSError, pa.ArrowInvalid) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"Can't read {self.path} ({cause}). Write the file again, or remove it.") from None

    def _column(self, batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        kind, place = field.type, schemas.place_of(batch.schema, field.name)
        if place is None:
            return pa.repeat(pa.scalar(self.partition.get(field.name), kind), len(batch))
        stored = batch.column(place)
        return stored if stored.type == kind else stored.cast(kind, safe=not pa.types.is_timestamp(kind))
