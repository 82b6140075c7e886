"""Reading a table's files with Spark, so that partition values and row positions are those that Arrow gives."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from urllib.parse import unquote

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import StringType, StructField, StructType

from mfspark.errors import InputError
from mfspark.io import schemas
from mfspark.io.columns import POSITION
from mfspark.io.listing import DataFile, partition_types
from mfspark.io.table import Table, column


def is_hidden_from_spark(file: DataFile) -> bool:
    """Whether Spark's readers pass over this file in silence, even when they are given its name."""
    return file.place.name.startswith(("_", "."))


def read_files(
    spark: SparkSession, form: str, files: list[DataFile], fields: list[StructField], types: dict[str, pa.DataType]
) -> DataFrame:
    """Files that share a schema and a root folder, with `fields` and partition columns of the given `types`."""
    schema = StructType([*fields, *(StructField(name, StringType()) for name in types)])
    reader = spark.read.format(form).schema(schema).option("parquet.page.verify-checksum.enabled", "true")
    frame = (reader.option("basePath", root_of(files[0])) if types else reader).load(
        [file.place.literal_uri for file in files]
    )
    return frame.withColumns({name: _partition_column(name, kind, files) for name, kind in types.items()})


def root_of(file: DataFile) -> str | None:
    """The folder above a file's partition folders, if it has any."""
    return [file.place, *file.place.ancestors()][len(file.partition) + 1].uri if file.partition else None


def with_positions(frame: DataFrame, firsts: Iterable[tuple[DataFile, int]]) -> DataFrame:
    """A frame of `read_files` with each row's position, given the position of each file's first row."""
    path = functions.expr("regexp_replace(url_decode(replace(_metadata.file_path, '+', '%2B')), '^file:/+', 'file:/')")
    starts = functions.create_map(*(functions.lit(part) for file, first in firsts for part in (file.place.uri, first)))
    first = functions.coalesce(starts[path], functions.raise_error("Spark named a file of the input in another way"))
    return frame.withColumn(POSITION, first + functions.col("_metadata.row_index"))


def open_orc(spark: SparkSession, files: list[DataFile]) -> Table:
    """ORC files as one table."""
    if hidden := next(filter(is_hidden_from_spark, files), None):
        raise InputError(f"Spark reads no ORC file whose name starts as that of {hidden.place} does. Rename it.")
    types, by_root = partition_types(files), defaultdict(list)
    for file in files:
        by_root[root_of(file)].append(file)
    try:
        stored = spark.read.option("mergeSchema", "true").orc([file.place.literal_uri for file in files]).schema
    except (Py4JJavaError, PySparkException) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"Can't read the input as ORC ({cause}). Write it again, or check --format.") from None
    fields = [field for field in stored if field.name not in types]
    frames = [read_files(spark, "orc", alike, fields, types) for alike in by_root.values()]
    return Table.of(reduce(DataFrame.unionByName, frames))


def _partition_column(name: str, kind: pa.DataType, files: list[DataFile]) -> Column:
    """Spark decodes a folder's %C3%96 byte by byte, where its writer meant UTF-8."""
    folders = {part for file in files for part in file.place.parent.path.split("/") if "%" in part}
    escaped = {value for key, _, value in (folder.partition("=") for folder in folders) if unquote(key) == name}
    pairs = [functions.lit(unquote(value, encoding)) for value in escaped for encoding in ("latin-1", "utf-8")]
    text = functions.coalesce(functions.create_map(*pairs)[column(name)], column(name)) if pairs else column(name)
    return text.cast(schemas.spark_type(kind))
