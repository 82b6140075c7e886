"""Column types, in the one form that both Spark's reader and Arrow's give."""

import warnings

import pyarrow as pa
from pyspark.sql import types as spark_types
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from mfspark.errors import InputError

_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20, 0)}


def to_arrow(schema: spark_types.StructType) -> pa.Schema:
    return pa.schema([(field.name, _arrow_type(field.dataType)) for field in schema])


def to_spark(schema: pa.Schema) -> spark_types.StructType:
    return spark_types.StructType(
        [spark_types.StructField(field.name, spark_type(field.type), field.nullable) for field in schema]
    )


def spark_type(kind: pa.DataType) -> spark_types.DataType:
    return from_arrow_type(kind, prefer_timestamp_ntz=True)


def _arrow_type(kind: spark_types.DataType) -> pa.DataType:
    if isinstance(kind, spark_types.TimestampType):
        return pa.timestamp("us", "UTC")
    try:
        with warnings.catch_warnings(action="ignore"):
            return to_arrow_type(kind)
    except (TypeError, AssertionError):
        return pa.struct([])  # No job reads such a column; it only passes through Spark.


def as_spark_reads(kind: pa.DataType) -> pa.DataType:
    """The type of a Parquet column once Spark has read it."""
    if pa.types.is_dictionary(kind):
        return as_spark_reads(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return as_spark_reads(kind.storage_type)
    if is_list(kind):
        return pa.list_(as_spark_reads(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, as_spark_reads(field.type)) for field in kind])
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    return pa.int64() if pa.types.is_duration(kind) else _SIGNED.get(kind, kind)


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_vector(kind: pa.DataType) -> bool:
    """Whether this is how Spark stores an ML vector."""
    return pa.types.is_struct(kind) and [field.name for field in kind] == ["type", "size", "indices", "values"]


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def widest(kinds: set[pa.DataType]) -> pa.DataType | None:
    """One type for a column that files store differently, if there is one."""
    kinds = kinds - {pa.null()} or {pa.string()}
    if len(kinds) == 1:
        return next(iter(kinds))
    if all(map(pa.types.is_timestamp, kinds)):
        return pa.timestamp("us", "UTC")
    if all(map(is_list, kinds)):
        element = widest({kind.value_type for kind in kinds})
        return None if element is None else pa.list_(element)
    if all(map(pa.types.is_integer, kinds)):
        return pa.int64()
    if not all(map(is_number, kinds)):
        return None
    whole = all(pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0) for kind in kinds)
    return pa.decimal128(38, 0) if whole else pa.float64()


def place_of(stored: pa.Schema, name: str) -> int | None:
    """Where a file has this column, if it does."""
    places = stored.get_all_field_indices(name)
    if len(places) > 1:
        raise InputError(f"A file of the input has {len(places)} columns named {name!r}. Give each its own name.")
    return places[0] if places else None
