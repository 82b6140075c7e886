"""Rows to scores, scores to rows, and rows to their best approximation."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from mfspark.blocks.cells import Block
from mfspark.blocks.results import to_table
from mfspark.blocks.surveys import check_numbers
from mfspark.blocks.workspace import Workspace
from mfspark.decomposition.centring import Centring
from mfspark.decomposition.fit import Components
from mfspark.decomposition.reading import checked_rows, chunks_of, rating_blocks
from mfspark.errors import InputError
from mfspark.io import columns
from mfspark.io.arrays import to_lists
from mfspark.io.ids import common_type, positions_in
from mfspark.io.matrices import Data, MatrixReader, array_column, require_numbers
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import BATCH_BYTES, Table
from mfspark.options.decomposition import Transform
from mfspark.options.tables import Reading, Spread

_DOUBLES = pa.list_(pa.float64())
_MOST_RECONSTRUCTED = 2 * 10**9


def transform(
    model: Components, layout: dict[str, Any], table: Table, options: Transform, reading: Reading, spread: Spread
) -> tuple[Table, dict[str, Any]]:
    """`layout` says how the fit's table was read."""
    (width, rank), gaps_allowed = model.vectors.shape, (options.missing or layout["missing"]) == "mean"
    id_ = columns.find(table, "id")
    if options.inverse:
        name = options.features_col or ("scores" if "scores" in table.names else "features")
        scores = MatrixReader(array_column(table, name), (), id_)
        units = model.singular_values if name == "features" and not model.centred else 1  # An SVD's u/ lacks Σ.

        def inverse(batch: pa.RecordBatch) -> list[pa.Array]:
            return [to_lists(_rows_of(model, _dense(checked_rows(scores, batch, rank, False)) * units))]

        return table.with_columns(scores.columns, pa.schema({"reconstruction": _DOUBLES}), inverse, 8 * width), {}

    added = pa.schema(
        {"reconstruction": _DOUBLES, "error": pa.float64()} if options.reconstruct else {"scores": _DOUBLES}
    )
    if "reading" in layout and not options.features_col:
        reader = RatingsReader.of(table, reading, Reading.pick(layout["reading"]))
        return _by_user(model, table, reader, spread, added, gaps_allowed)
    if features := options.features_col or layout["features_col"]:
        rows = MatrixReader(array_column(table, features), (), id_)
    else:
        rows = MatrixReader(None, tuple(columns.named(table, name, "the model") for name in layout["columns"]), id_)
        require_numbers(table, rows.numeric)
        with Workspace(table.spark) as workspace:
            check_numbers(workspace, table, rows.numeric)
    return projection(model, table, rows, added, gaps_allowed), {}


def projection(model: Components, table: Table, rows: MatrixReader, added: pa.Schema, gaps_allowed: bool) -> Table:
    """`added` is one column for the scores, or two for the reconstruction and its error."""
    (compute, row_bytes), width = _computation(model, added, gaps_allowed), len(model.mean)
    return table.with_columns(
        rows.columns, added, lambda batch: compute(checked_rows(rows, batch, width, gaps_allowed)), row_bytes
    )


def _computation(
    model: Components, added: pa.Schema, gaps_allowed: bool
) -> tuple[Callable[[Data], list[pa.Array]], int]:
    """From rows to the added columns, and the bytes of those for one row."""
    reconstruct = len(added) == 2
    mean, fill = model.mean * model.centred, model.mean if gaps_allowed else None
    to_scores = model.vectors * model.score_units
    # As in the fit, sparse rows are shifted only where the mean dwarfs the spread that the model explains.
    spread = model.scale * np.sqrt(model.vectors**2 @ model.variances)
    shift = np.where(np.abs(mean) > 1e3 * spread, mean, 0)
    for_dense = Centring(mean, model.scale, np.zeros(len(mean)), fill)
    for_sparse = Centring(shift, model.scale, (mean - shift) / model.scale, fill)

    def compute(data: Data) -> list[pa.Array]:
        scores = (for_sparse if sparse.issparse(data) else for_dense).times(data, to_scores)
        if not reconstruct:
            return [to_lists(scores)]
        rows = _rows_of(model, scores)
        return [to_lists(rows), pa.array(np.sqrt(np.nansum((_dense(data) - rows) ** 2, 1)))]

    return compute, 8 * model.vectors.shape[0 if reconstruct else 1]


def _rows_of(model: Components, scores: np.ndarray) -> np.ndarray:
    projections = scores * np.sqrt(model.variances) if model.whiten else scores
    return projections @ model.vectors.T * model.scale + model.mean * model.centred


def _dense(data: Data) -> np.ndarray:
    return data.toarray() if sparse.issparse(data) else data


def _by_user(
    model: Components,
    table: Table,
    reader: RatingsReader,
    spread: Spread,
    added: pa.Schema,
    gaps_allowed: bool,
) -> tuple[Table, dict[str, Any]]:
    """A ratings table's rows are its users."""
    compute, row_bytes = _computation(model, added, gaps_allowed)
    kind = common_type(model.column_ids.type, reader.item_type)
    known, step = model.column_ids.cast(kind), max(1, BATCH_BYTES // row_bytes)
    schema = pa.schema([(reader.user, reader.user_type), *added])

    def rows(block: Block) -> tuple[Iterator[pa.Table], int]:
        unknown = positions_in(known, block.column_ids.values) < 0
        parts = (
            pa.table([chunk.ids[lo : lo + step], *compute(chunk.data[lo : lo + step])], schema.names)
            for chunk in chunks_of(block, known, gaps_allowed)
            for lo in range(0, len(chunk.ids), step)
        )
        return parts, int(unknown[block.ratings.columns].sum())

    with Workspace(table.spark) as workspace:
        scanned, blocks = rating_blocks(workspace, table, replace(reader, item_type=kind), spread)
        if (
            "reconstruction" in added.names
            and (cells := scanned.tally.users.estimate * len(known)) > _MOST_RECONSTRUCTED
        ):
            raise InputError(f"The reconstruction would be {cells:,} dense values. Pick fewer users with --where.")
        result, unknown = to_table(blocks.map(rows), schema)
    if sum(unknown) == scanned.tally.values.size:
        raise InputError(
            f"None of the items in {reader.item!r} is a column of the model. Check --item-col and its type."
        )
    return result, {"rows": scanned.tally.rows, "unknown_items": sum(unknown)}
