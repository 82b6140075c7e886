"""Column types, in the one form that both Spark's reader and Arrow's give."""

import warnings

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as spark_types
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from mfspark.data.arrays import is_number
from mfspark.errors import InputError

_PLAIN = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20, 0)}
_PLAIN |= dict.fromkeys((pa.large_string(), pa.string_view(), pa.null()), pa.string())
_PLAIN |= dict.fromkeys((pa.large_binary(), pa.binary_view()), pa.binary())
_PLAIN |= {pa.float16(): pa.float32(), pa.date64(): pa.date32()}


def to_arrow(schema: spark_types.StructType) -> pa.Schema:
    """A Spark schema as Arrow's."""
    return pa.schema([(field.name, _arrow_type(field.dataType)) for field in schema])


def to_spark(schema: pa.Schema) -> spark_types.StructType:
    """An Arrow schema as Spark's."""
    return spark_types.StructType(
        [spark_types.StructField(field.name, spark_type(field.type), field.nullable) for field in schema]
    )


def spark_type(kind: pa.DataType) -> spark_types.DataType:
    """An Arrow type as Spark's."""
    return from_arrow_type(kind, prefer_timestamp_ntz=True)


def _arrow_type(kind: spark_types.DataType) -> pa.DataType:
    if isinstance(kind, spark_types.TimestampType):
        return pa.timestamp("us", "UTC")
    try:
        with warnings.catch_warnings(action="ignore"):
            return to_arrow_type(kind)
    except (TypeError, AssertionError):
        return pa.struct([])  # No job reads such a column; it only passes through Spark.


def as_spark_reads(kind: pa.DataType, zone: str | None = None) -> pa.DataType:
    """The type of a Parquet column once Spark has read it, or the nearest that Spark has. `zone` is for INT96 times."""
    if pa.types.is_dictionary(kind):
        return as_spark_reads(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return as_spark_reads(kind.storage_type)
    if pa.types.is_map(kind):
        return pa.map_(as_spark_reads(kind.key_type, zone), as_spark_reads(kind.item_type, zone))
    if is_list(kind):
        return pa.list_(as_spark_reads(kind.value_type, zone))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, as_spark_reads(field.type, zone)) for field in kind] or [("empty", pa.string())])
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else zone)
    if pa.types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.string()
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    return (
        pa.string() if pa.types.is_time(kind) else pa.int64() if pa.types.is_duration(kind) else _PLAIN.get(kind, kind)
    )


def spark_can_read(kind: pa.DataType, nested: bool = False) -> bool:
    """Whether Spark's Parquet reader takes a column of this type in every supported version."""
    if pa.types.is_nested(kind):
        return all(spark_can_read(kind.field(n).type, True) for n in range(kind.num_fields))
    if nested and (pa.types.is_null(kind) or (pa.types.is_timestamp(kind) and kind.unit == "ns")):
        return False
    too_wide = pa.types.is_decimal(kind) and kind.precision > 38
    return not (too_wide or pa.types.is_time(kind) or pa.types.is_float16(kind) or isinstance(kind, pa.UuidType))


def conformed(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A column in its table's type. Only times may lose anything: their nanoseconds."""
    if column.type == kind:
        return column
    if pa.types.is_list_view(column.type) or pa.types.is_large_list_view(column.type):  # Arrow's cast garbles these.
        return pa.array(column.to_pylist(), kind)
    return pc.cast(column, options=pc.CastOptions(kind, allow_time_truncate=True))


def is_list(kind: pa.DataType) -> bool:
    """Whether a type is any of Arrow's kinds of list."""
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def is_vector(kind: pa.DataType) -> bool:
    """Whether this is how Spark stores an ML vector."""
    return pa.types.is_struct(kind) and [field.name for field in kind] == ["type", "size", "indices", "values"]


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


def assumed_row_bytes(schema: pa.Schema) -> int:
    """A guess at a row's size, generous enough for arrays and text that are many times as long as usual."""
    return sum(
        64 << 10 if pa.types.is_nested(kind) else 256 if kind in (pa.string(), pa.binary()) else 32
        for kind in schema.types
    )
