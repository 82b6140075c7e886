"""A table that Spark can always read, and that tasks read themselves where that gives the same rows."""

import dataclasses
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import StructType

from mfspark.errors import InputError
from mfspark.io import schemas
from mfspark.io.session import require_classic, scratch_folder, shares_disk

BATCH_BYTES = 16 << 20

Change = Callable[[pa.RecordBatch], Iterable[pa.RecordBatch]]


class Piece(Protocol):
    """A part of a table that one task can read by itself."""

    @property
    def size(self) -> int:
        """Roughly its bytes in memory."""

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]: ...


@dataclass(eq=False)
class Table:
    spark: SparkSession
    schema: pa.Schema
    make_frame: Callable[[], DataFrame]
    """Deferred, because starting Spark SQL takes longer than a small job."""
    pieces: Sequence[Piece] | None = None
    files: Sequence[Path] = ()
    """The driver's files that hold exactly these rows in this schema, and so can be copied as they are."""
    rows: int | None = None
    """Where that is known without reading them."""
    from_text: bool = False
    headerless: bool = False
    discard: Any = None
    """Frees what backs this table, when it is collected."""

    @classmethod
    def of(cls, source: "DataFrame | Table") -> "Table":
        if isinstance(source, Table):
            return source
        if not hasattr(source, "sparkSession"):
            raise InputError(f"Expected a Spark DataFrame, not {type(source).__name__}; use spark.createDataFrame.")
        require_classic(source.sparkSession)
        return cls(source.sparkSession, schemas.to_arrow(source.schema), lambda: source)

    @property
    def names(self) -> list[str]:
        return list(self.schema.names)

    def type_of(self, name: str) -> pa.DataType:
        return self.schema.field(name).type

    @cached_property
    def frame(self) -> DataFrame:
        # DataFrames derived from this one don't refer to it, so from now on the data lives as long as the session.
        if self.discard:
            self.discard.detach()
        return self.make_frame()

    def derived(self, frame: DataFrame) -> "Table":
        return dataclasses.replace(Table.of(frame), from_text=self.from_text, headerless=self.headerless)

    def select(self, names: Sequence[str]) -> "Table":
        schema = pa.schema([self.schema.field(name) for name in names])
        narrowed = dataclasses.replace(self, schema=schema, files=(), discard=None)
        narrowed.make_frame = lambda: self.frame.select(*map(column, names))
        return narrowed

    def filter(self, wanted: Callable[[pa.RecordBatch], Any]) -> "Table":
        """The rows for which `wanted` gives true."""
        return self._mapped(pa.schema([]), lambda batch: [batch.filter(wanted(batch))])

    def with_columns(
        self, added: pa.Schema, compute: Callable[[pa.RecordBatch], list[pa.Array]], row_bytes: int = 8
    ) -> "Table":
        """Every row, with new columns of about `row_bytes` that `compute` derives from each batch."""
        if clash := [name for name in self.names if name.lower() in map(str.lower, added.names)]:
            raise InputError(f"The input already has a column {clash[0]!r}, which the output adds. Rename or drop it.")
        names, step = [*self.names, *added.names], max(1, BATCH_BYTES // row_bytes)

        def extend(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
            for part in (batch.slice(lo, step) for lo in range(0, len(batch), step)):
                yield pa.RecordBatch.from_arrays([*part.columns, *compute(part)], names)

        return self._mapped(added, extend)

    def _mapped(self, added: pa.Schema, change: Change) -> "Table":
        names = self.names

        def make_frame() -> DataFrame:
            schema = StructType([*self.frame.schema.fields, *schemas.to_spark(added).fields])
            plain = self.frame.toDF(*(f"c{n}" for n in range(len(names))))  # mapInArrow can't take dots in names.
            return plain.mapInArrow(
                lambda batches: (new for old in batches for new in change(old.rename_columns(names))), schema
            )

        # Only Spark's writer marks a struct as an ML vector.
        direct = (
            self.pieces is not None and shares_disk(self.spark) and not any(map(pa.types.is_struct, self.schema.types))
        )
        pieces = [_Mapped(piece, names, change) for piece in self.pieces or ()] if direct else None
        return Table(self.spark, pa.schema([*self.schema, *added]), make_frame, pieces)


def column(name: str) -> Column:
    """The column of exactly this name, dots and backticks included."""
    return functions.col("`" + name.replace("`", "``") + "`")


def table_of_rows(spark: SparkSession, rows: pa.Table) -> Table:
    """Rows that the driver holds."""
    step = max(1, BATCH_BYTES * len(rows) // max(1, rows.nbytes))
    folder = scratch_folder()
    table = table_of_files(spark, rows.schema, folder, [write_file(folder / "0", rows.schema, rows.to_batches(step))])
    if not shares_disk(spark):
        packed = [pack(rows.slice(start, step)) for start in range(0, len(rows), step)]
        parts, schema = [(part,) for part in packed], rows.schema
        table.pieces = [_Packed(part) for part in packed]
        table.make_frame = lambda: unpacked_frame(spark.createDataFrame(parts, "packed binary"), schema)
    return table


def table_of_files(spark: SparkSession, schema: pa.Schema, folder: Path, files: Sequence[Path]) -> Table:
    """Parquet files that we wrote to a scratch folder, which the table now owns."""
    footers = {file: pq.read_metadata(file) for file in files}
    pieces = [piece for file, footer in footers.items() for piece in row_groups(str(file), footer, schema, {})]
    uris = [f"file:{file}" for file in files]
    table = Table(spark, schema, lambda: spark.read.schema(schemas.to_spark(schema)).parquet(*uris), pieces, files)
    table.rows = sum(footer.num_rows for footer in footers.values())
    table.discard = weakref.finalize(table, shutil.rmtree, folder, ignore_errors=True)
    return table


def write_file(stem: Path, schema: pa.Schema, batches: Any) -> Path:
    """Write Arrow batches or tables as one Parquet file, in row groups of about BATCH_BYTES or more."""
    path, waiting = stem.with_name(stem.name + ".parquet"), []
    # Factors neither repeat nor compress, and trying takes most of the time.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    codecs = dict.fromkeys(flat, "snappy") or "none"
    with pq.ParquetWriter(path, schema, use_dictionary=flat, compression=codecs, write_statistics=flat) as writer:
        for batch in batches:
            waiting.append(pa.table(batch).cast(schema))
            if sum(part.nbytes for part in waiting) >= BATCH_BYTES:
                writer.write_table(pa.concat_tables(waiting))
                waiting.clear()
        if waiting:
            writer.write_table(pa.concat_tables(waiting))
    return path


def pack(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def unpacked_frame(packed: DataFrame, schema: pa.Schema) -> DataFrame:
    """The rows inside a DataFrame of `pack`ed tables."""

    def unpack(batches: Any) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for part in batch.column(0):
                yield from pa.ipc.open_stream(part.as_buffer())

    return packed.mapInArrow(unpack, schemas.to_spark(schema))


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


@dataclass(frozen=True)
class _Packed:
    content: bytes

    @property
    def size(self) -> int:
        return len(self.content)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (batch.select(columns) for batch in pa.ipc.open_stream(self.content))


@dataclass(frozen=True)
class _Mapped:
    piece: Piece
    names: list[str]
    change: Change

    @property
    def size(self) -> int:
        return self.piece.size

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (new.select(columns) for old in self.piece.batches(self.names) for new in self.change(old))
