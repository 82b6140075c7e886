"""Between Arrow's list columns and NumPy's matrices."""

import numpy as np
import pyarrow as pa


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def to_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * np.int32(matrix.shape[1])
    return pa.ListArray.from_arrays(offsets, np.ascontiguousarray(matrix).ravel())


def to_matrix(lists: pa.Array | pa.ChunkedArray, width: int) -> np.ndarray:
    """Lists that are known to be `width` long; null ones are left out. The result may be read-only."""
    return whole(lists).flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
