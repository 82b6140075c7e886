"""Between Arrow's list columns and NumPy's matrices."""

import numpy as np
import pyarrow as pa

from mfspark.errors import InputError

_LARGEST_FACTOR = 1e32


def is_number(kind: pa.DataType) -> bool:
    """Whether a type is an integer, a float or a decimal."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def to_lists(matrix: np.ndarray) -> pa.Array:
    """A (rows, width) matrix as a column of lists."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * np.int32(matrix.shape[1])
    return pa.ListArray.from_arrays(offsets, np.ascontiguousarray(matrix).ravel())


def to_matrix(lists: pa.Array | pa.ChunkedArray, width: int) -> np.ndarray:
    """Lists that are known to be `width` long as a matrix, without the null ones. It may be read-only."""
    return whole(lists).flatten().to_numpy(zero_copy_only=False).reshape(-1, width)


def factor_matrix(features: pa.Array | pa.ChunkedArray, rank: int, *others: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A model's features as a (rows, rank) matrix. Refuses them if they or the `others` columns show damage."""
    values = whole(features).flatten().to_numpy(zero_copy_only=False)
    numbers = [values, *(whole(column).drop_null().to_numpy(zero_copy_only=False) for column in others)]
    # Garbled bytes are as likely to be huge as NaN, and their products would overflow.
    sound = all(max(part.max(initial=0), -part.min(initial=0)) < _LARGEST_FACTOR for part in numbers)
    if not sound or len(values) != rank * (len(features) - features.null_count):
        raise InputError("The model's factors are damaged: some are missing or not finite. Restore it, or train again.")
    return values.reshape(-1, rank)
