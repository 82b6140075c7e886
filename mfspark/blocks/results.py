"""From shards to a table, and from a table to its files."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame

from mfspark.blocks.scans import scan
from mfspark.blocks.shards import Shards
from mfspark.blocks.workspace import Workspace
from mfspark.errors import InputError
from mfspark.io.locations import Local, Location
from mfspark.io.scratch import (
    pack,
    table_of_files,
    table_of_rows,
    unpacked_frame,
    write_file,
    write_parquet,
)
from mfspark.io.session import scratch_folder, shares_disk
from mfspark.io.table import Table

N = TypeVar("N")

_SMALL_RESULT = 64 << 20


def to_table(shards: Shards[tuple[Iterable[Any], N]], schema: pa.Schema) -> tuple[Table, list[N]]:
    """Compute a table that outlives the workspace, from (Arrow batches, a note).

    Each note is read after its batches, so it can count them.
    """
    workspace, spark = shards.workspace, shards.workspace.spark
    if workspace.shares_disk:
        folder = scratch_folder()
        try:
            written = shards.map(
                lambda pair: (write_file(folder / uuid.uuid4().hex, schema, pair[0]), pair[1])
            ).collect()
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return table_of_files(spark, schema, folder, [file for file, _ in written]), [note for _, note in written]

    def packed(pair: tuple[Iterable[Any], N]) -> Iterator[Any]:
        yield from (pa.py_buffer(pack(pa.table(batch).cast(schema))) for batch in pair[0])  # Buffers can spill.
        yield pair[1]

    kept = shards.map(packed).keep_each(final=True)
    sizes, notes = zip(*kept.map(lambda own: (sum(map(len, own[:-1])), own[-1])).collect(), strict=True)
    if not kept.sources or sum(sizes) <= min(_SMALL_RESULT, workspace.resources.result_limit):
        parts = [pa.ipc.open_stream(part).read_all() for own in kept.collect() for part in own[:-1]]
        return table_of_rows(spark, pa.concat_tables([schema.empty_table(), *parts])), list(notes)
    return _cached_table(kept, schema), list(notes)


def _cached_table(kept: Shards[list[Any]], schema: pa.Schema) -> Table:
    """With no storage that all executors share, their cache is the only home for a large result."""
    spark, cached = kept.workspace.spark, kept.holds[0]
    kept.workspace.disown(cached)

    def make_frame() -> DataFrame:
        for held in cached.with_needs():
            held.finalizer.detach()  # Spark frees it once no DataFrame refers to it.
        rows = kept.rdd(lambda _, own: ((part.to_pybytes(),) for part in own[:-1]))
        return unpacked_frame(spark.createDataFrame(rows, "packed binary", verifySchema=False), schema)

    return Table(spark, schema, make_frame)


def copy_of(table: Table, schema: pa.Schema | None = None) -> Table:
    """The table's rows, computed now, and cast to `schema` if one is given."""
    with Workspace(table.spark) as workspace:
        rows = scan(workspace, table, table.names)
        return to_table(rows.map(lambda batches: (batches, None)), schema or table.schema)[0]


def write_table(table: Table, folder: Location) -> None:
    """Write a table as a folder of Parquet files."""
    if table.pieces is not None and shares_disk(table.spark) and not table.files:
        table = copy_of(table)
    batch = uuid.uuid4().hex[:8]  # A reader of the files that these replace must fail, not mix the two.
    for n, file in enumerate(table.files):
        (folder / f"part-{n:05}-{batch}.parquet").copy_from(file)
    if table.pieces is not None and not table.files:  # The driver holds the rows.
        for n, piece in enumerate(table.pieces or [None]):
            write_parquet(sink := pa.BufferOutputStream(), table.schema, piece.batches(table.names) if piece else [])
            (folder / f"part-{n:05}-{batch}.parquet").write(sink.getvalue().to_pybytes())
    elif not table.files:
        with Workspace(table.spark) as workspace:
            _require_shared(workspace, folder.parent)
            table.frame.write.parquet(folder.uri)


def _require_shared(workspace: Workspace, folder: Location) -> None:
    """Executors would write a local path to their own disks, and Spark would call the empty result a success."""
    if workspace.is_local or not isinstance(folder, Local):
        return
    probe, tasks = folder / f".{uuid.uuid4().hex}.tmp", 2 * workspace.context.defaultParallelism
    probe.write(b"")
    try:
        seen = workspace.context.parallelize([probe.path] * tasks, tasks).map(os.path.exists).collect()
    finally:
        probe.delete()
    if not all(seen):
        raise InputError(f"The executors can't see the driver's {folder}. Write to storage that they share.")
