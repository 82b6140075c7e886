"""A table that Spark can always read, and that tasks read themselves where that gives the same rows."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import StructType

from mfspark.errors import InputError
from mfspark.io import schemas
from mfspark.io.session import require_classic, shares_disk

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
