"""Opening Parquet files as one table, whoever wrote them."""

import datetime as dt
import json
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import LongType, StructField, StructType

from mfspark.errors import InputError
from mfspark.io import schemas
from mfspark.io.locations import Local, Location
from mfspark.io.row_groups import row_groups
from mfspark.io.session import shares_disk
from mfspark.io.table import Table, column

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_OLD_CALENDAR = {b"org.apache.spark.legacyDateTime", b"org.apache.spark.legacyINT96"}


class DataFile(NamedTuple):
    place: Location
    partition: dict[str, str | None]
    """The column values that its folders name."""


def data_files(place: Location, partition: dict[str, str | None] | None = None) -> list[DataFile]:
    """The files under a folder that Spark would read."""
    partition, found = partition or {}, []
    for name, status in place.children().items():
        key, is_partition, value = name.partition("=")
        if name.startswith(".") or (name.startswith("_") and not is_partition) or name.endswith("._COPYING_"):
            continue
        if not status.is_folder:
            found.append(DataFile(place / name, partition))
        elif is_partition:
            named = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            found += data_files(place / name, {**partition, unquote(key): named})
        else:
            raise InputError(
                f"{place} holds the folder {name!r}, which is no partition. Name one folder, or use a glob."
            )
    return found


def open_parquet(spark: SparkSession, files: list[DataFile]) -> Table:
    with ThreadPoolExecutor(16) as pool:
        footers = list(pool.map(_footer, (file.place for file in files)))
    stored = [_stored_schema(footer) for footer in footers]
    partition_types = _partition_types(files)
    kinds = defaultdict(set)
    for schema in set(stored):
        for field in schema:
            kinds[field.name].add(schemas.as_spark_reads(field.type))
    order = dict.fromkeys(name for schema in stored for name in schema.names)
    if len({name.lower() for name in order}) < len(order):
        raise InputError(f"Some of the input's columns differ only in case: {', '.join(order)}. Name them alike.")
    merged = {name: _one_type(name, kinds[name]) for name in order} | partition_types
    schema = pa.schema(merged.items())

    def make_frame() -> DataFrame:
        alike = defaultdict(list)
        for file, footer, own in zip(files, footers, stored, strict=True):
            root = [file.place, *file.place.ancestors()][len(file.partition) + 1] if file.partition else None
            alike[own, (footer.metadata or {}).get(_SPARK_SCHEMA), root.uri if root else None].append(
                file.place.literal_uri
            )
        frames = [_read_alike(spark, paths, *kind, partition_types, schema) for kind, paths in alike.items()]
        return reduce(DataFrame.unionByName, frames)

    rows = sum(footer.num_rows for footer in footers)
    plain = all(isinstance(file.place, Local) for file in files)
    if not (plain and shares_disk(spark)) or any(_OLD_CALENDAR & set(footer.metadata or ()) for footer in footers):
        return Table(spark, schema, make_frame, rows=rows)
    pieces = []
    for file, footer in zip(files, footers, strict=True):
        values = {name: _partition_value(text, merged[name]) for name, text in file.partition.items()}
        pieces += row_groups(file.place.path, footer, schema, values)
    return Table(spark, schema, make_frame, pieces, rows=rows)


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
    old = {stored.path for stored in footer.schema if stored.physical_type == "INT96"}
    fields = footer.schema.to_arrow_schema()
    return pa.schema([(f.name, pa.timestamp("us", "UTC") if f.name in old else f.type) for f in fields])


def _one_type(name: str, kinds: set[pa.DataType]) -> pa.DataType:
    kind = schemas.widest(kinds)
    if kind is None:
        listed = " and ".join(sorted(map(str, kinds)))
        raise InputError(f"The input's files store column {name!r} as {listed}. Write them with one type.")
    return kind


def _partition_types(files: list[DataFile]) -> dict[str, pa.DataType]:
    """Spark's own guess would turn the id 007 into 7."""
    if len({tuple(file.partition) for file in files}) > 1:
        raise InputError("The input's files are partitioned by different columns. Read one layout at a time.")
    types = {}
    for name in files[0].partition:
        values = {text for file in files if (text := file.partition[name]) is not None}
        if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in values):
            types[name] = pa.int64()
        else:
            dates = all(re.fullmatch(r"\d{4}-(0\d|1[0-2])-[0-3]\d", text) for text in values)
            types[name] = pa.date32() if dates else pa.string()
    return types


def _partition_value(text: str | None, kind: pa.DataType) -> Any:
    if text is None or kind == pa.string():
        return text
    return int(text) if kind == pa.int64() else dt.date.fromisoformat(text)


def _read_alike(
    spark: SparkSession,
    paths: list[str],
    stored: pa.Schema,
    spark_schema: bytes | None,
    root: str | None,
    partition_types: dict[str, pa.DataType],
    wanted: pa.Schema,
) -> DataFrame:
    """Read files of one schema, and give them the table's."""
    noted = {field["name"]: field for field in json.loads(spark_schema or '{"fields": []}')["fields"]}
    fields, columns = [], []
    for name, kind in zip(wanted.names, wanted.types, strict=True):
        place = schemas.place_of(stored, name)
        own = partition_types.get(name, pa.null() if place is None else stored.field(place).type)
        if own == pa.null():
            value = functions.lit(None).cast(_spark_type(name, kind))
        elif name in noted and pa.types.is_struct(own):  # Only Spark's note tells a vector from a struct.
            fields.append(StructField.fromJson(noted[name]))
            value = column(name)
        elif pa.types.is_timestamp(own) and own.unit == "ns":
            fields.append(StructField(name, LongType()))
            value = _from_nanoseconds(column(name), zoned=kind.tz is not None)
        else:
            fields.append(StructField(name, _spark_type(name, schemas.as_spark_reads(own))))
            value = column(name).cast(_spark_type(name, kind))
        columns.append(value.alias(name))
    reader = spark.read.schema(StructType(fields))
    return (reader.option("basePath", root) if root else reader).parquet(*paths).select(columns)


def _spark_type(name: str, kind: pa.DataType) -> Any:
    try:
        return schemas.spark_type(kind)
    except TypeError:
        raise InputError(f"Spark can't read column {name!r}, of type {kind}. Write the table without it.") from None


def _from_nanoseconds(count: Column, zoned: bool) -> Column:
    microseconds = (count.cast("decimal(19,0)") / 1000).cast("long")
    if zoned:
        return functions.timestamp_micros(microseconds)
    return functions.expr("TIMESTAMP_NTZ'1970-01-01'") + microseconds * functions.expr("INTERVAL '0.000001' SECOND")
