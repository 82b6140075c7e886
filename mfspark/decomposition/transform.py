"""Rows to scores, scores to rows, and rows to their best approximation."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from mfspark.blocks.surveys import check_numbers
from mfspark.data.arrays import to_lists
from mfspark.data.block import RatingBlock
from mfspark.data.ids import as_ids, common_type, positions_in
from mfspark.decomposition.centring import Centring
from mfspark.decomposition.fit import Components
from mfspark.decomposition.reading import checked_rows, chunks_of, rating_blocks
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.io import columns
from mfspark.io.matrices import Data, MatrixReader, array_column, require_numbers
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import BATCH_BYTES, Table
from mfspark.json_types import Json
from mfspark.options.decomposition import TransformJob
from mfspark.options.tables import Partitioning, Reading

_DOUBLES = pa.list_(pa.float64())
_MOST_RECONSTRUCTED = 2 * 10**9


def transform(
    engine: Engine, model: Components, layout: Json, table: Table, options: TransformJob
) -> tuple[Table, Json]:
    """The table with its scores or its reconstruction, and the report. `layout` says how the fit's table was read."""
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
        reader = RatingsReader.of(table, options.only(Reading), Reading.pick(layout["reading"]))
        return _by_user(engine, model, table, reader, options, added, gaps_allowed)
    if features := options.features_col or layout["features_col"]:
        rows = MatrixReader(array_column(table, features), (), id_)
    else:
        rows = MatrixReader(None, tuple(columns.named(table, name, "the model") for name in layout["columns"]), id_)
        require_numbers(table, rows.numeric)
        check_numbers(engine, table, rows.numeric)
    return projection(model, table, rows, added, gaps_allowed), {}


def projection(model: Components, table: Table, rows: MatrixReader, added: pa.Schema, gaps_allowed: bool) -> Table:
    """The table with the `added` columns: one for the scores, or two for the reconstruction and its error."""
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
        scores = (for_sparse if isinstance(data, sparse.sparray) else for_dense).times(data, to_scores)
        if not reconstruct:
            return [to_lists(scores)]
        rows = _rows_of(model, scores)
        return [to_lists(rows), pa.array(np.sqrt(np.nansum((_dense(data) - rows) ** 2, 1)))]

    return compute, 8 * model.vectors.shape[0 if reconstruct else 1]


def _rows_of(model: Components, scores: np.ndarray) -> np.ndarray:
    projections = scores * np.sqrt(model.variances) if model.whiten else scores
    return projections @ model.vectors.T * model.scale + model.mean * model.centred


def _dense(data: Data) -> np.ndarray:
    return data.toarray() if isinstance(data, sparse.sparray) else data


def _by_user(
    engine: Engine,
    model: Components,
    table: Table,
    reader: RatingsReader,
    options: Partitioning,
    added: pa.Schema,
    gaps_allowed: bool,
) -> tuple[Table, Json]:
    """The transform of a ratings table, whose rows are its users."""
    compute, row_bytes = _computation(model, added, gaps_allowed)
    kind = common_type(model.column_ids.type, reader.item_type)
    known, step = as_ids(model.column_ids, kind, "id"), max(1, BATCH_BYTES // row_bytes)
    schema = pa.schema([(reader.user, reader.user_type), *added])

    def rows(block: RatingBlock) -> tuple[Iterator[pa.Table], int]:
        unknown = positions_in(known, block.column_ids.values) < 0
        parts = (
            pa.table([chunk.ids[lo : lo + step], *compute(chunk.data[lo : lo + step])], schema.names)
            for chunk in chunks_of(block, known, gaps_allowed)
            for lo in range(0, len(chunk.ids), step)
        )
        return parts, int(unknown[block.ratings.indices].sum())

    scanned, blocks = rating_blocks(engine, table, replace(reader, item_type=kind), options)
    if "reconstruction" in added.names and (cells := scanned.summary.users.estimate * len(known)) > _MOST_RECONSTRUCTED:
        raise InputError(f"The reconstruction would be {cells:,} dense values. Pick fewer users with --where.")
    result, unknown = engine.to_table(blocks.map(rows), schema)
    if sum(unknown) == scanned.summary.values.size:
        raise InputError(
            f"None of the items in {reader.item!r} is a column of the model. Check --item-col and its type."
        )
    return result, {"rows": scanned.summary.rows, "unknown_items": sum(unknown)}
