"""Opening Parquet files as one table, whoever wrote them."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import LongType, StructField

from mfspark.errors import InputError
from mfspark.io import schemas
from mfspark.io.columns import POSITION
from mfspark.io.listing import DataFile, partition_types, partition_values
from mfspark.io.row_groups import row_groups
from mfspark.io.scratch import table_of_rows
from mfspark.io.session import shares_disk
from mfspark.io.spark_files import is_hidden_from_spark, read_files, root_of, with_positions
from mfspark.io.table import Piece, Table, column
from mfspark.storage.locations import Local, Location

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_OLD_CALENDAR = {b"org.apache.spark.legacyDateTime", b"org.apache.spark.legacyINT96"}
_MOST_ON_DRIVER = 1 << 30


def open_parquet(spark: SparkSession, files: list[DataFile], numbered: bool = False) -> Table:
    """The files' rows under one schema. `numbered` adds each row's position, counting through the files in order."""
    with ThreadPoolExecutor(16) as pool:
        footers = list(pool.map(_footer, (file.place for file in files)))
    stored, types = [_stored_schema(footer) for footer in footers], partition_types(files)
    schema = pa.schema(_merged(stored) | types | ({POSITION: pa.int64()} if numbered else {}))
    *firsts, rows = accumulate((footer.num_rows for footer in footers), initial=0)

    def pieces() -> list[Piece]:
        return [
            piece
            for file, footer, first in zip(files, footers, firsts, strict=True)
            for piece in row_groups(file.place, footer, schema, partition_values(file, types), first)
        ]

    def make_frame() -> DataFrame:
        hidden = next(filter(is_hidden_from_spark, files), None)
        if hidden or not all(schemas.spark_can_read(kind) for one in set(stored) for kind in one.types):
            if sum(piece.size for piece in pieces()) <= _MOST_ON_DRIVER:
                batches = [pa.table(batch) for piece in pieces() for batch in piece.batches(schema.names)]
                return table_of_rows(spark, pa.concat_tables([schema.empty_table(), *batches])).frame
            if hidden:
                raise InputError(f"Spark reads no file whose name starts as that of {hidden.place} does. Rename it.")
            if spark.version.startswith("3.") and any(pa.float16() in one.types for one in stored):
                raise InputError("Spark 3 opens no Parquet file with a float16 column. Write it as float32.")
        alike = defaultdict(list)
        for file, footer, file_schema, first in zip(files, footers, stored, firsts, strict=True):
            alike[file_schema, (footer.metadata or {}).get(_SPARK_SCHEMA), root_of(file)].append((file, first))
        frames = [_read_alike(spark, group, *key[:2], types, schema) for key, group in alike.items()]
        return reduce(DataFrame.unionByName, frames)

    direct = shares_disk(spark) and all(isinstance(file.place, Local) for file in files)
    direct = direct and not any(_OLD_CALENDAR & set(footer.metadata or ()) for footer in footers)
    return Table(spark, schema, make_frame, pieces() if direct else None, rows=rows)


def _footer(place: Location) -> pq.FileMetaData:
    try:
        with place.open() as file:
            return pq.read_metadata(file)
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(
            f"{place} is not a whole Parquet file: it may be truncated, or still being written ({error}). "
            "Write it again, or remove it."
        ) from None


def _stored_schema(footer: pq.FileMetaData) -> pa.Schema:
    """The file's columns, with INT96 as the microsecond instants that Spark makes of it."""
    old = {stored.path.partition(".")[0] for stored in footer.schema if stored.physical_type == "INT96"}
    fields = footer.schema.to_arrow_schema()
    return pa.schema([(f.name, schemas.as_spark_reads(f.type, "UTC") if f.name in old else f.type) for f in fields])


def _merged(stored: list[pa.Schema]) -> dict[str, pa.DataType]:
    """One type for each column that any of the files has."""
    kinds = defaultdict(set)
    for schema in dict.fromkeys(stored):
        for field in schema:
            kinds[field.name].add(field.type if field.type == pa.null() else schemas.as_spark_reads(field.type))
    if len({name.lower() for name in kinds}) < len(kinds):
        raise InputError(f"Some of the input's columns differ only in case: {', '.join(kinds)}. Name them alike.")
    merged = {name: schemas.widest(found) for name, found in kinds.items()}
    for name in (name for name, kind in merged.items() if kind is None):
        listed = " and ".join(sorted(map(str, kinds[name])))
        raise InputError(f"The input's files store column {name!r} as {listed}. Write them with one type.")
    return merged


def _read_alike(
    spark: SparkSession,
    firsts: list[tuple[DataFile, int]],
    stored: pa.Schema,
    spark_schema: bytes | None,
    types: dict[str, pa.DataType],
    wanted: pa.Schema,
) -> DataFrame:
    """Read files of one schema, each given with the position of its first row, and give them the table's schema."""
    noted = {field["name"]: field for field in json.loads(spark_schema or '{"fields": []}')["fields"]}
    fields, columns = [], []
    for name, kind in zip(wanted.names, wanted.types, strict=True):
        place, value = schemas.place_of(stored, name), column(name)
        in_file = pa.null() if place is None else stored.field(place).type
        if name in types or name == POSITION:
            pass
        elif in_file == pa.null():
            value = functions.lit(None).cast(schemas.spark_type(kind))
        elif not schemas.spark_can_read(in_file):  # Spark drops the error along with the column, if no job uses it.
            refusal = InputError(f"Spark can't read column {name!r}, of type {in_file}. Write it as another type.")
            value = functions.raise_error(f"mfspark.errors.InputError: {refusal}").cast(schemas.spark_type(kind))
        elif name in noted and pa.types.is_struct(in_file):  # Only Spark's note tells a vector from a struct.
            fields.append(StructField.fromJson(noted[name]))
        elif pa.types.is_timestamp(in_file) and in_file.unit == "ns":
            fields.append(StructField(name, LongType()))
            value = _from_nanoseconds(value, zoned=kind.tz is not None)
        else:
            fields.append(StructField(name, schemas.spark_type(schemas.as_spark_reads(in_file))))
            value = value.cast(schemas.spark_type(kind))
        columns.append(value.alias(name))
    frame = read_files(spark, "parquet", [file for file, _ in firsts], fields, types)
    return (with_positions(frame, firsts) if POSITION in wanted.names else frame).select(columns)


def _from_nanoseconds(count: Column, zoned: bool) -> Column:
    microseconds = (count.cast("decimal(19,0)") / 1000).cast("long")
    if zoned:
        return functions.timestamp_micros(microseconds)
    return functions.expr("TIMESTAMP_NTZ'1970-01-01'") + microseconds * functions.expr("INTERVAL '0.000001' SECOND")
