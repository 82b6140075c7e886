"""From what a user names as input to a Table."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from mfspark.errors import InputError
from mfspark.io import schemas, spellings
from mfspark.io.columns import HEADERLESS, POSITION
from mfspark.io.decoding import ending, require_within_limit
from mfspark.io.json_lines import read_json_lines
from mfspark.io.listing import DataFile, data_files, partition_types, partition_values, uncommitted_in
from mfspark.io.parquet import open_parquet
from mfspark.io.scratch import table_of_rows
from mfspark.io.spark_files import open_orc
from mfspark.io.table import Table, column
from mfspark.io.text_tables import Usage, read_text
from mfspark.options.files import FileFormat
from mfspark.storage.locations import Location
from mfspark.storage.locations.hadoop import CATALOG, locate

_ENDINGS = {".parquet": "parquet", ".parq": "parquet", ".pq": "parquet", ".orc": "orc"}
_ENDINGS |= dict.fromkeys((".json", ".jsonl", ".ndjson"), "json")
_AS_WRITTEN = "__as_written_"


def open_table(
    spark: SparkSession, source: str, dialect: FileFormat, usage: Usage | None = None, where: str | None = None
) -> Table:
    """The rows that match `where` of Parquet, ORC, text or JSON files, a table format, or `table:NAME`."""
    usage = usage or Usage()
    if source.startswith(CATALOG):
        try:
            return _filtered(Table.of(spark.read.table(source.removeprefix(CATALOG))), where)
        except AnalysisException as error:
            raise InputError(f"Can't open {source}. Check its name and the catalog. {_first_line(error)}") from None
    places = input_places(spark, source)
    if not places:
        raise InputError(f"There is nothing at {locate(spark, source)}. Check the path.")
    if logged := _table_format(places):
        return _filtered(_open_with_its_reader(spark, places, *logged), where)
    files = [file for place in places for file in (data_files(place) if place.is_folder() else [DataFile(place, {})])]
    if not files:
        raise InputError(f"{source} holds no data files. Check the job that writes it.")
    form, numbered = dialect.format or _format_of(files[0].place), usage.numbers_rows
    if form in ("parquet", "orc"):
        return _filtered(open_parquet(spark, files, numbered) if form == "parquet" else open_orc(spark, files), where)
    require_within_limit(sum(status.size for file in files if (status := file.place.status())))
    if form == "json":
        return _filtered(table_of_rows(spark, _numbered(_json_rows(files, dialect.encoding, usage), numbered)), where)
    return _open_text(spark, files, dialect, usage, where)


def input_places(spark: SparkSession, source: str) -> list[Location]:
    """The file or folder of this name, or else what the name matches as a glob."""
    place = locate(spark, source)
    if place.exists():
        return [place]
    matches = [match for match in place.matches() if match.name[0] not in "._"]
    folders = {match.parent.path: match.parent for match in matches if "-tid-" in match.name}
    skipped = {
        (folder / name).path for folder in folders.values() for name in uncommitted_in(folder, [*folder.children()])
    }
    return [match for match in matches if match.path not in skipped]


def _format_of(file: Location) -> str:
    if ending(file) in _ENDINGS:
        return _ENDINGS[ending(file)]
    with file.open() as content:
        start = content.read(4)
    return "parquet" if start in (b"PAR1", b"PARE") else "orc" if start[:3] == b"ORC" and not ending(file) else "csv"


def _numbered(rows: pa.Table, wanted: bool) -> pa.Table:
    return rows.append_column(POSITION, pa.array(np.arange(len(rows)))) if wanted else rows


def _json_rows(files: list[DataFile], encoding: str, usage: Usage) -> pa.Table:
    parts, types = [], partition_types(files)
    for file in files:
        rows = read_json_lines(file.place, encoding)
        for name, value in partition_values(file, types).items():
            rows = rows if name in rows.column_names else rows.append_column(name, pa.repeat(value, len(rows)))
        parts.append(rows)
        require_within_limit(sum(part.nbytes for part in parts))
    try:
        rows = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The input's files don't agree ({error}). Write each field with one type.") from None
    if not len(rows):
        raise InputError(f"{files[0].place} is empty. Check the export that wrote it.")
    for n, field in enumerate(rows.schema):
        if pa.types.is_string(field.type) and usage.has_role(field.name, "user", "item"):
            rows = rows.set_column(n, field, spellings.unified(rows.column(n)))
    return rows.cast(pa.schema([(field.name, schemas.as_spark_reads(field.type)) for field in rows.schema]))


def _open_text(
    spark: SparkSession, files: list[DataFile], dialect: FileFormat, usage: Usage, where: str | None
) -> Table:
    typed, passed, origin = read_text(files, dialect, usage)
    if where is None:
        table = table_of_rows(spark, _numbered(passed, usage.numbers_rows))
        table.text = origin
        return table
    # The condition sees typed columns under all their names; what passes through stays as it was written.
    names, rows = typed.column_names, _numbered(typed, usage.numbers_rows)
    kept = {name: name for name in rows.column_names}
    for n, name in enumerate(names):
        if passed[name].type != typed[name].type:
            rows, kept[name] = rows.append_column(f"{_AS_WRITTEN}{n}", passed[name]), f"{_AS_WRITTEN}{n}"
    aliases = [*enumerate(HEADERLESS[: len(names)]), *((n, f"column{n}") for n in range(len(names)))]
    others = {alias: column(names[n]) for n, alias in aliases if origin.headerless and alias not in names}
    matching = _filtered(Table.of(table_of_rows(spark, rows).frame.withColumns(others)), where).frame
    return replace(Table.of(matching.select([column(old).alias(new) for new, old in kept.items()])), text=origin)


def _filtered(table: Table, condition: str | None) -> Table:
    if condition is None:
        return table
    try:
        return Table.of(table.frame.where(condition))
    except PySparkException as error:
        raise InputError(f"Can't apply --where {condition!r}. {_first_line(error)}") from None


def _table_format(places: list[Location]) -> tuple[str, Location] | None:
    """The format and root of the table whose log says which of these files still count, if there is one."""
    folders = {folder.path: folder for place in places for folder in (place, *place.ancestors())}
    for folder in folders.values():
        try:
            for name, log in ("delta", "_delta_log"), ("hudi", ".hoodie"), ("parquet", "_spark_metadata"):
                if (folder / log).is_folder():
                    return name, folder
            if any(name.endswith(".metadata.json") for name in (folder / "metadata").children()):
                return "iceberg", folder
        except (PermissionError, Py4JJavaError):
            continue  # Access is often granted below a folder only.
    return None


def _open_with_its_reader(spark: SparkSession, places: list[Location], name: str, root: Location) -> Table:
    title = "streaming output" if name == "parquet" else f"{name.title()} table"
    danger = "Reading its files as plain Parquet would bring back deleted rows."
    if [place.path for place in places] != [root.path]:
        raise InputError(f"The input is part of the {title} {root}. {danger} Name the whole table, and use --where.")
    try:
        return Table.of(spark.read.format(name).load(root.uri))
    except (Py4JJavaError, PySparkException):
        raise InputError(
            f"{root} is a {title}, which this session can't open. {danger} "
            f"Add the {name} package and its settings to Spark, or give table:NAME."
        ) from None


def _first_line(error: Exception) -> str:
    return str(error).strip().splitlines()[0]
