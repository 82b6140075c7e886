"""From what a user names as input to a Table."""

from collections.abc import Collection

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from mfspark.errors import InputError
from mfspark.io.locations import Local, Location, locate
from mfspark.io.parquet import DataFile, data_files, open_parquet
from mfspark.io.scratch import table_of_rows
from mfspark.io.table import Table
from mfspark.io.text import read_text
from mfspark.options.jobs import Text

CATALOG = "table:"


def open_table(
    spark: SparkSession, source: str, dialect: Text, id_columns: Collection[str] = (), list_only: bool = False
) -> Table:
    """Open Parquet, local delimited text, a table format or `table:NAME`."""
    if source.startswith(CATALOG):
        try:
            return Table.of(spark.read.table(source.removeprefix(CATALOG)))
        except AnalysisException as error:
            raise InputError(f"Can't open {source}. Check its name and the catalog. {_first_line(error)}") from None
    places = input_places(spark, source)
    if not places:
        raise InputError(f"There is nothing at {locate(spark, source)}. Check the path.")
    if logged := _table_format(places):
        return _open_with_its_reader(spark, places, *logged)
    files = [file for place in places for file in (data_files(place) if place.is_folder() else [DataFile(place, {})])]
    if not files:
        raise InputError(f"{source} holds no data files. Check the job that writes it.")
    if _is_parquet(files[0].place):
        return open_parquet(spark, files)
    if not isinstance(files[0].place, Local) or files[0].partition:
        raise InputError(f"{files[0].place} is not Parquet, and text is read only from plain local files. Convert it.")
    rows, headerless = read_text([file.place for file in files], dialect, id_columns, list_only)
    table = table_of_rows(spark, rows)
    table.from_text, table.headerless = True, headerless
    return table


def input_places(spark: SparkSession, source: str) -> list[Location]:
    place = locate(spark, source)
    return [place] if place.exists() else [match for match in place.matches() if match.name[0] not in "._"]


def filtered(table: Table, condition: str | None) -> Table:
    if condition is None:
        return table
    try:
        return table.derived(table.frame.where(condition))
    except PySparkException as error:
        raise InputError(f"Can't apply --where {condition!r}. {_first_line(error)}") from None


def _is_parquet(file: Location) -> bool:
    with file.open() as content:
        return file.name.lower().endswith((".parquet", ".parq", ".pq")) or content.read(4) in (b"PAR1", b"PARE")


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
