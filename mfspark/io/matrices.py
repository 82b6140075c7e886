"""Reading a matrix's rows from an array column, an ML vector column or numeric columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mfspark.data.arrays import is_number
from mfspark.errors import InputError
from mfspark.io import columns, spellings
from mfspark.io.columns import POSITION
from mfspark.io.schemas import is_list, is_vector
from mfspark.io.table import Table
from mfspark.options.tables import MatrixLayout, Reading

Data: TypeAlias = np.ndarray | sparse.csr_array
"""Some rows of a matrix, dense or sparse, with NaN for gaps."""

_DENSE_SHARE = 0.25
_PLAIN_NUMBERS = (pa.float32(), pa.float64(), pa.int64(), pa.int32())


@dataclass(frozen=True)
class MatrixReader:
    """Which columns of a table hold a matrix: one of arrays or several of numbers, and the rows' ids."""

    features: str | None
    numeric: tuple[str, ...]
    id: str | None

    @classmethod
    def of(cls, table: Table, layout: MatrixLayout, reading: Reading) -> Self | None:
        """The reader that the options ask for, or None where the table is to be read as ratings."""
        id_ = columns.find(table, "id", layout.id_col) or (POSITION if POSITION in table.names else None)
        named_ratings = any((reading.user_col, reading.item_col, reading.rating_col, reading.event_col))
        if named_ratings and (layout.columns or layout.exclude or layout.features_col):
            raise InputError("Name either the matrix's columns or a ratings table's, not both.")
        if layout.columns or layout.exclude:
            return cls(
                None,
                _chosen(
                    table,
                    layout,
                    {id_, POSITION, reading.time_col and columns.named(table, reading.time_col, "--time-col")},
                ),
                id_,
            )
        if layout.features_col:
            return cls(array_column(table, layout.features_col), (), id_)
        arrays = [field.name for field in table.schema if is_list(field.type) or is_vector(field.type)]
        is_ratings = bool(columns.find(table, "user") and columns.find(table, "item"))
        if named_ratings or (is_ratings and not arrays):
            return None
        if len(arrays) != 1 or is_ratings:
            raise InputError(
                "Say where the matrix is: --features-col NAME, --columns a,b,f_*, --exclude label, or --user-col and "
                f"--item-col. The input's columns are: {columns.listing(table)}.{columns.headerless_hint(table)}"
            )
        return cls(array_column(table, arrays[0]), (), id_)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for name in (self.id, self.features, *self.numeric) if name))

    def row_name(self, batch: pa.RecordBatch, row: int) -> str:
        """A row of a batch, for a message."""
        if self.id == POSITION:
            return f"row {batch.column(POSITION)[row]} (counting from 0)"
        return f"the row with {self.id} {batch.column(self.id)[row].as_py()!r}" if self.id else f"row {row} of a batch"

    def read(self, batch: pa.RecordBatch, width: int | None = None) -> Data:
        """A batch's rows, which must all have `width` values; by default, the batch's most common number."""
        if self.features is None:
            return _side_by_side(batch.select(self.numeric))
        rows = batch.column(self.features)
        if rows.null_count:
            name = self.row_name(batch, pc.index(rows.is_null(), True).as_py())
            raise InputError(f"Column {self.features!r} is null in {name}. Fill it, or leave it out with --where.")
        vectors = is_vector(rows.type)
        lists = rows.field("values") if vectors else rows
        stored = pc.list_value_length(lists).to_numpy()
        is_sparse = rows.field("type").to_numpy() == 0 if vectors else np.zeros(len(rows), bool)
        sizes = np.where(is_sparse, rows.field("size").fill_null(0).to_numpy(), stored) if vectors else stored
        if width is None:
            lengths, counts = np.unique(sizes, return_counts=True)
            width = int(lengths[counts.argmax()])
        if len(ragged := np.flatnonzero(sizes != width)):
            name = self.row_name(batch, int(ragged[0]))
            raise InputError(
                f"The rows must all have {width} values, but {name} has {sizes[ragged[0]]}. Mend or drop it."
            )
        values = spellings.numbers(lists.flatten(), self.features)
        if not is_sparse.any():
            return values.reshape(len(rows), width)
        starts = np.r_[0, np.cumsum(stored)]
        positions = np.arange(len(values)) - np.repeat(starts[:-1], stored)
        positions[np.repeat(is_sparse, stored)] = rows.field("indices").filter(is_sparse).flatten().to_numpy()
        return compact(sparse.csr_array((values, positions, starts), (len(rows), width)))


def _side_by_side(batch: pa.RecordBatch) -> np.ndarray:
    """Columns of numbers as a matrix in Fortran order, which takes no transposing."""
    if not all(kind in _PLAIN_NUMBERS for kind in batch.schema.types):
        names = batch.schema.names
        batch = pa.record_batch(list(map(spellings.numbers, batch.columns, names)), names)
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))


def compact(data: sparse.csr_array) -> Data:
    """Sparse rows as they are, or dense where that is faster and not much larger."""
    return data.toarray() if data.nnz > _DENSE_SHARE * data.shape[0] * data.shape[1] else data


def check_values(
    data: Data, gaps_allowed: bool, row_name: Callable[[int], str], column_name: Callable[[int], object]
) -> None:
    """Refuse infinite values, and NaN unless gaps are allowed, by their row and column."""
    values: np.ndarray = data.data if isinstance(data, sparse.sparray) else data
    if np.isfinite(values).all():
        return
    faulty = np.isinf(values) if gaps_allowed else ~np.isfinite(values)
    if not faulty.any():
        return
    at = int(faulty.argmax())
    if isinstance(data, sparse.sparray):
        row, column = int(np.searchsorted(data.indptr, at, "right")) - 1, int(data.indices[at])
    else:
        row, column = divmod(at, data.shape[1])
    place = f"Column {column_name(column)!r} of {row_name(row)}"
    if np.isinf(values.flat[at]):
        raise InputError(f"{place} is infinite. Mend it, or leave the row out with --where.")
    raise InputError(f"{place} is null or NaN. Fill it, or give --missing mean.")


def array_column(table: Table, name: str) -> str:
    """The column of this name, which must hold arrays of numbers or ML vectors."""
    name = columns.named(table, name, "--features-col")
    kind = table.type_of(name)
    if not (is_vector(kind) or (is_list(kind) and _is_numeric(kind.value_type))):
        raise InputError(f"Column {name!r} holds {kind}, not arrays of numbers or ML vectors. Check --features-col.")
    return name


def require_numbers(table: Table, names: Sequence[str]) -> None:
    """Refuse columns that are not numbers. Text is left to the pass that checks how it spells them."""
    for name in names:
        if not _is_numeric(kind := table.type_of(name)) and not (table.text and pa.types.is_string(kind)):
            raise InputError(f"Column {name!r} holds {kind}, not numbers. Leave it out with --exclude or --columns.")


def _chosen(table: Table, layout: MatrixLayout, keys: set[str | None]) -> tuple[str, ...]:
    present = set(table.names)
    free = [name for name in table.names if name not in keys and not columns.is_row_index(name)]

    def matching(patterns: Sequence[str], option: str) -> list[str]:
        found = []
        for pattern in patterns:
            wild = [] if pattern in present else [name for name in free if fnmatchcase(name.lower(), pattern.lower())]
            found += wild or [columns.named(table, pattern, option)]
        return found

    wanted = matching(layout.columns, "--columns") if layout.columns else free
    excluded = set(matching(layout.exclude or (), "--exclude"))
    chosen = tuple(dict.fromkeys(name for name in wanted if name not in excluded))
    if not chosen:
        raise InputError("--exclude leaves no column for the matrix. Exclude fewer.")
    require_numbers(table, chosen)
    if "*" in (patterns := layout.columns or ("*",)):
        for name in (name for name in chosen if columns.could_be_id(name) and not columns.is_among(name, patterns)):
            raise InputError(
                f"Column {name!r} could be an id or a feature. For an id, give it as --id-col or to --exclude; "
                f"for a feature, name it, as in --columns '*,{name}'."
            )
    return chosen


def _is_numeric(kind: pa.DataType) -> bool:
    return is_number(kind) or pa.types.is_boolean(kind)
