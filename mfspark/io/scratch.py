"""Tables of rows that we made: Parquet files in Spark's scratch folder, or packed Arrow bytes."""

import shutil
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from mfspark.io import schemas
from mfspark.io.row_groups import row_groups
from mfspark.io.session import scratch_folder, shares_disk
from mfspark.io.table import BATCH_BYTES, Table
from mfspark.storage.locations import Local


def table_of_rows(spark: SparkSession, rows: pa.Table) -> Table:
    """A table of rows that the driver holds."""
    step = max(1, BATCH_BYTES * len(rows) // max(1, rows.nbytes))
    schema = rows.schema
    if shares_disk(spark):
        folder = scratch_folder()
        return table_of_files(spark, schema, folder, [write_file(folder / "0", schema, rows.to_batches(step))])
    packed = [pack(rows.slice(start, step)) for start in range(0, len(rows), step)]

    def make_frame() -> DataFrame:
        return unpacked_frame(spark.createDataFrame([(part,) for part in packed], "packed binary"), schema)

    return Table(spark, schema, make_frame, [_Packed(part) for part in packed], rows=len(rows))


def table_of_files(spark: SparkSession, schema: pa.Schema, folder: Path, files: Sequence[Path]) -> Table:
    """A table of Parquet files that we wrote to a scratch folder, which the table now owns."""
    footers = {file: pq.read_metadata(file) for file in files}
    pieces = [piece for file, footer in footers.items() for piece in row_groups(Local(file), footer, schema, {})]
    uris = [f"file:{file}" for file in files]
    table = Table(spark, schema, lambda: spark.read.schema(schemas.to_spark(schema)).parquet(*uris), pieces, files)
    table.rows = sum(footer.num_rows for footer in footers.values())
    table.discard = weakref.finalize(table, shutil.rmtree, folder, ignore_errors=True)
    return table


def write_file(stem: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch | pa.Table]) -> Path:
    """Write Arrow batches or tables as one Parquet file, whose path is the stem with .parquet."""
    write_parquet(path := stem.with_name(stem.name + ".parquet"), schema, batches)
    return path


def write_parquet(sink: Path | pa.NativeFile, schema: pa.Schema, batches: Iterable[pa.RecordBatch | pa.Table]) -> None:
    """Write row groups of about BATCH_BYTES or more, with a checksum on each page."""
    waiting = []
    # Factors neither repeat nor compress, and trying takes most of the time.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    codecs = dict.fromkeys(flat, "snappy") or "none"
    with pq.ParquetWriter(
        sink, schema, use_dictionary=flat, compression=codecs, write_statistics=flat, write_page_checksum=True
    ) as writer:
        for batch in batches:
            waiting.append(pa.table(batch).cast(schema))
            if sum(part.nbytes for part in waiting) >= BATCH_BYTES:
                writer.write_table(pa.concat_tables(waiting))
                waiting.clear()
        if waiting:
            writer.write_table(pa.concat_tables(waiting))


def pack(rows: pa.Table) -> bytes:
    """Rows as the bytes of an Arrow stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def unpacked_frame(packed: DataFrame, schema: pa.Schema) -> DataFrame:
    """The rows inside a DataFrame of `pack`ed tables."""

    def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for part in batch.column(0):
                yield from pa.ipc.open_stream(part.as_buffer())

    return packed.mapInArrow(unpack, schemas.to_spark(schema))


@dataclass(frozen=True)
class _Packed:
    content: bytes
    is_file = False

    @property
    def size(self) -> int:
        return len(self.content)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (batch.select(columns) for batch in pa.ipc.open_stream(self.content))
