"""The tables that public functions take and give."""

import os
from dataclasses import dataclass, field, replace
from typing import cast

from pyspark.sql import DataFrame, SparkSession

from mfspark.api.public import in_command
from mfspark.engines.writing import write_table
from mfspark.io.sources import open_table
from mfspark.io.table import Table
from mfspark.io.text_tables import Usage
from mfspark.json_types import Json
from mfspark.options.base import Options
from mfspark.options.decomposition import MatrixJob
from mfspark.options.files import FileFormat
from mfspark.storage.locations.hadoop import locate
from mfspark.storage.outputs import replacing


@dataclass(frozen=True)
class Source:
    """Files or a catalog table that are still to be opened, since how text is read depends on the job."""

    spark: SparkSession
    name: str
    format: FileFormat = field(default_factory=FileFormat)
    where: str | None = None


Data = DataFrame | Source


def as_table(data: Data, options: Options, usage: Usage | None = None) -> Table:
    """The table behind an argument. `options` name its columns, and `usage` says what else a job needs of text."""
    if not isinstance(data, Source):
        return Table.of(data)
    usage = replace(usage or Usage(), named=Usage.roles_in(vars(options)), time_format=vars(options).get("time_format"))
    return open_table(data.spark, data.name, data.format, usage, data.where)


def as_matrix_table(data: Data, options: MatrixJob) -> Table:
    """The table behind an argument that is a matrix, or ratings to be read as one."""
    as_ratings = options.user_col or options.item_col or options.rating_col or options.event_col
    return as_table(
        data,
        options,
        Usage(layout="ratings" if as_ratings else "matrix" if options.columns or options.exclude else "either"),
    )


class ReportedFrame(DataFrame):
    """The type of a result: an ordinary DataFrame with one more attribute, `report`, which has the job's figures."""

    report: Json


@dataclass(frozen=True)
class Result:
    """A job's tables, by the name of their subfolder or "" for the output itself, and its report."""

    tables: dict[str, Table]
    report: Json
    counted_as: tuple[str, ...] = ()
    """For tables that are computed only as they are written: the report's fields for their numbers of rows."""

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the tables, which appear whole or not at all."""
        spark = next(iter(self.tables.values())).spark
        with replacing(target := locate(spark, path), overwrite) as staging:
            for name, table in self.tables.items():
                write_table(table, staging / name if name else staging)
        for name, count in zip(self.tables, self.counted_as, strict=False):
            self.report[count] = open_table(spark, (target / name if name else target).uri, FileFormat()).rows

    def frame(self, name: str = "") -> ReportedFrame:
        """One table for the caller. A command gets the result itself, and is spared the start of Spark SQL."""
        frame = cast(ReportedFrame, self if in_command.get() else self.tables[name].frame)
        vars(frame)["report"] = self.report
        return frame
