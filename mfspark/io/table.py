"""A table that Spark can always read, and that tasks read themselves where that gives the same rows."""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import UserDefinedType

from mfspark.errors import InputError
from mfspark.io import schemas
from mfspark.io.functions import Compute, arrow_column
from mfspark.io.session import require_classic

BATCH_BYTES = 16 << 20
_COMPUTED = "__mfspark_computed"

Change = Callable[[pa.RecordBatch], Iterable[pa.RecordBatch]]


class Piece(Protocol):
    """A part of a table that one task can read by itself."""

    @property
    def size(self) -> int:
        """Roughly the piece's bytes in memory."""

    @property
    def is_file(self) -> bool:
        """Whether the piece only names its rows, and so is cheap to send to every task."""

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Some columns of its rows."""


@dataclass(frozen=True)
class TextOrigin:
    """What is known about a table that was read from delimited text."""

    headerless: bool
    hint: str
    """Why the first three columns were not taken for the user, the item and the rating, as a sentence."""
    decimal_commas: bool
    place_of: Callable[[str, str], str | None]
    """The file and line of a column's value."""


@dataclass(eq=False)
class Table:
    """Rows with a schema, as a DataFrame and, where tasks can read them without Spark, as `pieces`."""

    spark: SparkSession
    schema: pa.Schema
    make_frame: Callable[[], DataFrame]
    """Makes the DataFrame when it is first needed, because starting Spark SQL takes longer than a small job."""
    pieces: Sequence[Piece] | None = None
    files: Sequence[Path] = ()
    """The driver's files that hold exactly these rows in this schema, and so can be copied as they are."""
    rows: int | None = None
    """The number of rows, where that is known without reading them."""
    text: TextOrigin | None = None
    discard: "weakref.finalize[..., Table] | None" = None
    """Frees what backs this table, when it is collected."""

    @classmethod
    def of(cls, source: DataFrame) -> "Table":
        """A DataFrame as a table."""
        if not hasattr(source, "sparkSession"):
            raise InputError(f"Expected a Spark DataFrame, not {type(source).__name__}; use spark.createDataFrame.")
        require_classic(source.sparkSession)
        return cls(source.sparkSession, schemas.to_arrow(source.schema), lambda: source)

    @property
    def names(self) -> list[str]:
        return list(self.schema.names)

    def type_of(self, name: str) -> pa.DataType:
        """A column's type."""
        return self.schema.field(name).type

    @cached_property
    def frame(self) -> DataFrame:
        """The table as a DataFrame."""
        # DataFrames derived from this one don't refer to it, so from now on the data lives as long as the session.
        if self.discard:
            self.discard.detach()
        return self.make_frame()

    @property
    def headerless(self) -> bool:
        return bool(self.text and self.text.headerless)

    def describe(self, name: str, value: str) -> str:
        """A column's value for a message, with its file and line if the table is text."""
        place = self.text and self.text.place_of(name, value)
        return f"{value!r} ({place})" if place else repr(value)

    def select(self, names: Sequence[str]) -> "Table":
        """The table with only these columns."""
        schema = pa.schema([self.schema.field(name) for name in names])
        narrowed = dataclasses.replace(self, schema=schema, files=(), discard=None)
        narrowed.make_frame = lambda: self.frame.select(*map(column, names))
        return narrowed

    def filter(self, needed: Sequence[str], wanted: Callable[[pa.RecordBatch], np.ndarray]) -> "Table":
        """The rows for which `wanted` gives true, from a batch of the `needed` columns."""

        def make_frame() -> DataFrame:
            verdict = self._computed(needed, lambda batch: [pa.array(wanted(batch))], pa.schema({"": pa.bool_()}))
            return self.frame.where(verdict["c0"])

        return self._mapped(pa.schema([]), make_frame, lambda batch: [batch.filter(wanted(batch))])

    def with_columns(self, needed: Sequence[str], added: pa.Schema, compute: Compute, row_bytes: int = 8) -> "Table":
        """Every row, with new columns of about `row_bytes` that `compute` derives from the `needed` ones."""
        if clash := [name for name in self.names if name.lower() in map(str.lower, added.names)]:
            raise InputError(f"The input already has a column {clash[0]!r}, which the output adds. Rename or drop it.")
        names, step = [*self.names, *added.names], max(1, BATCH_BYTES // row_bytes)

        def make_frame() -> DataFrame:
            # Only adding columns leaves the caller's own, such as df["rating"], valid in the result.
            frame = self.frame.select("*", self._computed(needed, compute, added, step).alias(_COMPUTED))
            new = [column(_COMPUTED)[f"c{n}"].alias(name) for n, name in enumerate(added.names)]
            return frame.select("*", *new).drop(_COMPUTED)

        def extend(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
            for part in (batch.slice(lo, step) for lo in range(0, len(batch), step)):
                yield pa.RecordBatch.from_arrays([*part.columns, *compute(part)], names)

        return self._mapped(added, make_frame, extend)

    def _computed(self, needed: Sequence[str], compute: Compute, added: pa.Schema, step: int = 1 << 30) -> Column:
        given = pa.schema([self.schema.field(name) for name in dict.fromkeys(needed)])
        wrapped = {field.name for field in self.frame.schema if isinstance(field.dataType, UserDefinedType)}
        inputs = [functions.unwrap_udt(column(name)) if name in wrapped else column(name) for name in given.names]
        return arrow_column(inputs, given, compute, added, step)

    def _mapped(self, added: pa.Schema, make_frame: Callable[[], DataFrame], change: Change) -> "Table":
        # Only Spark's writer marks a struct as an ML vector.
        direct = (
            self.pieces is not None
            and all(piece.is_file for piece in self.pieces)
            and not any(map(schemas.is_vector, self.schema.types))
        )
        pieces = [_Mapped(piece, self.names, change) for piece in self.pieces or ()] if direct else None
        return Table(self.spark, pa.schema([*self.schema, *added]), make_frame, pieces, text=self.text)


def rebatched(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of about `size` bytes or more, none empty."""
    waiting, held = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        if (held := held + batch.nbytes) >= size:
            yield waiting[0] if len(waiting) == 1 else pa.concat_batches(waiting)
            waiting, held = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def column(name: str) -> Column:
    """The column of exactly this name, dots and backticks included."""
    return functions.col("`" + name.replace("`", "``") + "`")


@dataclass(frozen=True)
class _Mapped:
    piece: Piece
    names: list[str]
    change: Change
    is_file = True

    @property
    def size(self) -> int:
        return self.piece.size

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (new.select(columns) for old in self.piece.batches(self.names) for new in self.change(old))
