"""Lining an input's ids up with a model's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from mfspark.als.factorization import Factorization
from mfspark.data.arrays import is_number
from mfspark.data.block import ITEMS, USERS
from mfspark.data.ids import UUID, check_id_type, common_type
from mfspark.engines.registry import open_engine
from mfspark.errors import InputError
from mfspark.io import columns
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import Table
from mfspark.options.tables import Reading

IdColumn = tuple[Table, str]
"""A table, and the name of its column of user or item ids."""


def id_column(model: Factorization, side: int, table: Table, given: str | None) -> IdColumn:
    """The ids in a table of users or of items. `given` is the option that names the column."""
    role, trained = ("user", "item")[side], given or model.metadata.column_name(side)
    if len(table.names) == 1:
        return table, table.names[0]
    return table, columns.find(table, role, None, trained) or columns.find(table, "id") or columns.require(
        table, role, given
    )


def shared_type(model: Factorization, side: int, *ids: IdColumn) -> pa.DataType:
    """The type in which to compare the model's ids with those in the given columns."""
    kind = model.id_type(side)
    for table, name in ids:
        given = check_id_type(table.type_of(name), name)
        # The number 7 converts to "7" without a hitch, and then never meets the model's "007".
        padded = pa.types.is_string(kind) and is_number(given) and not table.text
        if padded and (example := _id_like(model.tables[side], r"^(0\d+|\d+\.0+)$")):
            raise InputError(
                f"Column {name!r} holds numbers, but the model's ids are text such as {example!r}, which no number "
                "matches. Read the column as text."
            )
        if pa.types.is_binary(kind) and pa.types.is_string(given) and (example := _id_like(model.tables[side], UUID)):
            raise InputError(
                f"Column {name!r} holds text, whose UUIDs stand for 16 bytes, but the model's ids are bytes such as "
                f"{example!r}. Cast the column to binary."
            )
        kind = common_type(kind, given)
    return kind


def reader_for(model: Factorization, table: Table, given: Reading, timed: bool = False) -> RatingsReader:
    """Read a table as the model's training table was read, with its ids in the model's types.

    If `timed`, that goes for the time column too, where the table has it.
    """
    trained = model.metadata.reading
    if timed and not given.time_col and trained.time_col and columns.is_among(trained.time_col, table.names):
        given = replace(given, time_col=trained.time_col, time_format=trained.time_format)
    reader = RatingsReader.of(table, given, trained)
    user_type, item_type = (
        shared_type(model, USERS, (table, reader.user)),
        shared_type(model, ITEMS, (table, reader.item)),
    )
    return replace(reader, user_type=user_type, item_type=item_type)


def _id_like(factors: Table, pattern: str) -> str | bytes | None:
    """One of a model's ids that matches the pattern, if any does."""

    def matching(batches: Iterable[pa.RecordBatch]) -> Iterator[str | bytes]:
        for batch in batches:
            yield from batch.column(0).filter(pc.match_substring_regex(batch.column(0), pattern))[:1].to_pylist()

    with open_engine(factors.spark) as engine:
        return next(iter(engine.scan(factors, ["id"]).map(matching).collect_all()), None)
