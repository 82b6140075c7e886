"""From a table to its files."""

import os
import uuid

import pyarrow as pa

from mfspark.engines.registry import open_engine
from mfspark.errors import InputError
from mfspark.io.scratch import write_parquet
from mfspark.io.session import is_local
from mfspark.io.table import Table
from mfspark.storage.locations import Local, Location


def copy_of(table: Table, schema: pa.Schema | None = None) -> Table:
    """The table's rows, computed now, and cast to `schema` if one is given."""
    with open_engine(table.spark) as engine:
        return engine.scan(table, table.names).to_table(schema or table.schema)


def write_table(table: Table, folder: Location) -> None:
    """Write a table as a folder of Parquet files."""
    with open_engine(table.spark) as engine:
        table = copy_of(table) if engine.reads_directly(table) and not table.files else table
        write = uuid.uuid4().hex[:8]  # A reader of the files that these replace must fail, not mix the two.
        for n, file in enumerate(table.files):
            (folder / f"part-{n:05}-{write}.parquet").copy_from(file)
        if table.pieces is not None and not table.files:  # The driver holds the rows.
            for n, batches in enumerate([piece.batches(table.names) for piece in table.pieces] or [iter(())]):
                write_parquet(sink := pa.BufferOutputStream(), table.schema, batches)
                (folder / f"part-{n:05}-{write}.parquet").write(sink.getvalue().to_pybytes())
        elif not table.files:
            if isinstance(folder, Local) and not is_local(table.spark):
                # Executors would write to their own disks, and Spark would call the empty result a success.
                (probe := folder.parent / f".{write}.tmp").write(b"")
                seen = engine.broadcast(probe.path, 2 * engine.resources.cores).map(os.path.exists).collect()
                probe.delete()
                if not all(seen):
                    raise InputError(
                        f"The executors can't see the driver's {folder}. Write to storage that they share."
                    )
            table.frame.write.parquet(folder.uri)
