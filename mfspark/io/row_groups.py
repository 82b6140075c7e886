"""Parquet row groups that a task reads by itself, giving the rows that Spark's reader would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mfspark.errors import InputError
from mfspark.io import schemas
from mfspark.io.columns import POSITION
from mfspark.io.table import BATCH_BYTES, Piece
from mfspark.storage.locations import Local, Location

_PIECES_A_FILE = 16
_ROWS_OF_WIDE_BATCH = 1024
_PROBED_ROWS = 256


def row_groups(
    file: Location, footer: pq.FileMetaData, schema: pa.Schema, partition: dict[str, pa.Scalar], first: int = 0
) -> list[Piece]:
    """A file's pieces; `first` is the position of its first row. Small groups go together to share the footer."""
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    firsts = list(accumulate((group.num_rows for group in groups), initial=first))
    sizes = {index: _stored_size(group) for index, group in enumerate(groups) if group.num_rows}
    least = min(BATCH_BYTES, sum(sizes.values()) // _PIECES_A_FILE)
    runs, filled = list[list[int]](), least
    for index, size in sizes.items():
        if filled >= least:
            runs.append([])
            filled = 0
        runs[-1].append(index)
        filled += size
    return [_RowGroups(file, run, firsts[run[0]], sum(map(sizes.__getitem__, run)), schema, partition) for run in runs]


def _stored_size(group: pq.RowGroupMetaData) -> int:
    return max(group.total_byte_size, 12 * group.num_rows)


def _group_batches(file: pq.ParquetFile, index: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    group = file.metadata.row_group(index)
    chunks = list(map(group.column, range(group.num_columns)))
    # Repeated values, such as zeros or long ids, take next to no room until they are decoded.
    size = max(_stored_size(group), 4 * sum(chunk.num_values for chunk in chunks))
    texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"} & set(columns)
    if texts and group.num_rows > 16 * _PROBED_ROWS:
        probe = next(file.iter_batches(_PROBED_ROWS, [index], list(texts), use_threads=False))
        decoded = sum(schemas.conformed(column, schemas.as_spark_reads(column.type)).nbytes for column in probe.columns)
        size = max(size, decoded * group.num_rows // len(probe))
    # Each column of each batch has a fixed cost, which a table of thousands of columns must spread over more rows.
    step = max(1, BATCH_BYTES * group.num_rows // size, min(len(columns) // 4, _ROWS_OF_WIDE_BATCH))
    return file.iter_batches(step, [index], columns, use_threads=False)


@dataclass(frozen=True)
class _RowGroups:
    file: Location
    indices: list[int]
    first: int
    size: int
    schema: pa.Schema
    partition: dict[str, pa.Scalar]
    is_file = True

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        wanted, first = pa.schema(map(self.schema.field, columns)), self.first
        try:
            with pq.ParquetFile(
                self.file.path if isinstance(self.file, Local) else self.file.open(),
                coerce_int96_timestamp_unit="us",
                buffer_size=1 << 16,
                pre_buffer=False,  # Arrow would hold a whole row group in memory before it decodes any of it.
                page_checksum_verification=True,
            ) as file:
                stored = set(file.schema_arrow.names) - set(self.partition)
                names = [name for name in columns if name in stored]
                for batch in (batch for index in self.indices for batch in _group_batches(file, index, names)):
                    if batch.schema == wanted:
                        yield batch.replace_schema_metadata()
                    else:
                        yield pa.record_batch([self._column(batch, field, first) for field in wanted], list(columns))
                    first += len(batch)
        except (OSError, pa.ArrowInvalid) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"Can't read {self.file} ({cause}). Write the file again, or remove it.") from None

    def _column(self, batch: pa.RecordBatch, field: pa.Field, first: int) -> pa.Array:
        if field.name == POSITION:
            return pa.array(np.arange(first, first + len(batch)))
        if (place := schemas.place_of(batch.schema, field.name)) is None:
            return pa.repeat(self.partition.get(field.name, pa.scalar(None, field.type)), len(batch))
        return schemas.conformed(batch.column(place), field.type)
