"""Lining an input's ids up with a model's."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from mfspark.als.factorization import Factorization
from mfspark.blocks.grid import ITEMS, USERS
from mfspark.blocks.scans import scan
from mfspark.blocks.workspace import Workspace
from mfspark.errors import InputError
from mfspark.io.ids import check_id_type, common_type
from mfspark.io.ratings import RatingsReader
from mfspark.io.schemas import is_number
from mfspark.io.table import Table
from mfspark.options.tables import Reading


def shared_type(model: Factorization, role: int, *columns: tuple[Table, str]) -> pa.DataType:
    """The type in which to compare the model's ids with those in the given columns."""
    kind = model.id_type(role)
    for table, name in columns:
        given = check_id_type(table.type_of(name), name)
        if pa.types.is_string(kind) and is_number(given) and not table.from_text:
            _refuse_lost_spelling(model.tables[role], name)
        kind = common_type(kind, given)
    return kind


def reader_for(model: Factorization, table: Table, given: Reading) -> RatingsReader:
    """Read a table as the model's training table was read, with its ids in the model's types."""
    reader = RatingsReader.of(table, given, model.reading)
    user_type, item_type = (
        shared_type(model, USERS, (table, reader.user)),
        shared_type(model, ITEMS, (table, reader.item)),
    )
    return replace(reader, user_type=user_type, item_type=item_type)


def _refuse_lost_spelling(factors: Table, name: str) -> None:
    """The number 7 converts to "7" without a hitch, and then never meets the model's "007"."""

    def padded(batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
        for batch in batches:
            yield from (
                batch.column(0).filter(pc.match_substring_regex(batch.column(0), r"^(0\d+|\d+\.0+)$"))[:1].to_pylist()
            )

    with Workspace(factors.spark) as workspace:
        examples = scan(workspace, factors, ["id"]).map(padded).collect_all()
    if examples:
        raise InputError(
            f"Column {name!r} holds numbers, but the model's ids are text such as {examples[0]!r}, which no number "
            "matches. Read the column as text."
        )
